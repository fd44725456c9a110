//! What one node's workers of one queue have done since the start, for the metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use super::rules::Verdict;
use crate::support::histogram::Histogram;

/// The upper bounds of the buckets, in seconds.
const BOUNDS: &[f64] =
    &[0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0, 86_400.0];

#[derive(Clone, Debug)]
pub(crate) struct Activity {
    /// The attempts that have ended, by how they ended.
    pub outcomes: BTreeMap<&'static str, u64>,
    /// From a job's acceptance to its first start.
    pub waiting: Histogram,
    /// The time of each attempt in the processor.
    pub running: Histogram,
    pub batches: Option<Batches>,
}

/// The calls of a processor of batches, and their sizes in jobs.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct Batches {
    pub calls: u64,
    pub jobs: u64,
    pub last: usize,
    pub limit: usize,
}

impl Default for Activity {
    /// Each outcome starts at zero, so that its first attempt shows as an increase.
    fn default() -> Self {
        let names = ["succeeded", "failed", "transient", "unavailable", "crashed", "timed_out", "cancelled"];
        let outcomes = names.into_iter().map(|name| (name, 0)).collect();
        Self { outcomes, waiting: Histogram::new(BOUNDS), running: Histogram::new(BOUNDS), batches: None }
    }
}

/// Why a processor was told to give up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interruption {
    TimedOut,
    /// The job was cancelled, purged or taken away.
    FromOutside,
}

impl Activity {
    pub fn count_batch(&mut self, size: usize, limit: usize) {
        let Batches { calls, jobs, .. } = self.batches.unwrap_or_default();
        self.batches = Some(Batches { calls: calls + 1, jobs: jobs + size as u64, last: size, limit });
    }

    pub fn count(&mut self, verdict: &Verdict, interruption: Option<Interruption>, took: Duration) {
        let outcome = match (interruption, verdict) {
            (Some(Interruption::TimedOut), _) => "timed_out",
            (Some(Interruption::FromOutside), _) | (_, Verdict::Cancelled | Verdict::Released) => "cancelled",
            (_, Verdict::Succeeded(_) | Verdict::SucceededOnRepeat(_)) => "succeeded",
            (_, Verdict::Failed(_)) => "failed",
            (_, Verdict::Faulted(..)) => "transient",
            (_, Verdict::Unavailable(..) | Verdict::Refused(_)) => "unavailable",
            (_, Verdict::Crashed(_) | Verdict::Lost) => "crashed",
        };
        *self.outcomes.entry(outcome).or_default() += 1;
        self.running.add(took);
    }
}
