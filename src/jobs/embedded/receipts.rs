//! The receipts of a node's pages, and the cursors of those who follow the pages' changes.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use crate::jobs::backend::TrySearch;
use crate::jobs::rules::receipt;
use crate::model::{Digest, JobState, KeyState, PageCounts, QueueName};
use crate::support::error::Result;

const STEP: usize = 1024;

impl NodeJobs {
    /// Gives each page of an old format the receipt of its newest job. A kill on the way does no harm.
    pub fn add_missing_receipts(&mut self) -> Result<()> {
        let mut after = None;
        while !self.store.totals.has_receipts {
            let keys = self.store.keys_after(after, STEP)?;
            after = keys.last().copied();
            for key in keys {
                // A damaged job is reported when it is asked for, and must not stop a salvage.
                if let Ok(Some(state)) = self.store.key_state(key)
                    && state.receipt.is_none()
                    && let Ok(Some(job)) = self.store.job(state.latest)
                    && job.is_a_change_job()
                {
                    self.store.set_key_state(
                        &job.queue,
                        key,
                        Some(&receipt::recall(KeyState::of(&job), None, &job)),
                    )?;
                }
            }
            self.store.totals.has_receipts = after.is_none();
            self.store.flush()?;
        }
        Ok(())
    }

    pub fn keys(&self, keys: &[Digest]) -> Result<Vec<Option<KeyState>>> {
        keys.iter().map(|key| self.store.key_state(*key)).collect()
    }

    pub fn next_tries(
        &self,
        TrySearch { queue, after, only_due, limit }: &TrySearch,
    ) -> Result<Vec<KeyState>> {
        let mut states = Vec::new();
        for (at, key) in self.store.next_tries(queue, *after, *limit)? {
            if at <= self.clock.now() || !only_due {
                states.extend(self.store.key_state(key)?);
            }
        }
        Ok(states)
    }

    pub(super) fn page_counts(&self, queue: &QueueName) -> Result<PageCounts> {
        let (counts, now) =
            (self.store.totals.pages.get(queue).copied().unwrap_or_default(), self.clock.now());
        let age = |since: u64| Duration::from_millis(now.saturating_sub(since));
        Ok(PageCounts {
            pending: counts[JobState::Queued as usize],
            failed: counts[JobState::Failed as usize],
            oldest_pending: self.store.oldest_page(queue, JobState::Queued)?.map(age),
            oldest_failed: self.store.oldest_page(queue, JobState::Failed)?.map(age),
            counted_at: now,
        })
    }

    pub fn set_cursors(&mut self, cursors: &[(String, u64)], replace: bool) -> Result<()> {
        self.store.check_space_to_purge()?;
        self.unsynced.count += 1;
        cursors.iter().try_for_each(|(name, cursor)| self.store.set_cursor(name, *cursor, replace))
    }
}
