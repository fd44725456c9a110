//! Plain types, with no actix, tokio or sled.

mod document;
mod head;
mod job;
mod limits;
mod new_job;
mod search;

pub use document::{Change, Document, Found, Outcome, Output};
pub(crate) use head::{Digest, Head};
pub(crate) use job::KeyState;
pub use job::{Id, Job, JobRecord, JobState, Status};
pub use limits::Limits;
pub use new_job::{Accepted, NewJob};
pub(crate) use new_job::{Intent, milliseconds};
pub use search::{Field, FieldValue, Filter, FindOperator, Searchable};
