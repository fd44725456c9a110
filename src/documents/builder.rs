//! Settings of the document half, and its start.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, Arbiter};
use tokio::sync::oneshot;

use super::activity::Instruments;
use super::actors::shard::Shard;
use super::actors::supervisor::DocumentSupervisor;
use super::handle::Documents;
use super::outbox::Outbox;
use crate::model::Limits;
use crate::storage::{DatabaseOptions, DocumentStore, Role, StoreOptions};
use crate::support::error::{Error, Result};
use crate::support::runtime::{Runtime, start_ordered};

const MAX_SHARDS: usize = 256;

/// Settings for [`Documents`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DocumentsBuilder {
    shards: usize,
    memory_budget: usize,
    pub(crate) limits: Limits,
    role: Role,
    min_free_disk: u64,
    pub(crate) erase_within: Duration,
}

impl Default for DocumentsBuilder {
    fn default() -> Self {
        Self {
            shards: std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_SHARDS),
            memory_budget: 64 << 20,
            limits: Limits::default(),
            role: Role::OnlyCopy,
            min_free_disk: DatabaseOptions::default().min_free_bytes,
            erase_within: DatabaseOptions::default().erase_within,
        }
    }
}

impl Documents {
    /// The default settings.
    pub fn builder() -> DocumentsBuilder {
        DocumentsBuilder::default()
    }
}

impl DocumentsBuilder {
    /// How many threads run document actors. The default is one per core.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Bytes for live actors and the store's buffers and cache together. The default is 64 MiB.
    pub fn memory_budget(self, memory_budget: usize) -> Self {
        Self { memory_budget, ..self }
    }

    /// Bounds on updates.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Updates are refused while the disk has fewer bytes free. The default is 128 MiB.
    pub fn min_free_disk(self, bytes: u64) -> Self {
        Self { min_free_disk: bytes, ..self }
    }

    /// The time within which a purged text leaves the store's files. The default is an hour.
    pub fn erase_within(self, erase_within: Duration) -> Self {
        Self { erase_within, ..self }
    }

    /// Opens or creates `documents/` in the data directory `data`.
    pub async fn open(self, data: impl AsRef<Path>) -> Result<Documents> {
        self.start(Some(data.as_ref().to_owned())).await
    }

    /// Starts with a store that is all in memory and lost on exit, for tests.
    pub async fn in_memory(self) -> Result<Documents> {
        self.start(None).await
    }

    /// Opens a store that can be rebuilt from `origin`, so commits are written behind.
    #[cfg(any(feature = "kafka", feature = "cli-fold"))]
    pub(crate) async fn open_cache(mut self, data: &Path, origin: String) -> Result<Documents> {
        self.role = Role::Cache(origin);
        self.open(data).await
    }

    async fn start(self, data: Option<PathBuf>) -> Result<Documents> {
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            return Err(Error::Invalid(format!("shards must be from 1 to {MAX_SHARDS}")));
        }
        let (limits, is_only_copy) = (self.limits.clone(), self.role == Role::OnlyCopy);
        let (runtime, (supervisor, store, instruments, outbox)) =
            Runtime::start("documents", async move |arbiters| {
                let store = self.open_store(data.as_deref())?;
                let instruments = Instruments::default();
                let mut shards = Vec::new();
                for _ in 0..self.shards {
                    let arbiter = Arbiter::new();
                    let shard = self.start_shard(&arbiter, &store, &instruments);
                    arbiters.push(arbiter);
                    shards.push(shard.await?);
                }
                let outbox = is_only_copy.then(|| Outbox::open(&store).map(Arc::new)).transpose()?;
                let supervisor = DocumentSupervisor::over(
                    shards,
                    store.clone(),
                    !is_only_copy,
                    outbox.clone(),
                    instruments.clone(),
                );
                Ok((start_ordered(supervisor), store, instruments, outbox))
            })
            .await?;
        let documents = Documents::new(runtime, supervisor, store, limits, instruments, outbox);
        // The markers in a cache may be out of date until it has been restored.
        if is_only_copy {
            documents.load_blocked_prefixes(|_| true).await?;
        }
        Ok(documents)
    }

    /// The store has a quarter of the budget.
    fn open_store(&self, data: Option<&Path>) -> Result<DocumentStore> {
        let Some(data) = data else { return Ok(DocumentStore::in_memory()) };
        let options = StoreOptions {
            role: self.role.clone(),
            memory_bytes: self.memory_budget / 4,
            min_free_bytes: self.min_free_disk,
            erase_within: self.erase_within,
        };
        DocumentStore::open(&data.join("documents"), &options)
    }

    /// The shards share half of the budget. The last quarter is for the space that the allocator cannot
    /// reuse at once.
    fn start_shard(
        &self,
        arbiter: &Arbiter,
        store: &DocumentStore,
        instruments: &Instruments,
    ) -> oneshot::Receiver<Addr<Shard>> {
        let budget = self.memory_budget / 2 / self.shards;
        let (store, live_actors) = (store.clone(), instruments.live_actors.clone());
        let (reply, started) = oneshot::channel();
        arbiter.spawn_fn(move || {
            let _ = reply.send(start_ordered(Shard::new(store, budget, live_actors)));
        });
        started
    }
}
