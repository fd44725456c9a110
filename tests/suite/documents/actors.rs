//! Each actor alone in a user's `System`, and both handles as recipients, through the public API only.

use std::time::Duration;

use actix::prelude::*;
use docfold::documents::actors::{
    Commit, DocumentActor, DocumentStore, DocumentSupervisor, Get, Lookup, Rollback, Stage, StageBatch,
    SubscribeToOutputs,
};
use docfold::documents::{Changed, Update};
use docfold::jobs::actors::{
    Cancel, Clock, Drain, GetJob, GetStats, GetStatus, ManualClock, ProcessorWorker, Returned, Run,
    SchedulerActor, StorageActor, SubscribeToFinished,
};
use docfold::jobs::{
    Finished, Id, JobContext, MemoryStorage, NewJob, ProcessError, ProcessErrorKind, Status, Submit,
    with_context,
};
use docfold::{Document, Documents, Error, Result, Scheduler};

use crate::probe::probe;
use crate::support::jobs::echo;

fn version(time: u64) -> Document {
    Document::new("u", time, format!("text {time}")).with_pub_date(time)
}

#[actix::test]
async fn a_document_actor_keeps_what_commits_and_forgets_what_rolls_back() -> Result<()> {
    let actor = DocumentActor::new("u", DocumentStore::in_memory()).start();
    actor.send(Stage::new(1, version(10))).await??;
    actor.send(Stage::new(2, version(20))).await??;
    actor.send(Rollback::since(2)).await??;
    actor.send(Commit::through(2)).await??;
    assert_eq!(actor.send(Get::default()).await??.unwrap().text(), "text 10");
    Ok(())
}

#[actix::test]
async fn a_supervisor_tells_of_an_output_only_once_it_is_committed() -> Result<()> {
    let supervisor = DocumentSupervisor::new(DocumentStore::in_memory()).start();
    let (subscriber, mut changes) = probe::<Changed>();
    supervisor.send(SubscribeToOutputs::new(subscriber)).await?;
    drop(supervisor.send(StageBatch::new([version(30)])).await??);
    let batch = supervisor.send(StageBatch::new([version(20), version(10), version(10)])).await??;
    assert_eq!(batch.outputs().count(), 2);
    assert_eq!(supervisor.send(Lookup::new("u")).await??, None);
    assert!(changes.is_empty());

    batch.commit().await?;
    for pub_date in [20, 10] {
        let changed = changes.recv().await.unwrap();
        let document = &changed.output().document;
        assert_eq!((document.text(), document.pub_date()), ("text 20", pub_date));
    }
    assert_eq!(supervisor.send(Lookup::new("u")).await??.unwrap().pub_date(), 10);
    Ok(())
}

#[actix::test]
async fn a_storage_actor_goes_by_the_tests_clock_and_tells_of_a_finished_job() -> Result<()> {
    let time = ManualClock::new();
    let storage = StorageActor::in_memory(time.clock()).start();
    let (subscriber, mut finished) = probe::<Finished>();
    storage.send(SubscribeToFinished::new(subscriber)).await?;
    let id = storage.send(Submit::new(NewJob::new("payload"))).await??.id;
    time.advance(Duration::from_secs(3600));
    storage.send(Cancel::new(id)).await??;

    assert_eq!(finished.recv().await.unwrap().id(), id);
    assert_eq!(storage.send(GetStatus::new(id)).await??, Some(Status::Cancelled));
    let job = storage.send(GetJob::new(id)).await??.unwrap();
    assert_eq!(job.finished_at, Some(job.created_at + 3_600_000));
    Ok(())
}

#[actix::test]
async fn a_scheduler_actor_starts_a_delayed_job_when_the_clock_says_and_retries_it() -> Result<()> {
    let (time, (workers, mut runs)) = (ManualClock::new(), probe::<Run>());
    let storage = StorageActor::in_memory(time.clock()).start();
    let scheduler = SchedulerActor::new(storage.clone(), workers, 1, time.clock()).start();
    let day = Duration::from_secs(86_400);
    let id = storage.send(Submit::new(NewJob::new("tomorrow").delay(day))).await??.id;
    assert_eq!(scheduler.send(GetStats::default()).await??.busy, 0);
    assert!(runs.is_empty());

    time.advance(day);
    let first = runs.recv().await.unwrap();
    assert_eq!((first.payload(), first.context().id()), (&b"tomorrow"[..], id));
    first.finish(Err(ProcessError::transient_for("busy", Duration::from_secs(60))), Duration::ZERO);
    while storage.send(GetStatus::new(id)).await?? != Some(Status::Queued) {}

    time.advance(day);
    let second = runs.recv().await.unwrap();
    assert_eq!(second.context().attempt(), 2);
    second.finish(Ok("done".into()), Duration::ZERO);
    assert_eq!(scheduler.send(Drain::within(day)).await??, 0);
    assert_eq!(storage.send(GetStatus::new(id)).await??, Some(Status::Succeeded("done".into())));
    Ok(())
}

#[actix::test]
async fn a_worker_runs_a_processor_with_a_context_that_the_test_has_built() {
    let processor = with_context(|payload, context| match context.attempt() {
        _ if context.is_cancelled() => Err("cancelled".into()),
        1 => Err(ProcessError::unavailable_for("warming up", Duration::from_secs(5))),
        _ => Ok(payload.to_vec()),
    });
    let worker = ProcessorWorker::new(processor, Clock::default());
    let worker = SyncArbiter::start(1, move || worker.clone());
    let (reply, mut returns) = probe::<Returned>();
    let mut run = async |context: JobContext| {
        worker.do_send(Run::new("payload", context, reply.clone()));
        returns.recv().await.unwrap()
    };

    let returned = run(JobContext::new(Id::max())).await;
    let error = returned.outcome().unwrap_err();
    assert_eq!(returned.id(), Id::max());
    assert_eq!((error.kind(), error.message()), (ProcessErrorKind::Unavailable, "warming up"));
    assert_eq!(error.delay(), Some(Duration::from_secs(5)));
    assert_eq!(run(JobContext::new(Id::max()).with_attempt(2)).await.outcome().unwrap(), b"payload");

    let cancelled = JobContext::new(Id::max());
    cancelled.cancel();
    assert_eq!(run(cancelled).await.outcome().unwrap_err().kind(), ProcessErrorKind::Final);
}

#[actix::test]
async fn documents_take_updates_as_messages_and_tell_of_outputs() -> Result<()> {
    let documents = Documents::builder().in_memory().await?;
    let (subscriber, mut changes) = probe::<Changed>();
    documents.subscribe(subscriber);
    let updates = documents.recipient();
    drop(documents);

    let folded = updates.send(Update::new(version(10))).await??.unwrap();
    assert_eq!(changes.recv().await.unwrap().output().document, folded);
    assert_eq!(updates.send(Update::new(version(10))).await??, None);
    assert!(matches!(updates.send(Update::new(Document::new("", 1, ""))).await?, Err(Error::Invalid(_))));
    assert!(changes.is_empty());
    Ok(())
}

#[actix::test]
async fn a_scheduler_takes_jobs_as_messages_and_tells_of_their_end() -> Result<()> {
    let scheduler = Scheduler::new(echo, 1, MemoryStorage::new()).await?;
    let (subscriber, mut finished) = probe::<Finished>();
    scheduler.subscribe(subscriber);
    let id = scheduler.recipient().send(Submit::new(NewJob::new("payload"))).await??.id;
    assert_eq!(finished.recv().await.unwrap().id(), id);
    assert_eq!(scheduler.status(id).await?, Some(Status::Succeeded("payload".into())));
    Ok(())
}
