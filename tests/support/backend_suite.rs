//! The promises that only a backend keeps. It is included as `scheduler_suite` is.

use std::time::Duration;

use docfold::jobs::{JobState, NewJob, Queue, Scheduler, Storage, Sweep};

use super::run;
use crate::support::PATIENCE;
use crate::support::jobs::{
    Place, all_events, counts, echo, fail, find, finish, state, succeeded, with_default,
};

#[test]
fn a_job_that_is_finished_through_the_storage_wakes_its_waiters() {
    run(async |place| {
        let storage = place.open().await;
        let scheduler = Scheduler::builder().start(storage.clone()).await.unwrap();
        let id = scheduler.queue("").await.unwrap();
        let finish = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let mut record = storage.get(id).await.unwrap().unwrap();
            (record.job.status, record.result) = (JobState::Succeeded, Some("by hand".into()));
            storage.store(record, Some(id)).await.unwrap();
        };
        let (waited, ()) = tokio::join!(tokio::time::timeout(PATIENCE, scheduler.wait(id)), finish);
        assert_eq!(waited, Ok(succeeded("by hand")));
    });
}

#[test]
fn finished_jobs_expire_and_free_their_keys() {
    run(async |place| {
        let scheduler = with_default(Queue::new().processor(echo, 1).retention(Duration::from_millis(100)))
            .start(place.open().await)
            .await
            .unwrap();
        let waiting = scheduler.submit(NewJob::new("").delay(Duration::MAX)).await.unwrap().id;
        let new = || NewJob::new("").idempotency_key("i").key("k", 1);
        let id = scheduler.submit(new()).await.unwrap().id;
        while scheduler.status(id).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert!(scheduler.stats().await.is_ok_and(|stats| (stats.queued, stats.succeeded) == (1, 0)));
        assert_eq!(state(&scheduler, waiting).await, JobState::Queued);
        assert!(scheduler.submit(new()).await.unwrap().added);
    });
}

#[test]
fn failed_jobs_outlast_the_others_until_they_are_deleted() {
    run(async |place| {
        let builder = with_default(
            Queue::new()
                .processor(fail, 4)
                .retention(Duration::from_millis(50))
                .failed_retention(Duration::from_secs(3600)),
        );
        let scheduler = builder.start(place.open().await).await.unwrap();
        let failed = finish(&scheduler, (0..300).map(|number| number.to_string())).await;
        let fine = finish(&scheduler, ["fine".into()].into_iter()).await[0];
        while scheduler.job(fine).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        scheduler.pause().await.unwrap();
        scheduler.retry(failed[1]).await.unwrap();
        assert_eq!(
            counts(&scheduler, Sweep::delete(JobState::Failed).matching(find(&["error != 0"]))).await,
            (299, 299)
        );
        let stats = scheduler.stats().await.unwrap();
        assert_eq!((stats.queued, stats.failed, stats.unretried), (1, 1, 1));
    });
}

#[test]
fn events_outlast_a_restart_and_a_deletion_until_they_expire() {
    run(async |place| {
        let scheduler = Scheduler::new(echo, 1, place.open().await).await.unwrap();
        let first = scheduler.queue("first").await.unwrap();
        let cursor = scheduler.wait_for_events(None, 9).await.unwrap().next;
        let second = scheduler.queue("second").await.unwrap();
        scheduler.wait(second).await.unwrap();
        assert_eq!(scheduler.sweep(Sweep::delete(JobState::Succeeded)).await.unwrap().done, 2);
        scheduler.drain(Duration::ZERO).await.unwrap();

        let scheduler = Scheduler::builder().start(place.open().await).await.unwrap();
        let ids = async |cursor| {
            all_events(&scheduler, cursor).await.0.iter().map(|event| event.id).collect::<Vec<_>>()
        };
        assert_eq!((ids(None).await, ids(Some(cursor)).await), (vec![first, second], vec![second]));
        scheduler.drain(Duration::ZERO).await.unwrap();

        let scheduler =
            with_default(Queue::new().retention(Duration::ZERO)).start(place.open().await).await.unwrap();
        while scheduler.events(Some(cursor), 9).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert!(scheduler.events(Some(cursor), 9).await.unwrap_err().to_string().contains("past retention"));
        assert_eq!(all_events(&scheduler, Some(cursor + 1)).await, (Vec::new(), cursor + 1));
    });
}
