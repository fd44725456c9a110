//! The task that takes new jobs in. One transaction stores all that arrived during the last one.
//!
//! It locks and reads what bears on the whole batch, carries out each job's plan in memory, and then
//! writes the outcome in a few statements.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::connection::{Connection, Database};
use super::node::Node;
use super::notices::Notices;
use super::rows::{self, Leased};
use crate::error::Result;
use crate::jobs::rules;
use crate::jobs::rules::arrival::{self, Addition, Known, Latest, Occupant, Twin};
use crate::model::{Accepted, Digest, Id, Job, JobRecord, JobState, KeyState, NewJob, QueueName};

/// Each job may take two advisory locks, of which the server has a fixed number.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 16 << 20;

pub(super) enum ArrivingJob {
    Submit(NewJob),
    /// With whether it replaces a job of its id.
    Put(JobRecord, bool),
}

impl ArrivingJob {
    fn job(&self) -> &Job {
        match self {
            Self::Submit(new) => &new.job,
            Self::Put(record, _) => &record.job,
        }
    }

    fn payload(&self) -> &Bytes {
        match self {
            Self::Submit(new) => &new.payload,
            Self::Put(record, _) => &record.payload,
        }
    }

    /// The job that it is a retry of, unless it is only put back with its links.
    fn repeated(&self) -> Option<Id> {
        match self {
            Self::Submit(new) => new.intent.repeated(),
            Self::Put(..) => None,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Put(JobRecord { result: Some(result), .. }, _) => self.payload().len() + result.len(),
            _ => self.payload().len(),
        }
    }
}

pub(super) type IntakeRequest = (ArrivingJob, oneshot::Sender<Result<Accepted>>);

pub(super) async fn run(
    database: Database,
    node: Arc<Node>,
    mut requests: mpsc::UnboundedReceiver<IntakeRequest>,
) {
    while let Some(first) = requests.recv().await {
        let (arrivals, mut replies): (Vec<_>, Vec<_>) = gather(first, &mut requests).into_iter().unzip();
        let stored = database.transaction(async |connection| {
            let mut intake = Intake::read(connection, &arrivals, &node).await?;
            let answers: Vec<_> = arrivals.into_iter().map(|arrival| intake.take(arrival)).collect();
            Ok((answers, intake.write(connection).await?))
        });
        let answers = match stored.await {
            Ok((answers, notices)) => {
                notices.make_way(&node);
                answers
            }
            Err(error) => {
                // Those that queued up behind a slow failure would each wait for one of their own.
                while let Ok((_, reply)) = requests.try_recv() {
                    replies.push(reply);
                }
                vec![Err(error); replies.len()]
            }
        };
        for (reply, answer) in replies.into_iter().zip(answers) {
            let _ = reply.send(answer);
        }
    }
}

fn gather(first: IntakeRequest, requests: &mut mpsc::UnboundedReceiver<IntakeRequest>) -> Vec<IntakeRequest> {
    let mut bytes = first.0.bytes();
    let mut batch = vec![first];
    while batch.len() < BATCH
        && bytes < BATCH_BYTES
        && let Ok(next) = requests.try_recv()
    {
        bytes += next.0.bytes();
        batch.push(next);
    }
    batch
}

/// By the digest of an idempotency key: its job, and that job's payload. The payload is left out if no
/// arriving one has its length, since it then differs from all of them.
type IdempotencyKeys = HashMap<Digest, (Id, Option<Bytes>)>;

/// What a batch has read under lock, with its own changes laid over that.
struct Intake<'a> {
    node: &'a Node,
    now: u64,
    queued: HashMap<QueueName, u64>,
    ranks: std::vec::IntoIter<i64>,
    keys: HashMap<Digest, KeyState>,
    idempotency_keys: IdempotencyKeys,
    /// The jobs that may be replaced, superseded or retried.
    existing: HashMap<Id, Leased>,
    /// Each with whether its idempotency key is to lead to it.
    added: Vec<(JobRecord, bool)>,
    replaced: Vec<Id>,
    superseded: Vec<Id>,
    retried: HashSet<Id>,
    changed_keys: HashSet<Digest>,
    highest_imported_rank: u64,
}

