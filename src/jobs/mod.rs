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
pub(crate) mod batch;
mod clock;
pub(crate) mod embedded;
mod events;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod processor;
#[cfg(feature = "processors")]
pub(crate) mod processors;
mod rules;
pub(crate) mod scheduler;
mod storage;

#[cfg(feature = "http")]
pub(crate) use backend::MAX_PAGE;
pub use backend::event_log::EventPage;
#[cfg(feature = "kafka")]
pub(crate) use backend::event_log::Reader;
#[cfg(feature = "files")]
pub(crate) use backend::{Backend, TrySearch};
pub use backend::{Page, Stats};
pub use batch::{Batch, BatchProcessor, JobOutcome};
pub use events::Finished;
pub use processor::{JobContext, ProcessError, ProcessErrorKind, Processor, with_context};
#[cfg(feature = "http")]
pub(crate) use rules::arrival::{Placement, payload_too_large};
pub use rules::rate::Rate;
pub use storage::{BackendStorage, JobBackend, MemoryStorage, SledStorage, Storage, StorageRole};

pub use self::embedded::messages::Submit;
pub use self::embedded::{SledJobs, SledJobsBuilder};
#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresJobs, PostgresJobsBuilder};
pub use self::scheduler::builder::SchedulerBuilder;
pub use self::scheduler::handle::Scheduler;
pub use self::scheduler::queue::Queue;
pub use self::scheduler::sweep::{Sweep, Swept};
pub use crate::model::{
    Accepted, Field, FieldValue, Filter, FindOperator, Id, Job, JobEvent, JobRecord, JobState, NewJob,
    PageCounts, Searchable, Status,
};
