//! The actors of the job half, and their messages. Each can be started alone in your own `System`.
//!
//! The [`StorageActor`] owns the jobs. The [`SchedulerActor`] claims them from it, hands each to a free
//! [`ProcessorWorker`], and reports back how the attempt ended. `docs/embedding.md` has more.
//!
//! ```
//! use std::time::Duration;
//!
//! use actix::Actor;
//! use docfold::jobs::actors::{GetJob, ManualClock, StorageActor};
//! use docfold::jobs::{NewJob, Submit};
//!
//! # #[actix::main] async fn main() -> docfold::Result<()> {
//! let time = ManualClock::new();
//! let storage = StorageActor::in_memory(time.clock()).start();
//! let job = NewJob::new("payload").delay(Duration::from_secs(60));
//! let id = storage.send(Submit::new(job)).await??.id;
//! let job = storage.send(GetJob::new(id)).await??.unwrap();
//! assert_eq!(job.run_at, Some(job.created_at + 60_000));
//! # Ok(()) }
//! ```

pub(super) mod answers;
pub(super) mod scheduler;
pub(super) mod storage;
pub(super) mod storage_messages;
pub(super) mod worker;

pub use scheduler::{Drain, GetStats, SchedulerActor};
pub use storage::StorageActor;
pub use storage_messages::{Cancel, GetJob, GetStatus, SubscribeToFinished};
pub use worker::{ProcessorWorker, Returned, Run};

pub use super::clock::{Clock, ManualClock};
