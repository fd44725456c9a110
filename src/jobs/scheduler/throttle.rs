//! How many jobs to ask for, given how fast the processor is and whether it is there.
//!
//! A processor that says that it is unavailable is in an *outage*: the queue holds, and one job at a
//! time probes it. One that fails on several different jobs in a row may be in an outage too, or may
//! have been given a run of bad payloads. Jobs that have failed then wait, at no cost in attempts,
//! while each untried job still starts at once. So a good job never waits for the bad ones.
//!
//! A queue with few jobs has no such run to go by. So a failure is a job's own only if another job has
//! succeeded since that job's attempt before.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::jobs::rules::Verdict;
use crate::jobs::rules::claim::Demand;
use crate::model::Id;

/// Reserving costs an fsync, so about this much work is reserved ahead. Slow jobs reserve none.
const LOOKAHEAD: Duration = Duration::from_millis(20);
const MAX_SPARE: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// After faults of this many different jobs in a row, an outage is suspected.
const FAULTS_TO_SUSPECT: usize = 5;
/// After this many it is taken as certain, so that a whole backlog is not thrown at a broken service.
const FAULTS_TO_BE_SURE: usize = 256;

struct Outage {
    reason: String,
    backoff: Duration,
    next_probe: Instant,
    /// Whether untried jobs are held back too.
    certain: bool,
}

/// What is known of an attempt that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub id: Id,
    /// The job's setbacks before this attempt.
    pub setbacks: u32,
    /// Those of them that were known to be its own.
    pub faults: u32,
    /// When the attempt before this one began.
    pub last_started: Option<Instant>,
    pub started: Instant,
    pub took: Duration,
}

#[derive(Default)]
pub(crate) struct Throttle {
    threads: usize,
    /// A moving average of the attempts.
    typical: Option<Duration>,
    outage: Option<Outage>,
    /// When the processor last gave a result or a final error.
    last_answer: Option<Instant>,
    /// The jobs whose faults since then point to an outage.
    faulted: HashSet<Id>,
    /// The latest start of an attempt that has succeeded.
    last_success: Option<Instant>,
    /// Whether a fault counts against its job even if nothing shows that the processor works.
    counts_every_fault: bool,
}

impl Throttle {
    pub fn new(threads: usize, counts_every_fault: bool) -> Self {
        Self { threads, counts_every_fault, ..Self::default() }
    }

    /// What to ask for, with `running` jobs at workers and `waiting` in the window.
    pub fn demand(&self, running: usize, waiting: usize, now: Instant) -> Demand {
        let idle = self.threads.saturating_sub(running);
        let unserved = idle.saturating_sub(waiting);
        match &self.outage {
            Some(outage) if now >= outage.next_probe => {
                Demand { at_once: unserved.min(1), most_setbacks: Some(u32::MAX), ..Demand::default() }
            }
            Some(outage) if outage.certain => Demand::default(),
            Some(_) => Demand { at_once: unserved, most_setbacks: Some(0), ..Demand::default() },
            None => {
                let spare = self.window(now).saturating_sub(waiting.saturating_sub(idle));
                Demand { at_once: unserved, ahead: spare, ..Demand::default() }
            }
        }
    }

    /// Workers that have stopped answering are not about to be idle, however fast they were before.
    fn window(&self, now: Instant) -> usize {
        let is_flowing = self.last_answer.is_some_and(|answer| now.duration_since(answer) <= LOOKAHEAD);
        let Some(typical) = self.typical.filter(|_| is_flowing) else { return 0 };
        let jobs = self.threads as u128 * LOOKAHEAD.as_nanos() / typical.as_nanos().max(1);
        jobs.min(MAX_SPARE as u128) as usize
    }

    /// Learns from an attempt, and returns the verdict that counts: a fault in an outage is the outage's.
    pub fn observe(&mut self, attempt: &Attempt, verdict: Verdict, now: Instant) -> Verdict {
        match verdict {
            Verdict::Unavailable(ref reason, _) => {
                self.hold(reason, true, now);
                verdict
            }
            Verdict::Faulted(reason, delay) => {
                let is_own = self.counts_every_fault || attempt.faults > 0 || self.is_singled_out(attempt);
                if self.blames_the_job(attempt, is_own, &reason, now) {
                    Verdict::Faulted(reason, delay)
                } else {
                    Verdict::Unavailable(reason, delay)
                }
            }
            Verdict::Refused(reason) => {
                if self.blames_the_job(attempt, self.is_singled_out(attempt), &reason, now) {
                    Verdict::Failed(reason)
                } else {
                    Verdict::Unavailable(reason, None)
                }
            }
            _ => {
                self.note_duration(attempt.took);
                self.outage = None;
                self.last_answer = Some(now);
                self.faulted.clear();
                self.last_success = self.last_success.max(verdict.result().map(|_| attempt.started));
                verdict
            }
        }
    }

    /// Whether the job has failed both before and after another job succeeded.
    fn is_singled_out(&self, attempt: &Attempt) -> bool {
        attempt.setbacks > 0
            && attempt.last_started.zip(self.last_success).is_some_and(|(failed, success)| success >= failed)
    }

