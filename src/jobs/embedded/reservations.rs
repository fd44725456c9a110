//! The jobs that the scheduler has claimed, and has not yet settled.
//!
//! No job is stored as running. The store only lists the reserved ids, and a reserved job reads as
//! running once its ticket has been used. So a whole window of jobs costs one write. After a crash,
//! any job on that list may have been running.

use std::collections::{HashMap, HashSet};

use crate::jobs::backend::Ticket;
use crate::jobs::rules;
use crate::model::{Digest, Id, Job, QueueName};

pub(super) struct Reservation {
    pub ticket: Ticket,
    /// As it is stored.
    pub job: Job,
    pub payload_bytes: usize,
    /// Whether no other job of its queue may run beside it.
    pub alone: bool,
}

impl Reservation {
    pub fn has_started(&self) -> bool {
        self.ticket.started_at().is_some()
    }

    /// `job` as callers see it under this reservation.
    pub fn view(&self, job: Job) -> Job {
        match self.ticket.started_at() {
            Some(time) => rules::start(job, time),
            None => job,
        }
    }
}

pub(super) struct Reservations {
    by_id: HashMap<Id, Reservation>,
    /// The keys of the reserved jobs. No other job of such a key may be reserved.
    keys: HashSet<Digest>,
    /// No reserved job has a lower priority than this.
    lowest_priority: i32,
    /// Whether the stored list of ids is out of date.
    changed: bool,
}

impl Reservations {
    pub fn new() -> Self {
        Self { by_id: HashMap::new(), keys: HashSet::new(), lowest_priority: i32::MAX, changed: false }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.by_id.values()
    }

    pub fn of<'a>(&'a self, queue: &'a QueueName) -> impl Iterator<Item = &'a Reservation> {
        self.iter().filter(move |reserved| reserved.job.queue == *queue)
    }

    pub fn get(&self, id: Id) -> Option<&Reservation> {
        self.by_id.get(&id)
    }

    pub fn contains(&self, id: Id) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn holds_key_of(&self, job: &Job) -> bool {
        job.key_digest().is_some_and(|key| self.keys.contains(&key))
    }

    /// How many waiting jobs a claim may have to pass by: each reserved one, and the next job of its key.
    pub fn entries_to_pass_by(&self, queue: &QueueName) -> usize {
        self.of(queue).map(|reserved| 1 + usize::from(reserved.job.key.is_some())).sum()
    }

    pub fn insert(&mut self, reservation: Reservation) {
        self.lowest_priority = self.lowest_priority.min(reservation.job.priority);
        self.keys.extend(reservation.job.key_digest());
        self.by_id.insert(reservation.job.id, reservation);
        self.changed = true;
    }

    pub fn remove(&mut self, id: Id) -> Option<Reservation> {
        let reservation = self.by_id.remove(&id)?;
        if let Some(key) = reservation.job.key_digest() {
            self.keys.remove(&key);
        }
        self.changed = true;
        Some(reservation)
    }

    /// Follows a change to the stored job, if it is reserved.
    pub fn update(&mut self, job: Job) {
        if let Some(reservation) = self.by_id.get_mut(&job.id) {
            reservation.job = job;
        }
    }

    /// The reserved jobs of `job`'s queue that have a lower priority.
    pub fn outranked_by(&mut self, job: &Job) -> Vec<Id> {
        if job.priority <= self.lowest_priority {
            return Vec::new();
        }
        // The bound only ever falls as jobs are added, so it is made exact here.
        self.lowest_priority = self.iter().map(|reserved| reserved.job.priority).min().unwrap_or(i32::MAX);
        self.of(&job.queue)
            .filter(|reserved| reserved.job.priority < job.priority)
            .map(|reserved| reserved.job.id)
            .collect()
    }

    pub fn ids(&self) -> Vec<Id> {
        self.by_id.keys().copied().collect()
    }

    /// Says whether the ids have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }
}
