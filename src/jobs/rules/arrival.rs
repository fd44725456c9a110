//! What becomes of a job that arrives: one that is submitted, or one that is put whole, as from a backup.
//!
//! A backend looks up what is [`Known`], gets a [`Plan`] here, and carries that out.

use super::{Policy, receipt, storable, supersede};
use crate::model::{Accepted, Id, Intent, Job, JobRecord, JobState, KeyState, NewJob, QueueName};
use crate::support::error::{Error, Result};

/// What is stored that bears on an arriving job.
#[derive(Clone, Default)]
pub(crate) struct Known {
    /// The state of the job's key.
    pub key: Option<KeyState>,
    /// The newest job of that key.
    pub latest: Option<Latest>,
    /// The job that the same idempotency key leads to.
    pub twin: Option<Twin>,
    /// For a retry, the job that it repeats, unless that has expired.
    pub repeated: Option<Repeated>,
    /// How many jobs are queued. It need be exact only at or above the limit.
    pub queued: u64,
    /// The rank for a job that has none.
    pub next_rank: u64,
    pub now: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Latest {
    /// Its priority, if it is waiting.
    waiting_at: Option<i32>,
    rank: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Repeated {
    pub retried_as: Option<Id>,
    is_purged: bool,
}

impl Repeated {
    pub fn of(job: &Job) -> Self {
        Self { retried_as: job.retried_as, is_purged: job.purged }
    }
}

impl Latest {
    pub fn of(job: &Job) -> Self {
        Self { waiting_at: (job.status == JobState::Queued).then_some(job.priority), rank: job.rank }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Twin {
    pub id: Id,
    pub has_same_payload: bool,
}

/// What is to be stored of a job that is put.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    /// The job, unless its id is in use.
    Add,
    /// The job, in place of any with its id.
    Replace,
    /// Only the receipt that the job gives its page, unless the page has had a later job.
    Receipt,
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
    fn skip(id: Id) -> Self {
        Self { answer: Accepted { id, added: false }, key_state: None, addition: None }
    }

    /// Adds `record`. If it `leads` its key, it becomes the key's newest job.
    fn add(record: JobRecord, known: &Known, leads: bool) -> Self {
        let job = &record.job;
        let (mut key_state, mut supersedes) = (None, None);
        if leads && job.key.is_some() {
            let mut state = receipt::recall(KeyState::of(job), known.key.as_ref(), job);
            if let Some(before) = known.key.as_ref().filter(|_| !job.is_a_change_job()) {
                // A retry has the version of the job that it repeats, which may be below the key's.
                state = state.raised_to(before.highest());
            }
            supersedes = known.key.as_ref().map(|before| before.latest).filter(|latest| *latest != job.id);
            key_state = Some(state);
        }
        let takes_idempotency_key = job.idempotency_key.is_some() && known.twin.is_none();
        let answer = Accepted { id: job.id, added: true };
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
        return Ok(Plan::skip(id));
    }
    // A purge may have come since the payload was read.
    if let Some(id) = new.intent.repeated().filter(|_| known.repeated.is_none_or(|job| job.is_purged)) {
        return Err(Error::Conflict(format!("job {id} has just been purged or removed")));
    }
    if let (Intent::RepeatOnce(_), Some(id)) = (new.intent, known.repeated.and_then(|job| job.retried_as)) {
        return Ok(Plan::skip(id));
    }
    if let Some(latest) = job_that_suffices(&new, known)? {
        return Ok(Plan::skip(latest));
    }
    if new.limited && known.queued >= policy.max_queued {
        return Err(backlog_full(&new.job.queue, policy.max_queued));
    }
    let run_at = if new.delay_ms > 0 { Some(known.now + new.delay_ms) } else { None };
    let inherited = known.latest.and_then(|latest| latest.waiting_at).filter(|_| new.job.is_a_change_job());
    let priority = inherited.map_or(new.job.priority, |inherited| inherited.max(new.job.priority));
    // At the back of the line, a key that changes faster than the line moves would never get its turn.
    let replaced = known.latest.filter(|latest| latest.waiting_at.is_some());
    let job = Job {
        created_at: known.now,
        run_at,
        rank: replaced.map_or(known.next_rank, |latest| latest.rank),
        priority,
        retry_of: new.intent.repeated(),
        ..new.job
    };
    let leads_its_key = true;
    Ok(Plan::add(JobRecord { job, payload: new.payload, result: None }, known, leads_its_key))
}

/// Fails if a retry of `job`, whose id is `id`, could undo a newer job of its key.
pub(crate) fn check_repeat(id: Id, job: &Job, key: Option<&KeyState>) -> Result<()> {
    let is_a_cancelled_copy = |key: &KeyState| {
        key.receipt.as_ref().is_some_and(|receipt| receipt.status == JobState::Cancelled)
            && (key.highest(), key.content()) == (job.key_version(), job.content())
    };
    match key {
        None if job.is_a_change_job() => {
            Err(Error::Conflict("the page has had a newer job, which has expired; reprocess the page".into()))
        }
        Some(key) if key.latest != id && !is_a_cancelled_copy(key) => {
            Err(Error::Conflict(format!("the job's key has a newer job, {}", key.latest)))
        }
        _ => Ok(()),
    }
}

/// The newest job of the submission's key, if that makes the submission unnecessary.
///
/// A change job is made from the committed page, so only its content counts here, and never its version.
fn job_that_suffices(NewJob { job, intent, .. }: &NewJob, known: &Known) -> Result<Option<Id>> {
    if let Some(id) = intent.repeated() {
        return check_repeat(id, job, known.key.as_ref()).map(|()| None);
    }
    let Some(key) = &known.key else { return Ok(None) };
    let is_for_the_same_state = key.generation == job.generation && key.content() == job.content();
    let suffices = match *intent {
        Intent::Repeat(_) | Intent::RepeatOnce(_) => false,
        Intent::Version => job.key_version() <= key.highest(),
        // A job of an old format has its dates only in its revision.
        Intent::Change(page) => key.content().is_some_and(|content| {
            page.is(content)
                && (content.details.is_some() || !page.counts_dates() || key.version.1 == job.revision)
        }),
        Intent::Overruled => is_for_the_same_state,
        Intent::Reprocess => {
            is_for_the_same_state
                && known.latest.is_some_and(|latest| latest.waiting_at >= Some(job.priority))
        }
    };
    Ok(suffices.then_some(key.latest))
}

/// A job that was accepted elsewhere or earlier. Nothing is running it, and its key may have moved on.
///
/// If the plan adds the job, the backend first removes any `occupant`.
pub(crate) fn put(
    mut record: JobRecord,
    occupant: Occupant,
    placement: Placement,
    mut known: Known,
) -> Result<Plan> {
    let id = record.job.id;
    if occupant != Occupant::None && placement != Placement::Replace {
        return Ok(Plan::skip(id));
    }
    if occupant == Occupant::WithWorker {
        return Err(Error::Conflict(format!("job {id} is with a worker")));
    }
    // What is known of the occupant goes with it.
    known.key = known.key.filter(|key| key.latest != id || key.receipt.is_some());
    known.twin = known.twin.filter(|twin| twin.id != id);
    record.job = normalised(record.job, &known);

    let newer = known.key.as_ref().filter(|key| is_newer(key, &record.job)).map(|key| key.latest);
    if let Some(successor) = newer {
        record.job = supersede(record.job, successor, known.now);
    }
    let mut plan = Plan::add(record, &known, newer.is_none());
    if placement == Placement::Receipt {
        plan.addition = None;
    }
    Ok(plan)
}

/// Whether the newest job of `key` comes after `job`. A page's jobs are in the order in which they were made.
fn is_newer(key: &KeyState, job: &Job) -> bool {
    if key.receipt.is_some() {
        key.latest > job.id
    } else {
        (key.highest(), key.latest) > (job.key_version(), job.id)
    }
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
    Error::Overloaded(format!("the backlog{of_queue} is at its limit of {limit} jobs {BACKLOG_SETTING}"))
}

/// Tells that error from the other kinds of overload, such as a full disk.
pub(crate) fn is_backlog_full(error: &Error) -> bool {
    matches!(error, Error::Overloaded(reason) if reason.ends_with(BACKLOG_SETTING))
}

const BACKLOG_SETTING: &str = "(max-queued-jobs)";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Aspects, Content, Digest, Document, Present};

    fn new(version: u64) -> NewJob {
        let mut new = NewJob::new("").key("k", version);
        new.job.id = Id::from_u128(version.into());
        new
    }

    fn change_job(page: &Document, intent: Intent) -> NewJob {
        let (mut new, content) =
            (NewJob { intent, ..new(page.fetch_time) }, Content::of(page, Digest::of(page.text())));
        (new.job.fingerprint, new.job.details) = (Some(content.fingerprint), content.details);
        new
    }

    /// What is known once `job` is the newest of its key.
    fn after(job: &Job) -> Known {
        Known {
            key: Some(receipt::recall(KeyState::of(job), None, job)),
            latest: Some(Latest::of(job)),
            ..Known::default()
        }
    }

    #[test]
    fn a_change_adds_a_job_exactly_if_the_content_differs_whatever_the_versions_are() {
        let delivered = Document::new("k", 50, "a");
        let known = after(&Job { generation: 7, ..change_job(&delivered, Intent::Reprocess).job });
        let adds = |page: Document, meta, dates| {
            let present = Present::new(&page, Digest::of(page.text()), Aspects { meta, dates });
            submit(change_job(&page, Intent::Change(present)), &known, &Policy::DEFAULT).unwrap().answer.added
        };
        assert!(adds(Document::new("k", 10, "b"), false, false));
        assert!(adds(Document::deletion("k", 50), false, false));
        assert!(!adds(Document::new("k", 90, "a"), true, false));
        let (titled, dated) = (delivered.clone().with_meta("title", "T"), delivered.clone().with_pub_date(3));
        assert!(adds(titled.clone(), true, false) && !adds(titled, false, true));
        assert!(adds(dated.clone(), false, true) && !adds(dated, true, false));
    }

    #[test]
    fn a_reprocessing_neither_repeats_nor_delays_a_waiting_job() {
        let priority_beside = |status, text| {
            let known =
                after(&Job { status, ..change_job(&Document::new("k", 20, "a"), Intent::Reprocess).job });
            let again = change_job(&Document::new("k", 20, text), Intent::Reprocess).priority(-1);
            submit(again, &known, &Policy::DEFAULT).unwrap().addition.map(|added| added.record.job.priority)
        };
        assert_eq!(priority_beside(JobState::Succeeded, "a"), Some(-1));
        assert_eq!(priority_beside(JobState::Queued, "a"), None);
        assert_eq!(priority_beside(JobState::Queued, "b"), Some(0));
    }

    #[test]
    fn a_job_from_a_backup_leads_its_key_only_if_it_is_the_newest() {
        let key = KeyState::of(&new(20).job);
        let plan = |version| {
            let record = JobRecord { job: new(version).job, ..JobRecord::default() };
            put(record, Occupant::None, Placement::Add, after(&new(20).job)).unwrap()
        };
        let (older, newer) = (plan(10), plan(30));
        assert_eq!((older.key_state, older.addition.unwrap().record.job.successor), (None, Some(key.latest)));
        assert_eq!(newer.key_state.unwrap().version, (30, 0));
        assert_eq!(newer.addition.unwrap().supersedes, Some(key.latest));
    }
}
