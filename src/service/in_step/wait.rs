//! Finds out when the input that was accepted before some moment has reached the processors.
//!
//! The input passes through stages. At each, the wait notes where that stage ends, and moves on once the work
//! has come that far. So it ends even while more input keeps arriving.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;

use super::handle::Deliveries;
use super::instances::{Instances, PartitionProgress};
use crate::jobs::TrySearch;
use crate::model::JobState;
use crate::service::delivery::courier::Interest;
use crate::service::delivery::feed::{Feed, Follows};
use crate::support::error::{Error, Result};

pub(crate) const POLL: Duration = Duration::from_millis(50);
const NAMED_FAILURES: usize = 10;

/// How far a wait has come. Its text lets a client go on later, at any instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The input topic is to be folded up to these offsets.
    Input(Vec<u64>),
    /// Likewise, what instances have routed to each other.
    Routed(Vec<u64>),
    /// The changes are to have their jobs up to these positions.
    Logged(Vec<u64>),
    /// No page is to be pending since this time or longer, on the job storage's clock.
    Queued(u64),
}

/// How the pages stand in the queues that are waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The pages that are pending, those of later input included.
    pub pending: u64,
    /// The pages that are failed.
    pub failed: u64,
    /// The Urls of some of the failed pages.
    pub failed_urls: Vec<String>,
    pub(crate) is_done: bool,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(ends) => write!(f, "input-{}", ends.iter().format(".")),
            Self::Routed(ends) => write!(f, "routed-{}", ends.iter().format(".")),
            Self::Logged(ends) => write!(f, "logged-{}", ends.iter().format(".")),
            Self::Queued(time) => write!(f, "queued-{time}"),
        }
    }
}

impl FromStr for Mark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (stage, numbers) = text.split_once('-').unwrap_or_default();
        match (stage, numbers.split_terminator('.').map(str::parse).collect::<Result<Vec<u64>, _>>()) {
            ("input", Ok(ends)) => Ok(Self::Input(ends)),
            ("routed", Ok(ends)) => Ok(Self::Routed(ends)),
            ("logged", Ok(ends)) => Ok(Self::Logged(ends)),
            ("queued", Ok(time)) if time.len() == 1 => Ok(Self::Queued(time[0])),
            _ => Err(Error::Invalid("the cursor is not one that an earlier answer gave".into())),
        }
    }
}

/// Moves a wait on as far as the work has come. With no `mark`, a wait begins.
pub(crate) async fn advance(
    instances: &dyn Instances,
    feeds: &[Feed],
    mark: Option<Mark>,
) -> Result<(Mark, Progress)> {
    let has_reached = |reached: &[u64], ends: &[u64]| reached.iter().zip(ends).all(|(at, end)| at >= end);
    let mut mark = match mark {
        Some(mark) => mark,
        None => Mark::Input(instances.input_progress(false).await?.ends),
    };
    if let Mark::Input(ends) = &mark
        && has_reached(&instances.input_progress(false).await?.folded, ends)
    {
        mark = Mark::Routed(instances.input_progress(true).await?.ends);
    }
    if let Mark::Routed(ends) = &mark
        && has_reached(&instances.input_progress(true).await?.folded, ends)
    {
        let logs = if feeds.is_empty() { Vec::new() } else { instances.log_progress().await? };
        mark = Mark::Logged(log_ends(&logs));
    }
    let is_queued = match &mark {
        Mark::Logged(ends) => have_passed(instances, &followers(feeds), ends).await?,
        _ => false,
    };

    let (mut progress, mut oldest, mut now) = (Progress::default(), u64::MAX, 0);
    for feed in feeds {
        let pages = feed.scheduler.stats().await?.pages;
        (progress.pending, progress.failed) =
            (progress.pending + pages.pending, progress.failed + pages.failed);
        let since = pages.oldest_pending.map(|age| pages.counted_at.saturating_sub(age.as_millis() as u64));
        (oldest, now) = (oldest.min(since.unwrap_or(u64::MAX)), pages.counted_at);
    }
    if is_queued {
        mark = Mark::Queued(now);
    }
    progress.is_done = matches!(mark, Mark::Queued(time) if oldest > time);
    if progress.is_done && progress.failed > 0 {
        progress.failed_urls = some_failed_urls(feeds).await?;
    }
    Ok((mark, progress))
}

