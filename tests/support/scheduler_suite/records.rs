//! Keys, limits, lists, retries and exports.

use std::time::Duration;

use docfold::Error;
use docfold::jobs::{JobState, MemoryStorage, NewJob, Queue, Scheduler, Status};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::run;
use crate::support::jobs::{Gate, Place, echo, find, state, succeeded, with_default};

#[test]
fn an_idempotency_key_names_one_job() {
    run(async |place| {
        let scheduler = Scheduler::new(echo, 1, place.open().await).await.unwrap();
        let submit = |payload| scheduler.submit(NewJob::new(payload).idempotency_key("k"));
        let answers = try_join_all((0..20).map(|_| submit("same"))).await.unwrap();
        assert!(answers.iter().all(|answer| answer.id == answers[0].id));
        assert_eq!(answers.iter().filter(|answer| answer.added).count(), 1);
        assert!(matches!(submit("other").await, Err(Error::Conflict(_))));
    });
}

#[test]
fn versions_of_a_key_replace_each_other_and_never_overlap() {
    run(async |place| {
        let mut gate = Gate::new();
        let scheduler = gate.scheduler(2, &place).await;
        let submit = async |version: u64| {
            scheduler.submit(NewJob::new(version.to_string()).key("k\0", version)).await.unwrap()
        };
        let first = submit(1).await.id;
        let running = gate.next().await;
        let (second, last) = (submit(2).await.id, submit(u64::MAX).await.id);
        let replaced = scheduler.job(second).await.unwrap().unwrap();
        assert_eq!((replaced.status, replaced.successor), (JobState::Cancelled, Some(last)));
        for stale in [submit(3).await, submit(u64::MAX).await] {
            assert_eq!((stale.id, stale.added), (last, false));
        }

        // Cancelled, the first still holds the key until its processor returns.
        scheduler.cancel(first).await.unwrap();
        scheduler.queue("other").await.unwrap();
        assert_eq!(gate.next().await.payload, "other");
        assert_eq!(state(&scheduler, last).await, JobState::Queued);
        drop(running);
        assert_eq!(gate.next().await.context.id(), last);
        assert_eq!(scheduler.latest("k\0").await.unwrap().unwrap().id, last);
    });
}

#[test]
fn limits_are_named() {
    run(async |place| {
        assert!(matches!(Scheduler::new(echo, 0, MemoryStorage::new()).await, Err(Error::Invalid(_))));
        let builder = with_default(
            Queue::new().processor(echo, 1).max_queued(2).max_payload_bytes(9).max_result_bytes(4),
        );
        let scheduler = builder.start(place.open().await).await.unwrap();
        scheduler.pause().await.unwrap();
        let ids = [scheduler.queue("five!").await.unwrap(), scheduler.queue("four").await.unwrap()];
        assert!(
            matches!(scheduler.queue("").await, Err(Error::Overloaded(message)) if message.contains("max-queued-jobs"))
        );
        assert!(
            matches!(scheduler.queue("ten bytes!").await, Err(Error::TooLarge(message)) if message.contains("max-payload-size"))
        );
        assert!(matches!(scheduler.submit(NewJob::new("").label("a b", "")).await, Err(Error::Invalid(_))));
        scheduler.resume().await.unwrap();
        assert!(
            matches!(scheduler.wait(ids[0]).await, Ok(Some(Status::Failed(error))) if error.contains("max-result-size"))
        );
        assert_eq!(scheduler.wait(ids[1]).await, succeeded("four"));
    });
}

#[test]
fn lists_filter_and_page() {
    run(async |place| {
        let scheduler = Scheduler::builder().start(place.open().await).await.unwrap();
        let new = |n: i32| NewJob::new("").priority(n).label("third", (n % 3).to_string());
        for n in 0..700 {
            let id = scheduler.submit(new(n)).await.unwrap().id;
            if n == 3 {
                scheduler.cancel(id).await.unwrap();
            }
        }
        let priorities = async |criteria: &[&str], limit| {
            let (mut found, mut cursor) = (Vec::new(), None);
            loop {
                let page = scheduler.list(&find(criteria), cursor, limit).await.unwrap();
                assert!(page.jobs.len() == limit || page.next.is_none());
                found.extend(page.jobs.iter().map(|job| job.priority));
                cursor = page.next;
                if cursor.is_none() {
                    return found;
                }
            }
        };
        assert_eq!(priorities(&[], 350).await, (0..700).rev().collect::<Vec<_>>());
        assert_eq!(priorities(&["status = cancelled"], 1).await, [3]);
        assert_eq!(priorities(&["status = queued", "label.third = 0", "priority < 10"], 2).await, [9, 6, 0]);
        assert_eq!(priorities(&["priority <= 1"], 5).await, [1, 0]);
    });
}

#[test]
fn a_retry_is_a_new_job() {
    run(async |place| {
        let mut gate = Gate::new();
        let scheduler = gate.scheduler(1, &place).await;
        let first = scheduler.submit(NewJob::new("payload").key("k", 5).label("a", "b")).await.unwrap().id;
        let call = gate.next().await;
        assert!(matches!(scheduler.retry(first).await, Err(Error::Conflict(_))));
        drop(call);
        scheduler.wait(first).await.unwrap();
        let second = scheduler.retry(first).await.unwrap().unwrap();
        assert_eq!(gate.next().await.payload, "payload");
        assert!(
            scheduler
                .latest("k")
                .await
                .unwrap()
                .is_some_and(|job| job.id == second && job.labels["a"] == "b")
        );
        assert!(matches!(scheduler.retry(first).await, Err(Error::Conflict(_))));
    });
}

#[test]
fn an_export_imports_with_its_ids() {
    run(async |place| {
        let mut gate = Gate::new();
        let source = Scheduler::new(gate.processor(), 1, MemoryStorage::new()).await.unwrap();
        let done = source.submit(NewJob::new("done").key("k", 1).idempotency_key("shared")).await.unwrap().id;
        gate.next().await;
        for payload in ["running", "next", "last"] {
            source.queue(payload).await.unwrap();
        }
        let _running = gate.next().await;
        let records: Vec<_> = source.export().try_collect().await.unwrap();

        let target = gate.scheduler(1, &place).await;
        target.pause().await.unwrap();
        let own =
            || target.submit(NewJob::new("own").idempotency_key("shared").delay(Duration::from_secs(999)));
        let first_owner = own().await.unwrap().id;
        for expected in [true, false] {
            for record in &records {
                assert_eq!(target.import(record.clone()).await, Ok(expected));
            }
        }
        assert_eq!(target.status(done).await, succeeded("done"));
        assert_eq!(own().await.unwrap().id, first_owner);
        assert!(!target.submit(NewJob::new("stale").key("k", 1)).await.unwrap().added);
        target.queue("new").await.unwrap();
        target.resume().await.unwrap();
        for expected in ["running", "next", "last", "new"] {
            assert_eq!(gate.next().await.payload, expected);
        }
    });
}
