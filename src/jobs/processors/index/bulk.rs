//! A batch as a bulk request, and its answer as the outcomes of the jobs.

use std::io::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::jobs::processors::http::failure;
use crate::jobs::{Batch, JobOutcome, ProcessError};
use crate::support::error::clipped_reason;

/// What the answer may take for each item.
pub(super) const ITEM_BYTES: usize = 64 << 10;

/// A change job's payload, which is written again as the page's record. Its long parts are only copied.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Page<'a> {
    url: String,
    #[serde(borrow)]
    text: &'a RawValue,
    /// A job of format 1 or 2 has none.
    digest: Option<String>,
    pub_date: u64,
    fetch_time: u64,
    first_fetch_time: u64,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RawValue>,
    #[serde(default, skip_serializing)]
    deleted: bool,
}

impl<'a> Page<'a> {
    fn parse(payload: &'a [u8]) -> Option<Self> {
        // A line's end between two tokens would end the record in the request.
        let mut page: Self = serde_json::from_slice(payload).ok().filter(|_| !payload.contains(&b'\n'))?;
        if page.digest.is_none() {
            let text: String = serde_json::from_str(page.text.get()).ok()?;
            page.digest = Some(blake3::hash(text.as_bytes()).to_string());
        }
        Some(page)
    }
}

/// An id has at most 512 bytes, so it cannot be the Url itself.
pub(super) fn id_of(url: &str) -> String {
    blake3::hash(url.as_bytes()).to_string()
}

pub(super) struct Bulk {
    body: Vec<u8>,
    /// For each job, whether it is in the request.
    is_sent: Vec<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    Index(Report),
    Delete(Report),
}

#[derive(Deserialize)]
pub(super) struct Report {
    status: u16,
    error: Option<serde_json::Value>,
}

impl Bulk {
    pub fn of(batch: &Batch) -> Self {
        let mut body = Vec::with_capacity(batch.jobs().map(|(payload, _)| payload.len() + 192).sum());
        let mut is_sent = Vec::new();
        for (payload, context) in batch.jobs() {
            let page = Page::parse(payload).filter(|_| context.is_a_change_job());
            is_sent.push(page.is_some());
            let Some(page) = page else { continue };
            let action = if page.deleted { "delete" } else { "index" };
            // A `Vec` takes every write, and strings and integers always serialize.
            let _ = writeln!(body, r#"{{"{action}":{{"_id":"{}"}}}}"#, id_of(&page.url));
            if !page.deleted {
                let _ = serde_json::to_writer(&mut body, &page);
                body.push(b'\n');
            }
        }
        Self { body, is_sent }
    }

    /// `None` if there is nothing to send.
    pub fn take_body(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.body)).filter(|body| !body.is_empty())
    }

    pub fn outcomes(self, items: Vec<Item>) -> Result<Vec<JobOutcome>, ProcessError> {
        if items.len() != self.is_sent.iter().filter(|is_sent| **is_sent).count() {
            return Err(ProcessError::unavailable(
                "the index has not answered for each item of the bulk request",
            ));
        }
        let mut items = items.into_iter();
        let outcome = |is_sent: bool| match is_sent.then(|| items.next()).flatten() {
            Some(item) => item.outcome(),
            None => Err("an index takes only the jobs that changed documents make".into()),
        };
        Ok(self.is_sent.into_iter().map(outcome).collect())
    }
}

pub(super) fn items(answer: &[u8]) -> Result<Vec<Item>, ProcessError> {
    #[derive(Deserialize)]
    struct Answer {
        items: Vec<Item>,
    }

    serde_json::from_slice(answer).map(|answer: Answer| answer.items).map_err(|error| {
        let error = error.to_string();
        ProcessError::unavailable(format!("the index's answer is no bulk answer: {}", clipped_reason(&error)))
    })
}

impl Item {
    fn outcome(self) -> JobOutcome {
        let (Report { status, error }, is_deletion) = match self {
            Self::Index(report) => (report, false),
            Self::Delete(report) => (report, true),
        };
        let Some(error) = error else {
            let is_done = (200..300).contains(&status) || (is_deletion && status == 404);
            return if is_done {
                Ok(Vec::new())
            } else {
                Err(ProcessError::transient(format!("HTTP {status}")))
            };
        };
        let kind = error["type"].as_str().unwrap_or_default();
        let said = [&error["reason"], &error["caused_by"]["reason"]].map(serde_json::Value::as_str);
        let reason =
            format!("HTTP {status}: {kind}: {}", said.into_iter().flatten().collect::<Vec<_>>().join(": "));
        Err(match (status, kind) {
            // These are the state of the index, whatever their status.
            (_, "index_closed_exception" | "cluster_block_exception" | "index_not_found_exception") => {
                ProcessError::unavailable(reason)
            }
            (409, _) => ProcessError::transient(reason),
            _ => failure(status, &reason, Duration::ZERO),
        })
    }
}
