//! What purging, repairing and reprocessing pages does to their jobs, checked against every storage.

use std::time::Duration;

use docfold::adapters::jobs::ChangeJobs;
use docfold::documents::{Delivery, ImportOptions, Selection, Source};
use docfold::jobs::{JobState, NewJob};
use docfold::{Document, Documents, Result, async_trait};
use futures::TryStreamExt;

use super::jobs::{Gate, Place};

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

pub async fn a_purge_empties_a_pages_jobs_and_cancels_the_running_one(place: impl Place) {
    let (mut gate, documents) = (Gate::new(), Documents::builder().in_memory().await.unwrap());
    let scheduler = gate.scheduler(1, &place).await;
    let mut jobs = ChangeJobs::new(scheduler.clone());
    let other = scheduler.submit(NewJob::new("other").key("v", 1)).await.unwrap().id;
    gate.next().await;
    fold(&documents, &mut jobs, version(1, &format!("secret {}", super::noise(9000)))).await;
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
}

pub async fn a_repair_outranks_a_pinned_version_and_a_reprocessing_hides_no_update(place: impl Place) {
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

    // A store that is behind stands for a reprocessing that has read the page before the update.
    let behind = Documents::builder().in_memory().await.unwrap();
    behind.process(Document::new("u", 5000, "pinned")).await.unwrap();
    jobs.reprocess(&behind, "default", Selection::prefix(""), -1).await.unwrap();
    let stats = scheduler.stats().await.unwrap();
    assert_eq!((stats.queued, stats.stale_changes), (0, 1));

    jobs.reprocess(&documents, "default", Selection::prefix(""), -1).await.unwrap();
    assert_eq!(scheduler.latest("u").await.unwrap().unwrap().priority, -1);
    drop(running);
    assert!(gate.next().await.payload.contains("newer"));
}
