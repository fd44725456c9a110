//! Removes what purged jobs held from the database's files in time. One erasure serves all purges before it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kv::Kv;
use crate::model::milliseconds;
use crate::support::error::{Error, Result};

/// The longest wait before an erasure that has failed, as for lack of room, is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// It is stored. Times are milliseconds since 1970.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ErasureNeed {
    /// Formats 1 and 2 did not record their purges.
    #[default]
    Unknown,
    None,
    Since(u64),
}

/// The erasure that is under way, if one is.
#[derive(Default)]
pub(super) struct Erasing {
    thread: Option<JoinHandle<Result<()>>>,
    stop: Arc<AtomicBool>,
    /// The time of the first purge since it began, which it does not cover.
    asked_again: Option<u64>,
    not_before: u64,
}

impl Drop for Erasing {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Erasing {
    pub fn request(&mut self, need: &mut ErasureNeed, now: u64) {
        if !matches!(need, ErasureNeed::Since(_)) {
            *need = ErasureNeed::Since(now);
        }
        self.asked_again.get_or_insert(now);
    }

    /// Ends an erasure that is done, and returns whether `need` has changed.
    pub fn tend(&mut self, need: &mut ErasureNeed, now: u64, within: Duration) -> bool {
        if *need == ErasureNeed::Unknown {
            self.request(need, now);
            return true;
        }
        let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) else { return false };
        let outcome = thread.join().unwrap_or_else(|_| Err(Error::Panicked("the erasure panicked".into())));
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot erase the texts of purged pages from the jobs' files, and will try again");
            self.not_before = now + milliseconds((within / 2).min(LONGEST_RETRY));
            return false;
        }
        tracing::info!("the texts of purged pages have left the jobs' files");
        *need = self.asked_again.map_or(ErasureNeed::None, ErasureNeed::Since);
        true
    }

    /// An erasure begins once half of `within` has passed since a purge.
    pub fn is_due(&self, need: ErasureNeed, now: u64, within: Duration) -> bool {
        let ErasureNeed::Since(time) = need else { return false };
        self.thread.is_none() && now >= time.saturating_add(milliseconds(within / 2)).max(self.not_before)
    }

    pub fn begin(&mut self, kv: Arc<dyn Kv>) -> Result<()> {
        let stop = self.stop.clone();
        let thread = std::thread::Builder::new().name("job-erasure".into()).spawn(move || kv.rewrite(&stop));
        self.thread =
            Some(thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?);
        self.asked_again = None;
        Ok(())
    }
}
