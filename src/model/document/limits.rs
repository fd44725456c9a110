//! What an update must satisfy to touch state.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

#[cfg(feature = "files")]
use crate::model::Moment;
#[cfg(feature = "files")]
use crate::model::TimeScale;
use crate::model::{Document, MARKER_START};
use crate::support::error::{Error, Result};

/// An imported generation is at most this, so that counting on from it cannot overflow.
const MAX_GENERATION: u64 = 1 << 53;

/// How far ahead of the clock a fetch time in a named unit may be, unless another bound is set.
#[cfg(feature = "files")]
const USUAL_MAX_FUTURE: Duration = Duration::from_secs(86_400);

/// Bounds on updates.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub(crate) url_bytes: usize,
    pub(crate) record_bytes: usize,
    pub(crate) meta_bytes: usize,
    max_generation: u64,
    fetch_times: RangeInclusive<u64>,
    /// How far ahead of the clock a fetch time may be, and the length of its unit.
    max_future: Option<(Duration, Duration)>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            url_bytes: 16 << 10,
            record_bytes: 16 << 20,
            meta_bytes: 64 << 10,
            max_generation: MAX_GENERATION,
            fetch_times: 0..=u64::MAX,
            max_future: None,
        }
    }
}

impl Limits {
    /// The longest Url. The default is 16 KiB.
    #[must_use]
    pub fn url_bytes(self, url_bytes: usize) -> Self {
        Self { url_bytes, ..self }
    }

    /// The largest record. The default is 16 MiB.
    #[must_use]
    pub fn record_bytes(self, record_bytes: usize) -> Self {
        Self { record_bytes, ..self }
    }

    /// The fetch times to accept; by default, all.
    #[must_use]
    pub fn fetch_times(self, fetch_times: RangeInclusive<u64>) -> Self {
        Self { fetch_times, ..self }
    }

    /// The most bytes in the names and values of a page's metadata. The default is 64 KiB.
    #[must_use]
    pub fn meta_bytes(self, meta_bytes: usize) -> Self {
        Self { meta_bytes, ..self }
    }

    /// Rejects a fetch time that is more than `ahead` past the clock. Fetch times are then taken to count
    /// `unit`s since 1970, such as `Duration::from_secs(1)`.
    #[must_use]
    pub fn max_future(self, ahead: Duration, unit: Duration) -> Self {
        Self { max_future: Some((ahead, unit)), ..self }
    }

    /// For state that docfold itself has written.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn none() -> Self {
        let sizes = Self::default().url_bytes(usize::MAX).record_bytes(usize::MAX).meta_bytes(usize::MAX);
        Self { max_generation: u64::MAX, ..sizes }
    }

    /// These limits together with `other`. Where both set one, the stricter holds.
    #[cfg(feature = "kafka")]
    pub(crate) fn and(&self, other: &Self) -> Self {
        let default = Self::default();
        let size = |ours: usize, theirs: usize, default: usize| {
            [ours, theirs].into_iter().filter(|size| *size != default).min().unwrap_or(default)
        };
        let (ours, theirs) = (&self.fetch_times, &other.fetch_times);
        Self {
            url_bytes: size(self.url_bytes, other.url_bytes, default.url_bytes),
            record_bytes: size(self.record_bytes, other.record_bytes, default.record_bytes),
            meta_bytes: size(self.meta_bytes, other.meta_bytes, default.meta_bytes),
            max_generation: self.max_generation.min(other.max_generation),
            max_future: self.max_future.into_iter().chain(other.max_future).min(),
            fetch_times: *ours.start().max(theirs.start())..=*ours.end().min(theirs.end()),
        }
    }

    /// Says why `update` would be rejected, if it would.
    pub fn check(&self, update: &Document) -> Result<()> {
        self.check_url(&update.url)?;
        if update.url.starts_with(MARKER_START) && update.generation == 0 {
            return Err(Error::Invalid(format!("Urls that start with {MARKER_START} are docfold's own")));
        }
        let meta_bytes = update.meta.text_bytes();
        if meta_bytes > self.meta_bytes {
            return Err(self.meta_too_large());
        }
        if update.url.len() + update.text.len() + meta_bytes > self.record_bytes {
            return Err(self.record_too_large());
        }
        self.check_fetch_time(update.fetch_time)
    }

    pub(crate) fn check_fetch_time(&self, time: u64) -> Result<()> {
        self.check_time("FetchTime", time)?;
        self.max_future.map_or(Ok(()), |(ahead, unit)| check_against_clock(time, ahead, unit))
    }

    /// Says why `fetch_time` cannot be in `unit`, which the user has named, if it cannot.
    #[cfg(feature = "files")]
    pub(crate) fn check_unit(&self, fetch_time: u64, unit: TimeScale) -> Result<()> {
        if let Some(Moment { scale, .. }) = Moment::of(fetch_time).filter(|moment| moment.scale != unit) {
            return Err(Error::Invalid(format!(
                "FetchTime {fetch_time} is a date in {scale}, and --time-unit names {unit}"
            )));
        }
        let ahead = self.max_future.map_or(USUAL_MAX_FUTURE, |(ahead, _)| ahead);
        check_against_clock(fetch_time, ahead, Duration::from_nanos(unit.nanoseconds()))
    }

    pub(crate) fn check_url(&self, url: &str) -> Result<()> {
        if url.is_empty() {
            return Err(Error::Invalid("Url is missing or empty".into()));
        }
        if url.len() > self.url_bytes {
            return Err(Error::TooLarge(format!(
                "Url has {} bytes, over the limit of {} (max-url-size)",
                url.len(),
                self.url_bytes
            )));
        }
        Ok(())
    }

    /// As `check`, for a document whose FirstFetchTime counts.
    pub(crate) fn check_import(&self, document: &Document) -> Result<()> {
        if document.generation > self.max_generation {
            return Err(Error::Invalid(format!("Generation is over the limit of {MAX_GENERATION}")));
        }
        // A purge keeps a time that no window need hold, and its block must outlast an export and an import.
        if document.may_be_left_by_a_purge() {
            let any_time = Self { fetch_times: 0..=u64::MAX, max_future: None, ..self.clone() };
            return any_time.check(document);
        }
        self.check(document)?;
        let Document { first_fetch_time: first, fetch_time: latest, .. } = document;
        if first > latest {
            return Err(Error::Invalid(format!("FirstFetchTime {first} is above FetchTime {latest}")));
        }
        self.check_time("FirstFetchTime", *first)
    }

    pub(crate) fn record_too_large(&self) -> Error {
        Error::TooLarge(format!(
            "the record is over the limit of {} bytes (max-record-size)",
            self.record_bytes
        ))
    }

    pub(crate) fn meta_too_large(&self) -> Error {
        Error::TooLarge(format!("Meta is over the limit of {} bytes (max-meta-size)", self.meta_bytes))
    }

    fn check_time(&self, field: &str, time: u64) -> Result<()> {
        if self.fetch_times.contains(&time) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{field} {time} is outside the window {} to {} (min-fetch-time, max-fetch-time)",
            self.fetch_times.start(),
            self.fetch_times.end()
        )))
    }
}

fn check_against_clock(fetch_time: u64, ahead: Duration, unit: Duration) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let latest = now.saturating_add(ahead).as_nanos() / unit.as_nanos().max(1);
    if u128::from(fetch_time) <= latest {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "FetchTime {fetch_time} is more than {ahead:?} ahead of the clock (--max-future); is it in another unit \
         than --time-unit names?"
    )))
}
