//! A node's jobs, and the operations that change them. The rules decide, and this carries that out.

use std::collections::{BTreeSet, HashSet};

use super::reservations::{Reservation, Reservations};
use crate::jobs::clock::Clock;
use crate::jobs::rules::arrival::{self, Addition, Known, Latest, Occupant, Placement, Plan, Repeated, Twin};
use crate::jobs::rules::{self, Policies, Verdict, receipt};
use crate::model::{Accepted, Digest, Id, Job, JobRecord, JobState, KeyState, NewJob, QueueName};
use crate::storage::JobStore;
use crate::support::error::Result;

/// What has happened since the last sync.
#[derive(Default)]
pub(crate) struct Unsynced {
    pub count: usize,
    pub touched: HashSet<Id>,
    pub submitted: Vec<Submission>,
    pub finished: Vec<Id>,
    pub failed: Vec<Job>,
    /// The jobs whose ends have been logged, with the cursors of their events.
    pub events: Vec<(Id, u64)>,
    /// Jobs that were ended while a worker had them.
    pub interrupted: Vec<Id>,
}

/// What it takes to undo a submission.
#[derive(Clone)]
pub(crate) struct Submission {
    pub id: Id,
    /// The state of its key before it, and that key's newest job as it then was.
    pub before: Option<(KeyState, Job)>,
    /// For a retry, what the repeated job was retried as before it.
    pub earlier_retry: Option<Id>,
}

impl Unsynced {
    pub fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.touched.extend(other.touched);
        self.submitted.extend(other.submitted);
        self.finished.extend(other.finished);
        self.failed.extend(other.failed);
        self.events.extend(other.events);
        self.interrupted.extend(other.interrupted);
    }

    pub(super) fn touch(&mut self, id: Id) {
        self.count += 1;
        self.touched.insert(id);
    }
}

pub(crate) struct NodeJobs {
    pub store: JobStore,
    pub unsynced: Unsynced,
    /// The queues in which a claim may find more than the last one did.
    pub may_have_more: BTreeSet<QueueName>,
    pub(super) reserved: Reservations,
    pub(super) clock: Clock,
    pub(super) policies: Policies,
}

impl NodeJobs {
    pub fn new(store: JobStore, clock: Clock) -> Self {
        Self {
            store,
            unsynced: Unsynced::default(),
            may_have_more: BTreeSet::new(),
            reserved: Reservations::new(),
            clock,
            policies: Policies::default(),
        }
    }

    /// Counts a crash against each job that the last run had reserved.
    pub fn recover(&mut self, policies: Policies) -> Result<()> {
        self.policies = policies;
        let mut suspects = self.store.reserved()?;
        while let Some(id) = suspects.pop() {
            if let Some(job) = self.store.job(id)? {
                self.apply_verdict(&job, rules::start(job.clone(), self.clock.now()), &Verdict::Lost)?;
            }
            self.store.set_reserved(&suspects)?;
            self.store.boundary()?;
        }
        Ok(())
    }

    pub fn submit(&mut self, new: NewJob) -> Result<Accepted> {
        let repeated = match new.intent.repeated() {
            Some(id) => self.store.job(id)?,
            None => None,
        };
        let earlier_retry = repeated.as_ref().and_then(|job| job.retried_as);
        let known =
            Known { repeated: repeated.as_ref().map(Repeated::of), ..self.known(&new.job, &new.payload)? };
        let (key, queue, policy) =
            (new.job.key_digest(), new.job.queue.clone(), self.policies.of(&new.job.queue));
        // A deletion is stored even on a disk that is too full for new data.
        let is_deletion = new.job.content().is_some_and(|content| content.is_deletion());
        let plan = arrival::submit(new, &known, &policy)?;
        if plan.addition.is_some() {
            if is_deletion {
                self.store.check_space_to_purge()?
            } else {
                self.store.check_space()?
            }
            let before = match known.key {
                Some(key) => self.store.job(key.latest)?.map(|job| (key, job)),
                None => None,
            };
            self.unsynced.submitted.push(Submission { id: plan.answer.id, before, earlier_retry });
            if let Some(job) = repeated {
                self.link_retry(&job, Some(plan.answer.id))?;
            }
        }
        self.carry_out(plan, &queue, key, None)
    }

    /// The job's end is not announced again.
    pub(super) fn link_retry(&mut self, job: &Job, retried_as: Option<Id>) -> Result<()> {
        let linked = Job { retried_as, ..job.clone() };
        self.store.update(job, &linked, None)?;
        self.unsynced.touch(job.id);
        self.reserved.update(linked);
        Ok(())
    }

