//! Settings of the document half, and its start.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use actix::Arbiter;
use tokio::sync::oneshot;

use super::actors::shard::Shard;
use super::actors::supervisor::DocumentSupervisor;
use super::handle::Documents;
use crate::error::{Error, Result};
use crate::model::Limits;
use crate::runtime::{Runtime, start_ordered};
use crate::storage::{Database, DatabaseOptions, DocumentStore, Role};

const MAX_SHARDS: usize = 256;

/// Settings for [`Documents`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DocumentsBuilder {
    shards: usize,
    memory_budget: usize,
    pub(crate) limits: Limits,
    database: DatabaseOptions,
}

impl Default for DocumentsBuilder {
    fn default() -> Self {
        Self {
            shards: std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_SHARDS),
            memory_budget: 64 << 20,
            limits: Limits::default(),
            database: DatabaseOptions::default(),
        }
    }
}

impl DocumentsBuilder {
    /// How many threads run document actors. The default is one per core.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Bytes for live actors and the store's cache together. The default is 64 MiB.
    pub fn memory_budget(self, memory_budget: usize) -> Self {
        Self { memory_budget, ..self }
    }

    /// Bounds on updates.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Updates are refused while the disk has fewer bytes free. The default is 128 MiB.
    pub fn min_free_disk(mut self, bytes: u64) -> Self {
        self.database.min_free_bytes = bytes;
        self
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
    pub(crate) async fn open_cache(mut self, data: &Path, origin: String) -> Result<Documents> {
        self.database.role = Role::Cache(origin);
        self.open(data).await
    }

    async fn start(mut self, data: Option<PathBuf>) -> Result<Documents> {
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            return Err(Error::Invalid(format!("shards must be from 1 to {MAX_SHARDS}")));
        }
        // sled counts a page at its size on disk, and takes several times that in memory.
        self.database.cache_bytes = self.memory_budget as u64 / 4;
        let shard_budget = self.memory_budget / 2 / self.shards;
        let live_actors = Arc::new(AtomicUsize::new(0));
        let gauge = live_actors.clone();
        let (runtime, (supervisor, store, watchdog)) = Runtime::start("documents", async move |arbiters| {
            let store = match data {
                Some(data) => DocumentStore::filtered(
                    Arc::new(Database::open(&data.join("documents"), &self.database)?),
                    self.memory_budget / 8,
                )?,
                None => DocumentStore::in_memory(),
            };
            let mut shards = Vec::new();
            for _ in 0..self.shards {
                let (store, gauge) = (store.clone(), gauge.clone());
                let (reply, started) = oneshot::channel();
                let arbiter = Arbiter::new();
                arbiter.spawn_fn(move || {
                    drop(reply.send(start_ordered(Shard::new(store, shard_budget, gauge))))
                });
                arbiters.push(arbiter);
                shards.push(started.await?);
            }
            let write_behind = self.database.role != Role::OnlyCopy;
            let supervisor = DocumentSupervisor::new(shards, store.clone(), write_behind);
            let watchdog = supervisor.watchdog();
            Ok((start_ordered(supervisor), store, watchdog))
        })
        .await?;
        Ok(Documents::new(runtime, supervisor, store, self.limits, live_actors, watchdog))
    }
}
