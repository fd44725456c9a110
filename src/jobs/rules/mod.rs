//! Every transition of a job. These functions are given the time, and know nothing of actors or
//! storage, so one node and many decide alike. None of them changes a finished job's status.

pub(crate) mod arrival;
pub(crate) mod claim;
pub(crate) mod rate;
pub(crate) mod receipt;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use self::rate::Rate;
use super::processor::{ProcessError, ProcessErrorKind};
use crate::model::{Digest, Id, Job, JobState, QueueName, milliseconds};
use crate::support::error::{Error, excerpt};

const MAX_ERROR_BYTES: usize = 4096;
const USUAL_MAX_ATTEMPTS: u32 = 8;
const FIRST_RETRY_MS: u64 = 200;
const FIRST_RETRY_AFTER_FAULT_MS: u64 = 500;
const LONGEST_RETRY_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// Set if the user has chosen it. Otherwise the limit is [`USUAL_MAX_ATTEMPTS`], and counts only the
    /// failures that are known to be the job's own.
    pub max_attempts: Option<u32>,
    pub max_crashes: u32,
    pub max_unavailable: u32,
    pub max_queued: u64,
    pub rate: Option<Rate>,
}

impl Policy {
    pub const DEFAULT: Self = Self {
        max_attempts: None,
        max_crashes: 3,
        max_unavailable: 1500,
        max_queued: 10_000_000,
        rate: None,
    };

    /// That of a queue which this node does not know, and of a storage with no scheduler.
    pub const UNLIMITED: Self = Self {
        max_attempts: Some(u32::MAX),
        max_crashes: u32::MAX,
        max_unavailable: u32::MAX,
        max_queued: u64::MAX,
        rate: None,
    };
}

/// The policy of each queue that a scheduler knows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policies(pub BTreeMap<QueueName, Policy>);

impl Policies {
    pub fn of(&self, queue: &QueueName) -> Policy {
        self.0.get(queue).copied().unwrap_or(Policy::UNLIMITED)
    }
}

/// How long finished jobs are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub failed: Duration,
    pub others: Duration,
}

#[cfg(feature = "postgres")]
impl Retention {
    pub fn at_least(self, other: Self) -> Self {
        Self { failed: self.failed.max(other.failed), others: self.others.max(other.others) }
    }
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Succeeded(Bytes),
    /// It succeeded after a call of its batch that got no answer, which the processor may yet carry out.
    SucceededOnRepeat(Bytes),
    Failed(String),
    Cancelled,
    /// The processor failed on this job, and may not the next time. With the delay that it asked for.
    Faulted(String, Option<Duration>),
    /// The processor takes no job at all. With the delay that it asked for.
    Unavailable(String, Option<Duration>),
    /// The processor turned the job down, in a way that may be due to the job or to the processor's set-up.
    Refused(String),
    /// The processor died, and the scheduler lived to see it.
    Crashed(String),
    /// The scheduler itself went away while it held the job.
    Lost,
    /// Handed back through no fault of its own.
    Released,
}

impl Verdict {
    pub fn of(outcome: Result<Bytes, ProcessError>) -> Self {
        let error = match outcome {
            Ok(result) => return Self::Succeeded(result),
            Err(error) => error,
        };
        let reason = error.message().to_owned();
        match error.kind() {
            ProcessErrorKind::Final => Self::Failed(reason),
            ProcessErrorKind::Transient => Self::Faulted(reason, error.delay()),
            ProcessErrorKind::Unavailable => Self::Unavailable(reason, error.delay()),
            ProcessErrorKind::Refused => Self::Refused(reason),
            ProcessErrorKind::Crashed => Self::Crashed(reason),
        }
    }

    pub fn result(&self) -> Option<&Bytes> {
        if let Self::Succeeded(result) | Self::SucceededOnRepeat(result) = self { Some(result) } else { None }
    }
}

pub(crate) fn start(job: Job, now: u64) -> Job {
    match job.status {
        JobState::Queued => Job {
            status: JobState::Running,
            attempts: job.attempts.saturating_add(1),
            started_at: Some(now),
            run_at: None,
            ..job
        },
        _ => job,
    }
}

/// Replaces a job that is waiting.
pub(crate) fn supersede(job: Job, successor: Id, now: u64) -> Job {
    match job.status {
        JobState::Queued => Job { successor: Some(successor), ..finish(job, JobState::Cancelled, None, now) },
        _ => job,
    }
}

