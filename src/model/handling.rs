//! What the fold is to do with a document that arrives.

/// What becomes of the Url's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Action {
    #[default]
    Merge,
    Replace,
    /// For this and `Unblock`, the document holds only a Url.
    Purge,
    Unblock,
}

/// What becomes of the output's change job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum JobChoice {
    #[default]
    Usual,
    Priority(i32),
    NoJob,
}

/// Whether the record that a document was decoded from had a Text.
///
/// It is no part of the document's value, so all of these compare as equal.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "files"), allow(dead_code, reason = "only a decoder finds a Text missing"))]
pub(crate) enum TextOrigin {
    Given,
    Missing,
    /// It was missing, and the record is to change nothing.
    Skipped,
}

impl PartialEq for TextOrigin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for TextOrigin {}

/// How imported documents are taken. By default they are merged, and make jobs as updates do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ImportOptions {
    pub(crate) action: Action,
    pub(crate) job: JobChoice,
}

impl ImportOptions {
    /// A repair: each document becomes its Url's state in a new generation, whatever the times are. It
    /// lifts no block.
    pub fn replace(self) -> Self {
        Self { action: Action::Replace, ..self }
    }

    /// Queues no change jobs for these documents.
    pub fn no_jobs(self) -> Self {
        Self { job: JobChoice::NoJob, ..self }
    }

    /// Gives their change jobs this priority. Those of updates have 0.
    pub fn job_priority(self, priority: i32) -> Self {
        Self { job: JobChoice::Priority(priority), ..self }
    }
}
