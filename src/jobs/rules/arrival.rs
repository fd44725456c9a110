//! What becomes of a job that arrives: one that is submitted, or one that is put whole, as from a backup.
//!
//! A backend looks up what is [`Known`], gets a [`Plan`] here, and carries that out.

use super::{Policy, storable, supersede};
use crate::error::{Error, Result};
use crate::model::{
    Accepted, Id, Intent, Job, JobRecord, JobState, KeyState, KeyVersion, NewJob, QueueName, Staleness,
};

/// What is stored that bears on an arriving job.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    /// The state of the job's key.
    pub key: Option<KeyState>,
    /// The newest job of that key.
    pub latest: Option<Latest>,
    /// The job that the same idempotency key leads to.
    pub twin: Option<Twin>,
    /// For a retry, the earlier retry of the same job.
    pub earlier_retry: Option<Id>,
    /// How many jobs are queued. It need be exact only at or above the limit.
    pub queued: u64,
    /// The rank for a job that has none.
    pub next_rank: u64,
    pub now: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Latest {
    version: KeyVersion,
    /// Its priority, if it is waiting.
    waiting_at: Option<i32>,
}

impl Latest {
    pub fn of(job: &Job) -> Self {
        Self {
            version: job.key_version(),
            waiting_at: (job.status == JobState::Queued).then_some(job.priority),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Twin {
    pub id: Id,
    pub has_same_payload: bool,
}

/// What is stored under the id of a job that is put.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occupant {
    None,
    Idle,
    WithWorker,
}

/// The changes to make, all at once.
#[derive(Debug, PartialEq)]
pub(crate) struct Plan {
    pub answer: Accepted,
    /// The new state of the job's key.
    pub key_state: Option<KeyState>,
    pub addition: Option<Addition>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Addition {
    pub record: JobRecord,
    /// Whether the job's idempotency key is to lead to it.
    pub takes_idempotency_key: bool,
    /// The key's job so far, which this one replaces if it is still waiting.
    pub supersedes: Option<Id>,
}

impl Plan {
    /// No job is added, because the job `id` makes that unnecessary.
    fn skip(id: Id, key_state: Option<KeyState>) -> Self {
        Self { answer: Accepted { id, added: false, stale: None }, key_state, addition: None }
    }

    /// `job` is not added, because `key` has had a higher version.
    fn too_old(job: &Job, key: KeyState) -> Self {
        let mut plan = Self::skip(key.latest, None);
        let is_same = key.fingerprint == job.fingerprint;
        plan.answer.stale = Some(if is_same { Staleness::SameContent } else { Staleness::OtherContent });
        plan
    }

    /// Adds `record`. If it `leads` its key, it becomes the key's newest job.
    fn add(record: JobRecord, known: &Known, leads: bool) -> Self {
        let job = &record.job;
        let (mut key_state, mut supersedes) = (None, None);
        if leads && job.key.is_some() {
            let mut state = KeyState::of(job);
            if let Some(before) = known.key {
                // A retry has the version of the job that it repeats, which may be below the key's.
                state = state.raised_to(before.highest());
                supersedes = Some(before.latest);
            }
            key_state = Some(state);
        }
        let takes_idempotency_key = job.idempotency_key.is_some() && known.twin.is_none();
        let answer = Accepted { id: job.id, added: true, stale: None };
        Self { answer, key_state, addition: Some(Addition { record, takes_idempotency_key, supersedes }) }
    }
}

pub(crate) fn submit(new: NewJob, known: &Known, policy: &Policy) -> Result<Plan> {
    if let Some(Twin { id, has_same_payload }) = known.twin {
        if !has_same_payload {
            return Err(Error::Conflict(format!(
                "the idempotency key belongs to job {id}, which has another payload"
            )));
        }
        return Ok(Plan::skip(id, None));
    }
    if let (Intent::RepeatOnce(_), Some(id)) = (new.intent, known.earlier_retry) {
        return Ok(Plan::skip(id, None));
    }
    if let Some(plan) = skip_for_key(&new, known)? {
        return Ok(plan);
    }
    if new.limited && known.queued >= policy.max_queued {
        return Err(backlog_full(&new.job.queue, policy.max_queued));
    }
    let run_at = if new.delay_ms > 0 { Some(known.now + new.delay_ms) } else { None };
    let inherited = known.latest.and_then(|latest| latest.waiting_at).filter(|_| new.inherits_priority);
    let priority = inherited.map_or(new.job.priority, |inherited| inherited.max(new.job.priority));
    let job = Job {
        created_at: known.now,
        run_at,
        rank: known.next_rank,
        priority,
        retry_of: new.intent.repeated(),
        ..new.job
    };
    let leads_its_key = true;
    Ok(Plan::add(JobRecord { job, payload: new.payload, result: None }, known, leads_its_key))
}

/// The plan for a submission that its key makes unnecessary, if it does.
fn skip_for_key(new: &NewJob, known: &Known) -> Result<Option<Plan>> {
    let version = new.job.key_version();
    let Some(key) = known.key else {
        return Ok(if new.intent == Intent::Confirm { Some(Plan::skip(Id::nil(), None)) } else { None });
    };
    match new.intent {
        Intent::Repeat(id) | Intent::RepeatOnce(id) if id == key.latest => Ok(None),
        Intent::Repeat(_) | Intent::RepeatOnce(_) => {
            Err(Error::Conflict(format!("the job's key has a newer job, {}", key.latest)))
        }
        // The key's own version can be higher than its job's, after a change that needed no job.
        Intent::Reprocess => Ok(match known.latest {
            Some(latest) if latest.version > version => Some(Plan::too_old(&new.job, key)),
            Some(latest) if latest.version == version && latest.waiting_at >= Some(new.job.priority) => {
                Some(Plan::skip(key.latest, None))
            }
            _ => None,
        }),
        _ if version < key.highest() => Ok(Some(Plan::too_old(&new.job, key))),
        _ if version == key.highest() => Ok(Some(Plan::skip(key.latest, None))),
        Intent::Confirm if key.fingerprint == new.job.fingerprint => {
            Ok(Some(Plan::skip(key.latest, Some(key.raised_to(version)))))
        }
        Intent::Confirm | Intent::Version => Ok(None),
    }
}

/// A job that was accepted elsewhere or earlier. Nothing is running it, and its key may have moved on.
///
/// If the plan adds the job, the backend first removes any `occupant`.
pub(crate) fn put(
    mut record: JobRecord,
    occupant: Occupant,
    replace: bool,
    mut known: Known,
) -> Result<Plan> {
    let id = record.job.id;
    if occupant != Occupant::None && !replace {
        return Ok(Plan::skip(id, None));
    }
    if occupant == Occupant::WithWorker {
        return Err(Error::Conflict(format!("job {id} is with a worker")));
    }
    // What is known of the occupant goes with it.
    known.key = known.key.filter(|key| key.latest != id);
    known.twin = known.twin.filter(|twin| twin.id != id);

    record.job = normalised(record.job, &known);
    let own_order = (record.job.key_version(), id);
    let newer = known.key.filter(|key| (key.highest(), key.latest) > own_order);
    if let Some(key) = newer {
        record.job = supersede(record.job, key.latest, known.now);
    }
    let leads_its_key = newer.is_none();
    Ok(Plan::add(record, &known, leads_its_key))
}

fn normalised(mut job: Job, known: &Known) -> Job {
    if job.status == JobState::Running {
        job.status = JobState::Queued;
    }
    if job.rank == 0 {
        job.rank = known.next_rank;
    }
    job.error = job.error.as_deref().map(storable);
    job.finished_at = if job.status.is_finished() { job.finished_at.or(Some(known.now)) } else { None };
    job
}

pub(crate) fn payload_too_large(limit: usize) -> Error {
    Error::TooLarge(format!("the payload is over the limit of {limit} bytes (max-payload-size)"))
}

pub(crate) fn backlog_full(queue: &QueueName, limit: u64) -> Error {
    let of_queue = if queue.is_default() { String::new() } else { format!(" of the queue {queue}") };
    Error::Overloaded(format!("the backlog{of_queue} is at its limit of {limit} jobs (max-queued-jobs)"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Digest;

    fn new(version: u64, content: &str, intent: Intent) -> NewJob {
        let mut new = NewJob { intent, ..NewJob::new("").key("k", version) };
        new.job.id = Id::from_u128(version.into());
        new.job.fingerprint = Some(Digest::of(content));
        new
    }

    fn with_key(key: Option<KeyState>) -> Known {
        Known { key, ..Known::default() }
    }

    #[test]
    fn a_confirmation_adds_a_job_only_for_other_content_and_always_raises_the_version() {
        let plan = |new, key| submit(new, &with_key(key), &Policy::DEFAULT).unwrap();
        let key = KeyState::of(&new(10, "a", Intent::Version).job);
        let raised = KeyState { version: (30, 0), ..key };
        assert_eq!(plan(new(30, "a", Intent::Confirm), Some(key)), Plan::skip(key.latest, Some(raised)));
        let stale = plan(new(20, "b", Intent::Version), Some(raised));
        assert_eq!((stale.addition, stale.answer.stale), (None, Some(Staleness::OtherContent)));
        assert_eq!(
            plan(new(30, "b", Intent::Confirm), Some(key)).addition.unwrap().supersedes,
            Some(key.latest)
        );
        assert_eq!(plan(new(30, "b", Intent::Confirm), None), Plan::skip(Id::nil(), None));
    }

    #[test]
    fn a_reprocessing_neither_hides_nor_delays_a_newer_job() {
        let priority_beside = |version, status, own_version| {
            let job = Job { status, ..new(version, "", Intent::Version).job };
            let key = KeyState::of(&job).raised_to((0, 99, 0));
            let known = Known { latest: Some(Latest::of(&job)), ..with_key(Some(key)) };
            let again =
                NewJob { inherits_priority: true, ..new(own_version, "", Intent::Reprocess).priority(-1) };
            submit(again, &known, &Policy::DEFAULT).unwrap().addition.map(|added| added.record.job.priority)
        };
        assert_eq!(priority_beside(20, JobState::Succeeded, 20), Some(-1));
        assert_eq!(priority_beside(20, JobState::Succeeded, 10), None);
        assert_eq!(priority_beside(20, JobState::Queued, 20), None);
        assert_eq!(priority_beside(20, JobState::Queued, 30), Some(0));
    }

    #[test]
    fn a_job_from_a_backup_leads_its_key_only_if_it_is_the_newest() {
        let key = KeyState::of(&new(20, "", Intent::Version).job);
        let plan = |version| {
            let record = JobRecord { job: new(version, "", Intent::Version).job, ..JobRecord::default() };
            put(record, Occupant::None, false, with_key(Some(key))).unwrap()
        };
        let (older, newer) = (plan(10), plan(30));
        assert_eq!((older.key_state, older.addition.unwrap().record.job.successor), (None, Some(key.latest)));
        assert_eq!(newer.key_state.unwrap().version, (30, 0));
        assert_eq!(newer.addition.unwrap().supersedes, Some(key.latest));
    }
}
