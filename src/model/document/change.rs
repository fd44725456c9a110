//! The record that a page has changed, from which its jobs are made. It is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::model::{Change, JobChoice, Output};

/// It names the page and holds none of its content, since a job is made from the page as it is by then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoggedChange {
    pub url: String,
    pub kind: ChangeKind,
    pub priority: i32,
    pub traceparent: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ChangeKind {
    /// Only the dates or the metadata.
    Details,
    /// The text is new, changed or deleted.
    Text,
    Repair,
    Purge,
}

impl LoggedChange {
    /// `None` if no queue can want a job for `output`.
    pub fn of(output: &Output) -> Option<Self> {
        let kind = match output.change {
            _ if !output.is_of_a_page() => return None,
            _ if output.document.blocked => ChangeKind::Purge,
            Change::Replaced => ChangeKind::Repair,
            _ if output.stays_deleted => return None,
            Change::New | Change::Text | Change::Deleted => ChangeKind::Text,
            Change::Dates | Change::Meta => ChangeKind::Details,
            Change::Refetch | Change::Seen | Change::Unblocked => return None,
        };
        Self::new(output.document.url(), kind, output.job, output.trace.map(|trace| trace.to_string()))
    }

    /// `None` if the change is to make no job. A purge always does.
    pub fn new(url: &str, kind: ChangeKind, job: JobChoice, traceparent: Option<String>) -> Option<Self> {
        let priority = match job {
            JobChoice::NoJob if kind != ChangeKind::Purge => return None,
            JobChoice::Priority(priority) => priority,
            JobChoice::Usual | JobChoice::NoJob => 0,
        };
        Some(Self { url: url.to_owned(), kind, priority, traceparent })
    }

    /// About its size, stored or in memory.
    pub fn size(&self) -> usize {
        self.url.len() + self.traceparent.as_ref().map_or(0, String::len) + 8
    }
}
