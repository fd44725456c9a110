//! Which pages a sweep deletes: the live ones that no fetch has met since some time.

use crate::model::{Document, Limits, Moment, TimeScale};
use crate::support::error::{Error, Result, excerpt};

const USUAL_MAX_SHARE: f64 = 0.1;

/// The deletion of the pages that a crawl has not met.
#[derive(Clone, Debug)]
#[must_use]
pub struct PageSweep {
    pub(crate) prefix: String,
    pub(crate) time: u64,
    max_share: f64,
    pub(crate) dry_run: bool,
    /// The unit that the user has named, if any.
    pub(crate) unit: Option<TimeScale>,
}

/// What a sweep did, or in a dry run would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweptPages {
    /// The live pages under the prefix, before the sweep.
    pub live: u64,
    /// Those of them that have not been seen.
    pub matched: u64,
    /// Whether that is more than the sweep may delete. Only a dry run reports this; a real one fails.
    pub is_over_max_share: bool,
}

impl PageSweep {
    /// Takes each live page under `prefix` whose fetch time and [last sighting](Document::last_seen) both lie before
    /// `not_seen_since`. It gets an ordinary deletion at that time, so a later fetch revives it.
    pub fn new(prefix: impl Into<String>, not_seen_since: u64) -> Self {
        Self {
            prefix: prefix.into(),
            time: not_seen_since,
            max_share: USUAL_MAX_SHARE,
            dry_run: false,
            unit: None,
        }
    }

    /// The sweep fails, and changes nothing, if more than this share of the live pages would go. The default is 0.1.
    pub fn max_share(self, max_share: f64) -> Self {
        Self { max_share, ..self }
    }

    /// Only counts the pages, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<()> {
        if !(0.0..=1.0).contains(&self.max_share) {
            return Err(Error::Invalid("max-share is a share from 0 to 1, such as 0.25".into()));
        }
        #[cfg(feature = "files")]
        if let Some(unit) = self.unit {
            limits.check_unit(self.time, unit)?;
        }
        limits.check_fetch_time(self.time)
    }

    /// Whether the live `page` is to go. It fails if the page's times are in another unit than the sweep's.
    pub(crate) fn takes(&self, page: &Document) -> Result<bool> {
        let seen = page.fetch_time.max(page.last_seen);
        match (Moment::of(seen), Moment::of(self.time)) {
            (Some(seen), Some(time)) if self.unit.is_some() => Ok(seen.nanoseconds < time.nanoseconds),
            (Some(seen), Some(time)) if seen.scale != time.scale => Err(Error::Invalid(format!(
                "{} is a date in {}, and the times of {} are in {}",
                self.time,
                time.scale,
                excerpt(page.url()),
                seen.scale
            ))),
            _ => Ok(seen < self.time),
        }
    }

    /// The counts of a dry run. For a real one, it fails if too many pages would go.
    pub(crate) fn judge(&self, live: u64, matched: u64) -> Result<SweptPages> {
        let is_over_max_share = matched as f64 / live.max(1) as f64 > self.max_share;
        if is_over_max_share && !self.dry_run {
            return Err(Error::Conflict(format!(
                "{matched} of the {live} live pages would be deleted, which is more than a share of {} (max-share); \
                 nothing was changed",
                self.max_share
            )));
        }
        Ok(SweptPages { live, matched, is_over_max_share })
    }
}
