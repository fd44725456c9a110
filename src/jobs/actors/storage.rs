//! The actor that owns a node's job state.
//!
//! It applies each operation at once, and holds the answer until what that answer rests on is on
//! stable storage. One fsync answers every operation that arrived during the last one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::TryFutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::oneshot;

use crate::error::{Error, Result, catch_panic};
use crate::jobs::backend::attached_twice;
use crate::jobs::backend::embedded::node_jobs::{Changes, NodeJobs};
use crate::jobs::backend::embedded::write_through::{Refusal, write_through};
use crate::jobs::events::Events;
use crate::jobs::storage::Storage;
use crate::model::{Id, JobRecord};
use crate::runtime::blocking;

const MIRROR_RETRY: Duration = Duration::from_millis(500);

/// What an answer waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// Every change so far. It fails if the next attempt to store them does.
    Once,
    /// As `Once`, for an answer that shows jobs. If a job's outcome has to be replaced before it is
    /// stored, the answer is `Error::RolledBack`, and the caller asks again.
    Reading,
    /// As `Reading`, but only for changes to this job.
    For(Id),
    /// Its own changes, however many attempts they take.
    IfChanged,
}

enum SyncFailure {
    /// The book's own store has failed.
    Store(Error),
    Mirror(Refusal),
}

type Answer = Box<dyn FnOnce(Result<()>) + Send>;
type Work = Box<dyn FnOnce(Result<&mut NodeJobs>) -> (Option<Error>, Answer) + Send>;

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Operation(Wait, Work);

impl Operation {
    pub fn new<T: Send + 'static>(
        wait: Wait,
        work: impl FnOnce(&mut NodeJobs) -> Result<T> + Send + 'static,
        reply: oneshot::Sender<Result<T>>,
    ) -> Self {
        let work = |book: Result<&mut NodeJobs>| {
            let run =
                |book: &mut NodeJobs| work(book).and_then(|value| book.store.boundary().map(|()| value));
            let panicked = |message| Error::Storage(format!("the job storage panicked: {message}"));
            let result = book.and_then(|book| catch_panic(|| run(book)).map_err(panicked)?);
            let error = result.as_ref().err().cloned();
            (error, Box::new(|stored: Result<()>| drop(reply.send(stored.and(result)))) as Answer)
        };
        Self(wait, Box::new(work))
    }
}

#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct Attach(pub Arc<Events>);

/// Queued behind the operations that have arrived, so that they join the group.
#[derive(Message)]
#[rtype(result = "()")]
struct Commit;

/// Changes that are stored together, with the answers that wait for them.
#[derive(Default)]
struct Group {
    changes: Changes,
    answers: Vec<(Wait, Answer)>,
}

pub(crate) struct StorageActor {
    book: NodeJobs,
    /// Where changes are written through to, if the book itself is only in memory.
    mirror: Option<Arc<dyn Storage<JobRecord>>>,
    events: Option<Arc<Events>>,
    /// The answers that wait for the book's own changes.
    waiting: Vec<(Wait, Answer)>,
    /// The group on its way to stable storage.
    syncing: Option<Group>,
    commit_queued: bool,
    /// A failed write may have left an operation half done, so nothing is answered after one.
    failure: Option<Error>,
}

impl Actor for StorageActor {
    type Context = Context<Self>;
}

impl StorageActor {
    pub fn new(book: NodeJobs, mirror: Option<Arc<dyn Storage<JobRecord>>>) -> Self {
        Self {
            book,
            mirror,
            events: None,
            waiting: Vec::new(),
            syncing: None,
            commit_queued: false,
            failure: None,
        }
    }

    fn queue_commit(&mut self, context: &mut Context<Self>) {
        if self.book.changes.count > 0
            && self.syncing.is_none()
            && !std::mem::replace(&mut self.commit_queued, true)
        {
            context.address().do_send(Commit);
        }
    }

    /// The work that puts the book's changes on stable storage.
    fn sync(&mut self) -> Result<LocalBoxFuture<'static, Result<(), SyncFailure>>> {
        self.book.flush()?;
        let Some(mirror) = self.mirror.clone() else {
            return Ok(Box::pin(blocking(self.book.store.syncer()).map_err(SyncFailure::Store)));
        };
        let records = self.book.changed_records()?;
        Ok(Box::pin(async move {
            for record in records {
                write_through(&*mirror, record).await.map_err(SyncFailure::Mirror)?;
            }
            Ok(())
        }))
    }

    fn synced(&mut self, result: Result<(), SyncFailure>, context: &mut Context<Self>) {
        let Group { changes, answers } = self.syncing.take().unwrap_or_default();
        match result {
            Ok(()) => {
                answers.into_iter().for_each(|(_, answer)| answer(Ok(())));
                if let Some(events) = &self.events {
                    changes.failed.iter().for_each(|job| events.log_failure(job));
                    changes.finished.into_iter().for_each(|id| events.finished(id));
                    changes.interrupted.into_iter().for_each(|id| events.interrupt(id));
                }
                self.queue_commit(context);
            }
            Err(SyncFailure::Mirror(refusal)) => {
                self.waiting.splice(..0, answers);
                self.book.changes.absorb(changes);
                if let Err(error) = self.refused(refusal, context) {
                    self.fail(error);
                }
            }
            Err(SyncFailure::Store(error)) => {
                self.waiting.extend(answers);
                self.fail(error);
            }
        }
    }

    /// Takes out what a plain storage has refused, if it can, and stores the changes again.
    fn refused(&mut self, refusal: Refusal, context: &mut Context<Self>) -> Result<()> {
        let Refusal { id, error, of_the_outcome } = refusal;
        if of_the_outcome && self.book.refuse_outcome(id, &error)? {
            let shows_jobs = |wait| matches!(wait, Wait::Reading | Wait::For(_));
            self.answer_where(shows_jobs, &Error::RolledBack);
            self.queue_commit(context);
            return Ok(());
        }
        tracing::warn!("cannot store jobs, and will try again: {error}");
        self.answer_where(|wait| wait != Wait::IfChanged, &error);
        self.commit_queued = true;
        context.notify_later(Commit, MIRROR_RETRY);
        self.book.withdraw(id)
    }

    fn answer_where(&mut self, wanted: impl Fn(Wait) -> bool, error: &Error) {
        for (_, answer) in self.waiting.extract_if(.., |(wait, _)| wanted(*wait)) {
            answer(Err(error.clone()));
        }
    }

    fn fail(&mut self, error: Error) {
        let error = self.failure.get_or_insert_with(|| {
            tracing::error!("{error}");
            error
        });
        self.waiting.drain(..).for_each(|(_, answer)| answer(Err(error.clone())));
        self.events.iter().for_each(|events| events.wake_all());
    }
}

