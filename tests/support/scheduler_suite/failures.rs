//! Errors, crashes and outages of the processor.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use docfold::jobs::{NewJob, ProcessError, Queue, Scheduler, Status, with_context};
use futures::future::try_join_all;

use super::run;
use crate::support::jobs::{Place, succeeded, with_default};

#[test]
fn an_error_is_final_and_panics_cost_no_worker() {
    run(async |place| {
        let together = std::sync::Barrier::new(3);
        let processor = move |payload: &[u8]| match payload {
            b"panic" => panic!("boom"),
            b"bad" => Err("bad\0input"),
            _ => Ok(vec![together.wait().is_leader().into()]),
        };
        let scheduler = Scheduler::new(processor, 3, place.open().await).await.unwrap();
        for (payload, error) in
            [("bad", "bad\u{fffd}input")].into_iter().chain([("panic", "the processor panicked: boom"); 30])
        {
            let id = scheduler.queue(payload).await.unwrap();
            assert_eq!(scheduler.wait(id).await, Ok(Some(Status::Failed(error.into()))));
            assert_eq!(scheduler.job(id).await.unwrap().unwrap().attempts, 1);
        }
        for id in try_join_all((0..3).map(|_| scheduler.queue("all three at once"))).await.unwrap() {
            assert!(matches!(scheduler.wait(id).await, Ok(Some(Status::Succeeded(_)))));
        }
    });
}

#[test]
fn an_outage_fails_no_job_and_a_hopeless_job_blocks_none() {
    run(async |place| {
        let calls = AtomicUsize::new(0);
        let processor =
            with_context(move |payload, _| match calls.fetch_add(1, SeqCst) < 5 || payload == b"hopeless" {
                true => Err(ProcessError::unavailable_for("down", Duration::ZERO)),
                false => Ok(Vec::new()),
            });
        let scheduler = with_default(Queue::new().processor(processor, 2).max_unavailable(3))
            .start(place.open().await)
            .await
            .unwrap();
        scheduler.pause().await.unwrap();
        let hopeless = scheduler.queue("hopeless").await.unwrap();
        let backlog = try_join_all((0..20).map(|_| scheduler.queue(""))).await.unwrap();
        scheduler.resume().await.unwrap();
        for id in backlog {
            assert_eq!(scheduler.wait(id).await, succeeded(""));
        }
        assert!(
            matches!(scheduler.wait(hopeless).await, Ok(Some(Status::Failed(error))) if error.contains("unavailable 3 times"))
        );
        assert_eq!(scheduler.stats().await.unwrap().unavailable.unwrap(), "down");
    });
}

#[test]
fn a_good_job_does_not_wait_behind_bad_payloads() {
    run(async |place| {
        let processor = with_context(|payload, _| match payload {
            b"bad" => Err(ProcessError::transient("500")),
            _ => Ok(Vec::new()),
        });
        let builder = with_default(Queue::new().processor(processor, 1).max_attempts(2));
        let scheduler = builder.start(place.open().await).await.unwrap();
        scheduler.pause().await.unwrap();
        // Were each of these to cost one probe of an outage, the test would run out of time.
        let bad = try_join_all((0..60).map(|_| scheduler.queue("bad"))).await.unwrap();
        let good = scheduler.queue("good").await.unwrap();
        scheduler.resume().await.unwrap();
        assert_eq!(scheduler.wait(good).await, succeeded(""));
        for id in bad {
            let failed = Status::Failed("it failed 2 times (max-attempts): 500".into());
            assert_eq!(scheduler.wait(id).await, Ok(Some(failed)));
        }
        assert_eq!(scheduler.stats().await.unwrap().unavailable, None);
    });
}

#[test]
fn faults_of_every_job_are_an_outage_and_cost_no_attempts() {
    run(async |place| {
        let broken = Arc::new(AtomicBool::new(true));
        let is_broken = broken.clone();
        let processor = with_context(move |_, _| match is_broken.load(SeqCst) {
            true => Err(ProcessError::transient("500")),
            false => Ok(Vec::new()),
        });
        let builder = with_default(Queue::new().processor(processor, 2).max_attempts(2));
        let scheduler = builder.start(place.open().await).await.unwrap();
        scheduler.pause().await.unwrap();
        let ids = try_join_all((0..6).map(|_| scheduler.queue(""))).await.unwrap();
        scheduler.resume().await.unwrap();
        // By then several jobs have had as many attempts as would fail them.
        while scheduler.stats().await.is_ok_and(|stats| stats.processed < 10 && stats.failed == 0) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(scheduler.stats().await.unwrap().unavailable.as_deref(), Some("500"));
        broken.store(false, SeqCst);
        for id in ids {
            assert_eq!(scheduler.wait(id).await, succeeded(""));
        }
    });
}

#[test]
fn an_outage_is_probed_with_the_job_that_has_failed_least() {
    run(async |place| {
        let processor = with_context(|payload, _| match payload {
            b"hopeless" => Err(ProcessError::unavailable("down")),
            _ => Ok(Vec::new()),
        });
        let scheduler = Scheduler::new(processor, 1, place.open().await).await.unwrap();
        let hopeless = scheduler.submit(NewJob::new("hopeless").priority(1)).await.unwrap().id;
        let job = async || scheduler.job(hopeless).await.unwrap().unwrap();
        while job().await.error.is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        // Once its delay is over, it is first in the queue again.
        scheduler.pause().await.unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
        let attempts = job().await.attempts;
        let untried = scheduler.queue("untried").await.unwrap();
        scheduler.resume().await.unwrap();
        scheduler.wait(untried).await.unwrap();
        let (untried, hopeless) = (scheduler.job(untried).await.unwrap().unwrap(), job().await);
        assert!(hopeless.attempts == attempts || hopeless.started_at >= untried.started_at, "{hopeless:?}");
    });
}

#[test]
fn a_crashing_processor_is_tried_three_times() {
    run(async |place| {
        let processor =
            with_context(|_, context| Err(ProcessError::crashed(format!("attempt {}", context.attempt()))));
        let scheduler = Scheduler::new(processor, 2, place.open().await).await.unwrap();
        let status = scheduler.wait(scheduler.queue("").await.unwrap()).await;
        assert_eq!(status, Ok(Some(Status::Failed("it crashed 3 times (max-crashes): attempt 3".into()))));
    });
}
