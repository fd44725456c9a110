//! Rewrites the database's files beside the work, to erase what purged jobs held and to give back space.
//! One rewrite serves all purges before it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kv::Kv;
use crate::model::milliseconds;
use crate::support::error::{Error, Result};

/// The longest wait before a rewrite that has failed, as for lack of room, is tried again.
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

impl ErasureNeed {
    /// An erasure is due once half of `within` has passed since a purge.
    pub(super) fn is_due(self, now: u64, within: Duration) -> bool {
        matches!(self, Self::Since(time) if now >= time.saturating_add(milliseconds(within / 2)))
    }
}

/// The rewrite that is under way, if one is.
#[derive(Default)]
pub(super) struct Rewriting {
    thread: Option<JoinHandle<Result<()>>>,
    stop: Arc<AtomicBool>,
    /// The time of the first purge since it began, which it does not cover.
    asked_again: Option<u64>,
    not_before: u64,
}

impl Drop for Rewriting {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Rewriting {
    pub fn request_erasure(&mut self, need: &mut ErasureNeed, now: u64) {
        if !matches!(need, ErasureNeed::Since(_)) {
            *need = ErasureNeed::Since(now);
        }
        self.asked_again.get_or_insert(now);
    }

    /// Ends a rewrite that is done, and returns whether `need` has changed.
    pub fn tend(&mut self, need: &mut ErasureNeed, now: u64, within: Duration) -> bool {
        if *need == ErasureNeed::Unknown {
            self.request_erasure(need, now);
            return true;
        }
        let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) else { return false };
        let outcome = thread.join().unwrap_or_else(|_| Err(Error::Panicked("a rewrite panicked".into())));
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot rewrite the jobs' files to erase purged texts and free space, and will try again");
            self.not_before = now + milliseconds((within / 2).min(LONGEST_RETRY));
            return false;
        }
        let remaining = self.asked_again.map_or(ErasureNeed::None, ErasureNeed::Since);
        if *need == remaining {
            return false;
        }
        tracing::info!("the texts of purged pages have left the jobs' files");
        *need = remaining;
        true
    }

    pub fn may_begin(&self, now: u64) -> bool {
        self.thread.is_none() && now >= self.not_before
    }

    pub fn begin(&mut self, kv: Arc<dyn Kv>) -> Result<()> {
        let stop = self.stop.clone();
        let thread = std::thread::Builder::new().name("job-rewrite".into()).spawn(move || kv.rewrite(&stop));
        self.thread =
            Some(thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?);
        self.asked_again = None;
        Ok(())
    }
}
