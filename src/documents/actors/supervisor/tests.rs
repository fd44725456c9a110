use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures::FutureExt;

use super::*;

fn start(store: DocumentStore) -> Addr<DocumentSupervisor> {
    let shards = (0..3).map(|_| start_ordered(Shard::new(store.clone(), 0, Arc::default()))).collect();
    start_ordered(DocumentSupervisor::over(shards, store, false, None, Instruments::default()))
}

fn batch_of(urls: &[&str]) -> StageBatch {
    StageBatch::new(urls.iter().map(|url| Document::new(*url, 1, "text")))
}

async fn stage(supervisor: &Addr<DocumentSupervisor>, urls: &[&str]) -> Result<StagedBatch> {
    supervisor.send(batch_of(urls)).await.unwrap()
}

async fn known(supervisor: &Addr<DocumentSupervisor>, url: &str) -> bool {
    supervisor.send(Lookup(url.into())).await.unwrap().unwrap().is_some()
}

#[actix::test]
async fn outcomes_come_back_in_the_order_of_the_updates() {
    let urls = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let batch = stage(&start(DocumentStore::in_memory()), &urls).await.unwrap();
    assert!(batch.outcomes().iter().map(|outcome| outcome.output().unwrap().document.url()).eq(urls));
}

#[actix::test]
async fn batches_wait_for_earlier_ones_and_share_their_fsync() {
    let syncs = Arc::new(AtomicUsize::new(0));
    let counter = syncs.clone();
    let supervisor = start(DocumentStore::faulty(move |operation, _| {
        counter.fetch_add((operation == "sync").into(), SeqCst);
        Ok(())
    }));
    let first = stage(&supervisor, &["a"]).await.unwrap();
    let mut second = Box::pin(stage(&supervisor, &["b"]).await.unwrap().commit());
    assert!(!known(&supervisor, "b").await);
    assert!(second.as_mut().now_or_never().is_none());
    first.commit().await.unwrap();
    second.await.unwrap();
    assert_eq!(syncs.load(SeqCst), 1);
}

#[actix::test]
async fn a_rollback_fails_every_later_batch_and_no_earlier_one() {
    let supervisor = start(DocumentStore::in_memory());
    let earlier = stage(&supervisor, &["a"]).await.unwrap();
    let dropped = stage(&supervisor, &["b"]).await.unwrap();
    let waiting = stage(&supervisor, &["b"]).await.unwrap().commit();
    let later = stage(&supervisor, &["c"]).await.unwrap();
    drop(dropped);
    assert_eq!(waiting.await, Err(Error::RolledBack));
    assert_eq!(later.commit().await, Err(Error::RolledBack));
    earlier.commit().await.unwrap();
    assert!(
        known(&supervisor, "a").await && !known(&supervisor, "b").await && !known(&supervisor, "c").await
    );
}

#[actix::test]
async fn a_caller_stages_on_after_its_own_rollback_and_not_after_anothers() {
    let (supervisor, flag) = (start(DocumentStore::in_memory()), RollbackFlag::default());
    let stage_ours = async || {
        supervisor.send(StageBatch { rolled_back: Some(flag.clone()), ..batch_of(&["ours"]) }).await.unwrap()
    };
    let theirs = stage(&supervisor, &["theirs"]).await.unwrap();
    drop(stage_ours().await.unwrap());
    let _taken_along = stage_ours().await.unwrap();
    drop(theirs);
    assert_eq!(stage_ours().await.err(), Some(Error::RolledBack));
}

#[actix::test]
async fn a_panic_fails_its_own_batch_and_nothing_else() {
    let panics = AtomicUsize::new(0);
    let supervisor = start(DocumentStore::faulty(move |_, key| {
        assert!(key != b"dbad" || panics.fetch_add(1, SeqCst) > 0, "boom");
        Ok(())
    }));
    stage(&supervisor, &["kept"]).await.unwrap().commit().await.unwrap();
    let error = stage(&supervisor, &["beside", "bad"]).await.err().unwrap();
    assert_eq!(error, Error::Panicked("the actor of \"bad\" panicked: boom".into()));
    let batch = stage(&supervisor, &["kept", "beside", "bad"]).await.unwrap();
    assert!(batch.outcomes().iter().map(|outcome| outcome.output().is_some()).eq([false, true, true]));
    batch.commit().await.unwrap();
}

#[actix::test]
async fn after_a_failed_fsync_no_update_passes_for_a_duplicate() {
    let failure = || Error::Storage("disk".into());
    let hook = move |operation: &str, _: &[u8]| if operation == "sync" { Err(failure()) } else { Ok(()) };
    let supervisor = start(DocumentStore::faulty(hook));
    assert_eq!(stage(&supervisor, &["a"]).await.unwrap().commit().await, Err(failure()));
    assert_eq!(stage(&supervisor, &["a"]).await.err(), Some(failure()));
}
