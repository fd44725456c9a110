//! What a record of the result topic looks like. Names here are part of the stored format.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::jobs::{JobEvent, JobState, Status};

/// Why a record lacks the result or the error that its job ended with.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Omission {
    /// The topic does not take a record of that size.
    TooLarge,
    /// The job has been deleted or purged since.
    Gone,
}

#[derive(Serialize)]
pub(crate) struct ResultRecord {
    #[serde(flatten)]
    pub event: JobEvent,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// The result, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    /// The result, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    result_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_omitted: Option<Omission>,
}

impl ResultRecord {
    /// `status` is `None` if the job's contents are gone.
    pub fn new(event: JobEvent, status: Option<Status>) -> Self {
        let mut record = Self {
            event,
            error: None,
            result: None,
            result_base64: None,
            result_bytes: None,
            result_omitted: None,
        };
        match status {
            Some(Status::Succeeded(result)) => {
                record.result_bytes = Some(result.len());
                match str::from_utf8(&result) {
                    Ok(text) => record.result = Some(text.to_owned()),
                    Err(_) => record.result_base64 = Some(BASE64_STANDARD.encode(&result)),
                }
            }
            Some(Status::Failed(error)) => record.error = Some(error),
            _ if record.event.status == JobState::Cancelled => {}
            _ => record.result_omitted = Some(Omission::Gone),
        }
        record
    }

    pub fn without_its_bytes(&self) -> Self {
        let bare = Self::new(self.event.clone(), None);
        Self { result_bytes: self.result_bytes, result_omitted: Some(Omission::TooLarge), ..bare }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        self.result_bytes.unwrap_or(0) + self.event.key.as_ref().map_or(0, String::len)
    }

    pub fn key(&self) -> String {
        self.event.key.clone().unwrap_or_else(|| self.event.id.to_string())
    }
}
