//! Removes replaced values from every file in time, once a purge has asked for that.
//!
//! The request is a file, so it outlasts a restart. One erasure serves all the purges before it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::storage::directory::sync_path;
use crate::support::error::Result;

/// This file exists from a request until the end of its erasure. Its time is that of the request.
const MARK: &str = "ERASE";

/// Stores a request for the database at `path`, unless there is one.
pub(crate) fn request_erasure(path: &Path) -> io::Result<()> {
    File::options().append(true).create(true).open(path.join(MARK))?.sync_all()?;
    sync_path(path)
}

/// An erasure begins when half of its time has passed, which leaves the other half for the work.
fn start(within: Duration, passed: Duration) -> Instant {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    Instant::now() + (within / 2).saturating_sub(passed).min(YEAR)
}

impl Engine {
    /// Schedules the erasure that an earlier run has left, if there is one.
    pub fn resume_erasure(&self) {
        if let Ok(asked_at) = self.path.join(MARK).metadata().and_then(|mark| mark.modified()) {
            let passed = asked_at.elapsed().unwrap_or_default();
            self.state.lock().next_erasure = Some(start(self.options.erase_within, passed));
        }
    }

    /// The caller holds the writers' lock until it has written what replaces the values.
    pub fn request_erasure(&self) -> Result<()> {
        if self.state.lock().next_erasure.is_some() {
            return Ok(());
        }
        self.guarded(|| Ok(request_erasure(&self.path)?))?;
        self.state.lock().next_erasure = Some(start(self.options.erase_within, Duration::ZERO));
        self.changed.notify_all();
        Ok(())
    }

    /// The work of one thread: it has the compactor carry out each erasure that comes due.
    pub fn erase(&self) {
        while self.await_erasure() && self.erase_now().is_ok() {}
    }

    /// `false` means that the store has ended.
    fn await_erasure(&self) -> bool {
        let mut state = self.state.lock();
        while !self.has_ended() {
            match state.next_erasure {
                Some(start) if start <= Instant::now() => return true,
                Some(start) => {
                    self.changed.wait_until(&mut state, start);
                }
                None => self.changed.wait(&mut state),
            }
        }
        false
    }

    fn erase_now(&self) -> Result<()> {
        // A compaction sees only the tree, and the journal holds old values until its run is written.
        let mut journal = self.journal.lock();
        self.state.lock().next_erasure = None;
        self.seal(&mut journal)?;
        drop(journal);
        self.await_run()?;

        let mut state = self.state.lock();
        state.is_erasing = true;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.is_erasing && !self.has_ended());
        if state.is_erasing {
            return Ok(());
        }
        drop(state);

        tracing::info!("the texts of purged pages have left the documents' files");
        let _writers = self.journal.lock();
        if self.state.lock().next_erasure.is_none() {
            self.guarded(|| Ok(fs::remove_file(self.path.join(MARK))?))?;
        }
        Ok(())
    }
}