impl<'a> Intake<'a> {
    async fn read(connection: &Connection, arrivals: &[ArrivingJob], node: &'a Node) -> Result<Self> {
        let jobs: Vec<&Job> = arrivals.iter().map(ArrivingJob::job).collect();
        let puts = arrivals.iter().filter(|arrival| matches!(arrival, ArrivingJob::Put(..)));
        let mut ids: Vec<Id> = puts.map(|put| put.job().id).collect();
        // A key or an id may have no row yet, so an advisory lock on its name is taken.
        let names = jobs.iter().flat_map(|job| [job.key_digest(), job.idempotency_digest()]).flatten();
        let mut locks: Vec<i32> =
            names.chain(ids.iter().map(Digest::of)).map(|digest| digest.short().cast_signed()).collect();
        locks.sort_unstable();
        let queues: HashSet<&QueueName> = jobs.iter().map(|job| &job.queue).collect();
        let names: Vec<&str> = queues.iter().map(|queue| queue.as_str()).collect();
        let sql = "SELECT docfold_now(), ARRAY(SELECT (SELECT greatest(sum(jobs), 0)::bigint FROM docfold_counts \
                WHERE status = docfold_counted_as('queued', queue)) FROM unnest($3::text[]) queue), \
            ARRAY(SELECT nextval('docfold_ranks') FROM generate_series(1, $1)), \
            (SELECT count(pg_advisory_xact_lock('docfold_jobs'::regclass::oid::int, name)) FROM unnest($2::int[]) name)";
        let row = connection.one(sql, &[&(jobs.len() as i32), &locks, &names]).await?;
        let counts = rows::get::<Vec<i64>>(&row, 1)?.into_iter().map(i64::cast_unsigned);
        let keys = rows::keys(connection, &jobs).await?;
        let idempotency_keys = read_idempotency_keys(connection, arrivals).await?;
        ids.extend(keys.values().map(|key| key.latest));
        ids.extend(arrivals.iter().filter_map(ArrivingJob::repeated));
        Ok(Self {
            node,
            now: rows::time(&row, 0)?.unwrap_or(0),
            queued: queues.into_iter().cloned().zip(counts).collect(),
            ranks: rows::get::<Vec<i64>>(&row, 2)?.into_iter(),
            existing: rows::lock(connection, &ids).await?,
            keys,
            idempotency_keys,
            added: Vec::new(),
            replaced: Vec::new(),
            superseded: Vec::new(),
            retried: HashSet::new(),
            changed_keys: HashSet::new(),
            highest_imported_rank: 0,
        })
    }

    fn take(&mut self, arriving: ArrivingJob) -> Result<Accepted> {
        let key_name = arriving.job().key_digest();
        let policy = self.node.policy(&arriving.job().queue);
        let (known, repeated) = (self.known(&arriving, key_name), arriving.repeated());
        let plan = match arriving {
            ArrivingJob::Submit(new) => arrival::submit(new, &known, &policy)?,
            ArrivingJob::Put(record, replace) => {
                let (id, rank) = (record.job.id, record.job.rank);
                let plan = arrival::put(record, self.occupant(id), replace, known)?;
                if plan.addition.is_some() {
                    self.remove(id);
                    self.highest_imported_rank = self.highest_imported_rank.max(rank);
                }
                plan
            }
        };
        if let Some((name, state)) = key_name.zip(plan.key_state) {
            self.keys.insert(name, state);
            self.changed_keys.insert(name);
        }
        if let Some(addition) = plan.addition {
            self.add(addition);
            if let Some(job) = repeated.and_then(|id| self.job_mut(id)) {
                job.retried_as = Some(plan.answer.id);
                self.retried.extend(repeated);
            }
        }
        Ok(plan.answer)
    }

    fn known(&mut self, arriving: &ArrivingJob, key_name: Option<Digest>) -> Known {
        let mut twin = None;
        if let Some(name) = arriving.job().idempotency_digest()
            && let Some((id, payload)) = self.idempotency_keys.get(&name)
        {
            twin = Some(Twin { id: *id, has_same_payload: payload.as_ref() == Some(arriving.payload()) });
        }
        let key = key_name.and_then(|name| self.keys.get(&name).copied());
        Known {
            key,
            latest: key.and_then(|key| self.job_mut(key.latest)).map(|job| Latest::of(job)),
            twin,
            earlier_retry: arriving.repeated().and_then(|id| self.job_mut(id)?.retried_as),
            queued: self.queued.get(&arriving.job().queue).copied().unwrap_or(0),
            next_rank: self.ranks.next().unwrap_or(0).cast_unsigned(),
            now: self.now,
        }
    }

