//! Takes new jobs in. One transaction stores all that arrived during the last one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::connection::{Connection, Database};
use super::node::Node;
use super::notices::Notices;
use super::rows::{self, Leased};
use crate::error::Result;
use crate::jobs::rules::{self, Admission, Policy};
use crate::model::{Accepted, Digest, Id, Job, JobRecord, JobState, KeyState, NewJob};

/// Each may take two advisory locks, of which the server has a fixed number.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 16 << 20;

pub(super) enum Arrival {
    Submit(NewJob),
    /// With whether it replaces a job of its id.
    Put(JobRecord, bool),
}

impl Arrival {
    fn job(&self) -> &Job {
        match self {
            Self::Submit(new) => &new.job,
            Self::Put(record, _) => &record.job,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Submit(new) => new.payload.len(),
            Self::Put(record, _) => record.payload.len() + record.result.as_ref().map_or(0, Bytes::len),
        }
    }
}

pub(super) type Request = (Arrival, oneshot::Sender<Result<Accepted>>);

pub(super) async fn run(database: Database, node: Arc<Node>, mut requests: mpsc::UnboundedReceiver<Request>) {
    while let Some(first) = requests.recv().await {
        let (mut bytes, mut batch) = (first.0.bytes(), vec![first]);
        while batch.len() < BATCH
            && bytes < BATCH_BYTES
            && let Ok(next) = requests.try_recv()
        {
            bytes += next.0.bytes();
            batch.push(next);
        }
        let (arrivals, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let stored = database.transaction(async |connection| {
            let mut intake = Intake::read(connection, &arrivals, node.policy()).await?;
            let answers: Vec<_> = arrivals.into_iter().map(|arrival| intake.take(arrival)).collect();
            intake.write(connection).await.map(|()| answers)
        });
        match stored.await {
            Ok(answers) => {
                replies.into_iter().zip(answers).for_each(|(reply, answer)| drop(reply.send(answer)))
            }
            Err(error) => {
                // Those that queued up behind a slow failure would each wait for one of their own.
                let waiting = std::iter::from_fn(|| requests.try_recv().ok()).map(|(_, reply)| reply);
                replies.into_iter().chain(waiting).for_each(|reply| drop(reply.send(Err(error.clone()))));
            }
        }
    }
}

/// What a batch needs to know, under lock, and what it has decided so far.
struct Intake {
    policy: Policy,
    now: u64,
    queued: u64,
    ranks: std::vec::IntoIter<i64>,
    keys: HashMap<Digest, KeyState>,
    /// With the payload, unless its length alone tells it from those that have arrived.
    idempotent: HashMap<Digest, (Id, Option<Bytes>)>,
    existing: HashMap<Id, Leased>,
    added: Vec<(JobRecord, bool)>,
    replaced: Vec<Id>,
    superseded: Vec<Id>,
    changed_keys: HashSet<Digest>,
    highest_imported_rank: u64,
}

impl Intake {
    async fn read(connection: &Connection, arrivals: &[Arrival], policy: Policy) -> Result<Self> {
        let jobs: Vec<&Job> = arrivals.iter().map(Arrival::job).collect();
        let mut ids: Vec<Id> = arrivals
            .iter()
            .filter(|arrival| matches!(arrival, Arrival::Put(..)))
            .map(|put| put.job().id)
            .collect();
        // A key may have no row yet, so its name is what is locked.
        let names = jobs.iter().flat_map(|job| [&job.key, &job.idempotency_key]).flatten().map(Digest::of);
        let mut locks: Vec<i32> =
            names.chain(ids.iter().map(Digest::of)).map(|digest| digest.short().cast_signed()).collect();
        locks.sort_unstable();
        let sql = "SELECT docfold_now(), (SELECT coalesce(sum(jobs), 0)::bigint FROM docfold_counts WHERE status = 'queued'), \
            ARRAY(SELECT nextval('docfold_ranks') FROM generate_series(1, $1)), \
            (SELECT count(pg_advisory_xact_lock('docfold_jobs'::regclass::oid::int, name)) FROM unnest($2::int[]) name)";
        let row = connection.one(sql, &[&(jobs.len() as i32), &locks]).await?;
        let keys = rows::keys(connection, &jobs).await?;
        let mut idempotent = HashMap::new();
        let named =
            |arrival: &Arrival| Some((rows::hash(&arrival.job().idempotency_key)?, arrival.bytes() as i64));
        let (hashes, lengths): (Vec<_>, Vec<_>) = arrivals.iter().filter_map(named).unzip();
        if !hashes.is_empty() {
            let sql = "SELECT idempotency_hash, id, CASE WHEN (idempotency_hash, octet_length(payload)) \
                IN (SELECT * FROM unnest($1::bytea[], $2::bigint[])) THEN payload END \
                FROM docfold_jobs WHERE idempotency_hash = ANY($1)";
            for row in connection.query(sql, &[&hashes, &lengths]).await? {
                idempotent
                    .extend(rows::digest(&row, 0)?.zip(Some((rows::get(&row, 1)?, rows::bytes(&row, 2)?))));
            }
        }
        ids.extend(keys.values().map(|key| key.latest));
        Ok(Self {
            policy,
            now: rows::time(&row, 0)?.unwrap_or(0),
            queued: rows::time(&row, 1)?.unwrap_or(0),
            ranks: rows::get::<Vec<i64>>(&row, 2)?.into_iter(),
            existing: rows::lock(connection, &ids).await?,
            keys,
            idempotent,
            added: Vec::new(),
            replaced: Vec::new(),
            superseded: Vec::new(),
            changed_keys: HashSet::new(),
            highest_imported_rank: 0,
        })
    }

    fn take(&mut self, arrival: Arrival) -> Result<Accepted> {
        let key = arrival.job().key.as_ref().and_then(|name| self.keys.get(&Digest::of(name))).copied();
        let rank = self.ranks.next().unwrap_or(0).cast_unsigned();
        match arrival {
            Arrival::Submit(new) => self.submit(new, key, rank),
            Arrival::Put(record, replace) => self.put(record, replace, key, rank),
        }
    }

    fn submit(&mut self, new: NewJob, key: Option<KeyState>, rank: u64) -> Result<Accepted> {
        if let Some((id, payload)) =
            new.job.idempotency_key.as_ref().and_then(|name| self.idempotent.get(&Digest::of(name)))
        {
            return rules::repeated(*id, payload.as_ref() == Some(&new.payload));
        }
        match rules::admit(&new, key)? {
            Admission::Skip(state) => {
                state.filter(|state| Some(*state) != key).inspect(|state| self.set_key(&new.job, *state));
                Ok(Accepted { id: state.map_or(Id::nil(), |state| state.latest), added: false })
            }
            Admission::Add { .. } if new.limited && self.queued >= self.policy.max_queued => {
                Err(rules::backlog_full(self.policy.max_queued))
            }
            Admission::Add { replaces } => {
                let job = Job { rank, ..rules::accept(&new, self.now) };
                Ok(self.add(JobRecord { job, payload: new.payload, result: None }, key, replaces))
            }
        }
    }

    fn put(
        &mut self,
        mut record: JobRecord,
        replace: bool,
        key: Option<KeyState>,
        rank: u64,
    ) -> Result<Accepted> {
        let id = record.job.id;
        if !replace && self.job_mut(id).is_some() {
            return Ok(Accepted { id, added: false });
        }
        if self.existing.get(&id).is_some_and(|old| old.lease.is_some()) {
            return Err(rules::with_a_worker(id));
        }
        self.replaced.extend(self.existing.remove(&id).map(|_| id));
        self.added.retain(|(added, _)| added.job.id != id);
        self.idempotent.retain(|_, (owner, _)| *owner != id);
        self.highest_imported_rank = self.highest_imported_rank.max(record.job.rank);
        let key = key.filter(|key| key.latest != id);
        let rank = if record.job.rank == 0 { rank } else { record.job.rank };
        record.job = rules::restore(Job { rank, ..record.job }, key, self.now);
        let replaces = key.map(|key| key.latest).filter(|_| rules::leads(&record.job, key));
        Ok(self.add(record, key, replaces))
    }

    fn add(&mut self, record: JobRecord, key: Option<KeyState>, replaces: Option<Id>) -> Accepted {
        let (id, now) = (record.job.id, self.now);
        if replaces.is_some() || key.is_none() {
            self.set_key(&record.job, rules::key_after(&record.job, key));
        }
        if let Some(old) =
            replaces.and_then(|old| self.job_mut(old)).filter(|old| old.status == JobState::Queued)
        {
            *old = rules::supersede(old.clone(), id, now);
            self.superseded.extend(replaces);
        }
        let name = record.job.idempotency_key.as_ref().map(Digest::of);
        let leads = name.is_some_and(|name| {
            self.idempotent.entry(name).or_insert((id, Some(record.payload.clone()))).0 == id
        });
        self.queued += u64::from(record.job.status == JobState::Queued);
        self.added.push((record, leads));
        Accepted { id, added: true }
    }

    fn job_mut(&mut self, id: Id) -> Option<&mut Job> {
        let added = self.added.iter_mut().map(|(record, _)| &mut record.job).find(|job| job.id == id);
        added.or(self.existing.get_mut(&id).map(|leased| &mut leased.job))
    }

    fn set_key(&mut self, job: &Job, state: KeyState) {
        if let Some(name) = job.key.as_ref().map(Digest::of) {
            self.keys.insert(name, state);
            self.changed_keys.insert(name);
        }
    }

    async fn write(self, connection: &Connection) -> Result<()> {
        if !self.replaced.is_empty() {
            connection.query("DELETE FROM docfold_jobs WHERE id = ANY($1)", &[&self.replaced]).await?;
        }
        if self.highest_imported_rank > 0 {
            let sql = "SELECT setval('docfold_ranks', $1) FROM docfold_ranks WHERE last_value < $1";
            connection.query(sql, &[&self.highest_imported_rank.cast_signed()]).await?;
        }
        let superseded: Vec<_> =
            self.superseded.iter().filter_map(|id| Some((self.existing.get(id)?, None))).collect();
        rows::update(connection, &superseded).await?;
        rows::insert(connection, &self.added).await?;
        let keys: Vec<_> = self.keys.iter().filter(|(name, _)| self.changed_keys.contains(name)).collect();
        rows::set_keys(connection, &keys).await?;
        let mut finished = self.superseded;
        let added = self.added.iter().map(|(record, _)| &record.job);
        finished.extend(added.filter(|job| job.status.is_finished()).map(|job| job.id));
        Notices { available: !self.added.is_empty(), finished, ..Notices::default() }.send(connection).await
    }
}
