//! Plain types, with no actix, tokio or sled.

mod digest;
pub(crate) mod document;
pub(crate) mod job;
mod trace;

#[cfg(any(feature = "http", feature = "kafka", feature = "processors"))]
pub(crate) use trace::TRACEPARENT;
pub(crate) use trace::TraceParent;

pub(crate) use self::digest::Digest;
pub(crate) use self::document::blocked_prefixes::{
    BlockedPrefixes, MARKER_START, Marker, UNBLOCKED_GENERATION,
};
pub(crate) use self::document::change::LoggedChange;
pub use self::document::command::ImportOptions;
pub(crate) use self::document::command::{Action, Arrival, Command, JobChoice};
pub use self::document::fields::Document;
#[cfg(feature = "files")]
pub(crate) use self::document::fields::is_default;
pub(crate) use self::document::head::Head;
pub use self::document::limits::Limits;
#[cfg(feature = "http")]
pub(crate) use self::document::listing::Listed;
pub(crate) use self::document::listing::{FoundPages, MAX_LISTING, Scan, Scanned, StoredPage};
pub use self::document::listing::{Listing, UrlRange};
pub(crate) use self::document::meta::Meta;
#[cfg(any(feature = "http", feature = "kafka"))]
pub use self::document::outcome::Found;
pub use self::document::outcome::{Change, Outcome, Output};
pub(crate) use self::document::time_scale::{Moment, TimeScale};
#[cfg(feature = "files")]
pub(crate) use self::document::{change::ChangeKind, fields::Fetch};
#[cfg(feature = "files")]
pub(crate) use self::job::content::Aspects;
pub(crate) use self::job::content::{Content, Present};
pub use self::job::event::JobEvent;
pub use self::job::key::PageCounts;
pub(crate) use self::job::key::{Doubt, KeyState, Receipt};
#[cfg(any(feature = "files", feature = "postgres"))]
pub(crate) use self::job::new_job::Fence;
pub use self::job::new_job::{Accepted, NewJob};
pub(crate) use self::job::new_job::{Intent, milliseconds};
pub(crate) use self::job::queue::QueueName;
pub(crate) use self::job::record::KeyVersion;
pub use self::job::record::{Id, Job, JobRecord, JobState, Status};
pub use self::job::search::{Field, FieldValue, Filter, FindOperator, Searchable};