/// Whether a purge of the generations below `generation` of the job's page has yet to reach the job.
pub(crate) fn is_to_purge(job: &Job, generation: u64) -> bool {
    job.generation < generation && !job.purged && !job.content().is_some_and(|content| content.is_empty())
}

/// The job once its page is purged. The backend removes its payload and result.
pub(crate) fn purge(job: Job, now: u64) -> Job {
    let job = if job.status.is_finished() { job } else { finish(job, JobState::Cancelled, None, now) };
    Job { error: None, fingerprint: None, details: None, purged: true, ..job }
}

/// Whether a job has been caught in so many deaths of the process that it must now run alone: beside
/// no other job of its queue, and no such job of another queue. A further death is then its own fault.
pub(crate) fn runs_alone(job: &Job, policy: &Policy) -> bool {
    job.losses >= policy.max_crashes.saturating_sub(1).clamp(1, 2)
}

/// The job after `verdict`. If it would wait again and is not its key's `latest` job, that one replaces it.
pub(crate) fn settle(job: Job, verdict: &Verdict, latest: Option<Id>, policy: &Policy, now: u64) -> Job {
    if job.status.is_finished() {
        return job;
    }
    let job = match verdict {
        Verdict::Succeeded(_) => finish(job, JobState::Succeeded, None, now),
        Verdict::SucceededOnRepeat(_) => {
            finish(Job { had_unanswered_call: true, ..job }, JobState::Succeeded, None, now)
        }
        Verdict::Failed(error) => finish(job, JobState::Failed, Some(error), now),
        Verdict::Cancelled => finish(job, JobState::Cancelled, None, now),
        Verdict::Released => Job { status: JobState::Queued, run_at: None, ..job },
        Verdict::Faulted(reason, asked) => after_fault(job, reason, *asked, policy, now),
        Verdict::Unavailable(reason, asked) => after_outage(job, reason, *asked, policy, now),
        Verdict::Refused(reason) => after_outage(job, reason, None, policy, now),
        Verdict::Crashed(reason) => after_crash(job, reason, true, policy, now),
        Verdict::Lost => {
            let to_blame = runs_alone(&job, policy);
            let job = Job { losses: job.losses.saturating_add(1), ..job };
            after_crash(job, "the process died while it held the job", to_blame, policy, now)
        }
    };
    match latest {
        Some(successor) if successor != job.id => supersede(job, successor, now),
        _ => job,
    }
}

fn after_fault(mut job: Job, reason: &str, asked: Option<Duration>, policy: &Policy, now: u64) -> Job {
    job.faults = job.faults.saturating_add(1);
    if job.faults >= policy.max_attempts.unwrap_or(USUAL_MAX_ATTEMPTS) {
        let error = format!("it failed {} times (max-attempts): {reason}", job.faults);
        return finish(job, JobState::Failed, Some(&error), now);
    }
    let delay = jittered(backoff(FIRST_RETRY_AFTER_FAULT_MS, job.faults), &job);
    queue_again(job, reason, Some(now + delay.max(asked.map_or(0, milliseconds))))
}

fn after_outage(mut job: Job, reason: &str, asked: Option<Duration>, policy: &Policy, now: u64) -> Job {
    job.deferrals = job.deferrals.saturating_add(1);
    if job.deferrals >= policy.max_unavailable {
        let error =
            format!("the processor was unavailable {} times (max-unavailable): {reason}", job.deferrals);
        return finish(job, JobState::Failed, Some(&error), now);
    }
    let delay = backoff(FIRST_RETRY_MS, job.deferrals).max(asked.map_or(0, milliseconds));
    queue_again(job, &format!("the processor is unavailable: {reason}"), Some(now + delay))
}

/// A crash that may have been a neighbour's is counted, and cannot fail the job.
fn after_crash(mut job: Job, reason: &str, to_blame: bool, policy: &Policy, now: u64) -> Job {
    job.crashes = job.crashes.saturating_add(1);
    if to_blame && job.crashes >= policy.max_crashes {
        let error = format!("it crashed {} times (max-crashes): {reason}", job.crashes);
        return finish(job, JobState::Failed, Some(&error), now);
    }
    queue_again(job, &format!("it crashed: {reason}"), None)
}

fn queue_again(job: Job, error: &str, run_at: Option<u64>) -> Job {
    Job { status: JobState::Queued, error: Some(storable(error)), run_at, ..job }
}