    /// Learns from a failure that `is_own` as far as its job's history shows, and says whether it counts as that.
    fn blames_the_job(&mut self, attempt: &Attempt, is_own: bool, reason: &str, now: Instant) -> bool {
        self.note_fault(attempt);
        let is_suspected = self.faulted.len() >= FAULTS_TO_SUSPECT;
        if is_suspected || (!is_own && attempt.setbacks > 0) {
            self.hold(reason, self.faulted.len() >= FAULTS_TO_BE_SURE, now);
        } else {
            self.outage = None;
        }
        is_own && !is_suspected
    }

    pub fn note_duration(&mut self, took: Duration) {
        self.typical = Some(self.typical.map_or(took, |typical| (typical * 7 + took) / 8));
    }

    /// Once the processor has answered, a fault says something about it only if the job had never
    /// failed, and started after that answer.
    fn note_fault(&mut self, attempt: &Attempt) {
        let is_evidence =
            self.last_answer.is_none_or(|answer| attempt.setbacks == 0 && attempt.started >= answer);
        if is_evidence && self.faulted.len() < FAULTS_TO_BE_SURE {
            self.faulted.insert(attempt.id);
        }
    }

    fn hold(&mut self, reason: &str, certain: bool, now: Instant) {
        let backoff = self.outage.as_ref().map_or(FIRST_BACKOFF, |outage| outage.backoff);
        self.outage = Some(Outage { reason: reason.to_owned(), backoff, next_probe: now + backoff, certain });
    }

    pub fn started(&mut self, now: Instant) {
        if let Some(outage) = self.outage.as_mut().filter(|outage| now >= outage.next_probe) {
            outage.backoff = (outage.backoff * 2).min(LONGEST_BACKOFF);
            outage.next_probe = now + outage.backoff;
        }
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.next_probe)
    }

    pub fn outage(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| outage.reason.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(throttle: &mut Throttle, setbacks: u32, verdict: Verdict, now: Instant) -> Verdict {
        let last_started = (setbacks > 0).then_some(now);
        throttle.observe(&Attempt { setbacks, last_started, ..first_attempt(now) }, verdict, now)
    }

    fn first_attempt(started: Instant) -> Attempt {
        let took = Duration::from_secs(1);
        Attempt { id: Id::new_v4(), setbacks: 0, faults: 0, last_started: None, started, took }
    }

    fn fault() -> Verdict {
        Verdict::Faulted("500".into(), None)
    }

    fn answer() -> Verdict {
        Verdict::Failed("bad".into())
    }

    #[test]
    fn only_fast_jobs_are_reserved_ahead() {
        for (took_ms, spare) in [(5000, 0), (10, 8), (0, MAX_SPARE)] {
            let (mut throttle, now) = (Throttle::new(4, true), Instant::now());
            let took = Duration::from_millis(took_ms);
            throttle.observe(&Attempt { took, ..first_attempt(now) }, answer(), now);
            let demand = throttle.demand(3, 0, now);
            assert_eq!((demand.at_once, demand.ahead), (1, spare));
        }
    }

    #[test]
    fn an_outage_is_probed_ever_more_slowly_and_ends_with_one_answer() {
        let (mut throttle, mut now) = (Throttle::new(4, true), Instant::now());
        for backoff in [100, 200, 400] {
            observe(&mut throttle, 0, Verdict::Unavailable("down".into(), None), now);
            assert_eq!(throttle.demand(0, 0, now + Duration::from_millis(backoff - 1)).at_once, 0);
            now += Duration::from_millis(backoff);
            assert_eq!(throttle.demand(0, 0, now).at_once, 1);
            throttle.started(now);
        }
        observe(&mut throttle, 0, answer(), now);
        assert_eq!(throttle.demand(0, 0, now).at_once, 4);
    }

    #[test]
    fn a_run_of_faults_holds_back_the_failed_jobs_first_and_all_jobs_later() {
        let (mut throttle, now) = (Throttle::new(4, true), Instant::now());
        for count in 1..=FAULTS_TO_BE_SURE {
            let costs_an_attempt = matches!(observe(&mut throttle, 0, fault(), now), Verdict::Faulted(..));
            assert_eq!(costs_an_attempt, count < FAULTS_TO_SUSPECT);
            let demand = throttle.demand(0, 0, now);
            let expected = match count {
                ..FAULTS_TO_SUSPECT => (4, None),
                FAULTS_TO_BE_SURE => (0, None),
                _ => (4, Some(0)),
            };
            assert_eq!((demand.at_once, demand.most_setbacks), expected);
        }
    }

    #[test]
    fn jobs_that_fail_again_on_a_working_processor_are_no_outage() {
        let (mut throttle, now) = (Throttle::new(4, true), Instant::now());
        observe(&mut throttle, 0, answer(), now);
        for _ in 0..100 {
            assert!(matches!(observe(&mut throttle, 1, fault(), now), Verdict::Faulted(..)));
        }
        assert_eq!(throttle.outage(), None);
    }
}
