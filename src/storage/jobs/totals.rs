//! The counts and positions of the jobs database, which are one record.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rewriting::ErasureNeed;
use crate::model::{Job, JobState, QueueName};

type Counts = [u64; JobState::ALL.len()];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// With `format_1_paused`, what format 1 keeps of its one queue.
    format_1_counts: Counts,
    pub last_rank: u64,
    format_1_paused: bool,
    /// Whether the queues are listed here, and every job is in the indexes that format 1 lacks.
    pub(super) is_format_2: bool,
    pub queues: BTreeMap<QueueName, QueueTotals>,
    /// The cursor of the newest event.
    pub last_event: u64,
    /// The events up to this cursor are gone.
    pub expired_event: u64,
    /// By name.
    pub readers: BTreeMap<String, ReaderPlace>,
    pub(super) erasure: ErasureNeed,
    /// How many pages of each queue have a newest job of each status.
    pub pages: BTreeMap<QueueName, Counts>,
    /// Whether every page's key has a receipt, as none has in formats 1 and 2.
    pub has_receipts: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueTotals {
    /// By stored status, which is never `running`.
    pub counts: Counts,
    pub retried_failures: u64,
    pub paused: bool,
    /// When the starts so far will have been paid for, under the queue's rate.
    pub rate_paid_at: u64,
}

/// How far a reader of the events has come.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReaderPlace {
    pub cursor: u64,
    pub seen_at: u64,
}

impl Totals {
    pub(super) fn new() -> Self {
        Self { is_format_2: true, has_receipts: true, erasure: ErasureNeed::None, ..Self::default() }
    }

    pub fn of(&self, queue: &QueueName) -> QueueTotals {
        self.queues.get(queue).copied().unwrap_or_default()
    }

    pub fn of_mut(&mut self, queue: &QueueName) -> &mut QueueTotals {
        self.queues.entry(queue.clone()).or_default()
    }

    /// Makes the jobs of format 1 those of the queue `default`.
    pub(super) fn upgrade(&mut self) {
        if self.format_1_paused || self.format_1_counts != Counts::default() {
            let (counts, paused) = (self.format_1_counts, self.format_1_paused);
            *self.of_mut(&QueueName::default()) = QueueTotals { counts, paused, ..QueueTotals::default() };
        }
        self.is_format_2 = true;
    }

    pub(super) fn count_page(&mut self, queue: &QueueName, status: JobState, change: i64) {
        let count = &mut self.pages.entry(queue.clone()).or_default()[status as usize];
        *count = count.saturating_add_signed(change);
    }

    /// The counts come from the disk, so damage must not overflow them.
    pub(super) fn count(&mut self, job: &Job, change: i64) {
        let totals = self.of_mut(&job.queue);
        let count = &mut totals.counts[job.status as usize];
        *count = count.saturating_add_signed(change);
        if job.is_a_retried_failure() {
            totals.retried_failures = totals.retried_failures.saturating_add_signed(change);
        }
    }
}
