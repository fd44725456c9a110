//! Opens the engine, and reads and writes through it.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lsm_tree::{AbstractTree, Slice};

use super::blobs::Steering;
use super::compaction::REFUSING_RUNS;
use super::engine::{Engine, LsmOptions};
use super::journal::{self, Journal, Position};
use super::keys::KeyHash;
use super::scan::scan;
use super::tree::{self, LATEST};
use super::{Fault, contained};
use crate::storage::directory::{self, Directory, sync_path};
use crate::storage::documents::records::{Entry, Records};
use crate::storage::injected;
use crate::support::error::{Error, Result};
use crate::support::runtime::spawn_thread;

/// Once a run has taken this long, new data is refused.
const SLOW_RUN: Duration = Duration::from_secs(30);
/// How long a close waits for the background threads. They keep the directory locked until they end.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
/// Overwrites fill the journal and not the buffer. The journal may grow to this many times a buffer's size.
const JOURNAL_BUFFERS: u64 = 2;

pub(crate) struct LsmDatabase {
    engine: Arc<Engine>,
}

impl LsmDatabase {
    /// Makes an empty database at `path`, which must not exist.
    pub fn create(directory: &Directory, path: &Path) -> Result<()> {
        let create = || {
            fs::create_dir(path)?;
            tree::open(path, 0, Arc::new(Steering::default()))?;
            sync_path(&path.join(tree::DIRECTORY))?;
            Journal::open(path, Position { number: 1, length: 0 })?;
            Ok(sync_path(&directory.path)?)
        };
        contained(create).map_err(|(Fault::Failed(why) | Fault::Damaged(why))| directory.failed(why))
    }

    /// Opens the database at `path`, which is inside `directory`.
    pub fn open(directory: Arc<Directory>, path: &Path, options: LsmOptions) -> Result<Self> {
        // Opening the tree removes the files that it does not need, so the checks come first.
        Self::verify(&directory, path, options.journaled)?;
        let opened = contained(|| Engine::open(directory.clone(), path, options));
        let database = Self { engine: Arc::new(opened.map_err(|fault| refusal(&directory, fault))?) };
        database.engine.resume_erasure();
        database.start("store-runs", Engine::write_runs)?;
        database.start("store-compaction", Engine::compact)?;
        database.start("store-erasure", Engine::erase)?;
        database.start("store-keys", Engine::gather_keys)?;
        Ok(database)
    }

    /// Checks the list of the tree's files and any journals, and changes nothing.
    pub fn verify(directory: &Directory, path: &Path, journaled: bool) -> Result<()> {
        let verify = || {
            tree::verify(path)?;
            if journaled { journal::verify(path) } else { Ok(()) }
        };
        contained(verify).map_err(|fault| refusal(directory, fault))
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

    /// The caller holds the writers' lock, which is that of `journal`.
    fn write(&self, journal: &mut Option<Journal>, key: &[u8], value: &[u8]) -> Result<()> {
        let engine = &self.engine;
        let (hash, entry) = (KeyHash::of(key), (Slice::from(key), Slice::from(value)));
        engine.keys.insert(hash);
        let is_full = engine.guarded(|| {
            injected("storage::write")?;
            let mut journal_length = 0;
            if let Some(journal) = journal {
                journal.append(key, value)?;
                journal_length = journal.length();
            }
            let mut state = engine.state.lock();
            state.active.insert(hash, entry.0, entry.1);
            Ok(state.active.is_full() || journal_length > engine.options.run_bytes as u64 * JOURNAL_BUFFERS)
        })?;
        if is_full { engine.seal(journal) } else { Ok(()) }
    }

    /// The first `limit` entries above `after` of each buffer, the newer buffer first.
    fn buffered(&self, after: &[u8], limit: usize) -> Vec<Entry> {
        let state = self.engine.state.lock();
        let buffers = [&state.active].into_iter().chain(state.sealed.iter().map(|sealed| &sealed.buffer));
        buffers.flat_map(|buffer| buffer.above(after).take(limit)).collect()
    }
}

/// Why a database is not opened.
fn refusal(directory: &Directory, fault: Fault) -> Error {
    match fault {
        Fault::Failed(why) => directory.failed(why),
        Fault::Damaged(why) => directory.salvageable(why),
    }
}

/// An entry moves from the buffers to the tree, so each read looks at them in that order.
impl Records for LsmDatabase {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.engine.guarded(|| {
            let hash = KeyHash::of(key);
            if self.engine.keys.rule_out(hash) {
                return Ok(None);
            }
            let state = self.engine.state.lock();
            let buffered =
                state.active.get(hash, key).or_else(|| state.sealed.as_ref()?.buffer.get(hash, key));
            drop(state);
            match buffered {
                Some(value) => Ok(Some(value)),
                None => Ok(self.engine.tree.get(key, LATEST)?),
            }
        })
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(&mut self.engine.journal.lock(), key, value)
    }

    fn put_and_erase(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut journal = self.engine.journal.lock();
        self.engine.request_erasure()?;
        self.write(&mut journal, key, value)
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.engine.guarded(|| {
            let mut entries = self.buffered(after, limit);
            let (stored, is_cut) = scan(&self.engine.tree, after, limit)?;
            if let Some((last, _)) = stored.last().filter(|_| is_cut) {
                // The tree may have more keys below a later buffered one.
                entries.retain(|(key, _)| key <= last);
            }
            entries.extend(stored);
            // The sort is stable, so each key's newest value comes first, and stays.
            entries.sort_by(|(key, _), (other, _)| key.cmp(other));
            entries.dedup_by(|(key, _), (other, _)| key == other);
            entries.truncate(limit);
            Ok(entries)
        })
    }

    fn sync(&self) -> Result<()> {
        let mut journal = self.engine.journal.lock();
        self.engine.guarded(|| Ok(injected("storage::sync")?))?;
        if let Some(journal) = &mut *journal {
            return self.engine.guarded(|| Ok(journal.sync()?));
        }
        if !self.engine.state.lock().active.is_empty() {
            self.engine.seal(&mut journal)?;
        }
        drop(journal);
        self.engine.await_run()
    }

    fn check_space_to_purge(&self) -> Result<()> {
        self.engine.check_failure()?;
        directory::check_last_space(&self.engine.directory.path, self.engine.options.min_free_bytes)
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
        engine.steering.close();
        let mut state = engine.state.lock();
        engine.changed.notify_all();
        if engine.options.is_draft {
            engine.changed.wait_while(&mut state, |state| state.threads > 0);
        } else {
            engine.changed.wait_while_for(&mut state, |state| state.threads > 0, CLOSE_PATIENCE);
        }
        if state.threads == 0 {
            drop(state);
            // A thread that is just ending may be the last to hold the engine, and would write the buffer later.
            engine.journal.lock().take();
        }
    }
}
