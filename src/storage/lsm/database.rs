//! Opens the engine, and reads and writes through it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lsm_tree::{AbstractTree, Guard, Slice};
use parking_lot::Mutex;

use super::buffer::Buffer;
use super::compaction::{Closing, REFUSING_RUNS};
use super::engine::{Engine, Sealed};
use super::journal::{self, Journal, Position};
use super::tree::{self, LATEST};
use super::{Fault, contained};
use crate::error::{Error, Result};
use crate::runtime::spawn_thread;
use crate::storage::directory::{self, Directory};
use crate::storage::documents::records::{Entry, Records, SCAN_BYTES};
use crate::storage::injected;

/// Once a run has taken this long, new data is refused.
const SLOW_RUN: Duration = Duration::from_secs(30);
/// How long a close waits for the background threads. They keep the directory locked until they end.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
/// Overwrites fill the journal and not the buffer. The journal may grow to this many times a buffer's size.
const JOURNAL_BUFFERS: u64 = 2;

#[derive(Clone, Debug)]
pub(crate) struct LsmOptions {
    /// Without a journal, a sync writes a run, and so is slow.
    pub journaled: bool,
    /// The size of each of the two buffers.
    pub run_bytes: usize,
    pub cache_bytes: u64,
    pub min_free_bytes: u64,
    /// A draft is opened again under the same lock, so its close waits for the threads however long that takes.
    pub is_draft: bool,
}

pub(crate) struct LsmDatabase {
    /// Writers take this lock first, so the journal and the buffers have their writes in the same order.
    journal: Mutex<Option<Journal>>,
    engine: Arc<Engine>,
}

impl LsmDatabase {
    /// Makes an empty database at `path`, which must not exist.
    pub fn create(directory: &Directory, path: &Path) -> Result<()> {
        let create = || {
            fs::create_dir(path)?;
            tree::open(path, 0, Arc::new(Closing::default()))?;
            File::open(path.join(tree::DIRECTORY))?.sync_all()?;
            Journal::open(path, Position { number: 1, length: 0 })?;
            Ok(File::open(&directory.path)?.sync_all()?)
        };
        contained(create).map_err(|(Fault::Failed(why) | Fault::Damaged(why))| directory.failed(why))
    }

    /// Opens the database at `path`, which is inside `directory`.
    pub fn open(directory: Arc<Directory>, path: &Path, options: LsmOptions) -> Result<Self> {
        let opened = contained(|| Self::recover(directory.clone(), path, options));
        let database = opened.map_err(|fault| match fault {
            Fault::Failed(why) => directory.failed(why),
            Fault::Damaged(why) => directory.salvageable(why),
        })?;
        database.start("store-runs", Engine::write_runs)?;
        database.start("store-compaction", Engine::compact)?;
        Ok(database)
    }

    fn recover(directory: Arc<Directory>, path: &Path, options: LsmOptions) -> Result<Self, Fault> {
        // Opening the tree removes the files that it does not need, so the checks come first.
        tree::verify(path)?;
        if options.journaled {
            journal::verify(path)?;
        }
        let closing = Closing::default();
        let tree = tree::open(path, options.cache_bytes, Arc::new(closing.clone()))?;
        let mut active = Buffer::new(options.run_bytes);
        let mut journal = None;
        if options.journaled {
            let first = tree::last_journal(&tree)? + 1;
            let end = journal::replay(path, first, |key, value| active.insert(key.into(), value.into()))?;
            journal = Some(Journal::open(path, end)?);
        }
        let engine = Engine::new(directory, path.to_owned(), options, tree, closing, active);
        Ok(Self { journal: Mutex::new(journal), engine: Arc::new(engine) })
    }

    fn start(&self, name: &str, work: fn(&Engine)) -> Result<()> {
        let engine = self.engine.clone();
        let mut state = self.engine.state.lock();
        spawn_thread(name, move || {
            // The tree's locks panic once another thread has panicked inside them.
            let _ = engine.guarded(|| {
                work(&engine);
                Ok(())
            });
            engine.state.lock().threads -= 1;
            engine.changed.notify_all();
        })?;
        state.threads += 1;
        Ok(())
    }

