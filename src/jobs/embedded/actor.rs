//! The actor that owns a node's jobs.
//!
//! It applies each message at once, and holds the answer until what that answer rests on is on stable
//! storage. One fsync answers every message that arrived during the last one. Its messages are in
//! `messages.rs`, and what it does for each is in `actor/handlers.rs`.

mod handlers;

use std::sync::Arc;
use std::time::Duration;

use actix::dev::MessageResponse;
use actix::prelude::*;
use futures::TryFutureExt;
use futures::future::LocalBoxFuture;

use super::answers::{HeldAnswers, Wait, WhenStored};
use super::messages::{Attach, SubscribeToFinished, Unskippable};
use super::node_jobs::{NodeJobs, Unsynced};
use super::write_through::{Refusal, write_through};
use crate::jobs::backend::attached_twice;
use crate::jobs::clock::Clock;
use crate::jobs::events::Events;
use crate::jobs::storage::Storage;
use crate::model::JobRecord;
use crate::storage::JobStore;
use crate::support::error::{Error, Result, catch_panic};
use crate::support::runtime::blocking;

const WRITE_THROUGH_RETRY: Duration = Duration::from_millis(500);

/// The actor sends this to itself. It queues behind the messages that have arrived, so they share the sync.
#[derive(Message)]
#[rtype(result = "()")]
struct StartSync;

/// Changes on their way to stable storage, with the answers that wait for them.
#[derive(Default)]
struct RunningSync {
    changes: Unsynced,
    answers: HeldAnswers,
}

enum SyncFailure {
    /// The embedded store has failed, which is final.
    Store(Error),
    /// A user's storage has refused a job, and may take it later.
    WriteThrough(Refusal),
}

/// The actor that owns a node's jobs, and decides every race to finish one.
pub struct StorageActor {
    jobs: NodeJobs,
    /// A user's storage, if `jobs` are only in memory and each change is written through.
    write_through: Option<Arc<dyn Storage<JobRecord>>>,
    events: Arc<Events>,
    has_scheduler: bool,
    /// The time within which purged jobs are to leave the files, if there are files.
    erase_within: Option<Duration>,
    /// The answers that wait for the next sync.
    waiting: HeldAnswers,
    syncing: Option<RunningSync>,
    sync_is_queued: bool,
    /// A failed write may have left a change half made, so nothing is answered after one.
    failure: Option<Error>,
}

impl Actor for StorageActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let Some(within) = self.erase_within else { return };
        let interval = (within / 10).clamp(Duration::from_millis(50), Duration::from_secs(10));
        context.run_interval(interval, move |actor, context| {
            actor.apply(Wait::Own, context, |jobs| jobs.tend_files(within));
        });
    }
}

impl StorageActor {
    /// A storage with no jobs, which keeps them only in memory.
    pub fn in_memory(clock: Clock) -> Self {
        Self::new(NodeJobs::new(JobStore::in_memory(), clock), None)
    }

    pub(crate) fn new(jobs: NodeJobs, write_through: Option<Arc<dyn Storage<JobRecord>>>) -> Self {
        Self {
            jobs,
            write_through,
            events: Arc::default(),
            has_scheduler: false,
            erase_within: None,
            waiting: HeldAnswers::default(),
            syncing: None,
            sync_is_queued: false,
            failure: None,
        }
    }

    pub(crate) fn erasing_within(self, within: Duration) -> Self {
        Self { erase_within: Some(within), ..self }
    }

