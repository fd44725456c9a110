//! The actors of the document half, and their messages. Each can be started alone in your own `System`.
//!
//! A [`DocumentSupervisor`] spreads each batch over its shards, and a shard hands each update to the
//! [`DocumentActor`] of its Url. `docs/embedding.md` has more.
//!
//! ```
//! use actix::Actor;
//! use docfold::Document;
//! use docfold::documents::actors::{Commit, DocumentActor, DocumentStore, Get, Stage};
//!
//! # #[actix::main] async fn main() -> docfold::Result<()> {
//! let actor = DocumentActor::new("u", DocumentStore::in_memory()).start();
//! actor.send(Stage::new(1, Document::new("u", 20, "text"))).await??;
//! assert_eq!(actor.send(Get::default()).await??, None);
//! actor.send(Commit::through(1)).await??;
//! assert_eq!(actor.send(Get::default()).await??.unwrap().text(), "text");
//! # Ok(()) }
//! ```

pub(super) mod document;
mod live;
mod pool;
pub(super) mod shard;
pub(super) mod supervisor;

pub use document::{Commit, DocumentActor, Footprint, Get, Rollback, Stage};
pub use shard::Lookup;
pub use supervisor::{DocumentSupervisor, StageBatch, SubscribeToOutputs};

pub use crate::storage::DocumentStore;
