use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::*;
use crate::jobs::embedded::messages::{Claim, CountJobs, GetJob, GetStatus, Settle, Submit};
use crate::jobs::rules::Verdict;
use crate::jobs::rules::claim::Demand;
use crate::model::{Id, NewJob, QueueName, Status};
use crate::storage::Faulty;
use crate::support::runtime::start_ordered;

/// An actor each of whose syncs announces itself, and then waits to be told how it ends.
fn gated() -> (Addr<StorageActor>, mpsc::UnboundedReceiver<()>, std::sync::mpsc::Sender<Result<()>>) {
    let ((begin, begun), (end, ending)) = (mpsc::unbounded_channel(), std::sync::mpsc::channel());
    let ending = Mutex::new(ending);
    let kv = Faulty::new(move |operation, _| match operation {
        "sync" => begin.send(()).ok().and_then(|()| ending.lock().recv().ok()).unwrap_or(Ok(())),
        _ => Ok(()),
    });
    let jobs = NodeJobs::new(JobStore::open(kv).unwrap(), Clock::default());
    (start_ordered(StorageActor::new(jobs, None)), begun, end)
}

fn submit() -> Submit {
    Submit::new(NewJob::new(""))
}

#[actix::test]
async fn one_sync_answers_all_that_arrived_during_the_last() {
    let (storage, mut begun, end) = gated();
    let mut first = Box::pin(storage.send(submit()));
    begun.recv().await.unwrap();
    let others: Vec<_> = (0..50).map(|_| storage.send(submit())).collect();
    assert_eq!(storage.send(GetJob(Id::nil())).await.unwrap(), Ok(None));
    assert!(first.as_mut().now_or_never().is_none());
    end.send(Ok(())).and_then(|()| end.send(Ok(()))).unwrap();
    futures::future::try_join_all(others).await.unwrap();
    assert_eq!(begun.len(), 1);
}

#[actix::test]
async fn nobody_sees_a_final_status_whose_sync_fails() {
    let (storage, mut begun, end) = gated();
    end.send(Ok(())).and_then(|()| end.send(Ok(()))).unwrap();
    let id = storage.send(submit()).await.unwrap().unwrap().id;
    let claims = storage
        .send(Claim(QueueName::default(), Demand { at_once: 1, ..Demand::default() }))
        .await
        .unwrap()
        .unwrap();
    claims.jobs[0].ticket.start(Clock::default().now());
    assert_eq!(storage.send(GetStatus(id)).await.unwrap(), Ok(Some(Status::Running)));
    storage.do_send(Settle(id, Verdict::Failed("bad".into())));
    for _ in 0..3 {
        begun.recv().await.unwrap();
    }
    let mut status = Box::pin(storage.send(GetStatus(id)));
    assert_eq!(storage.send(GetJob(Id::nil())).await.unwrap(), Ok(None));
    assert!(status.as_mut().now_or_never().is_none());
    end.send(Err(Error::Storage("disk".into()))).unwrap();
    assert_eq!(status.await.unwrap(), Err(Error::Storage("disk".into())));
    assert!(storage.send(submit()).await.unwrap().is_err());
}

#[actix::test]
async fn a_write_is_made_although_its_sender_has_left() {
    let storage = StorageActor::in_memory(Clock::default()).start();
    storage.do_send(Unskippable(submit(), tokio::sync::oneshot::channel().0));
    assert_eq!(storage.send(CountJobs(QueueName::default())).await.unwrap().unwrap().queued, 1);
}