    /// Does a message's `work`, and holds its answer for the changes that `wait` names.
    fn apply<T: 'static>(
        &mut self,
        wait: Wait,
        context: &mut Context<Self>,
        work: impl FnOnce(&mut NodeJobs) -> Result<T>,
    ) -> WhenStored<T> {
        let changes_before = self.jobs.unsynced.count;
        let answer = self.guarded(work);
        if self.failure.is_some() {
            return WhenStored::now(answer);
        }
        for queue in std::mem::take(&mut self.jobs.may_have_more) {
            self.events.available(&queue);
        }
        self.queue_sync(context);

        // The answer waits for the latest sync that has a change on which it depends.
        let depends_on = |changes: &Unsynced| match wait {
            Wait::Job(id) => changes.touched.contains(&id),
            _ => changes.count > 0,
        };
        if wait == Wait::Own && self.jobs.unsynced.count == changes_before {
            WhenStored::now(answer)
        } else if depends_on(&self.jobs.unsynced) {
            self.waiting.hold(wait, answer)
        } else if let Some(sync) = self.syncing.as_mut().filter(|sync| depends_on(&sync.changes)) {
            sync.answers.hold(wait, answer)
        } else {
            WhenStored::now(answer)
        }
    }

    /// Runs `work` as one atomic change. An error of the store, or a panic, ends all use of it.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut NodeJobs) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let atomic = || {
            let value = work(&mut self.jobs)?;
            self.jobs.store.boundary()?;
            Ok(value)
        };
        let result = catch_panic(atomic)
            .unwrap_or_else(|message| Err(Error::Storage(format!("the job storage panicked: {message}"))));
        if let Err(error @ Error::Storage(_)) = &result {
            self.fail(error.clone());
        }
        result
    }

    fn queue_sync(&mut self, context: &mut Context<Self>) {
        if self.jobs.unsynced.count > 0 && self.syncing.is_none() && !self.sync_is_queued {
            self.sync_is_queued = true;
            context.address().do_send(StartSync);
        }
    }

    /// The work that puts the unsynced changes on stable storage.
    fn prepare_sync(&mut self) -> Result<LocalBoxFuture<'static, Result<(), SyncFailure>>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.jobs.flush()?;
        let Some(storage) = self.write_through.clone() else {
            return Ok(Box::pin(blocking(self.jobs.store.syncer()).map_err(SyncFailure::Store)));
        };
        let records = self.jobs.changed_records()?;
        Ok(Box::pin(async move {
            for record in records {
                write_through(&*storage, record).await.map_err(SyncFailure::WriteThrough)?;
            }
            Ok(())
        }))
    }

    fn synced(&mut self, result: Result<(), SyncFailure>, context: &mut Context<Self>) {
        let RunningSync { changes, mut answers } = self.syncing.take().unwrap_or_default();
        let Err(failure) = result else {
            answers.release_all(&Ok(()));
            self.announce(&changes);
            return self.queue_sync(context);
        };
        self.waiting.put_first(answers);
        self.jobs.unsynced.absorb(changes);
        let recovered = match failure {
            SyncFailure::Store(error) => Err(error),
            SyncFailure::WriteThrough(refusal) => self.refused(refusal, context),
        };
        if let Err(error) = recovered {
            self.fail(error);
        }
    }

    fn announce(&self, changes: &Unsynced) {
        for job in &changes.failed {
            self.events.log_failure(job);
        }
        for id in &changes.finished {
            self.events.finished(*id);
        }
        for id in &changes.interrupted {
            self.events.interrupt(*id);
        }
    }

    /// Takes out what a user's storage has refused, if it can, and stores the changes again.
    fn refused(&mut self, refusal: Refusal, context: &mut Context<Self>) -> Result<()> {
        let Refusal { id, error, of_the_outcome } = refusal;
        if of_the_outcome && self.jobs.refuse_outcome(id, &error)? {
            let shows_jobs = |wait| matches!(wait, Wait::AllOrAskAgain | Wait::Job(_));
            self.waiting.release_where(shows_jobs, &Err(Error::RolledBack));
            self.queue_sync(context);
            return Ok(());
        }
        tracing::warn!(job = %id, %error, "cannot store jobs, and will try again");
        self.waiting.release_where(|wait| wait != Wait::Own, &Err(error));
        self.sync_is_queued = true;
        context.notify_later(StartSync, WRITE_THROUGH_RETRY);
        self.jobs.withdraw(id)
    }

    fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            tracing::error!(%error, "the job storage has failed");
        }
        let failure = self.failure.get_or_insert(error).clone();
        self.waiting.release_all(&Err(failure));
        self.events.wake_all();
    }
}

impl Handler<StartSync> for StorageActor {
    type Result = ();

    fn handle(&mut self, _: StartSync, context: &mut Context<Self>) {
        self.sync_is_queued = false;
        let sync = match self.prepare_sync() {
            Ok(sync) => sync,
            Err(error) => return self.fail(error),
        };
        let changes = std::mem::take(&mut self.jobs.unsynced);
        self.syncing = Some(RunningSync { changes, answers: std::mem::take(&mut self.waiting) });
        context.spawn(sync.into_actor(self).map(|result, actor, context| actor.synced(result, context)));
    }
}

impl<M: Message + 'static> Handler<Unskippable<M>> for StorageActor
where
    Self: Handler<M> + Actor<Context = Context<Self>>,
{
    type Result = ();

    fn handle(&mut self, Unskippable(message, reply): Unskippable<M>, context: &mut Context<Self>) {
        let response = <Self as Handler<M>>::handle(self, message, context);
        response.handle(context, Some(reply));
    }
}

impl Handler<Attach> for StorageActor {
    type Result = WhenStored<()>;

    fn handle(&mut self, Attach { policies, events }: Attach, context: &mut Context<Self>) -> Self::Result {
        if self.has_scheduler {
            return WhenStored::now(Err(attached_twice()));
        }
        self.has_scheduler = true;
        for subscriber in self.events.take_subscribers() {
            events.subscribe(subscriber);
        }
        self.events = events;
        self.apply(Wait::All, context, |jobs| jobs.recover(policies))
    }
}

impl Handler<SubscribeToFinished> for StorageActor {
    type Result = ();

    fn handle(&mut self, SubscribeToFinished(subscriber): SubscribeToFinished, _: &mut Context<Self>) {
        self.events.subscribe(subscriber);
    }
}

#[cfg(test)]
mod tests;