    /// Stores a whole job, and says whether it did.
    pub fn put(&mut self, record: JobRecord, placement: Placement) -> Result<bool> {
        self.store.check_space()?;
        let is_finished = record.job.status.is_finished() && placement != Placement::Receipt;
        let Accepted { id, added, .. } = self.restore(record, placement)?;
        if added && is_finished {
            self.unsynced.finished.push(id);
        }
        Ok(added)
    }

    pub(super) fn restore(&mut self, record: JobRecord, placement: Placement) -> Result<Accepted> {
        let old = self.store.job(record.job.id)?;
        let occupant = match &old {
            Some(old) if self.reserved.contains(old.id) => Occupant::WithWorker,
            Some(_) => Occupant::Idle,
            None => Occupant::None,
        };
        let known = self.known(&record.job, &record.payload)?;
        let (key, had_ended) = (record.job.key_digest(), record.job.status.is_finished());
        let queue = record.job.queue.clone();
        let plan = arrival::put(record, occupant, placement, known)?;
        // A waiting job from a backup ends as it arrives, if its key has moved on.
        if let Some(Addition { record, .. }) = &plan.addition
            && record.job.status.is_finished()
            && !had_ended
        {
            self.log_end(&record.job)?;
        }
        self.carry_out(plan, &queue, key, old.as_ref())
    }

    fn known(&self, job: &Job, payload: &[u8]) -> Result<Known> {
        let mut twin = None;
        if let Some(key) = job.idempotency_digest()
            && let Some(id) = self.store.idempotent(key)?
            && let Some(record) = self.store.record(id)?
        {
            twin = Some(Twin { id, has_same_payload: record.payload == payload });
        }
        // The stored count includes the running jobs. The exact one costs more, and matters only at the limit.
        let mut queued = self.store.totals.of(&job.queue).counts[JobState::Queued as usize];
        if queued >= self.policies.of(&job.queue).max_queued {
            queued = self.counts(&job.queue)[JobState::Queued as usize];
        }
        let next_rank = self.store.totals.last_rank.saturating_add(1);
        let key = self.key_state(job)?;
        let latest = match &key {
            Some(key) => self.job(key.latest)?.as_ref().map(Latest::of),
            None => None,
        };
        Ok(Known { key, latest, twin, repeated: None, queued, next_rank, now: self.clock.now() })
    }

    /// `occupant` is the job that is stored under the same id, if there is one.
    fn carry_out(
        &mut self,
        plan: Plan,
        queue: &QueueName,
        key: Option<Digest>,
        occupant: Option<&Job>,
    ) -> Result<Accepted> {
        if let Some(occupant) = occupant.filter(|_| plan.addition.is_some()) {
            self.store.unindex(occupant)?;
        }
        // The key's state comes before the job, since the end of a job that this one replaces is recorded there.
        if let Some((key, state)) = key.zip(plan.key_state) {
            self.store.set_key_state(queue, key, Some(&state))?;
            self.unsynced.count += 1;
        }
        if let Some(addition) = plan.addition {
            self.add(addition, occupant.is_some())?;
        }
        Ok(plan.answer)
    }

    fn add(&mut self, addition: Addition, may_exist: bool) -> Result<()> {
        let Addition { record, takes_idempotency_key, supersedes } = addition;
        let job = &record.job;
        self.store.insert(&record, may_exist)?;
        self.store.totals.last_rank = self.store.totals.last_rank.max(job.rank);
        self.unsynced.touch(job.id);
        if let Some(key) = job.idempotency_digest().filter(|_| takes_idempotency_key) {
            self.store.set_idempotent(key, job.id)?;
        }
        if let Some(id) = supersedes
            && self.prevent_start(id)
            && let Some(old) = self.store.job(id)?
        {
            self.update(&old, rules::supersede(old.clone(), job.id, self.clock.now()), None)?;
        }
        self.make_way_for(job);
        Ok(())
    }

    /// Ends a reservation, with how its attempt ended.
    pub fn settle(&mut self, id: Id, verdict: &Verdict) -> Result<()> {
        let Some(reservation) = self.unreserve(id) else { return Ok(()) };
        self.apply_verdict(&reservation.job, reservation.view(reservation.job.clone()), verdict)
    }

