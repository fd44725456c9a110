//! Writes each commit's changes to the store's outbox, and tells their followers how far that is durable.

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::{Id, Outcome};
use crate::storage::{DocumentStore, OutboxWriter};
#[cfg(feature = "files")]
use crate::support::error::Error;
use crate::support::error::Result;

/// The outbox as it is on stable storage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Committed {
    pub end: u64,
    pub live_pages: u64,
    commits: u64,
    /// Whether documents can be read that are not on stable storage yet.
    is_writing: bool,
    has_failed: bool,
}

#[cfg_attr(not(feature = "files"), allow(dead_code))]
pub(crate) struct Outbox {
    pub id: Id,
    writer: Mutex<OutboxWriter>,
    pub committed: watch::Sender<Committed>,
}

impl Outbox {
    pub fn open(store: &DocumentStore) -> Result<Self> {
        let writer = OutboxWriter::open(store)?;
        let committed = Committed { end: writer.end(), live_pages: writer.live, ..Committed::default() };
        Ok(Self { id: writer.id, writer: Mutex::new(writer), committed: watch::Sender::new(committed) })
    }

    /// Call it before the documents of a commit are written. It blocks.
    pub fn begin_commit(&self, store: &DocumentStore, batches: &[Vec<Outcome>]) -> Result<()> {
        self.committed.send_if_modified(|committed| {
            committed.is_writing = true;
            false
        });
        self.writer.lock().append(store, batches.iter().flatten().filter_map(Outcome::output))
    }

    pub fn end_commit(&self, is_stored: bool) {
        let writer = self.writer.lock();
        self.committed.send_modify(|committed| {
            if is_stored {
                (committed.end, committed.live_pages) = (writer.end(), writer.live);
            }
            committed.commits += 1;
            committed.is_writing = false;
            committed.has_failed |= !is_stored;
        });
    }

    /// Returns once every document that could be read before this call is on stable storage.
    #[cfg(feature = "files")]
    pub async fn await_stable(&self) -> Result<()> {
        let mut committed = self.committed.subscribe();
        let before = *committed.borrow();
        let now = committed.wait_for(|now| !before.is_writing || now.commits > before.commits).await;
        if now.map_err(|_| Error::Stopping)?.has_failed {
            return Err(Error::Storage("the documents could not be stored".into()));
        }
        Ok(())
    }
}
