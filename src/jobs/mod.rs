//! The job half: a durable scheduler that runs a slow processor on a fixed number of threads.
//!
//! ```
//! use docfold::jobs::{MemoryStorage, Scheduler, Status};
//!
//! # #[tokio::main] async fn main() -> docfold::Result<()> {
//! let shout = |payload: &[u8]| Ok::<_, String>(payload.to_ascii_uppercase());
//! let scheduler = Scheduler::new(shout, 4, MemoryStorage::new()).await?;
//! let id = scheduler.queue("hello").await?;
//! assert_eq!(scheduler.wait(id).await?, Some(Status::Succeeded("HELLO".into())));
//! # Ok(()) }
//! ```
//!
//! To keep jobs across restarts, use [`SledJobs`]. `docs/jobs.md` has the state machine.

pub(crate) mod activity;
pub mod actors;
mod backend;
mod builder;
mod clock;
mod events;
mod following;
mod gateway;
mod handle;
mod processor;
mod queue;
mod rules;
mod storage;
mod sweep;
mod throttle;

pub use actors::storage_messages::Submit;
#[cfg(feature = "cli")]
pub(crate) use backend::Backend;
pub use backend::embedded::{SledJobs, SledJobsBuilder};
pub use backend::event_log::EventPage;
#[cfg(feature = "kafka")]
pub(crate) use backend::event_log::Reader;
#[cfg(feature = "postgres")]
pub use backend::postgres::{PostgresJobs, PostgresJobsBuilder};
pub use backend::{Page, Stats};
pub use builder::SchedulerBuilder;
pub use events::Finished;
pub use handle::Scheduler;
pub use processor::{JobContext, ProcessError, ProcessErrorKind, Processor, with_context};
pub use queue::Queue;
#[cfg(feature = "http")]
pub(crate) use rules::arrival::payload_too_large;
pub use rules::rate::Rate;
pub use storage::{MemoryStorage, SledStorage, Storage};
pub use sweep::{Sweep, Swept};

pub use crate::model::{
    Accepted, Field, FieldValue, Filter, FindOperator, Id, Job, JobEvent, JobRecord, JobState, NewJob,
    Searchable, Status,
};
