//! Where the records of changes are read: a store's outbox, or on Kafka the changelog.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::documents::Documents;
use crate::documents::outbox::Outbox;
use crate::model::{FoundPages, LoggedChange};
use crate::support::error::Result;

/// The note that holds the position from which no daemon has seen the changes.
const UNSERVED: &str = "unserved changes";

/// A position in each of some partitions.
pub(crate) type Positions = BTreeMap<u32, u64>;

/// The changes of the pages that this instance owns.
#[async_trait]
pub(crate) trait ChangeLog: Send + Sync {
    /// A cursor counts only for the log of its name.
    fn name(&self) -> String;

    fn documents(&self) -> &Documents;

    /// Whether another instance may take partitions over.
    fn is_shared(&self) -> bool;

    fn partition_of(&self, url: &str) -> u32;

    /// How far each partition that this instance owns is committed.
    fn ends(&self) -> Positions;

    /// Returns once `ends` may differ from `seen`.
    async fn await_growth(&self, seen: &Positions);

    /// Where a new queue starts in every partition.
    async fn starts(&self) -> Result<Positions>;

    /// Tells the log that the queues have stored their starts.
    async fn confirm_starts(&self) -> Result<()> {
        Ok(())
    }

    /// The first changes of `positions`, and where the next ones start. It is `None` if they are lost.
    async fn read(&self, partition: u32, positions: Range<u64>) -> Result<Option<(Vec<LoggedChange>, u64)>>;

    /// Looks up some of `urls`, and at least one. It gives only states that no crash can take back.
    async fn pages(&self, urls: Vec<String>) -> Result<FoundPages>;
}

/// The outbox of a store that is the only copy. It has one partition.
pub(crate) struct StoreLog {
    documents: Documents,
    outbox: Arc<Outbox>,
    /// Where the outbox ended when the queues began to follow it.
    first_end: u64,
}

impl StoreLog {
    pub fn of(documents: &Documents) -> Self {
        let outbox =
            documents.outbox().expect("only a cache has no outbox, and no caller is given one").clone();
        let first_end = outbox.committed.borrow().end;
        Self { documents: documents.clone(), outbox, first_end }
    }

    /// For a command that changes the store while no daemon runs. Even a queue that is new at the next start
    /// then gets its pages.
    #[cfg(feature = "cli-fold")]
    pub async fn keep_for_new_queues(self) -> Result<()> {
        let start = self.starts().await?[&0];
        self.documents.with_store(move |store| store.set_note(UNSERVED, &Some(start))).await
    }

    async fn unserved(&self) -> Result<Option<u64>> {
        Ok(self.documents.with_store(|store| store.note(UNSERVED)).await?.flatten())
    }
}

#[async_trait]
impl ChangeLog for StoreLog {
    fn name(&self) -> String {
        self.outbox.id.to_string()
    }

    fn documents(&self) -> &Documents {
        &self.documents
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn partition_of(&self, _url: &str) -> u32 {
        0
    }

    fn ends(&self) -> Positions {
        Positions::from([(0, self.outbox.committed.borrow().end)])
    }

    async fn await_growth(&self, seen: &Positions) {
        let _ = self.outbox.committed.subscribe().wait_for(|now| Some(&now.end) != seen.get(&0)).await;
    }

    async fn starts(&self) -> Result<Positions> {
        Ok(Positions::from([(0, self.unserved().await?.unwrap_or(self.first_end))]))
    }

    async fn confirm_starts(&self) -> Result<()> {
        if self.unserved().await?.is_none() {
            return Ok(());
        }
        self.documents
            .with_store(|store| store.set_note(UNSERVED, &None::<u64>).and_then(|()| store.sync()))
            .await
    }

    async fn read(&self, _: u32, positions: Range<u64>) -> Result<Option<(Vec<LoggedChange>, u64)>> {
        self.documents.with_store(move |store| store.changes(positions.start, positions.end)).await
    }

    async fn pages(&self, urls: Vec<String>) -> Result<FoundPages> {
        let pages = self.documents.read_some(urls, true).await?;
        self.outbox.await_stable().await.map(|()| pages)
    }
}
