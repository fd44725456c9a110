//! A verdict on a job, and whether its sender has the right to give it.

use tokio::sync::oneshot;

use crate::jobs::postgres::sql::rows::Leased;
use crate::jobs::rules::Verdict;
use crate::model::{Id, Job};
use crate::support::error::Result;

/// On whose behalf a verdict is given. The ids are leases.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Authority {
    /// A user cancels the job, and waits for the answer.
    User,
    /// The node that runs the job times it out. The lease goes on until the processor returns.
    Holder(Id),
    /// The node that claimed the job ends its lease.
    Settler { lease: Id, started: bool },
    /// Any node ends a lease that has run out.
    Reaper(Id),
}

pub(crate) struct Ruling {
    pub id: Id,
    pub authority: Authority,
    pub verdict: Verdict,
    /// Gets the job as it is afterwards.
    pub reply: Option<oneshot::Sender<Result<Option<Job>>>>,
}

impl Authority {
    /// Whether the verdict still counts for the job's locked `row`. This is the fence against a node
    /// that has lost its lease.
    pub fn holds(self, row: &Leased, now: u64) -> bool {
        let unfinished = !row.job.status.is_finished();
        match self {
            Self::User => unfinished,
            Self::Holder(lease) => row.lease == Some(lease) && unfinished,
            Self::Settler { lease, .. } => row.lease == Some(lease),
            Self::Reaper(lease) => {
                row.lease == Some(lease) && row.lease_until.is_none_or(|until| until < now)
            }
        }
    }

    pub fn is_settler(self) -> bool {
        matches!(self, Self::Settler { .. })
    }

    /// Whether the verdict must be kept and tried again while the database is away. A user is told of
    /// the failure instead, and a lease that has run out is found again.
    pub fn outlasts_failures(self) -> bool {
        matches!(self, Self::Holder(_) | Self::Settler { .. })
    }
}

impl Ruling {
    pub fn answer(self, answer: Result<Option<Job>>) {
        if let Some(reply) = self.reply {
            let _ = reply.send(answer);
        }
    }
}
