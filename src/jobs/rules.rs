//! Every transition of a job. These functions are given the time, and know nothing of actors or
//! storage, so one node and many decide alike. None of them changes a finished job.

use std::time::Duration;

use bytes::Bytes;

use crate::error::{Error, Result, excerpt};
use crate::model::{Accepted, Digest, Id, Intent, Job, JobState, KeyState, NewJob, milliseconds};

const MAX_ERROR_BYTES: usize = 4096;
const FIRST_RETRY_MS: u64 = 200;
const FIRST_RETRY_AFTER_FAULT_MS: u64 = 500;
const LONGEST_RETRY_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub max_attempts: u32,
    pub max_crashes: u32,
    pub max_unavailable: u32,
    pub max_queued: u64,
}

impl Policy {
    /// That of a storage with no scheduler.
    pub const UNLIMITED: Self = Self {
        max_attempts: u32::MAX,
        max_crashes: u32::MAX,
        max_unavailable: u32::MAX,
        max_queued: u64::MAX,
    };
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Succeeded(Bytes),
    Failed(String),
    Cancelled,
    /// The processor failed on this job, and may not the next time. With the delay that it asked for.
    Faulted(String, Option<Duration>),
    /// The processor takes no job at all. With the delay that it asked for.
    Unavailable(String, Option<Duration>),
    /// The processor died, and the scheduler lived to see it.
    Crashed(String),
    /// The scheduler itself went away while it held the job.
    Lost,
    /// Handed back through no fault of its own.
    Released,
}

impl Verdict {
    pub fn result(&self) -> Option<&Bytes> {
        if let Self::Succeeded(result) = self { Some(result) } else { None }
    }
}

/// What a submission does to its key.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    /// Add the job, and supersede this one if it is waiting.
    Add { replaces: Option<Id> },
    /// Add no job, and leave the key in this state.
    Skip(Option<KeyState>),
}

pub(crate) fn admit(new: &NewJob, key: Option<KeyState>) -> Result<Admission> {
    let version = KeyState::of(&new.job).version;
    let Some(key) = key else {
        return Ok(if new.intent == Intent::Confirm {
            Admission::Skip(None)
        } else {
            Admission::Add { replaces: None }
        });
    };
    match new.intent {
        Intent::Repeat(id) if id == key.latest => Ok(Admission::Add { replaces: Some(id) }),
        Intent::Repeat(_) => Err(Error::Conflict(format!("the job's key has a newer job, {}", key.latest))),
        _ if version <= key.version => Ok(Admission::Skip(Some(key))),
        Intent::Confirm if key.fingerprint == new.job.fingerprint => {
            Ok(Admission::Skip(Some(KeyState { version, ..key })))
        }
        _ => Ok(Admission::Add { replaces: Some(key.latest) }),
    }
}

/// The state of a key once `job` has been added to it. A repeat must not lower the version.
pub(crate) fn key_after(job: &Job, before: Option<KeyState>) -> KeyState {
    let after = KeyState::of(job);
    KeyState { version: before.map_or(after.version, |before| before.version.max(after.version)), ..after }
}

/// Whether a job that comes from a backup is newer than all that is known of its key.
pub(crate) fn leads(job: &Job, key: Option<KeyState>) -> bool {
    key.is_none_or(|key| (KeyState::of(job).version, job.id) > (key.version, key.latest))
}

/// A job from a backup. Nothing is running it, and its key may have moved on.
pub(crate) fn restore(mut job: Job, key: Option<KeyState>, now: u64) -> Job {
    if job.status == JobState::Running {
        job.status = JobState::Queued;
    }
    job.error = job.error.as_deref().map(storable);
    job.finished_at = job.status.is_finished().then(|| job.finished_at.unwrap_or(now));
    match key.filter(|_| !leads(&job, key)) {
        Some(key) => supersede(job, key.latest, now),
        None => job,
    }
}

pub(crate) fn accept(new: &NewJob, now: u64) -> Job {
    Job { created_at: now, run_at: (new.delay_ms > 0).then(|| now + new.delay_ms), ..new.job.clone() }
}

pub(crate) fn payload_too_large(limit: usize) -> Error {
    Error::TooLarge(format!("the payload is over the limit of {limit} bytes (max-payload-size)"))
}

pub(crate) fn backlog_full(limit: u64) -> Error {
    Error::Overloaded(format!("the backlog is at its limit of {limit} jobs (max-queued-jobs)"))
}

