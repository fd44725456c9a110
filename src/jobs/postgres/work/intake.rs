//! The task that takes new jobs in. One transaction stores all that arrived during the last one.
//!
//! It locks and reads what bears on the whole batch, carries out each job's plan in memory, and then
//! writes the outcome in a few statements.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::node::Node;
use super::notices::Notices;
use crate::jobs::postgres::connect::connection::{Connection, Database};
use crate::jobs::postgres::sql::keys::{self, Keys};
use crate::jobs::postgres::sql::rows;
use crate::jobs::postgres::sql::rows::Leased;
use crate::jobs::rules;
use crate::jobs::rules::arrival::{self, Addition, Known, Latest, Occupant, Placement, Repeated, Twin};
use crate::model::{Accepted, Digest, Fence, Id, Job, JobRecord, JobState, NewJob, QueueName};
use crate::support::error::{Error, Result};

/// Each job may take two advisory locks, of which the server has a fixed number.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 16 << 20;

pub(crate) enum ArrivingJob {
    Submit(NewJob),
    Put(JobRecord, Placement),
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

    fn fence(&self) -> Option<&Fence> {
        match self {
            Self::Submit(new) => new.fence.as_ref(),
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

pub(crate) type IntakeRequest = (ArrivingJob, oneshot::Sender<Result<Accepted>>);

pub(crate) async fn run(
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
    keys: Keys,
    /// The present term of each fence that a job names.
    terms: BTreeMap<String, u64>,
    idempotency_keys: IdempotencyKeys,
    /// The jobs that may be replaced, superseded or retried.
    existing: HashMap<Id, Leased>,
    /// Each with whether its idempotency key is to lead to it.
    added: Vec<(JobRecord, bool)>,
    replaced: Vec<Id>,
    superseded: HashSet<Id>,
    retried: HashSet<Id>,
    highest_imported_rank: u64,
}

impl<'a> Intake<'a> {
    async fn read(connection: &Connection, arrivals: &[ArrivingJob], node: &'a Node) -> Result<Self> {
        let jobs: Vec<&Job> = arrivals.iter().map(ArrivingJob::job).collect();
        let puts = arrivals.iter().filter(|arrival| matches!(arrival, ArrivingJob::Put(..)));
        let mut ids: Vec<Id> = puts.map(|put| put.job().id).collect();
        // A key or an id may have no row yet, so an advisory lock on its name is taken.
        let names = jobs.iter().flat_map(|job| [job.key_digest(), job.idempotency_digest()]).flatten();
        let mut locks: Vec<i32> = names.chain(ids.iter().map(Digest::of)).map(keys::lock_name).collect();
        locks.sort_unstable();
        let queues: HashSet<&QueueName> = jobs.iter().map(|job| &job.queue).collect();
        let names: Vec<&str> = queues.iter().map(|queue| queue.as_str()).collect();
        let row = connection.one("begin_intake", &[&(jobs.len() as i32), &locks, &names]).await?;
        let counts = row.get::<Vec<i64>>("queued")?.into_iter().map(i64::cast_unsigned);
        let keys = Keys::read(connection, jobs.iter().filter_map(|job| job.key_digest())).await?;
        let idempotency_keys = read_idempotency_keys(connection, arrivals).await?;
        ids.extend(keys.latest_jobs());
        ids.extend(arrivals.iter().filter_map(ArrivingJob::repeated));
        Ok(Self {
            node,
            now: row.number("now")?,
            queued: queues.into_iter().cloned().zip(counts).collect(),
            ranks: row.get::<Vec<i64>>("ranks")?.into_iter(),
            existing: rows::lock(connection, &ids).await?,
            keys,
            idempotency_keys,
            added: Vec::new(),
            replaced: Vec::new(),
            superseded: HashSet::new(),
            retried: HashSet::new(),
            terms: read_terms(connection, arrivals).await?,
            highest_imported_rank: 0,
        })
    }

    fn take(&mut self, arriving: ArrivingJob) -> Result<Accepted> {
        if arriving.fence().is_some_and(|fence| self.terms.get(&fence.name) != Some(&fence.term)) {
            return Err(Error::Unavailable("another instance has taken these pages over".into()));
        }
        let (key_name, queue) = (arriving.job().key_digest(), arriving.job().queue.clone());
        let policy = self.node.policy(&arriving.job().queue);
        let (known, repeated) = (self.known(&arriving, key_name), arriving.repeated());
        let plan = match arriving {
            ArrivingJob::Submit(new) => arrival::submit(new, &known, &policy)?,
            ArrivingJob::Put(record, placement) => {
                let (id, rank) = (record.job.id, record.job.rank);
                let plan = arrival::put(record, self.occupant(id), placement, known)?;
                if plan.addition.is_some() {
                    self.remove(id);
                    self.highest_imported_rank = self.highest_imported_rank.max(rank);
                }
                plan
            }
        };
        if let Some((name, state)) = key_name.zip(plan.key_state) {
            self.keys.set(queue, name, state);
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
        let key = self.keys.get(key_name).cloned();
        Known {
            latest: key.as_ref().and_then(|key| self.job_mut(key.latest)).map(|job| Latest::of(job)),
            key,
            twin,
            repeated: arriving.repeated().and_then(|id| self.job_mut(id)).map(|job| Repeated::of(job)),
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
            let ended = old.clone();
            self.keys.record_end(&ended);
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
            connection.execute("delete_replaced_jobs", &[&self.replaced]).await?;
        }
        if self.highest_imported_rank > 0 {
            connection.execute("raise_ranks", &[&self.highest_imported_rank.cast_signed()]).await?;
        }
        // A job that this batch has both added and changed is inserted as it has ended up.
        let changed: Vec<_> = self
            .superseded
            .union(&self.retried)
            .filter_map(|id| Some((self.existing.get(id)?, None)))
            .collect();
        rows::update(connection, &changed).await?;
        rows::insert(connection, &self.added).await?;
        self.keys.write(connection).await?;

        let superseded = self.superseded.iter().filter_map(|id| Some(&self.existing.get(id)?.job));
        let mut notices = Notices::default();
        for job in superseded.chain(self.added.iter().map(|(record, _)| &record.job)) {
            notices.waiting(job);
            notices.finished.extend(job.status.is_finished().then_some(job.id));
        }
        notices.send(connection).await?;
        Ok(notices)
    }
}

async fn read_terms(connection: &Connection, arrivals: &[ArrivingJob]) -> Result<BTreeMap<String, u64>> {
    let names: Vec<&str> =
        arrivals.iter().filter_map(|arrival| Some(arrival.fence()?.name.as_str())).collect();
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    keys::cursors(&connection.query("hold_terms", &[&names]).await?)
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
    for row in connection.query("read_idempotency_keys", &[&hashes, &lengths]).await? {
        if let Some(name) = row.digest("idempotency_hash")? {
            found.insert(name, (row.get("id")?, row.bytes("payload")?));
        }
    }
    Ok(found)
}
