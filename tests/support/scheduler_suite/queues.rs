//! Named queues, rates and events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use docfold::adapters::jobs::ChangeJobs;
use docfold::documents::{Selection, Sink};
use docfold::jobs::{Id, JobState, NewJob, ProcessError, Queue, Scheduler, Status, Sweep, with_context};
use docfold::{Document, Documents, Error};
use parking_lot::Mutex;

use super::run;
use crate::support::jobs::{Gate, Place, all_events, echo, find, state, succeeded};

#[test]
fn a_paused_full_slow_or_unavailable_queue_holds_up_no_other() {
    run(async |place| {
        let mut gate = Gate::new();
        let down = with_context(|_, _| Err(ProcessError::unavailable("down")));
        let builder = Scheduler::builder()
            .processor(echo, 1)
            .with_queue("slow", Queue::new().processor(gate.processor(), 2).max_queued(3))
            .with_queue("down", Queue::new().processor(down, 1))
            .with_queue("paused", Queue::new().processor(echo, 1));
        let scheduler = builder.start(place.open().await).await.unwrap();
        let [slow, down, paused] = ["slow", "down", "paused"].map(|name| scheduler.in_queue(name).unwrap());
        paused.pause().await.unwrap();
        let held = paused.submit(NewJob::new("held").priority(9)).await.unwrap().id;
        down.queue("refused").await.unwrap();
        slow.submit_all([NewJob::new("1"), NewJob::new("2")]).await.unwrap();
        let calls = [gate.next().await, gate.next().await];
        assert_eq!(calls[0].context.queue(), "slow");
        slow.submit_all(vec![NewJob::new("waits"); 3]).await.unwrap();
        assert!(matches!(slow.queue("too many").await, Err(Error::Overloaded(_))));

        for _ in 0..20 {
            assert_eq!(scheduler.wait(scheduler.queue("free").await.unwrap()).await, succeeded("free"));
        }
        assert_eq!((gate.most_at_once(), state(&scheduler, held).await), (2, JobState::Queued));
        let (own, others) = (scheduler.stats().await.unwrap(), slow.stats().await.unwrap());
        assert_eq!((own.succeeded, own.queued, own.paused, own.unavailable), (20, 0, false, None));
        assert_eq!((others.succeeded, others.queued, others.running, others.threads), (0, 3, 2, 2));
        paused.resume().await.unwrap();
        assert_eq!(scheduler.wait(held).await, succeeded("held"));
    });
}

#[test]
fn keys_lists_and_sweeps_are_per_queue_and_outlive_a_restart() {
    run(async |place| {
        let start = async || {
            let builder = Scheduler::builder().with_queue("other", Queue::new());
            builder.start(place.open().await).await.unwrap()
        };
        let scheduler = start().await;
        let other = scheduler.in_queue("other").unwrap();
        let refusal = scheduler.in_queue("others").err().unwrap().to_string();
        assert!(refusal.contains("default, other"), "{refusal}");
        let job =
            |payload: &'static str, version| NewJob::new(payload).key("k", version).idempotency_key("once");
        let first = scheduler.submit(job("a", 7)).await.unwrap();
        let second = other.submit(job("b", 3)).await.unwrap();
        assert!(first.added && second.added);
        drop(other);
        scheduler.drain(Duration::ZERO).await.unwrap();

        let scheduler = start().await;
        let other = scheduler.in_queue("other").unwrap();
        assert_eq!(other.submit(job("b", 3)).await.unwrap().id, second.id);
        assert_eq!(other.latest("k").await.unwrap().unwrap().id, second.id);
        let listed = async |queue: &Scheduler, criteria: &[&str]| -> Vec<Id> {
            queue.list(&find(criteria), None, 9).await.unwrap().jobs.iter().map(|job| job.id).collect()
        };
        assert_eq!(listed(&scheduler, &[]).await, [first.id]);
        assert_eq!(listed(&other, &["key = k"]).await, [second.id]);
        assert_eq!(listed(&other, &["queue != none", "status = queued"]).await, [second.id, first.id]);
        assert!(scheduler.list(&find(&["queue = none"]), None, 9).await.is_err());

        assert_eq!(other.sweep(Sweep::cancel(JobState::Queued)).await.unwrap().done, 1);
        assert_eq!(state(&scheduler, first.id).await, JobState::Queued);
        let again = scheduler.retry(second.id).await.unwrap().unwrap();
        assert_eq!(scheduler.job(again).await.unwrap().unwrap().queue(), "other");
    });
}