/// The delay after the `count`-th setback, in milliseconds.
fn backoff(first: u64, count: u32) -> u64 {
    (first << (count - 1).min(20)).min(LONGEST_RETRY_MS)
}

/// From half of `delay` to all of it, so that jobs that failed together do not return together.
fn jittered(delay: u64, job: &Job) -> u64 {
    let chance = Digest::of([&job.id.as_bytes()[..], &job.faults.to_le_bytes()].concat()).short();
    delay - u64::from(chance) % (delay / 2)
}

/// Fails a finished job whose result or error its storage will not take. Nobody has seen it finish.
pub(crate) fn refuse_outcome(job: Job, refusal: &Error, now: u64) -> Job {
    let error = format!("the storage refuses its outcome: {}", excerpt(&refusal.to_string()));
    finish(job, JobState::Failed, Some(&error), now)
}

fn finish(job: Job, status: JobState, error: Option<&str>, now: u64) -> Job {
    Job { status, error: error.map(storable), run_at: None, finished_at: Some(now), ..job }
}

/// Bounded, and without the NUL that PostgreSQL cannot hold.
fn storable(error: &str) -> String {
    error[..error.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const POLICY: Policy =
        Policy { max_attempts: Some(5), max_crashes: 3, max_unavailable: 4, max_queued: 9, rate: None };

    fn attempt(job: Job, verdict: &Verdict, policy: &Policy) -> Job {
        settle(start(job, 1), verdict, None, policy, 2)
    }

    #[test]
    fn a_job_is_blamed_for_the_death_of_the_process_only_when_it_ran_alone() {
        for (max_crashes, lives) in [(1, 2), (2, 2), (3, 3), (7, 7)] {
            let (policy, mut job, mut alone) = (Policy { max_crashes, ..POLICY }, Job::default(), false);
            while !job.status.is_finished() {
                alone = runs_alone(&job, &policy);
                job = attempt(job, &Verdict::Lost, &policy);
            }
            assert_eq!((job.status, job.attempts, alone), (JobState::Failed, lives, true));
        }
    }

    #[test]
    fn a_processor_that_crashes_by_itself_holds_up_no_other_job() {
        let crash = |job| attempt(job, &Verdict::Crashed("signal".into()), &POLICY);
        assert!(!runs_alone(&crash(crash(Job::default())), &POLICY));
    }

    #[test]
    fn jobs_that_fail_together_return_apart() {
        let fault = Verdict::Faulted("500".into(), None);
        let due =
            |number| attempt(Job { id: Id::from_u128(number), ..Job::default() }, &fault, &POLICY).run_at;
        let times: std::collections::BTreeSet<u64> = (0..50).filter_map(due).collect();
        assert!(times.len() > 40 && times.iter().all(|time| (252..=502).contains(time)), "{times:?}");
    }

    #[test]
    fn a_job_that_would_wait_again_gives_way_to_its_successor() {
        let successor = Id::now_v7();
        let job = settle(start(Job::default(), 1), &Verdict::Lost, Some(successor), &POLICY, 2);
        assert_eq!((job.status, job.successor), (JobState::Cancelled, Some(successor)));
    }

    fn verdicts() -> impl Strategy<Value = Vec<Verdict>> {
        let all = vec![
            Verdict::Succeeded(Bytes::new()),
            Verdict::Failed("bad".into()),
            Verdict::Cancelled,
            Verdict::Unavailable("down".into(), None),
            Verdict::Unavailable("down".into(), Some(Duration::MAX)),
            Verdict::Faulted("500".into(), None),
            Verdict::Crashed("signal".into()),
            Verdict::Lost,
            Verdict::Released,
        ];
        prop::collection::vec(prop::sample::select(all), 0..20)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_finished_job_never_changes_and_an_unfinished_one_is_within_its_limits(verdicts in verdicts()) {
            let mut job = Job::default();
            for verdict in &verdicts {
                let next = attempt(job.clone(), verdict, &POLICY);
                if job.status.is_finished() {
                    prop_assert_eq!(&supersede(next.clone(), Id::max(), 3), &job);
                }
                job = next;
                prop_assert_eq!(job.status.is_finished(), job.finished_at.is_some());
                prop_assert!(job.status.is_finished() || (job.losses < 3 && job.crashes - job.losses < 3 && job.deferrals < 4 && job.faults < 5 && job.status == JobState::Queued));
            }
        }
    }
}
