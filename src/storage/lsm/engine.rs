//! What the writers, the readers and the two background threads share, and those threads' work.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lsm_tree::{AbstractTree, AnyTree};
use parking_lot::{Condvar, Mutex};

use super::buffer::Buffer;
use super::compaction::{self, Closing, Compactor, Shape};
use super::{Fault, LsmOptions, contained, journal, tree};
use crate::error::{Error, Result};
use crate::storage::directory::{self, Directory};
use crate::storage::injected;

/// How long a caller waits for a run to be written before the store counts as failed.
const RUN_PATIENCE: Duration = Duration::from_secs(120);
/// How often a compaction that lacks room looks at the disk again.
const ROOM_POLL: Duration = Duration::from_secs(1);

/// A full buffer, on its way into the tree.
pub(super) struct Sealed {
    pub buffer: Buffer,
    /// The last journal that has writes of this buffer.
    pub journal: u64,
    pub since: Instant,
}

/// There are at most two buffers, which bounds the memory however slow the disk is.
pub(super) struct State {
    pub active: Buffer,
    pub sealed: Option<Arc<Sealed>>,
    /// How many runs wait for their first compaction. The tree's own count can wait for an fsync.
    pub runs: usize,
    /// Whether the tree has changed since the compactor last found nothing to do.
    compaction_due: bool,
    /// The free disk that the running compaction may need, and that new data must leave to it.
    pub reserved_bytes: u64,
    /// How many background threads are running.
    pub threads: usize,
}

pub(super) struct Engine {
    pub tree: AnyTree,
    pub state: Mutex<State>,
    /// Is notified of each change of `state`, other than a write to the active buffer.
    pub changed: Condvar,
    counting: Mutex<()>,
    /// A write that has failed may be half done, so the first error ends all use.
    failure: OnceLock<Error>,
    pub closing: Closing,
    pub path: PathBuf,
    pub options: LsmOptions,
    /// Last, so that its lock is given up last.
    pub directory: Arc<Directory>,
}

impl Engine {
    pub fn new(
        directory: Arc<Directory>,
        path: PathBuf,
        options: LsmOptions,
        tree: AnyTree,
        closing: Closing,
        active: Buffer,
    ) -> Self {
        let runs = tree.l0_run_count();
        let state = Mutex::new(State {
            active,
            sealed: None,
            runs,
            compaction_due: true,
            reserved_bytes: 0,
            threads: 0,
        });
        Self {
            tree,
            state,
            changed: Condvar::new(),
            counting: Mutex::new(()),
            failure: OnceLock::new(),
            closing,
            path,
            options,
            directory,
        }
    }

    pub fn check_failure(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Runs `work` unless the store has failed. The caller must not hold `state`.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
        self.check_failure()?;
        contained(work).map_err(|fault| self.fail(fault))
    }

    fn fail(&self, fault: Fault) -> Error {
        let failure = self.failure.get_or_init(|| match fault {
            Fault::Failed(why) => self.directory.failed(why),
            Fault::Damaged(why) => self.directory.condemn(why),
        });
        let _state = self.state.lock();
        self.changed.notify_all();
        failure.clone()
    }

    /// Waits until the buffer that is sealed now, if one is, is in the tree.
    pub fn await_run(&self) -> Result<()> {
        let mut state = self.state.lock();
        let Some(since) = state.sealed.as_ref().map(|sealed| sealed.since) else {
            return self.check_failure();
        };
        let is_pending = |state: &mut State| {
            self.failure.get().is_none() && state.sealed.as_ref().is_some_and(|sealed| sealed.since == since)
        };
        let timed_out = self.changed.wait_while_for(&mut state, is_pending, RUN_PATIENCE).timed_out();
        drop(state);
        if timed_out {
            return Err(self.fail(Fault::Failed(format!("nothing could be written in {RUN_PATIENCE:?}"))));
        }
        self.check_failure()
    }

    fn has_ended(&self) -> bool {
        self.closing.is_set() || self.failure.get().is_some()
    }

    /// The work of one thread: it writes each sealed buffer to the tree.
    pub fn write_runs(&self) {
        while let Some(sealed) = self.next_run() {
            let written = self.guarded(|| {
                injected("storage::run")?;
                tree::write_run(&self.tree, &sealed.buffer, sealed.journal)?;
                Ok(journal::remove_through(&self.path, sealed.journal)?)
            });
            if written.is_err() {
                return;
            }
            self.state.lock().sealed = None;
            self.tree_changed();
        }
    }

    fn tree_changed(&self) {
        // Both threads come here, and an older count must not replace a newer one.
        let _counting = self.counting.lock();
        let runs = self.tree.l0_run_count();
        let mut state = self.state.lock();
        state.runs = runs;
        state.compaction_due = true;
        self.changed.notify_all();
    }

    /// Waits for a sealed buffer, and then for as long as the compactor needs to keep up.
    fn next_run(&self) -> Option<Arc<Sealed>> {
        let mut state = self.state.lock();
        while !self.has_ended() {
            match (state.sealed.clone(), compaction::delay(state.runs)) {
                (Some(sealed), Some(delay)) if sealed.since.elapsed() >= delay => return Some(sealed),
                (Some(sealed), Some(delay)) => {
                    self.changed.wait_until(&mut state, sealed.since + delay);
                }
                _ => self.changed.wait(&mut state),
            }
        }
        None
    }

    /// The work of the other thread: it compacts the tree after each change.
    pub fn compact(&self) {
        let mut compactor = Compactor::new(self.options.run_bytes as u64);
        while self.await_compaction() {
            let step = contained(|| {
                injected("storage::compaction")?;
                compactor.step(&self.tree)
            });
            self.state.lock().reserved_bytes = 0;
            match step {
                Ok(true) => self.tree_changed(),
                Ok(false) => {}
                Err(_) if self.closing.is_set() => return,
                Err(fault) => drop(self.fail(fault)),
            }
        }
    }

    /// Waits until a compaction is due and the disk has room for it. `false` means that the store has ended.
    fn await_compaction(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.compaction_due && !self.has_ended());
        state.compaction_due = false;
        drop(state);
        while !self.has_ended() {
            let room = Shape::of(&self.tree).room_to_compact();
            if directory::check_space(&self.path, room).is_ok() {
                self.state.lock().reserved_bytes = room;
                return true;
            }
            self.changed.wait_for(&mut self.state.lock(), ROOM_POLL);
        }
        false
    }
}