/// Returns once all input that was accepted before this call is folded. It needs a tokio runtime.
#[cfg(feature = "kafka")]
pub(crate) async fn await_fold(instances: &dyn Instances) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(600);
    let (started, mut mark) = (std::time::Instant::now(), None);
    while started.elapsed() < PATIENCE {
        match advance(instances, &[], mark).await? {
            (_, progress) if progress.is_done => return Ok(()),
            (reached, _) => mark = Some(reached),
        }
        tokio::time::sleep(POLL).await;
    }
    Err(Error::Unavailable(format!("the input is not folded after {PATIENCE:?}; run `docfold wait` first")))
}

fn followers(feeds: &[Feed]) -> Vec<String> {
    let following =
        feeds.iter().filter(|feed| feed.follows != Follows::Nothing).cloned().map(Interest::Queue);
    following.chain(feeds.first().map(|_| Interest::Purges)).map(|interest| interest.name()).collect()
}

/// By partition. One whose owner has no queues ends at 0.
pub(crate) fn log_ends(logs: &[PartitionProgress]) -> Vec<u64> {
    let ends: BTreeMap<u32, u64> = logs.iter().map(|log| (log.partition, log.end)).collect();
    let count = ends.last_key_value().map_or(0, |(last, _)| last + 1);
    (0..count).map(|partition| ends.get(&partition).copied().unwrap_or(0)).collect()
}

/// Whether each of `followers` has dealt with the changes before `ends`, on every instance.
pub(crate) async fn have_passed(
    instances: &dyn Instances,
    followers: &[String],
    ends: &[u64],
) -> Result<bool> {
    if followers.is_empty() {
        return Ok(true);
    }
    for log in instances.log_progress().await? {
        // After a restore of the store, the log may end before a mark of an earlier run.
        let end = ends.get(log.partition as usize).map_or(0, |end| log.end.min(*end));
        for follower in followers {
            let unfed = || {
                Error::Conflict(format!(
                    "the owner of partition {} does not follow {follower}; give every instance the same queues",
                    log.partition
                ))
            };
            if *log.reached.get(follower).ok_or_else(unfed)? < end {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

async fn some_failed_urls(feeds: &[Feed]) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for feed in feeds {
        let search = TrySearch {
            queue: feed.scheduler.own().name.clone(),
            after: None,
            only_due: false,
            limit: 100 * NAMED_FAILURES,
        };
        for receipt in
            feed.scheduler.backend().next_tries(search).await?.into_iter().filter_map(|key| key.receipt)
        {
            urls.extend(receipt.next_try.filter(|_| receipt.status == JobState::Failed).map(|(_, url)| url));
        }
    }
    Ok(urls.into_iter().unique().take(NAMED_FAILURES).collect())
}

impl Deliveries {
    /// Returns once all input that was accepted before this call is folded, and none of its pages is pending in
    /// `queue`, or with `None` in any queue. Look at [`Progress::failed`] to see whether all went well.
    pub async fn wait(&self, queue: Option<&str>) -> Result<Progress> {
        let (feeds, mut mark) = (self.awaited(queue)?, None);
        loop {
            match advance(&*self.instances, &feeds, mark.clone()).await {
                Ok((_, progress)) if progress.is_done => return Ok(progress),
                Ok((reached, _)) => mark = Some(reached),
                Err(Error::Unavailable(_)) => {}
                Err(error) => return Err(error),
            }
            self.courier.scheduler().sleep(POLL).await?;
        }
    }

    pub(crate) fn awaited(&self, queue: Option<&str>) -> Result<Vec<Feed>> {
        queue
            .map_or_else(|| Ok(self.courier.feeds.clone()), |name| Ok(vec![self.courier.feed(name)?.clone()]))
    }
}
