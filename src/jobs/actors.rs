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

pub use super::clock::{Clock, ManualClock};
pub use super::embedded::actor::StorageActor;
pub use super::embedded::messages::{Cancel, GetJob, GetStatus, SubscribeToFinished};
pub use super::scheduler::actor::drain::Drain;
pub use super::scheduler::actor::{GetStats, SchedulerActor};
pub use super::scheduler::worker::{ProcessorWorker, Returned, Run};
