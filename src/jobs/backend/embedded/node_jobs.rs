//! A node's jobs, and the operations that change them.
//!
//! No job is stored as running. The store lists the reserved ids, and a reserved job reads as
//! running once its ticket has been used. So a window of jobs costs one write, and after a crash
//! every id on that list is a suspect.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::error::Result;
use crate::jobs::backend::{Claim, Claims, Demand, PROBE_WINDOW, Ticket};
use crate::jobs::clock;
use crate::jobs::rules::{self, Admission, Policy, Verdict};
use crate::model::{Accepted, Id, Job, JobRecord, JobState, KeyState, NewJob, milliseconds};
use crate::storage::JobStore;

/// Jobs that one operation may promote or remove, so that none holds up the others.
const STEP: usize = 256;
/// The bound on the payloads of one claim's spare jobs, and on those that are reserved already.
const SPARE_BYTES: usize = 4 << 20;

/// What has happened since the last sync.
#[derive(Default)]
pub(crate) struct Changes {
    pub count: usize,
    pub touched: HashSet<Id>,
    pub submitted: Vec<Submission>,
    pub finished: Vec<Id>,
    pub failed: Vec<Job>,
    pub interrupted: Vec<Id>,
}

#[derive(Clone)]
pub(crate) struct Submission {
    pub id: Id,
    /// The state of its key before it, and the job that it may have replaced, as that was.
    pub before: Option<(KeyState, Job)>,
}

impl Changes {
    pub fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.touched.extend(other.touched);
        self.submitted.extend(other.submitted);
        self.finished.extend(other.finished);
        self.failed.extend(other.failed);
        self.interrupted.extend(other.interrupted);
    }

    fn touch(&mut self, id: Id) {
        self.count += 1;
        self.touched.insert(id);
    }
}

pub(crate) struct Reservation {
    pub ticket: Ticket,
    /// As it is stored.
    pub job: Job,
    bytes: usize,
    alone: bool,
}

pub(crate) struct NodeJobs {
    pub store: JobStore,
    policy: Policy,
    pub reserved: HashMap<Id, Reservation>,
    /// The keys of the reserved jobs.
    held: HashSet<String>,
    /// No reserved job has a lower priority.
    lowest_reserved: i32,
    reserved_changed: bool,
    pub changes: Changes,
    /// Whether a claim may find more than it did.
    pub available: bool,
}

impl NodeJobs {
    pub fn new(store: JobStore) -> Self {
        let policy = Policy::UNLIMITED;
        let (reserved, held, changes) = Default::default();
        Self {
            store,
            policy,
            reserved,
            held,
            lowest_reserved: i32::MAX,
            reserved_changed: false,
            changes,
            available: false,
        }
    }

    /// Counts a crash against each job that the last run had reserved.
    pub fn recover(&mut self, policy: Policy) -> Result<()> {
        self.policy = policy;
        let mut suspects = self.store.reserved()?;
        while let Some(id) = suspects.pop() {
            if let Some(job) = self.store.job(id)? {
                self.conclude(&job, rules::start(job.clone(), clock::now()), &Verdict::Lost)?;
            }
            self.store.set_reserved(&suspects)?;
            self.store.boundary()?;
        }
        Ok(())
    }

    pub fn submit(&mut self, new: NewJob) -> Result<Accepted> {
        let existing =
            new.job.idempotency_key.as_deref().map(|name| self.store.idempotent(name)).transpose()?;
        if let Some(record) = existing.flatten().map(|id| self.store.record(id)).transpose()?.flatten() {
            return rules::repeated(record.job.id, record.payload == new.payload);
        }
        let (key, now) = (self.key_state(&new.job)?, clock::now());
        let replaces = match rules::admit(&new, key)? {
            Admission::Add { replaces } => replaces,
            Admission::Skip(state) => {
                if let (Some(name), Some(state)) = (&new.job.key, state.filter(|state| Some(*state) != key)) {
                    self.store.set_key_state(name, &state)?;
                    self.changes.count += 1;
                }
                return Ok(Accepted { id: state.map_or(Id::nil(), |state| state.latest), added: false });
            }
        };
        let full = |counts: [u64; 5]| counts[JobState::Queued as usize] >= self.policy.max_queued;
        // The stored count includes the running jobs, and is the cheaper to get.
        if new.limited && full(self.store.totals.counts) && full(self.counts()) {
            return Err(rules::backlog_full(self.policy.max_queued));
        }
        self.store.check_space()?;
        let job = Job { rank: self.next_rank(), ..rules::accept(&new, now) };
        let id = job.id;
        let record = JobRecord { job, payload: new.payload, result: None };
        let before = key.zip(key.map(|key| self.store.job(key.latest)).transpose()?.flatten());
        self.store.insert(&record, false)?;
        self.link(&record.job, key, replaces)?;
        self.changes.submitted.push(Submission { id, before });
        Ok(Accepted { id, added: true })
    }