    /// Hands the active buffer to the thread that writes runs, once that has finished the last one.
    fn seal(&self, journal: &mut Option<Journal>) -> Result<()> {
        let engine = &self.engine;
        engine.await_run()?;
        let journal = match journal {
            Some(journal) => engine.guarded(|| Ok(journal.rotate()?))?,
            None => 0,
        };
        let empty = Buffer::new(engine.options.run_bytes);
        let mut state = engine.state.lock();
        let buffer = std::mem::replace(&mut state.active, empty);
        state.sealed = Some(Arc::new(Sealed { buffer, journal, since: Instant::now() }));
        engine.changed.notify_all();
        Ok(())
    }

    /// The first `limit` buffered entries above `after`.
    fn buffered(&self, after: &[u8], limit: usize) -> BTreeMap<Slice, Slice> {
        let state = self.engine.state.lock();
        let mut entries = BTreeMap::new();
        if let Some(sealed) = &state.sealed {
            entries.extend(sealed.buffer.above(after).take(limit));
        }
        entries.extend(state.active.above(after).take(limit));
        entries
    }
}

/// An entry moves from the buffers to the tree, so each read looks at them in that order.
impl Records for LsmDatabase {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.engine.guarded(|| {
            let state = self.engine.state.lock();
            let buffered = state.active.get(key).or_else(|| state.sealed.as_ref()?.buffer.get(key));
            drop(state);
            match buffered {
                Some(value) => Ok(Some(value)),
                None => Ok(self.engine.tree.get(key, LATEST)?),
            }
        })
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let engine = &self.engine;
        let entry = (Slice::from(key), Slice::from(value));
        let mut journal = self.journal.lock();
        let is_full = engine.guarded(|| {
            injected("storage::write")?;
            let mut journal_length = 0;
            if let Some(journal) = &mut *journal {
                journal.append(key, value)?;
                journal_length = journal.length();
            }
            let mut state = engine.state.lock();
            state.active.insert(entry.0, entry.1);
            Ok(state.active.is_full() || journal_length > engine.options.run_bytes as u64 * JOURNAL_BUFFERS)
        })?;
        if is_full { self.seal(&mut journal) } else { Ok(()) }
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.engine.guarded(|| {
            let mut entries = self.buffered(after, limit);
            let range = (Bound::Excluded(after), Bound::Unbounded);
            let (mut count, mut bytes) = (0, 0);
            for stored in self.engine.tree.range::<&[u8], _>(range, LATEST, None) {
                let (key, value) = stored.into_inner()?;
                count += 1;
                bytes += value.len();
                entries.entry(key.clone()).or_insert(value);
                if count == limit || bytes > SCAN_BYTES {
                    // The tree may have more keys below a later buffered one.
                    entries.retain(|other, _| *other <= key);
                    break;
                }
            }
            Ok(entries.into_iter().take(limit).collect())
        })
    }

    fn sync(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        self.engine.guarded(|| Ok(injected("storage::sync")?))?;
        if let Some(journal) = &mut *journal {
            return self.engine.guarded(|| Ok(journal.sync()?));
        }
        if !self.engine.state.lock().active.is_empty() {
            self.seal(&mut journal)?;
        }
        drop(journal);
        self.engine.await_run()
    }

    fn check_space(&self) -> Result<()> {
        let engine = &self.engine;
        engine.check_failure()?;
        let reserved = engine.state.lock().reserved_bytes;
        directory::check_space(
            &engine.directory.path,
            engine.options.min_free_bytes.saturating_add(reserved),
        )?;
        let state = engine.state.lock();
        let is_slow = state.sealed.as_ref().is_some_and(|sealed| sealed.since.elapsed() > SLOW_RUN);
        if is_slow || state.runs >= REFUSING_RUNS {
            return Err(Error::Overloaded(format!(
                "writing to {} has fallen behind: its disk is too slow, or too full for a compaction",
                engine.directory.path.display()
            )));
        }
        Ok(())
    }
}

impl Drop for LsmDatabase {
    /// What is still buffered is in the journal, or was never promised to last.
    fn drop(&mut self) {
        let engine = &self.engine;
        engine.closing.set();
        let mut state = engine.state.lock();
        engine.changed.notify_all();
        if engine.options.is_draft {
            engine.changed.wait_while(&mut state, |state| state.threads > 0);
        } else {
            engine.changed.wait_while_for(&mut state, |state| state.threads > 0, CLOSE_PATIENCE);
        }
    }
}