    fn occupant(&mut self, id: Id) -> Occupant {
        if self.existing.get(&id).is_some_and(|row| row.lease.is_some()) {
            Occupant::WithWorker
        } else if self.job_mut(id).is_some() {
            Occupant::Idle
        } else {
            Occupant::None
        }
    }

    fn remove(&mut self, id: Id) {
        if self.existing.remove(&id).is_some() {
            self.replaced.push(id);
        }
        self.added.retain(|(added, _)| added.job.id != id);
        self.idempotency_keys.retain(|_, (owner, _)| *owner != id);
    }

    fn add(&mut self, Addition { record, takes_idempotency_key, supersedes }: Addition) {
        let (id, now) = (record.job.id, self.now);
        if let Some(old) = supersedes.and_then(|old| self.job_mut(old))
            && old.status == JobState::Queued
        {
            *old = rules::supersede(old.clone(), id, now);
            self.superseded.extend(supersedes);
        }
        if let Some(name) = record.job.idempotency_digest().filter(|_| takes_idempotency_key) {
            self.idempotency_keys.insert(name, (id, Some(record.payload.clone())));
        }
        if record.job.status == JobState::Queued {
            *self.queued.entry(record.job.queue.clone()).or_default() += 1;
        }
        self.added.push((record, takes_idempotency_key));
    }

    /// A job that this batch has added or locked.
    fn job_mut(&mut self, id: Id) -> Option<&mut Job> {
        let added = self.added.iter_mut().map(|(record, _)| &mut record.job).find(|job| job.id == id);
        added.or(self.existing.get_mut(&id).map(|row| &mut row.job))
    }

    /// Returns what it has told the nodes.
    async fn write(self, connection: &Connection) -> Result<Notices> {
        if !self.replaced.is_empty() {
            connection.query("DELETE FROM docfold_jobs WHERE id = ANY($1)", &[&self.replaced]).await?;
        }
        if self.highest_imported_rank > 0 {
            let sql = "SELECT setval('docfold_ranks', $1) FROM docfold_ranks WHERE last_value < $1";
            connection.query(sql, &[&self.highest_imported_rank.cast_signed()]).await?;
        }
        // A job that this batch has both added and superseded is inserted as it has ended up.
        let superseded: Vec<_> =
            self.superseded.iter().filter_map(|id| Some((self.existing.get(id)?, None))).collect();
        rows::update(connection, &superseded).await?;
        let retried: Vec<&Job> =
            self.retried.iter().filter_map(|id| Some(&self.existing.get(id)?.job)).collect();
        rows::link_retries(connection, &retried).await?;
        rows::insert(connection, &self.added).await?;
        let keys: Vec<_> = self.keys.iter().filter(|(name, _)| self.changed_keys.contains(name)).collect();
        rows::set_keys(connection, &keys).await?;

        let written = superseded
            .iter()
            .map(|(row, _)| &row.job)
            .chain(self.added.iter().map(|(record, _)| &record.job));
        let mut notices = Notices::default();
        for job in written {
            notices.waiting(job);
            notices.finished.extend(job.status.is_finished().then_some(job.id));
        }
        notices.send(connection).await?;
        Ok(notices)
    }
}

async fn read_idempotency_keys(connection: &Connection, arrivals: &[ArrivingJob]) -> Result<IdempotencyKeys> {
    let (mut hashes, mut lengths) = (Vec::new(), Vec::new());
    for arrival in arrivals {
        if let Some(hash) = rows::hash(arrival.job().idempotency_digest()) {
            hashes.push(hash);
            lengths.push(arrival.payload().len() as i64);
        }
    }
    let mut found = IdempotencyKeys::new();
    if hashes.is_empty() {
        return Ok(found);
    }
    let sql = "SELECT idempotency_hash, id, CASE WHEN (idempotency_hash, octet_length(payload)) \
        IN (SELECT * FROM unnest($1::bytea[], $2::bigint[])) THEN payload END \
        FROM docfold_jobs WHERE idempotency_hash = ANY($1)";
    for row in connection.query(sql, &[&hashes, &lengths]).await? {
        if let Some(name) = rows::digest(&row, 0)? {
            found.insert(name, (rows::get(&row, 1)?, rows::bytes(&row, 2)?));
        }
    }
    Ok(found)
}