    pub fn put(&mut self, mut record: JobRecord, replace: bool) -> Result<bool> {
        self.store.check_space()?;
        if let Some(old) = self.store.job(record.job.id)? {
            if !replace {
                return Ok(false);
            }
            if self.reserved.contains_key(&old.id) {
                return Err(rules::with_a_worker(old.id));
            }
            self.store.unindex(&old)?;
        }
        if record.job.rank == 0 {
            record.job.rank = self.next_rank();
        }
        self.store.totals.last_rank = self.store.totals.last_rank.max(record.job.rank);
        if record.job.status.is_finished() {
            self.changes.finished.push(record.job.id);
        }
        self.restore(record).map(|()| true)
    }

    /// Adds a job that was accepted elsewhere or earlier, and works out its key's state again.
    pub fn restore(&mut self, mut record: JobRecord) -> Result<()> {
        let key = self.key_state(&record.job)?;
        record.job = rules::restore(record.job, key, clock::now());
        let replaces = key.map(|key| key.latest).filter(|_| rules::leads(&record.job, key));
        self.store.insert(&record, true)?;
        self.link(&record.job, key, replaces)
    }

    /// Gives a job that has just been stored its keys, and its place in the queue.
    fn link(&mut self, job: &Job, key: Option<KeyState>, replaces: Option<Id>) -> Result<()> {
        self.changes.touch(job.id);
        if let Some(name) = &job.idempotency_key
            && self.store.idempotent(name)?.is_none()
        {
            self.store.set_idempotent(name, job.id)?;
        }
        if let Some(name) = job.key.as_ref().filter(|_| replaces.is_some() || key.is_none()) {
            self.store.set_key_state(name, &rules::key_after(job, key))?;
        }
        if let Some(old) =
            replaces.filter(|old| self.revoke(*old)).map(|old| self.store.job(old)).transpose()?.flatten()
        {
            self.update(&old, rules::supersede(old.clone(), job.id, clock::now()), None)?;
        }
        self.offer(job);
        Ok(())
    }

    pub fn claim(&mut self, demand: Demand) -> Result<Claims> {
        let mut claims = Claims { jobs: Vec::new(), next_due: self.promote()? };
        if self.store.totals.paused || self.reserved.values().any(|reservation| reservation.alone) {
            return Ok(claims);
        }
        let mut bytes: usize = self
            .reserved
            .values()
            .filter(|held| held.ticket.started_at().is_none())
            .map(|held| held.bytes)
            .sum();
        let wanted = demand.now + demand.spare;
        for id in self.candidates(demand)? {
            if self.reserved.contains_key(&id) {
                continue;
            }
            let starts_at_once = claims.jobs.len() < demand.now;
            if claims.jobs.len() == wanted || (!starts_at_once && bytes > SPARE_BYTES) {
                break;
            }
            let Some(JobRecord { job, payload, .. }) = self.store.record(id)? else { continue };
            if job.key.as_ref().is_some_and(|key| self.held.contains(key)) {
                continue;
            }
            // A suspect's reservation has to mean that it started, or it would be blamed for waiting.
            let alone = rules::runs_alone(&job, &self.policy);
            if (job.losses > 0 && !starts_at_once) || (alone && !self.reserved.is_empty()) {
                break;
            }
            let (ticket, timeout) = (Ticket::default(), job.timeout_ms.map(Duration::from_millis));
            bytes += payload.len();
            self.lowest_reserved = self.lowest_reserved.min(job.priority);
            self.held.extend(job.key.clone());
            let (attempt, setbacks) = (job.attempts.saturating_add(1), job.setbacks());
            self.reserved
                .insert(id, Reservation { ticket: ticket.clone(), job, bytes: payload.len(), alone });
            self.reservation_changed(id);
            claims.jobs.push(Claim { id, payload, attempt, setbacks, timeout, ticket });
            if alone {
                break;
            }
        }
        Ok(claims)
    }

