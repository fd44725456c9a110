//! JSON and protobuf: single records, and streams of them.

#[cfg(feature = "http")]
pub(crate) mod backup;
mod decoder;
mod decoding;
mod encoding;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
#[cfg(feature = "http")]
pub(crate) mod index_record;
#[cfg(feature = "http")]
mod job;
pub(crate) mod json;
mod kept;
pub(crate) mod protobuf;
mod raw;
mod reject;
pub(crate) mod stream;

pub use decoder::{Decoder, FirstFetchTime, MissingFetchTime, MissingText};
#[cfg(feature = "kafka")]
pub(crate) use decoding::LONGEST_FOUND_URL;
pub use format::Format;
use format::largest_encoding;
#[cfg(feature = "http")]
pub(crate) use job::{ExportedJob, decode_job};
pub use kept::KeptField;
use raw::{Fields, KEPT_OF_FLAWED, MAX_NESTING, http_status};
pub(crate) use raw::{Flaw, Frame};
pub use reject::Reject;

pub(crate) use self::json::frames::JsonFrames;
pub use self::json::keys::FieldSource;
pub use self::json::time::{BadPubDate, TimeUnit, TimeZone};
pub(crate) use self::protobuf::message::whole_records;
#[cfg(feature = "http")]
pub(crate) use self::stream::decompress::decompress;
pub(crate) use self::stream::reader::Reader;
