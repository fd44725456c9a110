//! A whole job as one line of JSON, for backups and for moving a queue.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::{Job, JobRecord};
use crate::support::error::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct ExportedJob {
    #[serde(flatten)]
    job: Job,
    payload_base64: String,
    result_base64: Option<String>,
}

impl ExportedJob {
    /// The longest line for a job whose payload and result have `bytes` each.
    pub fn largest(bytes: usize) -> usize {
        const KEYS_AND_LABELS: usize = 1 << 20;
        bytes.saturating_mul(3).saturating_add(KEYS_AND_LABELS)
    }
}

impl From<JobRecord> for ExportedJob {
    fn from(JobRecord { job, payload, result }: JobRecord) -> Self {
        Self {
            job,
            payload_base64: BASE64_STANDARD.encode(payload),
            result_base64: result.map(|result| BASE64_STANDARD.encode(result)),
        }
    }
}

pub(crate) fn decode_job(json: &[u8]) -> Result<JobRecord> {
    let invalid = |reason: &dyn std::fmt::Display| {
        let reason = reason.to_string();
        Error::Invalid(format!(
            "it is not an exported job: {}",
            reason[..reason.floor_char_boundary(200)].escape_debug()
        ))
    };
    let ExportedJob { job, payload_base64, result_base64 } =
        serde_json::from_slice(json).map_err(|error| invalid(&error))?;
    if job.id.is_nil() {
        return Err(invalid(&"it has no id"));
    }
    job.check()?;
    let decode =
        |text: String| BASE64_STANDARD.decode(text).map(Bytes::from).map_err(|error| invalid(&error));
    Ok(JobRecord { job, payload: decode(payload_base64)?, result: result_base64.map(decode).transpose()? })
}
