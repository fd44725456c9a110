//! Whether a page is in step with a queue. The rule knows nothing of storage or clocks.

use crate::model::{Id, JobState, KeyState, Present};

/// How a page stands in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageState {
    /// The last job that succeeded had the page's present content.
    Current,
    /// A job for its present content is queued or running.
    Pending,
    /// The last such job has failed.
    Failed,
    /// None of these, as after a cancellation, or in a queue that was added later.
    Missing,
}

impl PageState {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Pending => "pending",
            Self::Failed => "failed",
            Self::Missing => "missing",
        }
    }
}

/// A page's state in one queue, and the reasons for it. Times are milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// How it stands.
    pub state: PageState,
    /// The page's newest job, which may have expired.
    pub job: Option<Id>,
    /// Why the last job for the present content has failed.
    pub error: Option<String>,
    /// When a job for the page last succeeded.
    pub delivered_at: Option<u64>,
    /// When the page gets another job by itself.
    pub next_try: Option<u64>,
}

/// `is_assumed` says whether the queue is taken to have the page if it has never had a job for it.
pub(super) fn standing(page: &Present, key: Option<KeyState>, is_assumed: bool, heals: bool) -> Standing {
    let Some((key, receipt)) = key.as_ref().and_then(|key| Some((key, key.receipt.as_ref()?))) else {
        let state =
            if is_assumed || page.content.is_deletion() { PageState::Current } else { PageState::Missing };
        return Standing { state, job: None, error: None, delivered_at: None, next_try: None };
    };
    let is_for_the_present = key.content().is_some_and(|content| page.is(content));
    let state = match receipt.status {
        JobState::Queued if is_for_the_present => PageState::Pending,
        JobState::Failed if is_for_the_present => PageState::Failed,
        _ if receipt.delivered.is_some_and(|(content, _)| page.is(content)) => PageState::Current,
        _ => PageState::Missing,
    };
    Standing {
        state,
        job: Some(key.latest).filter(|id| !id.is_nil()),
        error: receipt.error.clone().filter(|_| is_for_the_present),
        delivered_at: receipt.delivered.map(|(_, at)| at).filter(|at| *at > 0),
        next_try: key.next_try().map(|(at, _)| *at).filter(|_| heals || receipt.status != JobState::Failed),
    }
}
