//! What the writers, the readers and the background threads share, and those threads' work.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lsm_tree::{AbstractTree, AnyTree};
use parking_lot::{Condvar, Mutex};

use super::blobs::Steering;
use super::buffer::Buffer;
use super::compaction::{self, Compactor};
use super::journal::{self, Journal};
use super::keys::{KeyHash, Keys};
use super::{Fault, contained, tree};
use crate::storage::directory::{self, Directory};
use crate::storage::injected;
use crate::support::error::{Error, Result};

/// How long a caller waits for a run to be written before the store counts as failed.
const RUN_PATIENCE: Duration = Duration::from_secs(120);
/// How often a compaction that lacks room looks at the disk again.
const ROOM_POLL: Duration = Duration::from_secs(1);
/// One part in this many of the cache's memory is for the filter over all keys.
const KEYS_PART: u64 = 4;
/// The filter takes all its memory at the start. This much is good for some 50 million Urls.
const LARGEST_KEYS_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(crate) struct LsmOptions {
    /// Without a journal, a sync writes a run, and so is slow.
    pub journaled: bool,
    /// The size of each of the two buffers.
    pub run_bytes: usize,
    pub cache_bytes: u64,
    pub min_free_bytes: u64,
    /// The time within which an erasure that has been asked for is to end.
    pub erase_within: Duration,
    /// A draft is opened again under the same lock, so its close waits for the threads however long that takes.
    pub is_draft: bool,
}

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
    /// When to begin the erasure that has been asked for.
    pub next_erasure: Option<Instant>,
    /// Whether the compactor has an erasure to finish.
    pub is_erasing: bool,
    /// How many background threads are running.
    pub threads: usize,
}

pub(super) struct Engine {
    pub tree: AnyTree,
    pub keys: Keys,
    /// Writers take this lock first, so the journal and the buffers have their writes in the same order.
    pub journal: Mutex<Option<Journal>>,
    pub state: Mutex<State>,
    /// Is notified of each change of `state`, other than a write to the active buffer.
    pub changed: Condvar,
    counting: Mutex<()>,
    /// A write that has failed may be half done, so the first error ends all use.
    failure: OnceLock<Error>,
    pub steering: Steering,
    pub path: PathBuf,
    pub options: LsmOptions,
    /// Last, so that its lock is given up last.
    pub directory: Arc<Directory>,
}

