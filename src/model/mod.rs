//! Plain types, with no actix, tokio or sled.

mod document;
mod handling;
mod head;
mod job;
mod job_event;
mod limits;
mod listing;
mod meta;
mod new_job;
mod queue;
mod search;
mod trace;

pub use document::{Change, Document, Found, Outcome, Output};
pub use handling::ImportOptions;
pub(crate) use handling::{Action, JobChoice, TextOrigin};
pub(crate) use head::{Digest, Head};
pub use job::{Id, Job, JobRecord, JobState, Status};
pub(crate) use job::{KeyState, KeyVersion};
pub use job_event::JobEvent;
pub use limits::Limits;
pub(crate) use listing::{Listed, MAX_LISTING, Scan};
pub use listing::{Listing, UrlRange};
pub(crate) use meta::Meta;
pub use new_job::{Accepted, NewJob};
pub(crate) use new_job::{Intent, Staleness, milliseconds};
pub(crate) use queue::QueueName;
pub use search::{Field, FieldValue, Filter, FindOperator, Searchable};
pub(crate) use trace::{TRACEPARENT, TraceParent};
