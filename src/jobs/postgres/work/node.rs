//! What a node's tasks share: its claims, and its scheduler.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::ruling::{Authority, Ruling};
use crate::jobs::backend::{Claims, Ticket, attached_twice};
use crate::jobs::events::Events;
use crate::jobs::rules::claim::Demand;
use crate::jobs::rules::{Policies, Policy, Verdict};
use crate::model::{Id, QueueName, milliseconds};
use crate::support::error::Result;

pub(crate) enum WorkRequest {
    Rule(Ruling),
    Claim(QueueName, Demand, oneshot::Sender<Result<Claims>>),
}

/// A claim of this node's.
pub(crate) struct Held {
    pub queue: QueueName,
    pub priority: i32,
    pub rank: u64,
    pub payload_bytes: usize,
    pub lease: Id,
    pub ticket: Ticket,
    pub alone: bool,
    /// When it was claimed, if that was ahead of a free worker.
    pub spare_since: Option<Instant>,
}

pub(crate) struct Node {
    pub lease: Duration,
    pub held: Mutex<HashMap<Id, Held>>,
    /// The queues in which this is the node that starts nothing new, so that a suspect can run alone.
    pub making_way: Mutex<HashSet<QueueName>>,
    /// By queue, the priority below which claims have had to give way since this round began.
    overtaken: Mutex<HashMap<QueueName, i64>>,
    pub has_claimed: Notify,
    /// Bounded by the claims, the callers who wait, and one step of reaping a tick.
    work: mpsc::UnboundedSender<WorkRequest>,
    scheduler: OnceLock<(Policies, Arc<Events>)>,
}

impl Node {
    pub fn new(lease: Duration, work: mpsc::UnboundedSender<WorkRequest>) -> Self {
        Self {
            lease,
            held: Mutex::default(),
            making_way: Mutex::default(),
            overtaken: Mutex::default(),
            has_claimed: Notify::new(),
            work,
            scheduler: OnceLock::new(),
        }
    }

    pub fn attach(&self, policies: Policies, events: Arc<Events>) -> Result<()> {
        self.scheduler.set((policies, events)).map_err(|_| attached_twice())
    }

    pub fn policy(&self, queue: &QueueName) -> Policy {
        self.scheduler.get().map_or(Policy::UNLIMITED, |(policies, _)| policies.of(queue))
    }

    pub fn events(&self) -> Option<&Events> {
        self.scheduler.get().map(|(_, events)| &**events)
    }

    /// The milliseconds that a renewal adds. The rest of the lease is for another node to notice.
    pub fn term(&self) -> u64 {
        milliseconds(self.lease * 2 / 3)
    }

    pub fn request(&self, request: WorkRequest) {
        let _ = self.work.send(request);
    }

    /// Gives a verdict whose outcome nobody waits for.
    pub fn rule(&self, id: Id, authority: Authority, verdict: Verdict) {
        self.request(WorkRequest::Rule(Ruling { id, authority, verdict, reply: None }));
    }

    /// Hands back those of the claimed jobs that are `unwanted` and have not started.
    ///
    /// It begins with the last to start, so that a worker cannot get a job ahead of one that was handed back.
    pub fn hand_back(&self, unwanted: impl Fn(Id, &Held) -> bool) {
        let held = self.held.lock();
        let mut jobs: Vec<_> = held.iter().filter(|(id, held)| unwanted(**id, held)).collect();
        jobs.sort_unstable_by_key(|(_, held)| (held.priority, Reverse(held.rank)));
        for (id, held) in jobs {
            if held.ticket.revoke() {
                self.rule(*id, Authority::Settler { lease: held.lease, started: false }, Verdict::Released);
            }
        }
    }

    /// A job of `priority` is waiting in `queue`, so no job of a lower one may start ahead of it.
    pub fn make_way_for(&self, queue: &QueueName, priority: i64) {
        let mut overtaken = self.overtaken.lock();
        self.hand_back(|_, held| held.queue == *queue && i64::from(held.priority) < priority);
        let highest = overtaken.entry(queue.clone()).or_insert(priority);
        *highest = priority.max(*highest);
    }

    /// The queues with a job that was claimed ahead at least `age` ago, and has still not started.
    pub fn queues_with_spares(&self, age: Duration) -> HashSet<QueueName> {
        let held = self.held.lock();
        let waiting = held.values().filter(|held| held.ticket.is_unused());
        let old = waiting.filter(|held| held.spare_since.is_some_and(|since| since.elapsed() >= age));
        old.map(|held| held.queue.clone()).collect()
    }

    /// Every verdict that `make_way_for` has given so far is among the requests once this returns.
    pub fn begin_round(&self) {
        self.overtaken.lock().clear();
    }

    /// Records a round's claims. Those that it made ahead give way to what has come while it ran.
    pub fn hold(&self, leases: Vec<(Id, Held)>) {
        if leases.is_empty() {
            return;
        }
        let overtaken = self.overtaken.lock();
        self.held.lock().extend(leases);
        self.hand_back(|_, held| {
            held.spare_since.is_some()
                && overtaken.get(&held.queue).is_some_and(|by| i64::from(held.priority) < *by)
        });
        self.has_claimed.notify_one();
    }
}
