//! A node's jobs, and the operations that change them. The rules decide, and this carries that out.

use std::collections::HashSet;
use std::time::Duration;

use super::reservations::{Reservation, Reservations};
use crate::error::Result;
use crate::jobs::backend::{ClaimedJob, Claims, Demand, PROBE_WINDOW, Ticket};
use crate::jobs::clock::Clock;
use crate::jobs::rules::arrival::{self, Addition, Known, Latest, Occupant, Plan, Twin};
use crate::jobs::rules::{self, Policy, Verdict};
use crate::model::{Accepted, Id, Job, JobRecord, JobState, KeyState, NewJob};
use crate::storage::JobStore;

/// How many jobs one operation may promote, so that it does not hold up the others.
const STEP: usize = 256;
/// The bound on the payloads of the jobs that are reserved ahead of a free worker.
const SPARE_BYTES: usize = 4 << 20;
const LONGEST_SLEEP_MS: u64 = 86_400_000;

/// What has happened since the last sync.
#[derive(Default)]
pub(crate) struct Unsynced {
    pub count: usize,
    pub touched: HashSet<Id>,
    pub submitted: Vec<Submission>,
    pub finished: Vec<Id>,
    pub failed: Vec<Job>,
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
        self.interrupted.extend(other.interrupted);
    }

    /// For a job whose final status is taken back before it was stored, and so must not be announced.
    pub(super) fn forget_end_of(&mut self, id: Id) {
        self.finished.retain(|finished| *finished != id);
        self.failed.retain(|job| job.id != id);
    }

    pub(super) fn touch(&mut self, id: Id) {
        self.count += 1;
        self.touched.insert(id);
    }
}

pub(crate) struct NodeJobs {
    pub store: JobStore,
    pub unsynced: Unsynced,
    /// Whether a claim may find more than the last one did.
    pub may_have_more: bool,
    pub(super) reserved: Reservations,
    pub(super) clock: Clock,
    policy: Policy,
}

impl NodeJobs {
    pub fn new(store: JobStore, clock: Clock) -> Self {
        Self {
            store,
            unsynced: Unsynced::default(),
            may_have_more: false,
            reserved: Reservations::new(),
            clock,
            policy: Policy::UNLIMITED,
        }
    }

