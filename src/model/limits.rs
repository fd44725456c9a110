//! What an update must satisfy to touch state.

use std::ops::RangeInclusive;

use super::Document;
use crate::error::{Error, Result};

/// Bounds on updates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) url_bytes: usize,
    pub(crate) record_bytes: usize,
    fetch_times: RangeInclusive<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { url_bytes: 16 << 10, record_bytes: 16 << 20, fetch_times: 0..=u64::MAX }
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

    /// The fetch times to accept; by default, all. One wrong time pins a document for good.
    #[must_use]
    pub fn fetch_times(self, fetch_times: RangeInclusive<u64>) -> Self {
        Self { fetch_times, ..self }
    }

    /// These limits together with `other`. Where both set one, the stricter holds.
    pub(crate) fn and(&self, other: &Self) -> Self {
        let default = Self::default();
        let size = |ours: usize, theirs: usize, default: usize| {
            [ours, theirs].into_iter().filter(|size| *size != default).min().unwrap_or(default)
        };
        let (ours, theirs) = (&self.fetch_times, &other.fetch_times);
        Self {
            url_bytes: size(self.url_bytes, other.url_bytes, default.url_bytes),
            record_bytes: size(self.record_bytes, other.record_bytes, default.record_bytes),
            fetch_times: *ours.start().max(theirs.start())..=*ours.end().min(theirs.end()),
        }
    }

    /// Says why `update` would be rejected, if it would.
    pub fn check(&self, update: &Document) -> Result<()> {
        if update.url.is_empty() {
            return Err(Error::Invalid("Url is missing or empty".into()));
        }
        if update.url.len() > self.url_bytes {
            return Err(Error::TooLarge(format!(
                "Url has {} bytes, over the limit of {} (max-url-size)",
                update.url.len(),
                self.url_bytes
            )));
        }
        if update.size() > self.record_bytes {
            return Err(self.record_too_large());
        }
        self.check_time("FetchTime", update.fetch_time)
    }

    /// As `check`, for a document whose FirstFetchTime counts.
    pub(crate) fn check_import(&self, document: &Document) -> Result<()> {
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
