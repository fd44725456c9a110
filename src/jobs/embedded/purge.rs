//! Removes what a node's jobs hold of a page that has been taken down.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use crate::jobs::rules::{self, Verdict};
use crate::model::Id;
use crate::storage::Index;
use crate::support::error::Result;

const STEP: usize = 256;

impl NodeJobs {
    /// Purges the jobs of `key` that are of a generation below `generation`.
    pub fn purge(&mut self, key: &str, generation: u64) -> Result<()> {
        // Even if the key has no job now, the files may hold what is left of one that has expired.
        self.store.request_erasure(self.clock.now());
        self.unsynced.count += 1;
        let mut ids = self.store.newest(&Index::Key(key), None, STEP)?;
        while let Some(&last) = ids.last() {
            for id in ids {
                let Some(job) = self.store.job(id)? else { continue };
                if job.key.as_deref() == Some(key) && rules::is_to_purge(&job, generation) {
                    self.purge_job(id)?;
                }
            }
            ids = self.store.newest(&Index::Key(key), Some(last), STEP)?;
        }
        Ok(())
    }

    /// Moves on the rewrite of the files, which is to erase purged jobs within this long of their purge.
    pub fn tend_files(&mut self, erase_within: Duration) -> Result<()> {
        self.unsynced.count += usize::from(self.store.tend_files(self.clock.now(), erase_within)?);
        Ok(())
    }

    fn purge_job(&mut self, id: Id) -> Result<()> {
        let Some(ended) = self.finish_from_outside(id, &Verdict::Cancelled)? else { return Ok(()) };
        self.store.boundary()?;
        let purged = rules::purge(ended.clone(), self.clock.now());
        self.store.empty(&ended, purged.clone())?;
        self.reserved.update(purged);
        self.unsynced.touch(id);
        self.store.boundary()
    }
}
