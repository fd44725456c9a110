//! The embedding API of the document half.

use std::sync::{Arc, Mutex};

use docfold::documents::{Delivery, Output, Sink, Source};
use docfold::{Document, Documents, Error, Result, async_trait};
use futures::{FutureExt, TryStreamExt};

fn version(time: u64) -> Document {
    Document::new("u", time, format!("text {time}")).with_pub_date(time)
}

fn folded(first: u64, latest: u64) -> Option<Document> {
    Some(version(latest).with_pub_date(first).with_first_fetch_time(first))
}

async fn in_memory() -> Documents {
    Documents::builder().memory_budget(0).in_memory().await.unwrap()
}

#[actix::test]
async fn state_outlives_the_handle_and_a_retry_yields_nothing() {
    let data = tempfile::tempdir().unwrap();
    let documents = Documents::builder().open(&data).await.unwrap();
    assert_eq!(documents.process(version(20)).await, Ok(folded(20, 20)));
    documents.close().await.unwrap();
    assert_eq!(documents.process(version(30)).await, Err(Error::Stopping));

    let reopened = Documents::builder().open(&data).await.unwrap();
    assert_eq!(reopened.process(version(20)).await, Ok(None));
    assert_eq!(reopened.process(version(10).with_first_fetch_time(1)).await, Ok(folded(10, 20)));
    drop(reopened);
    assert_eq!(Documents::builder().open(&data).await.unwrap().get("u").await, Ok(folded(10, 20)));
}

#[test]
fn it_needs_no_particular_executor() {
    futures::executor::block_on(async {
        let documents = in_memory().await;
        documents.process(version(1)).await.unwrap();
        assert_eq!(documents.export().try_collect::<Vec<_>>().await, Ok(vec![version(1)]));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_on_one_url_see_each_state_once() {
    let documents = in_memory().await;
    let tasks = (0..400).map(|n| {
        let documents = documents.clone();
        tokio::spawn(async move {
            if n % 7 == 0 {
                drop(documents.stage([version(5000 + n)]).await);
            }
            documents.process(version(n * 37 % 100)).await.unwrap()
        })
    });
    let outputs = futures::future::try_join_all(tasks).await.unwrap();
    let mut ranges: Vec<_> =
        outputs.iter().flatten().map(|d| (d.fetch_time(), !d.first_fetch_time())).collect();
    ranges.sort_unstable();
    assert!(ranges.is_sorted_by(|a, b| a != b && a.1 <= b.1), "{ranges:?}");
    assert_eq!(documents.get("u").await, Ok(folded(0, 99)));
}

#[tokio::test]
async fn a_call_dropped_half_way_blocks_nothing_and_stores_all_or_nothing() {
    let documents = in_memory().await;
    documents.stage([version(50)]).now_or_never();
    documents.process(version(20)).now_or_never();
    documents.process(version(20)).await.unwrap();
    drop(documents.stage([version(30)]).await.unwrap().commit());
    assert_eq!(documents.process(version(10)).await, Ok(folded(10, 30)));
}

#[tokio::test]
async fn a_duplicate_of_a_batch_that_rolls_back_is_judged_again() {
    let documents = in_memory().await;
    let batch = documents.stage([version(1)]).await.unwrap();
    let mut duplicate = Box::pin(documents.process(version(1)));
    assert!(duplicate.as_mut().now_or_never().is_none());
    assert_eq!(documents.get("u").await, Ok(None));
    drop(batch);
    assert_eq!(duplicate.await, Ok(folded(1, 1)));
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_updates_and_still_answers() {
    let data = tempfile::tempdir().unwrap();
    let documents = Documents::builder().min_free_disk(u64::MAX).open(&data).await.unwrap();
    assert!(matches!(documents.process(version(1)).await, Err(Error::Overloaded(_))));
    assert_eq!(documents.get("u").await, Ok(None));
}

struct Queue {
    waiting: Vec<Document>,
    acknowledged: Arc<Mutex<Vec<u64>>>,
}

#[async_trait]
impl Source for Queue {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        let acknowledged = self.acknowledged.clone();
        Ok(self.waiting.pop().map(|update| {
            let time = update.fetch_time();
            Delivery::new(vec![update]).on_stored(async move {
                acknowledged.lock().unwrap().push(time);
                Ok(())
            })
        }))
    }
}

struct FailsAt(u64);

#[async_trait]
impl Sink for FailsAt {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        if outputs[0].document.fetch_time() == self.0 { Err(Error::Adapter("down".into())) } else { Ok(()) }
    }
}

#[tokio::test]
async fn what_a_sink_refuses_is_neither_stored_nor_acknowledged() {
    let documents = in_memory().await;
    let waiting = vec![version(4), version(3), version(2), Document::new("", 9, "invalid"), version(1)];
    let mut queue = Queue { waiting, acknowledged: Arc::default() };
    assert_eq!(documents.pump(&mut queue, &mut FailsAt(3)).await, Err(Error::Adapter("down".into())));
    assert_eq!(*queue.acknowledged.lock().unwrap(), [1, 9, 2]);
    assert_eq!(documents.get("u").await, Ok(folded(1, 2)));
    assert_eq!(documents.summary().rejected, 1);
}

struct Once(Option<Vec<Document>>);

#[async_trait]
impl Source for Once {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        Ok(self.0.take().map(Delivery::new))
    }
}

#[derive(Default)]
struct Sizes(Vec<usize>);

#[async_trait]
impl Sink for Sizes {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        self.0.push(outputs.len());
        Ok(())
    }
}

#[tokio::test]
async fn small_late_updates_of_large_texts_are_published_a_few_at_a_time() {
    let (documents, mut sizes) = (in_memory().await, Sizes::default());
    documents.process(Document::new("u", 999, "x".repeat(1 << 20))).await.unwrap();
    documents.pump(&mut Once(Some((0..100).rev().map(version).collect())), &mut sizes).await.unwrap();
    assert!(sizes.0.iter().sum::<usize>() == 100 && sizes.0.iter().all(|size| *size < 10), "{:?}", sizes.0);
}

#[actix::test]
async fn a_pump_outlives_another_callers_rollback() {
    struct Once(Option<Delivery>);

    #[async_trait]
    impl Source for Once {
        async fn receive(&mut self) -> Result<Option<Delivery>> {
            Ok(self.0.take())
        }
    }

    /// Drops the other caller's batch, which is earlier in the chain, at its first call.
    struct RollsBack(Option<docfold::documents::StagedBatch>, Vec<Output>);

    #[async_trait]
    impl Sink for RollsBack {
        async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
            self.0 = None;
            self.1 = outputs;
            Ok(())
        }
    }

    let documents = in_memory().await;
    let mut sink = RollsBack(Some(documents.stage([version(20)]).await.unwrap()), Vec::new());
    let mut source = Once(Some(Delivery::new(vec![version(10)])));
    assert_eq!(documents.pump(&mut source, &mut sink).await.unwrap().emitted, 1);
    assert_eq!(Some(&sink.1[0].document), folded(10, 10).as_ref());
    assert_eq!(documents.get("u").await, Ok(folded(10, 10)));
}
