//! How a backend tells its scheduler, its subscribers and those who wait that something has happened.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use actix::{Message, Recipient};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::excerpt;
use crate::log_sampler::LogSampler;
use crate::model::{Id, Job, JobState};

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

#[derive(Default)]
pub(crate) struct Events {
    scheduler: OnceLock<Recipient<Notice>>,
    /// Keeps a burst of submissions down to one notice.
    announced: AtomicBool,
    waiters: Mutex<HashMap<Id, watch::Sender<()>>>,
    subscribers: Mutex<Vec<Recipient<Finished>>>,
    failures: LogSampler,
}

impl Events {
    pub fn connect(&self, scheduler: Recipient<Notice>) {
        let _ = self.scheduler.set(scheduler);
    }

    pub fn subscribe(&self, subscriber: Recipient<Finished>) {
        self.subscribers.lock().push(subscriber);
    }

    pub fn take_subscribers(&self) -> Vec<Recipient<Finished>> {
        std::mem::take(&mut self.subscribers.lock())
    }

    pub fn available(&self) {
        if let Some(scheduler) = self.scheduler.get()
            && !self.announced.swap(true, SeqCst)
        {
            scheduler.do_send(Notice::Available);
        }
    }

    /// Says whether `available` has been called since the last time.
    pub fn take_available(&self) -> bool {
        self.announced.swap(false, SeqCst)
    }

    pub fn interrupt(&self, id: Id) {
        if let Some(scheduler) = self.scheduler.get() {
            scheduler.do_send(Notice::Interrupt(id));
        }
    }

    pub fn finished(&self, id: Id) {
        self.wake(id);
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
            tracing::warn!(job = %job.id, attempts = job.attempts, %error, "a job has failed");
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
