//! The document half: folds updates into each Url's newest text and original publication date.
//!
//! A late update and a sighting change a page without raising its fetch time. So a Url and a fetch time
//! together are **not** unique among outputs.

mod activity;
pub mod actors;
mod builder;
pub(crate) mod fold;
mod gateway;
mod handle;
pub(crate) mod outbox;
pub(crate) mod pages;
mod rule;
mod sink;
#[cfg(feature = "cli-fold")]
pub(crate) mod sorting;

#[cfg(feature = "http")]
pub(crate) use activity::RecentReject;
#[cfg(feature = "kafka")]
pub(crate) use actors::document::ACTOR_BYTES;
pub use actors::supervisor::Changed;
pub use builder::DocumentsBuilder;
pub use gateway::Update;
pub use handle::{DocumentProcessor, Documents};
#[cfg(feature = "kafka")]
pub(crate) use rule::join_states;

pub use self::fold::batch::StagedBatch;
pub use self::fold::delivery::{Delivery, Source};
#[cfg(feature = "http")]
pub(crate) use self::fold::folding::Effect;
pub(crate) use self::fold::folding::Publish;
#[cfg(feature = "files")]
pub(crate) use self::fold::staging::weight;
#[cfg(feature = "kafka")]
pub(crate) use self::fold::staging::{STAGED_BYTES, Stager};
pub use self::fold::summary::Summary;
pub use self::pages::selection::{Matched, Selection};
pub(crate) use self::pages::selection::{Operation, Walk};
pub use self::pages::sweep::{PageSweep, SweptPages};
pub use self::sink::Sink;
pub use crate::model::{Change, Document, ImportOptions, Limits, Listing, Outcome, Output, UrlRange};

/// Where an update was read: the index of its input, and its position there.
#[cfg(feature = "files")]
pub(crate) type Origin = (usize, u64);
