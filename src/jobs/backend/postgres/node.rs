//! What a node's tasks share: its claims, and its scheduler.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::ruling::{Authority, Ruling};
use super::work::WorkRequest;
use crate::error::Result;
use crate::jobs::backend::{Ticket, attached_twice};
use crate::jobs::events::Events;
use crate::jobs::rules::{Policies, Policy, Verdict};
use crate::model::{Id, QueueName, milliseconds};

/// A claim of this node's.
pub(super) struct Held {
    pub queue: QueueName,
    pub priority: i32,
    pub payload_bytes: usize,
    pub lease: Id,
    pub ticket: Ticket,
    pub alone: bool,
    /// When it was claimed, if that was ahead of a free worker.
    pub spare_since: Option<Instant>,
}

pub(super) struct Node {
    pub lease: Duration,
    pub held: Mutex<HashMap<Id, Held>>,
    /// The queues in which this is the node that starts nothing new, so that a suspect can run alone.
    pub making_way: Mutex<HashSet<QueueName>>,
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
        milliseconds(self.lease * 3 / 4)
    }

    pub fn request(&self, request: WorkRequest) {
        let _ = self.work.send(request);
    }

    /// Hands back those of the claimed jobs that are `unwanted` and have not started.
    pub fn hand_back(&self, unwanted: impl Fn(Id, &Held) -> bool) {
        for (id, held) in self.held.lock().iter() {
            if unwanted(*id, held) && held.ticket.revoke() {
                let authority = Authority::Settler { lease: held.lease, started: false };
                self.request(WorkRequest::Rule(Ruling {
                    id: *id,
                    authority,
                    verdict: Verdict::Released,
                    reply: None,
                }));
            }
        }
    }

    /// A job of `priority` is waiting in `queue`, so no job of a lower one may start ahead of it.
    pub fn make_way_for(&self, queue: &QueueName, priority: i64) {
        self.hand_back(|_, held| held.queue == *queue && i64::from(held.priority) < priority);
    }
}
