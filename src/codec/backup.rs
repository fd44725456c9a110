//! The lines of a backup. A document and a job are written as their exports are.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::job::{ExportedJob, decode_job};
use crate::codec::{Decoder, Format, Frame};
use crate::model::{Document, Job, JobRecord};
use crate::support::error::{Error, Result, clipped_reason};

/// A line holds a job's payload and result, each of which may be a large page in base64.
pub(crate) const LONGEST_LINE: usize = 256 << 20;
/// The version of a backup's form.
const VERSION: u32 = 3;

pub(crate) enum BackupLine {
    Start,
    Job(Box<JobRecord>),
    /// A page's newest job in one queue, as far as the page's receipt recalls it.
    Receipt(Box<Job>),
    Document(Document),
    /// Without this, a backup has been cut short.
    End,
}

/// The keys that tell the kinds of line apart.
#[derive(Deserialize)]
struct Keys {
    backup: Option<u32>,
    payload_base64: Option<IgnoredAny>,
    receipt: Option<Box<Job>>,
    end_of_backup: Option<bool>,
}

impl BackupLine {
    /// The line, with its end.
    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        // Strings and integers always serialize, and a `Vec` takes every write.
        let _ = match self {
            Self::Start => serde_json::to_writer(&mut out, &serde_json::json!({ "backup": VERSION })),
            Self::Job(record) => serde_json::to_writer(&mut out, &ExportedJob::from(*record)),
            Self::Receipt(job) => {
                serde_json::to_writer(&mut out, &serde_json::json!({ "receipt": short(&job) }))
            }
            Self::Document(document) => serde_json::to_writer(&mut out, &document),
            Self::End => serde_json::to_writer(&mut out, &serde_json::json!({ "end_of_backup": true })),
        };
        out.push(b'\n');
        out
    }

    /// The error names the line.
    pub fn of_frame(frame: &Frame<'_>) -> Result<Self> {
        let line = match frame.flaw {
            Some(_) => Err(Error::Invalid("it is cut short, or too large".into())),
            None => Self::decode(frame.bytes),
        };
        line.map_err(|error| Error::Invalid(format!("line {}: {error}", frame.position)))
    }

    fn decode(line: &[u8]) -> Result<Self> {
        let foreign = |error: serde_json::Error| {
            Error::Invalid(format!(
                "it is no line of a backup: {}",
                clipped_reason(&error.to_string()).escape_debug()
            ))
        };
        match serde_json::from_slice(line).map_err(foreign)? {
            Keys { backup: Some(VERSION), .. } => Ok(Self::Start),
            Keys { backup: Some(other), .. } => Err(Error::Invalid(format!(
                "the backup has format {other}, and this docfold reads {VERSION}"
            ))),
            Keys { end_of_backup: Some(_), .. } => Ok(Self::End),
            Keys { payload_base64: Some(_), .. } => decode_job(line).map(|record| Self::Job(record.into())),
            Keys { receipt: Some(job), .. }
                if job.is_a_change_job() && job.key.is_some() && job.status.is_finished() =>
            {
                job.check().map(|()| Self::Receipt(job))
            }
            Keys { receipt: Some(_), .. } => {
                Err(Error::Invalid("the receipt names no page, or no finished job".into()))
            }
            _ => Decoder::of_states(Format::Json).decode(line).map(Self::Document),
        }
    }
}

/// `job` without the fields that have their defaults, since there is one such line for every page.
fn short(job: &Job) -> serde_json::Value {
    let [mut fields, defaults] =
        [job, &Job::default()].map(|job| serde_json::to_value(job).unwrap_or_default());
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, value| defaults[name] != *value);
    }
    fields
}
