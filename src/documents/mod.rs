//! The document half: folds updates into each Url's newest text and original publication date.
//!
//! For one Url, outputs are strictly ordered: within a generation, the fetch time rises, or it stays and
//! the first fetch time falls. So a Url and a fetch time together are **not** unique among outputs.

mod activity;
pub mod actors;
mod batch;
mod builder;
pub(crate) mod catalogue;
mod delivery;
mod folding;
mod gateway;
mod handle;
mod pump;
mod rule;
mod selection;
mod staging;
mod summary;

#[cfg(feature = "http")]
pub(crate) use activity::RecentReject;
#[cfg(feature = "kafka")]
pub(crate) use actors::document::ACTOR_BYTES;
pub use actors::supervisor::Changed;
pub use batch::StagedBatch;
pub use builder::DocumentsBuilder;
pub use delivery::{Delivery, Sink, Source};
pub use gateway::Update;
pub use handle::{DocumentProcessor, Documents};
#[cfg(feature = "kafka")]
pub(crate) use rule::join_states;
pub use selection::{Matched, Selection};
pub(crate) use selection::{Operation, Walk};
#[cfg(feature = "files")]
pub(crate) use staging::weight;
#[cfg(feature = "kafka")]
pub(crate) use staging::{STAGED_BYTES, Stager};
pub use summary::Summary;

pub use crate::model::{Change, Document, ImportOptions, Limits, Listing, Outcome, Output, UrlRange};