    /// Finishes a job from outside. If a worker has it, its reservation lasts until that is settled.
    pub fn finish_from_outside(&mut self, id: Id, verdict: &Verdict) -> Result<Option<Job>> {
        if !self.prevent_start(id) {
            self.unsynced.interrupted.push(id);
        }
        let Some(job) = self.store.job(id)? else { return Ok(None) };
        self.apply_verdict(&job, self.view(job.clone()), verdict)?;
        self.store.job(id)
    }

    /// `seen` is the `stored` job as callers see it, which may be running.
    fn apply_verdict(&mut self, stored: &Job, seen: Job, verdict: &Verdict) -> Result<()> {
        let latest = self.key_state(stored)?.map(|key| key.latest);
        let mut job =
            rules::settle(seen, verdict, latest, &self.policies.of(&stored.queue), self.clock.now());
        if job.setbacks() > stored.setbacks() {
            // It goes to the back, so that a job that never gets through blocks no other.
            self.store.totals.last_rank = self.store.totals.last_rank.saturating_add(1);
            job.rank = self.store.totals.last_rank;
        }
        self.update(stored, job, verdict.result().map(|result| &result[..]))
    }

    pub fn set_paused(&mut self, queue: &QueueName, paused: bool) -> Result<()> {
        self.store.totals.of_mut(queue).paused = paused;
        self.unsynced.count += 1;
        if paused {
            for id in self.reserved.of(queue).map(|reserved| reserved.job.id).collect::<Vec<_>>() {
                self.prevent_start(id);
            }
        }
        self.may_have_more.insert(queue.clone());
        Ok(())
    }

    /// Hands every change so far to the store, for the next sync.
    pub fn flush(&mut self) -> Result<()> {
        if self.reserved.take_changed() {
            self.store.set_reserved(&self.reserved.ids())?;
        }
        self.store.flush()
    }

    /// A stored job as callers see it.
    pub(super) fn view(&self, job: Job) -> Job {
        match self.reserved.get(job.id) {
            Some(reservation) => reservation.view(job),
            None => job,
        }
    }

    pub(super) fn update(&mut self, old: &Job, new: Job, result: Option<&[u8]>) -> Result<()> {
        if *old == new {
            return Ok(());
        }
        self.store.update(old, &new, result)?;
        self.unsynced.touch(new.id);
        if new.status.is_finished() {
            self.unsynced.finished.push(new.id);
            self.log_end(&new)?;
            self.record_in_receipt(&new)?;
        }
        if new.status == JobState::Failed {
            self.unsynced.failed.push(new.clone());
        }
        self.make_way_for(&new);
        self.reserved.update(new);
        Ok(())
    }

    fn record_in_receipt(&mut self, job: &Job) -> Result<()> {
        if let Some(key) = job.key_digest().filter(|_| job.is_a_change_job())
            && let Some(mut state) = self.store.key_state(key)?
            && receipt::record_end(&mut state, job)
        {
            self.store.set_key_state(&job.queue, key, Some(&state))?;
        }
        Ok(())
    }

    fn log_end(&mut self, job: &Job) -> Result<()> {
        let cursor = self.store.add_event(job)?;
        self.unsynced.events.push((job.id, cursor));
        Ok(())
    }

    /// If `job` is waiting, its queue's reserved jobs of a lower priority go back behind it.
    fn make_way_for(&mut self, job: &Job) {
        if job.status != JobState::Queued {
            return;
        }
        self.may_have_more.insert(job.queue.clone());
        if job.run_at.is_none() {
            for id in self.reserved.outranked_by(job) {
                self.prevent_start(id);
            }
        }
    }

    /// Keeps the job from starting on its present reservation. Returns `false` if it has already started.
    pub(super) fn prevent_start(&mut self, id: Id) -> bool {
        let Some(reservation) = self.reserved.get(id) else { return true };
        let ticket = reservation.ticket.clone();
        if ticket.revoke() {
            self.unreserve(id);
        }
        ticket.is_revoked()
    }

    fn unreserve(&mut self, id: Id) -> Option<Reservation> {
        let reservation = self.reserved.remove(id)?;
        self.unsynced.touch(id);
        self.may_have_more.insert(reservation.job.queue.clone());
        if reservation.alone {
            // Another queue's job may have waited for its own turn to run alone.
            self.may_have_more.extend(self.policies.0.keys().cloned());
        }
        Some(reservation)
    }

    pub(super) fn key_state(&self, job: &Job) -> Result<Option<KeyState>> {
        match job.key_digest() {
            Some(key) => self.store.key_state(key),
            None => Ok(None),
        }
    }
}