#[test]
fn a_rate_bounds_starts_and_waiting_for_it_is_no_attempt() {
    run(async |place| {
        let starts = Arc::new(Mutex::new(Vec::new()));
        let record = starts.clone();
        let flaky = with_context(move |payload, context| {
            record.lock().push(Instant::now());
            if payload == b"flaky" && context.attempt() == 1 {
                Err(ProcessError::transient("500"))
            } else {
                Ok(Vec::new())
            }
        });
        let builder = Scheduler::builder().processor(flaky, 8).rate("20/s".parse().unwrap());
        let scheduler = builder.start(place.open().await).await.unwrap();
        let began = Instant::now();
        let payloads = ["flaky"; 2].into_iter().chain(["fine"; 18]);
        let mut attempts = 0;
        for accepted in scheduler.submit_all(payloads.map(NewJob::new)).await.unwrap() {
            assert_eq!(scheduler.wait(accepted.id).await, succeeded(""));
            assert_eq!(scheduler.stats().await.unwrap().unavailable, None);
            attempts += scheduler.job(accepted.id).await.unwrap().unwrap().attempts;
        }
        assert_eq!((attempts, starts.lock().len()), (22, 22));
        for (earlier, start) in (0..).zip(starts.lock().iter()) {
            assert!(
                *start - began + Duration::from_millis(2) >= Duration::from_millis(50) * earlier,
                "start {earlier}"
            );
        }
    });
}

#[test]
fn following_the_events_gives_each_end_once() {
    run(async |place| {
        let judge = |payload: &[u8]| if payload == b"bad" { Err("bad") } else { Ok(Vec::new()) };
        let builder = Scheduler::builder().processor(judge, 4).with_queue("idle", Queue::new());
        let scheduler = builder.start(place.open().await).await.unwrap();
        let idle = scheduler.in_queue("idle").unwrap();
        let follow = async {
            let (mut events, mut cursor) = (Vec::new(), None);
            while events.len() < 203 {
                let page = scheduler.wait_for_events(cursor, 50).await.unwrap();
                cursor = Some(page.next);
                events.extend(page.events);
            }
            events
        };
        let work = async {
            let replaced =
                idle.submit_all([1, 2].map(|version| NewJob::new("").key("k", version))).await.unwrap();
            idle.cancel(replaced[1].id).await.unwrap();
            let bad = scheduler.queue("bad").await.unwrap();
            scheduler.submit_all(vec![NewJob::new("good"); 200]).await.unwrap();
            (replaced[0].id, bad)
        };
        let (events, (replaced, bad)) = tokio::join!(follow, work);
        assert_eq!(events.iter().map(|event| event.id).collect::<HashSet<_>>().len(), 203);
        let of = |id| events.iter().find(|event| event.id == id).unwrap();
        assert_eq!((of(bad).status, of(bad).queue(), of(bad).version), (JobState::Failed, "default", None));
        let replaced = of(replaced);
        assert_eq!((replaced.status, replaced.queue()), (JobState::Cancelled, "idle"));
        assert_eq!((replaced.key.as_deref(), replaced.version), (Some("k"), Some(1)));

        scheduler.pause().await.unwrap();
        scheduler.retry(bad).await.unwrap();
        let (again, end) = all_events(&scheduler, None).await;
        assert_eq!(again, events);
        assert!(matches!(scheduler.events(Some(end + 1), 1).await, Err(Error::Conflict(_))));
    });
}

#[test]
fn one_change_feeds_several_queues_and_a_purge_reaches_all() {
    run(async |place| {
        let builder = Scheduler::builder().with_queue("index", Queue::new().processor(echo, 1));
        let scheduler = builder.with_queue("embed", Queue::new()).start(place.open().await).await.unwrap();
        let [index, embed] = ["index", "embed"].map(|name| scheduler.in_queue(name).unwrap());
        let mut jobs = ChangeJobs::new(index.clone()).meta(true).and(ChangeJobs::new(embed.clone()));
        let documents = Documents::builder().in_memory().await.unwrap();
        for update in
            [Document::new("u", 1, "secret"), Document::new("u", 2, "secret").with_meta("title", "t")]
        {
            let batch = documents.stage([update]).await.unwrap();
            jobs.publish(batch.outputs().cloned().collect()).await.unwrap();
            batch.commit().await.unwrap();
        }
        let latest = async |queue: &Scheduler| queue.latest("u").await.unwrap();
        let (indexed, embedded) = (latest(&index).await.unwrap(), latest(&embed).await.unwrap());
        assert_eq!((indexed.version, embedded.version, latest(&scheduler).await), (2, 1, None));
        assert!(matches!(index.wait(indexed.id).await, Ok(Some(Status::Succeeded(_)))));

        ChangeJobs::new(scheduler.clone())
            .reprocess(&documents, "default", Selection::prefix(""), 0)
            .await
            .unwrap();
        let reprocessed = latest(&scheduler).await.unwrap();
        documents.purge(Selection::urls(["u"]), &mut jobs).await.unwrap();
        for job in [indexed, embedded, reprocessed] {
            let record = scheduler.record(job.id).await.unwrap().unwrap();
            assert!(record.job.purged && record.payload.is_empty(), "{}", job.queue());
        }
        assert_eq!(latest(&embed).await.unwrap().generation, 1);
    });
}
