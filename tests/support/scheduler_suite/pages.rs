//! What purging, repairing and reprocessing pages does to their jobs.

use std::time::Duration;

use docfold::adapters::jobs::{ChangeJobs, IndexContents, MismatchKind, PageState};
use docfold::documents::{Delivery, ImportOptions, Selection, Source, UrlRange};
use docfold::jobs::{JobState, NewJob};
use docfold::{Document, Documents, Result, async_trait};
use futures::TryStreamExt;

use super::run;
use crate::support::jobs::Gate;
use crate::support::noise;

struct Once(Option<Delivery>);

#[async_trait]
impl Source for Once {
    async fn receive(&mut self) -> Result<Option<Delivery>> {
        Ok(self.0.take())
    }
}

fn version(time: u64, text: &str) -> Delivery {
    Delivery::new(vec![Document::new("u", time, text)])
}

async fn fold(documents: &Documents, jobs: &mut ChangeJobs, delivery: Delivery) {
    documents.pump(&mut Once(Some(delivery)), jobs).await.unwrap();
}

#[test]
fn a_purge_empties_a_pages_jobs_and_cancels_the_running_one() {
    run(async |place| {
        let (mut gate, documents) = (Gate::new(), Documents::builder().in_memory().await.unwrap());
        let scheduler = gate.scheduler(1, &place).await;
        let mut jobs = ChangeJobs::new(scheduler.clone());
        let other = scheduler.submit(NewJob::new("other").key("v", 1)).await.unwrap().id;
        gate.next().await;
        fold(&documents, &mut jobs, version(1, &format!("secret {}", noise(9000)))).await;
        gate.next().await;
        fold(&documents, &mut jobs, version(2, "secret")).await;
        let running = gate.next().await;
        fold(&documents, &mut jobs, version(3, "secret, and waiting")).await;

        assert_eq!(documents.purge(Selection::urls(["u"]), &mut jobs).await.unwrap().matched, 1);
        running.context.cancelled().await;
        drop(running);
        assert!(gate.next().await.payload.contains(r#""Deleted":true,"Generation":1,"Blocked":true"#));
        scheduler.drain(Duration::from_secs(60)).await.unwrap();

        let scheduler = gate.scheduler(1, &place).await;
        let records: Vec<_> = scheduler.export().try_collect().await.unwrap();
        let purged: Vec<_> = records.iter().filter(|record| record.job.purged).collect();
        let ends: Vec<_> = purged.iter().map(|record| record.job.status).collect();
        assert_eq!(ends, [JobState::Cancelled, JobState::Cancelled, JobState::Succeeded]);
        assert!(purged.iter().all(|record| record.payload.is_empty() && record.result.is_none()));
        assert_eq!(scheduler.record(other).await.unwrap().unwrap().result.unwrap(), "other");
    });
}

#[test]
fn a_repair_outranks_a_pinned_version_and_a_reprocessing_waits_behind_live_work() {
    run(async |place| {
        let (mut gate, documents) = (Gate::new(), Documents::builder().in_memory().await.unwrap());
        let scheduler = gate.scheduler(1, &place).await;
        let mut jobs = ChangeJobs::new(scheduler.clone());
        fold(&documents, &mut jobs, version(5000, "pinned")).await;
        gate.next().await;
        fold(&documents, &mut jobs, version(5, "repaired").with_options(ImportOptions::default().replace()))
            .await;
        assert!(gate.next().await.payload.contains("repaired"));
        fold(&documents, &mut jobs, version(6, "newer")).await;
        let running = gate.next().await;
        assert!(running.payload.contains("newer"));

        jobs.reprocess(&documents, "default", Selection::prefix(""), -1).await.unwrap();
        assert_eq!(scheduler.latest("u").await.unwrap().unwrap().priority, -1);
        drop(running);
        assert!(gate.next().await.payload.contains("newer"));
    });
}

#[test]
fn a_program_that_follows_its_documents_can_explain_wait_and_verify() {
    run(async |place| {
        let (mut gate, documents) = (Gate::new(), Documents::builder().in_memory().await.unwrap());
        let scheduler = gate.scheduler(1, &place).await;
        let deliveries = ChangeJobs::new(scheduler.clone()).follow(&documents).await.unwrap();
        let state = async || deliveries.explain("u").await.unwrap().unwrap().queues["default"].state;

        drop(documents.stage([Document::new("u", 9, "rolled back")]).await.unwrap());
        documents.process(Document::new("u", 1, "text")).await.unwrap();
        let running = gate.next().await;
        assert!(running.payload.contains(r#""Text":"text""#));
        assert_eq!((state().await, scheduler.stats().await.unwrap().pages.pending), (PageState::Pending, 1));
        assert_eq!(
            deliveries.out_of_step("default", UrlRange::default(), 9).await.unwrap().states,
            [PageState::Pending]
        );

        drop(running);
        assert_eq!(deliveries.wait(None).await.unwrap().failed, 0);
        assert_eq!((state().await, documents.live_pages()), (PageState::Current, 1));

        let mut contents = IndexContents::new(std::env::temp_dir()).unwrap();
        contents.add("u", [0; 32]).unwrap();
        let found: Vec<_> =
            deliveries.verify(contents, Some("default")).await.unwrap().try_collect().await.unwrap();
        assert!(found.len() == 1 && found[0].kind == MismatchKind::Stale);
        assert!(gate.next().await.payload.contains(r#""Text":"text""#));
    });
}

#[test]
fn outputs_that_a_program_publishes_by_hand_make_jobs_too() {
    run(async |place| {
        let (mut gate, documents) = (Gate::new(), Documents::builder().in_memory().await.unwrap());
        let mut jobs = ChangeJobs::new(gate.scheduler(1, &place).await);
        let batch =
            documents.stage([Document::new("u", 20, "new"), Document::new("u", 10, "old")]).await.unwrap();
        docfold::documents::Sink::publish(&mut jobs, batch.outputs().cloned().collect()).await.unwrap();
        assert!(gate.next().await.payload.contains(r#""Text":"new","FirstFetchTime":10"#));
    });
}
