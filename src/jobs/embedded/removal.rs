//! Removes finished jobs: those that are past their retention, and those that an operator names.

use super::node_jobs::NodeJobs;
use crate::jobs::rules::Retention;
use crate::model::{Id, Job, JobState, QueueName, milliseconds};
use crate::support::error::Result;

/// How many jobs of each kind one expiry removes, so that it does not hold up the other operations.
const STEP: usize = 256;

impl NodeJobs {
    /// Removes some of the jobs that are past their retention, and says if there may be more.
    pub fn expire(&mut self, queue: &QueueName, retention: Retention) -> Result<bool> {
        let (mut expired, unread) = (Vec::new(), self.earliest_unread_end()?.unwrap_or(u64::MAX));
        for (oldest, kept) in [
            (self.store.finished(queue, STEP)?, retention.others),
            (self.store.failed(queue, STEP)?, retention.failed),
        ] {
            let cutoff = self.clock.now().saturating_sub(milliseconds(kept)).min(unread);
            expired.extend(oldest.into_iter().take_while(|(_, time)| *time < cutoff).map(|(id, _)| id));
        }
        Ok(self.delete(&expired)? > STEP as u64 / 2)
    }

    /// A retry that was cancelled, and that no other job has followed, has settled nothing. So once it is gone,
    /// the job that it repeats is unretried again.
    fn unlink_cancelled_retry(&mut self, retry: &Job) -> Result<()> {
        let was_cancelled =
            retry.status == JobState::Cancelled && retry.successor.or(retry.retried_as).is_none();
        if let Some(id) = retry.retry_of.filter(|_| was_cancelled)
            && let Some(repeated) = self.store.job(id)?.filter(|job| job.retried_as == Some(retry.id))
        {
            self.link_retry(&repeated, None)?;
        }
        Ok(())
    }

    /// Removes those of `ids` that have finished and are with no worker, and says how many they were.
    pub fn delete(&mut self, ids: &[Id]) -> Result<u64> {
        let mut removed = 0;
        for &id in ids {
            if let Some(job) =
                self.store.job(id)?.filter(|job| job.status.is_finished() && !self.reserved.contains(id))
            {
                self.store.remove(&job)?;
                self.unlink_cancelled_retry(&job)?;
                self.store.boundary()?;
                self.unsynced.count += 1;
                removed += 1;
            }
        }
        Ok(removed)
    }
}
