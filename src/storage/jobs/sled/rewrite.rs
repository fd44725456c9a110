//! Copies a database's live records into new files while it is in use, and removes the old files.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::database::{OpenLog, SledDatabase};
use super::syncs_file::SYNCS_KEY;
use super::usage::USAGE_KEY;
use super::{copies, recovery};
use crate::storage::directory::{check_last_space, check_space, io_error};
use crate::storage::jobs::kv::Value;
use crate::support::error::{Error, Result};
use crate::support::failpoint;

/// Every other use of the database waits while this many records are copied.
const STEP: usize = 256;

impl SledDatabase {
    pub(super) fn rewrite_files(&self, stop: &AtomicBool) -> Result<()> {
        let directory = &self.directory.path;
        let failed = |error| io_error(directory, &error);
        // sled can hang on a full disk.
        let room = {
            let current = &self.logs.read().current;
            current.usage.room_to_copy(current.length().map_err(failed)?)
        };
        check_space(directory, room)?;

        let copy = copies::begin(directory).map_err(failed)?;
        let copied = self.fill(&copy, stop).and_then(|()| self.take_over(&copy));
        let unused = self.logs.write().other.take();
        // A sync that began before the change may still be using the former log.
        while unused.as_ref().is_some_and(|log| Arc::strong_count(log) > 1) {
            std::thread::sleep(Duration::from_millis(1));
        }
        drop(unused);
        failpoint::hit("storage::rewritten");
        self.check_failure()?;
        copies::remove_others(directory).and(copied)
    }

    /// From the start of this, each write goes to both logs.
    fn fill(&self, copy: &Path, stop: &AtomicBool) -> Result<()> {
        let successor = Arc::new(OpenLog::of(recovery::open(&self.directory, copy)?));
        self.logs.write().other = Some(successor.clone());

        let mut after = Bound::Unbounded;
        while let Some(last) = self.copy_some(after, &successor)? {
            failpoint::hit("storage::rewriting");
            if stop.load(Relaxed) {
                return Err(Error::Stopping);
            }
            check_last_space(copy, self.options.min_free_bytes)?;
            after = Bound::Excluded(last);
        }
        // This leaves little for the syncs that hold everything else up.
        self.guarded(|| successor.sync())?;
        copies::settle(&self.directory.path, copy).map_err(|error| io_error(&self.directory.path, &error))
    }

    /// Returns the last key that it has copied, or `None` at the end.
    fn copy_some(&self, after: Bound<Value>, successor: &OpenLog) -> Result<Option<Value>> {
        let logs = self.logs.write();
        let started = Instant::now();
        let last = self.guarded(|| {
            let mut last = None;
            for entry in logs.current.db.range((after, Bound::Unbounded)).take(STEP) {
                let (key, value) = entry?;
                if key != SYNCS_KEY && key != USAGE_KEY {
                    successor.set(&key, Some(value))?;
                }
                last = Some(key);
            }
            Ok(last)
        });
        parking_lot::RwLockWriteGuard::unlock_fair(logs);
        // The jobs get half of the time. Without a pause, they would get one read or write for each step.
        std::thread::sleep(started.elapsed());
        last
    }

    /// Makes the other log the current one. A failure here is final, since either may be in use after a restart.
    fn take_over(&self, copy: &Path) -> Result<()> {
        let logs = &mut *self.logs.write();
        let Some(successor) = &mut logs.other else { return Ok(()) };
        self.guarded(|| {
            successor.sync()?;
            Ok(copies::finish(copy)?)
        })?;
        std::mem::swap(&mut logs.current, successor);
        Ok(())
    }
}