    /// The jobs to consider for a claim, in order.
    fn candidates(&self, demand: Demand) -> Result<Vec<Id>> {
        // Each reserved job can hide two entries: its own, and that of the next job of its key.
        let hidden = self.reserved.len() + self.held.len();
        let Some(most_setbacks) = demand.most_setbacks else {
            return self.store.ready(demand.now + demand.spare + hidden);
        };
        let mut jobs = Vec::new();
        for id in self.store.ready(PROBE_WINDOW + hidden)? {
            jobs.extend(self.store.job(id)?.filter(|job| job.setbacks() <= most_setbacks));
        }
        jobs.sort_by_key(Job::setbacks);
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    /// Lets the jobs whose time has come start, and returns how long it is until the next.
    fn promote(&mut self) -> Result<Option<Duration>> {
        let now = clock::now();
        if self.store.delayed(1)?.first().is_some_and(|(_, due)| *due <= now) {
            for (id, _) in self.store.delayed(STEP)?.into_iter().take_while(|(_, due)| *due <= now) {
                if let Some(job) = self.store.job(id)? {
                    self.update(&job, Job { run_at: None, ..job.clone() }, None)?;
                    self.store.boundary()?;
                }
            }
        }
        Ok(self
            .store
            .delayed(1)?
            .first()
            .map(|(_, due)| Duration::from_millis(due.saturating_sub(now).min(86_400_000))))
    }

    pub fn settle(&mut self, id: Id, verdict: &Verdict) -> Result<()> {
        let Some(Reservation { ticket, job, .. }) = self.unreserve(id) else { return Ok(()) };
        self.conclude(&job, Self::seen(job.clone(), &ticket), verdict)
    }

    pub fn end(&mut self, id: Id, verdict: &Verdict) -> Result<Option<Job>> {
        if !self.revoke(id) {
            self.changes.interrupted.push(id);
        }
        let Some(job) = self.store.job(id)? else { return Ok(None) };
        self.conclude(&job, self.view(job.clone()), verdict)?;
        self.store.job(id)
    }

    fn conclude(&mut self, stored: &Job, seen: Job, verdict: &Verdict) -> Result<()> {
        let latest = self.key_state(stored)?.map(|key| key.latest);
        let mut job = rules::settle(seen, verdict, latest, &self.policy, clock::now());
        if job.setbacks() > stored.setbacks() {
            // To the back, so that a job for which the processor never answers blocks no other.
            job.rank = self.next_rank();
        }
        self.update(stored, job, verdict.result().map(|result| &result[..]))
    }

    pub fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.store.totals.paused = paused;
        self.changes.count += 1;
        self.revoke_where(|_| paused);
        self.available = true;
        Ok(())
    }

    pub fn expire(&mut self, retention: Duration) -> Result<bool> {
        let (cutoff, mut removed) = (clock::now().saturating_sub(milliseconds(retention)), 0);
        for (id, _) in self.store.finished(STEP)?.into_iter().take_while(|(_, time)| *time < cutoff) {
            if let Some(job) = self.store.job(id)?.filter(|_| !self.reserved.contains_key(&id)) {
                self.store.remove(&job).and_then(|()| self.store.boundary())?;
                removed += 1;
            }
        }
        self.changes.count += removed;
        Ok(removed > STEP / 2)
    }

    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.reserved_changed) {
            self.store.set_reserved(&self.reserved.keys().copied().collect::<Vec<_>>())?;
        }
        self.store.flush()
    }

    /// The job as callers see it.
    pub fn view(&self, job: Job) -> Job {
        match self.reserved.get(&job.id) {
            Some(reservation) => Self::seen(job, &reservation.ticket),
            None => job,
        }
    }

    fn seen(job: Job, ticket: &Ticket) -> Job {
        ticket.started_at().into_iter().fold(job, rules::start)
    }

    pub fn update(&mut self, old: &Job, new: Job, result: Option<&[u8]>) -> Result<()> {
        if *old == new {
            return Ok(());
        }
        self.store.update(old, &new, result)?;
        self.changes.touch(new.id);
        self.changes.finished.extend(new.status.is_finished().then_some(new.id));
        if new.status == JobState::Failed {
            self.changes.failed.push(new.clone());
        }
        self.offer(&new);
        if let Some(reservation) = self.reserved.get_mut(&new.id) {
            reservation.job = new;
        }
        Ok(())
    }

    /// Makes way for a job that is waiting: those reserved with a lower priority go back behind it.
    fn offer(&mut self, job: &Job) {
        if job.status == JobState::Queued {
            self.available = true;
            if job.run_at.is_none() && job.priority > self.lowest_reserved {
                self.revoke_where(|reserved| reserved.priority < job.priority);
            }
        }
    }

    fn revoke_where(&mut self, wanted: impl Fn(&Job) -> bool) {
        let ids: Vec<Id> = self
            .reserved
            .values()
            .filter(|reservation| wanted(&reservation.job))
            .map(|held| held.job.id)
            .collect();
        ids.into_iter().for_each(|id| _ = self.revoke(id));
        self.lowest_reserved = self.reserved.values().map(|held| held.job.priority).min().unwrap_or(i32::MAX);
    }

    /// Makes sure that the job will not start on its present reservation, unless it has already.
    pub fn revoke(&mut self, id: Id) -> bool {
        let Some(ticket) = self.reserved.get(&id).map(|reservation| reservation.ticket.clone()) else {
            return true;
        };
        if ticket.revoke() {
            self.unreserve(id);
        }
        ticket.is_revoked()
    }

    fn unreserve(&mut self, id: Id) -> Option<Reservation> {
        let reservation = self.reserved.remove(&id)?;
        reservation.job.key.as_ref().inspect(|key| _ = self.held.remove(*key));
        self.reservation_changed(id);
        self.available = true;
        Some(reservation)
    }

    fn reservation_changed(&mut self, id: Id) {
        self.reserved_changed = true;
        self.changes.touch(id);
    }

    pub fn key_state(&self, job: &Job) -> Result<Option<KeyState>> {
        job.key.as_ref().map_or(Ok(None), |name| self.store.key_state(name))
    }

    fn next_rank(&mut self) -> u64 {
        self.store.totals.last_rank = self.store.totals.last_rank.saturating_add(1);
        self.store.totals.last_rank
    }
}
