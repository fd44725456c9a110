//! What a node's tasks share: its claims, and its scheduler.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::Result;
use crate::jobs::backend::{Ticket, attached_twice};
use crate::jobs::events::Events;
use crate::jobs::rules::Policy;
use crate::model::{Id, milliseconds};

/// A claim of this node's.
pub(super) struct Held {
    pub lease: Id,
    pub ticket: Ticket,
    pub alone: bool,
}

pub(super) struct Node {
    pub lease: Duration,
    pub held: Mutex<HashMap<Id, Held>>,
    /// Whether it is the node that starts nothing new, so that a suspect can run alone.
    pub making_way: AtomicBool,
    scheduler: OnceLock<(Policy, Arc<Events>)>,
}

impl Node {
    pub fn new(lease: Duration) -> Self {
        Self { lease, held: Mutex::default(), making_way: false.into(), scheduler: OnceLock::new() }
    }

    pub fn attach(&self, policy: Policy, events: Arc<Events>) -> Result<()> {
        self.scheduler.set((policy, events)).map_err(|_| attached_twice())
    }

    pub fn policy(&self) -> Policy {
        self.scheduler.get().map_or(Policy::UNLIMITED, |(policy, _)| *policy)
    }

    pub fn events(&self) -> Option<&Events> {
        self.scheduler.get().map(|(_, events)| &**events)
    }

    /// The milliseconds that a renewal adds. The rest of the lease is for another node to notice.
    pub fn term(&self) -> u64 {
        milliseconds(self.lease * 3 / 4)
    }
}