impl Engine {
    /// Opens the tree, and replays into the active buffer what only the journals have.
    pub fn open(directory: Arc<Directory>, path: &Path, options: LsmOptions) -> Result<Self, Fault> {
        let steering = Steering::default();
        let keys_bytes = (options.cache_bytes / KEYS_PART).min(LARGEST_KEYS_BYTES);
        let tree = tree::open(path, options.cache_bytes - keys_bytes, Arc::new(steering.clone()))?;
        let keys = Keys::new(keys_bytes as usize, tree.table_count() == 0);
        let mut active = Buffer::new(options.run_bytes);
        let mut journal = None;
        if options.journaled {
            let first = tree::last_journal(&tree)? + 1;
            let end = journal::replay(path, first, |key, value| {
                let hash = KeyHash::of(key);
                keys.insert(hash);
                active.insert(hash, key.into(), value.into());
            })?;
            journal = Some(Journal::open(path, end)?);
        }
        let runs = tree.l0_run_count();
        let state = Mutex::new(State {
            active,
            sealed: None,
            runs,
            compaction_due: true,
            reserved_bytes: 0,
            next_erasure: None,
            is_erasing: false,
            threads: 0,
        });
        Ok(Self {
            tree,
            keys,
            state,
            changed: Condvar::new(),
            counting: Mutex::new(()),
            failure: OnceLock::new(),
            journal: Mutex::new(journal),
            steering,
            path: path.to_owned(),
            options,
            directory,
        })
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

    /// Hands the active buffer to the thread that writes runs, once that has finished the last one.
    pub fn seal(&self, journal: &mut Option<Journal>) -> Result<()> {
        self.await_run()?;
        let journal = match journal {
            Some(journal) => self.guarded(|| Ok(journal.rotate()?))?,
            None => 0,
        };
        let empty = Buffer::new(self.options.run_bytes);
        let mut state = self.state.lock();
        let buffer = std::mem::replace(&mut state.active, empty);
        state.sealed = Some(Arc::new(Sealed { buffer, journal, since: Instant::now() }));
        self.changed.notify_all();
        Ok(())
    }

    /// Waits until the buffer that is sealed now, if one is, is in the tree.
    pub fn await_run(&self) -> Result<()> {
        let mut state = self.state.lock();
        let Some(since) = state.sealed.as_ref().map(|sealed| sealed.since) else {
            return self.check_failure();
        };
        let is_pending = |state: &mut State| {
            !self.has_ended() && state.sealed.as_ref().is_some_and(|sealed| sealed.since == since)
        };
        let timed_out = self.changed.wait_while_for(&mut state, is_pending, RUN_PATIENCE).timed_out();
        drop(state);
        if timed_out {
            return Err(self.fail(Fault::Failed(format!("nothing could be written in {RUN_PATIENCE:?}"))));
        }
        self.check_failure()
    }

    pub fn has_ended(&self) -> bool {
        self.steering.is_closing() || self.failure.get().is_some()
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

    /// The work of one thread: it adds the tree's keys to the filter. That pays only in a store that takes many
    /// writes, so it first waits for a full buffer.
    pub fn gather_keys(&self) {
        if !self.keys.is_whole() {
            self.changed
                .wait_while(&mut self.state.lock(), |state| state.sealed.is_none() && !self.has_ended());
            let _ = self.guarded(|| self.keys.gather(&self.tree, || self.has_ended()));
        }
    }

    /// The work of one thread: it compacts the tree after each change.
    pub fn compact(&self) {
        let mut compactor = Compactor::new(self.steering.clone(), self.options.run_bytes as u64);
        while self.await_change() {
            if self.state.lock().is_erasing {
                compactor.begin_erasure();
            }
            let was_erasing = compactor.is_erasing();
            let step = contained(|| {
                injected("storage::compaction")?;
                let task =
                    compactor.plan(&self.tree, self.keys_in_tree(), directory::free_bytes(&self.path)?)?;
                if self.await_room(task.room) { compactor.run(&self.tree, task) } else { Ok(false) }
            });
            self.state.lock().reserved_bytes = 0;
            match step {
                Ok(true) => {
                    if was_erasing && !compactor.is_erasing() {
                        self.state.lock().is_erasing = false;
                    }
                    self.tree_changed();
                }
                Ok(false) => {}
                Err(_) if self.steering.is_closing() => return,
                Err(fault) => drop(self.fail(fault)),
            }
        }
    }

    /// The tree has at least this many different keys.
    fn keys_in_tree(&self) -> u64 {
        let (all, state) = (self.keys.count(), self.state.lock());
        let buffered = state.active.len() + state.sealed.as_ref().map_or(0, |sealed| sealed.buffer.len());
        all.saturating_sub(buffered as u64)
    }

    /// Waits until a compaction may be due. `false` means that the store has ended.
    fn await_change(&self) -> bool {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| !state.compaction_due && !state.is_erasing && !self.has_ended());
        state.compaction_due = false;
        !self.has_ended()
    }

    /// Waits until the disk has `room` bytes free, and reserves them. `false` means that the store has ended.
    fn await_room(&self, room: u64) -> bool {
        let mut has_warned = false;
        while !self.has_ended() {
            if directory::check_space(&self.path, room).is_ok() {
                self.state.lock().reserved_bytes = room;
                return true;
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    needed_bytes = room,
                    "a compaction of the documents waits for free disk space"
                );
            }
            self.changed.wait_for(&mut self.state.lock(), ROOM_POLL);
        }
        false
    }
}