    /// Counts a crash against each job that the last run had reserved.
    pub fn recover(&mut self, policy: Policy) -> Result<()> {
        self.policy = policy;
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
        let known = Known { earlier_retry, ..self.known(&new.job, &new.payload)? };
        let key_name = new.job.key.clone();
        let plan = arrival::submit(new, &known, &self.policy)?;
        if plan.addition.is_some() {
            self.store.check_space()?;
            let before = match known.key {
                Some(key) => self.store.job(key.latest)?.map(|job| (key, job)),
                None => None,
            };
            self.unsynced.submitted.push(Submission { id: plan.answer.id, before, earlier_retry });
            if let Some(job) = repeated {
                self.link_retry(&job, Some(plan.answer.id))?;
            }
        }
        self.carry_out(plan, key_name.as_deref(), None)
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
    pub fn put(&mut self, record: JobRecord, replace: bool) -> Result<bool> {
        self.store.check_space()?;
        let is_finished = record.job.status.is_finished();
        let Accepted { id, added, .. } = self.restore(record, replace)?;
        if added && is_finished {
            self.unsynced.finished.push(id);
        }
        Ok(added)
    }

    pub(super) fn restore(&mut self, record: JobRecord, replace: bool) -> Result<Accepted> {
        let old = self.store.job(record.job.id)?;
        let occupant = match &old {
            Some(old) if self.reserved.contains(old.id) => Occupant::WithWorker,
            Some(_) => Occupant::Idle,
            None => Occupant::None,
        };
        let known = self.known(&record.job, &record.payload)?;
        let key_name = record.job.key.clone();
        self.carry_out(arrival::put(record, occupant, replace, known)?, key_name.as_deref(), old.as_ref())
    }

    fn known(&self, job: &Job, payload: &[u8]) -> Result<Known> {
        let mut twin = None;
        if let Some(name) = &job.idempotency_key
            && let Some(id) = self.store.idempotent(name)?
            && let Some(record) = self.store.record(id)?
        {
            twin = Some(Twin { id, has_same_payload: record.payload == payload });
        }
        // The stored count includes the running jobs. The exact one costs more, and matters only at the limit.
        let mut queued = self.store.totals.counts[JobState::Queued as usize];
        if queued >= self.policy.max_queued {
            queued = self.counts()[JobState::Queued as usize];
        }
        let next_rank = self.store.totals.last_rank.saturating_add(1);
        let key = self.key_state(job)?;
        let latest = match key {
            Some(key) => self.job(key.latest)?.as_ref().map(Latest::of),
            None => None,
        };
        Ok(Known { key, latest, twin, earlier_retry: None, queued, next_rank, now: self.clock.now() })
    }

    /// `occupant` is the job that is stored under the same id, if there is one.
    fn carry_out(&mut self, plan: Plan, key_name: Option<&str>, occupant: Option<&Job>) -> Result<Accepted> {
        if let Some(addition) = plan.addition {
            self.add(addition, occupant)?;
        }
        if let Some((name, state)) = key_name.zip(plan.key_state) {
            self.store.set_key_state(name, &state)?;
            self.unsynced.count += 1;
        }
        Ok(plan.answer)
    }

    fn add(&mut self, addition: Addition, occupant: Option<&Job>) -> Result<()> {
        let Addition { record, takes_idempotency_key, supersedes } = addition;
        let job = &record.job;
        if let Some(occupant) = occupant {
            self.store.unindex(occupant)?;
        }
        self.store.insert(&record, occupant.is_some())?;
        self.store.totals.last_rank = self.store.totals.last_rank.max(job.rank);
        self.unsynced.touch(job.id);
        if let Some(name) = job.idempotency_key.as_ref().filter(|_| takes_idempotency_key) {
            self.store.set_idempotent(name, job.id)?;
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

    pub fn claim(&mut self, demand: Demand) -> Result<Claims> {
        let mut claims = Claims { jobs: Vec::new(), next_due: self.promote()? };
        if self.store.totals.paused || self.reserved.iter().any(|reserved| reserved.alone) {
            return Ok(claims);
        }
        let waiting = self.reserved.iter().filter(|reserved| !reserved.has_started());
        let mut waiting_bytes: usize = waiting.map(|reserved| reserved.payload_bytes).sum();
        for id in self.candidates(demand)? {
            if self.reserved.contains(id) {
                continue;
            }
            let starts_at_once = claims.jobs.len() < demand.at_once;
            if claims.jobs.len() == demand.at_once + demand.ahead
                || (!starts_at_once && waiting_bytes > SPARE_BYTES)
            {
                break;
            }
            let Some(record) = self.store.record(id)? else { continue };
            if self.reserved.holds_key_of(&record.job) {
                continue;
            }
            // A crash counts against every reserved job. One that has been caught in a crash before is
            // therefore never reserved ahead, where it could be blamed without having run.
            if record.job.losses > 0 && !starts_at_once {
                break;
            }
            let alone = rules::runs_alone(&record.job, &self.policy);
            if alone && self.reserved.len() > 0 {
                break;
            }
            waiting_bytes += record.payload.len();
            claims.jobs.push(self.reserve(record, alone));
            if alone {
                break;
            }
        }
        Ok(claims)
    }

    fn reserve(&mut self, JobRecord { job, payload, .. }: JobRecord, alone: bool) -> ClaimedJob {
        let claimed = ClaimedJob {
            id: job.id,
            attempt: job.attempts.saturating_add(1),
            setbacks: job.setbacks(),
            timeout: job.timeout_ms.map(Duration::from_millis),
            ticket: Ticket::default(),
            payload,
        };
        self.unsynced.touch(job.id);
        let ticket = claimed.ticket.clone();
        self.reserved.insert(Reservation { ticket, job, payload_bytes: claimed.payload.len(), alone });
        claimed
    }

    /// The jobs to consider for a claim, in order.
    fn candidates(&self, demand: Demand) -> Result<Vec<Id>> {
        let blocked = self.reserved.blocked_entries();
        let Some(most_setbacks) = demand.most_setbacks else {
            return self.store.ready(demand.at_once + demand.ahead + blocked);
        };
        let mut jobs = Vec::new();
        for id in self.store.ready(PROBE_WINDOW + blocked)? {
            jobs.extend(self.store.job(id)?.filter(|job| job.setbacks() <= most_setbacks));
        }
        jobs.sort_by_key(Job::setbacks);
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    /// Lets the delayed jobs whose time has come start, and returns how long it is until the next.
    fn promote(&mut self) -> Result<Option<Duration>> {
        let now = self.clock.now();
        if self.next_due()?.is_some_and(|due| due <= now) {
            for (id, _) in self.store.delayed(STEP)?.into_iter().take_while(|(_, due)| *due <= now) {
                if let Some(job) = self.store.job(id)? {
                    self.update(&job, Job { run_at: None, ..job.clone() }, None)?;
                    self.store.boundary()?;
                }
            }
        }
        Ok(self.next_due()?.map(|due| Duration::from_millis(due.saturating_sub(now).min(LONGEST_SLEEP_MS))))
    }

    fn next_due(&self) -> Result<Option<u64>> {
        Ok(self.store.delayed(1)?.first().map(|(_, due)| *due))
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
        let mut job = rules::settle(seen, verdict, latest, &self.policy, self.clock.now());
        if job.setbacks() > stored.setbacks() {
            // It goes to the back, so that a job that never gets through blocks no other.
            self.store.totals.last_rank = self.store.totals.last_rank.saturating_add(1);
            job.rank = self.store.totals.last_rank;
        }
        self.update(stored, job, verdict.result().map(|result| &result[..]))
    }

    pub fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.store.totals.paused = paused;
        self.unsynced.count += 1;
        if paused {
            for id in self.reserved.ids() {
                self.prevent_start(id);
            }
        }
        self.may_have_more = true;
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
        }
        if new.status == JobState::Failed {
            self.unsynced.failed.push(new.clone());
        }
        self.make_way_for(&new);
        self.reserved.update(new);
        Ok(())
    }

    /// If `job` is waiting, the reserved jobs of a lower priority go back behind it.
    fn make_way_for(&mut self, job: &Job) {
        if job.status != JobState::Queued {
            return;
        }
        self.may_have_more = true;
        if job.run_at.is_none() {
            for id in self.reserved.below(job.priority) {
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
        self.may_have_more = true;
        Some(reservation)
    }

    pub(super) fn key_state(&self, job: &Job) -> Result<Option<KeyState>> {
        match &job.key {
            Some(name) => self.store.key_state(name),
            None => Ok(None),
        }
    }
}