/// The answer to a submission whose idempotency key belongs to the job `id`.
pub(crate) fn repeated(id: Id, same_payload: bool) -> Result<Accepted> {
    let conflict =
        || Error::Conflict(format!("the idempotency key belongs to job {id}, which has another payload"));
    same_payload.then_some(Accepted { id, added: false }).ok_or_else(conflict)
}

pub(crate) fn with_a_worker(id: Id) -> Error {
    Error::Conflict(format!("job {id} is with a worker"))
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

/// Whether a job is so suspect that it must have the process to itself, so that a further crash is
/// its own.
pub(crate) fn runs_alone(job: &Job, policy: &Policy) -> bool {
    job.losses >= policy.max_crashes.saturating_sub(1).clamp(1, 2)
}

/// The job after `verdict`. If it is to wait again and is not its key's `latest` job, it gives way.
pub(crate) fn settle(mut job: Job, verdict: &Verdict, latest: Option<Id>, policy: &Policy, now: u64) -> Job {
    if job.status.is_finished() {
        return job;
    }
    let (error, delay) = match verdict {
        Verdict::Succeeded(_) => return finish(job, JobState::Succeeded, None, now),
        Verdict::Failed(error) => return finish(job, JobState::Failed, Some(error), now),
        Verdict::Cancelled => return finish(job, JobState::Cancelled, None, now),
        Verdict::Released => (job.error.take(), None),
        Verdict::Faulted(reason, asked) => {
            job.faults = job.faults.saturating_add(1);
            if job.faults >= policy.max_attempts {
                let error = format!("it failed {} times (max-attempts): {reason}", job.faults);
                return finish(job, JobState::Failed, Some(&error), now);
            }
            let delay = jittered(backoff(FIRST_RETRY_AFTER_FAULT_MS, job.faults), &job);
            (Some(reason.clone()), Some(asked.map_or(0, milliseconds).max(delay)))
        }
        Verdict::Unavailable(reason, asked) => {
            job.deferrals = job.deferrals.saturating_add(1);
            if job.deferrals >= policy.max_unavailable {
                let error = format!(
                    "the processor was unavailable {} times (max-unavailable): {reason}",
                    job.deferrals
                );
                return finish(job, JobState::Failed, Some(&error), now);
            }
            let delay = backoff(FIRST_RETRY_MS, job.deferrals);
            (
                Some(format!("the processor is unavailable: {reason}")),
                Some(asked.map_or(0, milliseconds).max(delay)),
            )
        }
        Verdict::Crashed(_) | Verdict::Lost => {
            let (reason, to_blame) = match verdict {
                Verdict::Crashed(reason) => (reason.as_str(), true),
                _ => ("the process died while it held the job", runs_alone(&job, policy)),
            };
            job.crashes = job.crashes.saturating_add(1);
            job.losses = job.losses.saturating_add(matches!(verdict, Verdict::Lost).into());
            if to_blame && job.crashes >= policy.max_crashes {
                let error = format!("it crashed {} times (max-crashes): {reason}", job.crashes);
                return finish(job, JobState::Failed, Some(&error), now);
            }
            (Some(format!("it crashed: {reason}")), None)
        }
    };
    let error = error.as_deref().map(storable);
    let job = Job { status: JobState::Queued, error, run_at: delay.map(|delay| now + delay), ..job };
    match latest.filter(|latest| *latest != job.id) {
        Some(successor) => supersede(job, successor, now),
        None => job,
    }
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
    use crate::model::Digest;

    const POLICY: Policy = Policy { max_attempts: 5, max_crashes: 3, max_unavailable: 4, max_queued: 9 };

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

    #[test]
    fn a_confirmation_adds_a_job_only_for_other_content_and_always_raises_the_version() {
        let new = |version, content: &str, intent| {
            let mut new = NewJob { intent, ..NewJob::new("").key("k", version) };
            new.job.fingerprint = Some(Digest::of(content));
            new
        };
        let key = KeyState::of(&new(10, "a", Intent::Version).job);
        let raised = KeyState { version: (30, 0), ..key };
        assert_eq!(admit(&new(30, "a", Intent::Confirm), Some(key)), Ok(Admission::Skip(Some(raised))));
        assert_eq!(admit(&new(20, "b", Intent::Version), Some(raised)), Ok(Admission::Skip(Some(raised))));
        assert_eq!(
            admit(&new(30, "b", Intent::Confirm), Some(key)),
            Ok(Admission::Add { replaces: Some(key.latest) })
        );
        assert_eq!(admit(&new(30, "b", Intent::Confirm), None), Ok(Admission::Skip(None)));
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
