//! How a backend tells its schedulers, its subscribers and those who wait that something has happened.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use actix::{Message, Recipient};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::model::{Id, Job, JobState, QueueName};
use crate::support::error::excerpt;
use crate::support::log_sampler::LogSampler;

const LOGGED_KEY_BYTES: usize = 2048;

/// Tells a subscriber that a job has its final status, on stable storage.
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
pub struct Finished(Id);

impl Finished {
    /// The job. [`Scheduler::status`](super::Scheduler::status) has its result or error.
    pub fn id(&self) -> Id {
        self.0
    }
}

/// What a backend tells its scheduler.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum Notice {
    /// A claim may now find jobs that the last one did not.
    Available,
    /// The job has been finished from outside, or taken away, so its worker should give up.
    Interrupt(Id),
}

/// The scheduler actor of one queue.
struct Listener {
    scheduler: Recipient<Notice>,
    /// Keeps a burst of submissions down to one notice.
    announced: AtomicBool,
}

impl Listener {
    fn announce(&self) {
        if !self.announced.swap(true, SeqCst) {
            self.scheduler.do_send(Notice::Available);
        }
    }
}

#[derive(Default)]
pub(crate) struct Events {
    listeners: RwLock<HashMap<QueueName, Listener>>,
    /// Changes whenever any job may have ended.
    ends: watch::Sender<()>,
    waiters: Mutex<HashMap<Id, watch::Sender<()>>>,
    subscribers: Mutex<Vec<Recipient<Finished>>>,
    failures: LogSampler,
}

impl Events {
    pub fn connect(&self, queue: QueueName, scheduler: Recipient<Notice>) {
        self.listeners.write().insert(queue, Listener { scheduler, announced: AtomicBool::new(false) });
    }

    pub fn subscribe(&self, subscriber: Recipient<Finished>) {
        self.subscribers.lock().push(subscriber);
    }

    pub fn take_subscribers(&self) -> Vec<Recipient<Finished>> {
        std::mem::take(&mut self.subscribers.lock())
    }

    pub fn available(&self, queue: &QueueName) {
        if let Some(listener) = self.listeners.read().get(queue) {
            listener.announce();
        }
    }

    /// For when a notice may have been lost.
    #[cfg(feature = "postgres")]
    pub fn available_anywhere(&self) {
        self.listeners.read().values().for_each(Listener::announce);
    }

    /// Says whether `available` has been called for `queue` since the last time.
    pub fn take_available(&self, queue: &QueueName) -> bool {
        self.listeners.read().get(queue).is_some_and(|listener| listener.announced.swap(false, SeqCst))
    }

    pub fn interrupt(&self, id: Id) {
        for listener in self.listeners.read().values() {
            listener.scheduler.do_send(Notice::Interrupt(id));
        }
    }

    /// Makes those who follow the log of ends look at it again.
    pub fn wake_followers(&self) {
        let _ = self.ends.send(());
    }

    pub fn watch_ends(&self) -> watch::Receiver<()> {
        self.ends.subscribe()
    }

    pub fn finished(&self, id: Id) {
        self.wake(id);
        self.wake_followers();
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(Recipient::connected);
        for subscriber in subscribers.iter() {
            subscriber.do_send(Finished(id));
        }
    }

    /// Logs `job` if it has failed. The node that stored the failure calls this, once.
    pub fn log_failure(&self, job: &Job) {
        if job.status == JobState::Failed && self.failures.admits("failures of jobs") {
            let error = excerpt(job.error.as_deref().unwrap_or_default());
            let key = job.key.as_deref().map(|key| &key[..key.floor_char_boundary(LOGGED_KEY_BYTES)]);
            tracing::warn!(job = %job.id, queue = %job.queue, key, attempts = job.attempts, %error, "a job has failed");
        }
    }

    /// Makes those who wait for this job look at it again.
    pub fn wake(&self, id: Id) {
        if let Some(waiters) = self.waiters.lock().get(&id) {
            waiters.send_replace(());
        }
    }

    /// Makes every waiter look again, as after a failure.
    pub fn wake_all(&self) {
        self.wake_followers();
        for waiters in self.waiters.lock().values() {
            waiters.send_replace(());
        }
    }

    #[cfg(feature = "postgres")]
    pub fn awaited(&self) -> Vec<Id> {
        self.waiters.lock().keys().copied().collect()
    }

    pub fn watch(&self, id: Id) -> Watch<'_> {
        let changes = self.waiters.lock().entry(id).or_default().subscribe();
        Watch { changes: Some(changes), events: self, id }
    }
}

/// One waiter's interest in a job. It leaves no trace when it is dropped.
pub(crate) struct Watch<'a> {
    /// `None` only while it is being dropped.
    changes: Option<watch::Receiver<()>>,
    events: &'a Events,
    id: Id,
}

impl Watch<'_> {
    pub async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut waiters = self.events.waiters.lock();
        // The receiver goes under the lock. Otherwise two waiters that leave together could each still
        // see the other, and neither would remove the entry.
        self.changes = None;
        if waiters.get(&self.id).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.id);
        }
    }
}