impl Handler<Operation> for StorageActor {
    type Result = ();

    fn handle(&mut self, Operation(wait, work): Operation, context: &mut Context<Self>) {
        let before = self.book.changes.count;
        let (error, answer) = work(self.failure.clone().map_or(Ok(&mut self.book), Err));
        if let Some(error @ Error::Storage(_)) = error {
            answer(Ok(()));
            return self.fail(error);
        }
        if std::mem::take(&mut self.book.available) {
            self.events.iter().for_each(|events| events.available());
        }
        let concerns =
            |touched: &HashSet<Id>| if let Wait::For(id) = wait { touched.contains(&id) } else { true };
        match &mut self.syncing {
            _ if wait == Wait::IfChanged && self.book.changes.count == before => answer(Ok(())),
            _ if self.book.changes.count > 0 && concerns(&self.book.changes.touched) => {
                self.waiting.push((wait, answer))
            }
            Some(group) if concerns(&group.changes.touched) => group.answers.push((wait, answer)),
            _ => answer(Ok(())),
        }
        self.queue_commit(context);
    }
}

impl Handler<Commit> for StorageActor {
    type Result = ();

    fn handle(&mut self, _: Commit, context: &mut Context<Self>) {
        self.commit_queued = false;
        match self.failure.clone().map_or_else(|| self.sync(), Err) {
            Err(error) => self.fail(error),
            Ok(sync) => {
                self.syncing = Some(Group {
                    changes: std::mem::take(&mut self.book.changes),
                    answers: std::mem::take(&mut self.waiting),
                });
                context
                    .spawn(sync.into_actor(self).map(|result, actor, context| actor.synced(result, context)));
            }
        }
    }
}

impl Handler<Attach> for StorageActor {
    type Result = Result<()>;

    fn handle(&mut self, Attach(events): Attach, _: &mut Context<Self>) -> Result<()> {
        if self.events.is_some() {
            return Err(attached_twice());
        }
        self.events = Some(events);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;
    use parking_lot::Mutex;

    use super::*;
    use crate::jobs::backend::embedded::EmbeddedBackend;
    use crate::jobs::backend::{Backend, Demand};
    use crate::jobs::rules::Verdict;
    use crate::model::{JobState, NewJob};
    use crate::storage::{Faulty, JobStore};

    /// A backend each of whose syncs announces itself, and then waits to be told how it ends.
    async fn gated() -> (EmbeddedBackend, mpsc::Receiver<()>, mpsc::Sender<Result<()>>) {
        let ((begin, begun), (end, ending)) = (mpsc::channel(), mpsc::channel());
        let ending = Mutex::new(ending);
        let kv = Faulty::new(move |operation, _| match operation {
            "sync" => begin.send(()).ok().and_then(|()| ending.lock().recv().ok()).unwrap_or(Ok(())),
            _ => Ok(()),
        });
        (
            EmbeddedBackend::start(|| Ok(StorageActor::new(NodeJobs::new(JobStore::open(kv)?), None)))
                .await
                .unwrap(),
            begun,
            end,
        )
    }

    fn new_job() -> NewJob {
        NewJob { job: crate::model::Job { id: Id::now_v7(), ..Default::default() }, ..NewJob::new("") }
    }

    #[actix::test]
    async fn one_sync_answers_all_that_arrived_during_the_last() {
        let (backend, begun, end) = gated().await;
        let mut first = backend.submit(new_job());
        begun.recv().unwrap();
        let others: Vec<_> = (0..50).map(|_| backend.submit(new_job())).collect();
        assert_eq!(backend.job(Id::nil(), false).await, Ok(None));
        assert!((&mut first).now_or_never().is_none());
        end.send(Ok(())).and_then(|()| end.send(Ok(()))).unwrap();
        futures::future::try_join_all(others).await.unwrap();
        assert_eq!(begun.try_iter().count(), 1);
    }

    #[actix::test]
    async fn nobody_sees_a_final_status_whose_sync_fails() {
        let (backend, begun, end) = gated().await;
        end.send(Ok(())).and_then(|()| end.send(Ok(()))).unwrap();
        let id = backend.submit(new_job()).await.unwrap().id;
        backend.claim(Demand { now: 1, ..Demand::default() }).await.unwrap().jobs[0].ticket.start();
        assert_eq!(backend.job(id, false).await.unwrap().unwrap().0.status, JobState::Running);
        drop(backend.settle(id, Verdict::Failed("bad".into())));
        begun.iter().nth(2);
        let mut status = backend.job(id, false);
        assert!((&mut status).now_or_never().is_none());
        end.send(Err(Error::Storage("disk".into()))).unwrap();
        assert_eq!(status.await, Err(Error::Storage("disk".into())));
        assert!(backend.submit(new_job()).await.is_err());
    }
}
