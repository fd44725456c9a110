//! How a backend tells its scheduler, and those who wait, that something has happened.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use actix::{Message, Recipient};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::excerpt;
use crate::log_sampler::LogSampler;
use crate::model::{Id, Job, JobState};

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
    failures: LogSampler,
}

impl Events {
    pub fn connect(&self, scheduler: Recipient<Notice>) {
        let _ = self.scheduler.set(scheduler);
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
        self.scheduler.get().inspect(|scheduler| scheduler.do_send(Notice::Interrupt(id)));
    }

    pub fn finished(&self, id: Id) {
        self.waiters.lock().get(&id).inspect(|waiters| waiters.send_replace(()));
    }

    /// Logs `job` if it has failed. The node that stored the failure calls this, once.
    pub fn log_failure(&self, job: &Job) {
        if job.status == JobState::Failed && self.failures.admits("failures of jobs") {
            let error = excerpt(job.error.as_deref().unwrap_or_default());
            tracing::warn!(job = %job.id, attempts = job.attempts, %error, "a job has failed");
        }
    }

    /// Makes every waiter look again, as after a failure.
    pub fn wake_all(&self) {
        self.waiters.lock().values().for_each(|waiters| waiters.send_replace(()));
    }

    #[cfg(feature = "postgres")]
    pub fn awaited(&self) -> Vec<Id> {
        self.waiters.lock().keys().copied().collect()
    }

    pub fn watch(&self, id: Id) -> Watch<'_> {
        Watch { changes: self.waiters.lock().entry(id).or_default().subscribe(), events: self, id }
    }
}

/// One waiter's interest in a job. It leaves no trace when it is dropped.
pub(crate) struct Watch<'a> {
    changes: watch::Receiver<()>,
    events: &'a Events,
    id: Id,
}

impl Watch<'_> {
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut waiters = self.events.waiters.lock();
        // Unsubscribed under the lock, so that of two last waiters one sees that it is the last.
        self.changes = watch::channel(()).1;
        if waiters.get(&self.id).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.id);
        }
    }
}
