//! The per-Url actor and its messages, for tests that start one and talk to it.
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
pub(super) mod shard;
pub(super) mod supervisor;

pub use document::{Commit, DocumentActor, Footprint, Get, Rollback, Stage};

pub use crate::storage::DocumentStore;
