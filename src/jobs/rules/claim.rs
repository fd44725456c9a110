//! Which of a queue's waiting jobs a node claims. A backend offers them in order, and carries out each choice.
//!
//! A *suspect* is a job that [must run alone](super::runs_alone). A *spare* is claimed ahead of a free worker.

use std::time::Duration;

use super::{Policy, runs_alone};
use crate::model::Job;

pub(crate) const PROBE_WINDOW: usize = 512;
/// How much further a claim looks once it has passed a suspect by.
const SUSPECT_WINDOW: usize = 256;
/// The bound on the payloads of one queue's spares.
const SPARE_BYTES: usize = 4 << 20;
const LONGEST_WAIT_MS: u64 = 86_400_000;

/// How many jobs a scheduler wants.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    /// For idle workers.
    pub at_once: usize,
    /// For workers that will be idle in a moment.
    pub ahead: usize,
    /// Set during an outage. The backend then looks at the first [`PROBE_WINDOW`] jobs that may start,
    /// and offers those with the fewest setbacks, which must be no more than this.
    pub most_setbacks: Option<u32>,
    /// Set for batches. No job is claimed once those that have not started have this many bytes.
    pub most_bytes: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Choice {
    Take {
        alone: bool,
        at_once: bool,
    },
    Leave,
    /// The job is a suspect, so the node claims nothing more until it holds no job of the queue.
    MakeWay,
}

/// The choices of one claim.
pub(crate) struct Chooser {
    /// What is still wanted.
    pub demand: Demand,
    policy: Policy,
    holds_jobs: bool,
    spare_bytes: usize,
    passes_suspects: bool,
    has_passed_a_suspect: bool,
    windows: usize,
    is_over: bool,
}

impl Chooser {
    pub fn new(demand: Demand, policy: Policy) -> Self {
        Self {
            demand,
            policy,
            holds_jobs: false,
            spare_bytes: 0,
            passes_suspects: false,
            has_passed_a_suspect: false,
            windows: 0,
            is_over: false,
        }
    }

    /// Counts a job of this queue that the node holds.
    pub fn holds(&mut self, alone: bool, has_started: bool, payload_bytes: usize) {
        self.holds_jobs = true;
        self.is_over |= alone;
        self.spare_bytes += if has_started { 0 } else { payload_bytes };
    }

    /// For a node that runs a suspect of another queue.
    pub fn pass_suspects(&mut self) {
        self.passes_suspects = true;
    }

    /// Takes back a [`Choice::MakeWay`].
    #[cfg(any(feature = "postgres", test))]
    pub fn leave_suspects_to_another_node(&mut self) {
        (self.passes_suspects, self.has_passed_a_suspect, self.is_over) = (true, true, false);
    }

    /// For a rate that allows only `starts`. Each job that is claimed then starts at once.
    pub fn limit_to(&mut self, starts: usize) {
        self.demand = Demand { at_once: self.demand.at_once.min(starts), ahead: 0, ..self.demand };
    }

    pub fn wants_more(&self) -> bool {
        !self.is_over
            && self.demand.most_bytes.is_none_or(|most| self.spare_bytes < most)
            && (self.demand.at_once > 0 || (self.demand.ahead > 0 && self.spare_bytes < SPARE_BYTES))
    }

    /// How many of the first unclaimed jobs to offer. Only a claim that has passed a suspect looks twice.
    pub fn next_window(&mut self) -> Option<usize> {
        self.windows += 1;
        let more = match self.windows {
            1 => 0,
            2 if self.has_passed_a_suspect => SUSPECT_WINDOW,
            _ => return None,
        };
        self.wants_more().then_some(self.demand.at_once + self.demand.ahead + more)
    }

    pub fn consider(&mut self, job: &Job, payload_bytes: usize) -> Choice {
        let (alone, at_once) = (runs_alone(job, &self.policy), self.demand.at_once > 0);
        // A crash counts against every claimed job. One that has been caught in a crash before is
        // therefore never a spare, which could be blamed without having run.
        self.is_over |= job.losses > 0 && !at_once;
        if !self.wants_more() {
            return Choice::Leave;
        }
        if alone && self.passes_suspects {
            self.has_passed_a_suspect = true;
            return Choice::Leave;
        }
        if alone && self.holds_jobs {
            self.is_over = true;
            return Choice::MakeWay;
        }
        self.holds(alone, false, payload_bytes);
        let wanted = if at_once { &mut self.demand.at_once } else { &mut self.demand.ahead };
        *wanted -= 1;
        Choice::Take { alone, at_once }
    }
}

/// When to claim again for a job that is held back until `due`.
pub(crate) fn wait_until(due: u64, now: u64) -> Duration {
    Duration::from_millis(due.saturating_sub(now).min(LONGEST_WAIT_MS))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Choice = Choice::Take { alone: false, at_once: true };
    const SPARE: Choice = Choice::Take { alone: false, at_once: false };
    const SUSPECT: u32 = 2;

    fn chooser(at_once: usize, ahead: usize) -> Chooser {
        Chooser::new(Demand { at_once, ahead, ..Demand::default() }, Policy::DEFAULT)
    }

    /// Offers jobs of a mebibyte, each of which has had so many losses.
    fn offer<const N: usize>(chooser: &mut Chooser, losses: [u32; N]) -> [Choice; N] {
        losses.map(|losses| chooser.consider(&Job { losses, ..Job::default() }, 1 << 20))
    }

    #[test]
    fn spares_are_bounded_by_the_demand_and_their_bytes_and_have_seen_no_crash() {
        assert_eq!(offer(&mut chooser(1, 1), [0; 3]), [NOW, SPARE, Choice::Leave]);
        assert_eq!(offer(&mut chooser(2, 9), [0; 5]), [NOW, NOW, SPARE, SPARE, Choice::Leave]);
        assert_eq!(offer(&mut chooser(1, 9), [1, 1, 0]), [NOW, Choice::Leave, Choice::Leave]);
    }

    #[test]
    fn a_suspect_runs_alone_and_no_later_job_overtakes_it() {
        let alone = Choice::Take { alone: true, at_once: true };
        assert_eq!(offer(&mut chooser(3, 0), [SUSPECT, 0]), [alone, Choice::Leave]);
        assert_eq!(offer(&mut chooser(3, 0), [0, SUSPECT, 0]), [NOW, Choice::MakeWay, Choice::Leave]);
    }

    #[test]
    fn a_claim_looks_further_only_once_and_only_after_passing_a_suspect() {
        for (losses, second_window) in [(0, None), (SUSPECT, Some(2 + SUSPECT_WINDOW))] {
            let mut chooser = chooser(3, 0);
            chooser.pass_suspects();
            assert_eq!(chooser.next_window(), Some(3));
            assert_eq!(offer(&mut chooser, [losses, 0])[1], NOW);
            assert_eq!([chooser.next_window(), chooser.next_window()], [second_window, None]);
        }
    }
}
