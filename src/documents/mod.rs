//! The document half: folds updates into each Url's newest text and original publication date.
//!
//! For one Url, outputs are strictly ordered: the fetch time rises, or it stays and the first fetch
//! time falls. So a Url and a fetch time together are **not** unique among outputs.

mod activity;
pub mod actors;
mod builder;
mod handle;
mod pump;
mod rule;
mod summary;

#[cfg(feature = "http")]
pub(crate) use activity::{LATENCY_BOUNDS, RecentReject};
pub use builder::DocumentsBuilder;
#[cfg(feature = "files")]
pub(crate) use handle::weight;
pub use handle::{DocumentProcessor, Documents, StagedBatch};
pub use pump::{Delivery, Sink, Source};
pub use summary::Summary;
#[cfg(feature = "kafka")]
pub(crate) use {actors::document::ACTOR_BYTES, handle::STAGED_BYTES};

pub use crate::model::{Change, Document, Limits, Outcome, Output};
