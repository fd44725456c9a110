//! When jobs start, and how they end.

use std::time::Duration;

use docfold::Error;
use docfold::jobs::{Id, JobState, NewJob, Queue, Scheduler, Status, with_context};
use futures::future::try_join_all;

use super::run;
use crate::support::jobs::{Gate, Place, echo, state, succeeded, with_default};

#[test]
fn live_calls_reach_threads_and_never_pass_it() {
    run(async |place| {
        let mut gate = Gate::new();
        let scheduler = gate.scheduler(3, &place).await;
        let doomed = scheduler.submit(NewJob::new("a").timeout(Duration::from_millis(20))).await.unwrap().id;
        let (cancelled, _) = (scheduler.queue("b").await.unwrap(), scheduler.queue("c").await.unwrap());
        let held = [gate.next().await, gate.next().await, gate.next().await];
        assert_eq!(scheduler.status(cancelled).await, Ok(Some(Status::Running)));
        scheduler.cancel(cancelled).await.unwrap();
        assert!(
            matches!(scheduler.wait(doomed).await, Ok(Some(Status::Failed(error))) if error.contains("timed out"))
        );
        for call in held.iter().filter(|call| call.payload != "c") {
            call.context.cancelled().await;
        }

        // Every worker is still inside the processor, which ignores all that.
        let load = try_join_all((0..200).map(|_| scheduler.queue("load"))).await.unwrap();
        assert_eq!(scheduler.status(load[0]).await, Ok(Some(Status::Queued)));
        let stats = scheduler.stats().await.unwrap();
        assert_eq!(
            (stats.busy, stats.running, stats.queued, stats.failed, stats.cancelled),
            (3, 1, 200, 1, 1)
        );
        drop(held);
        for _ in &load {
            gate.next().await;
        }
        assert_eq!(gate.most_at_once(), 3);
        assert_eq!(scheduler.status(cancelled).await, Ok(Some(Status::Cancelled)));
    });
}

#[test]
fn jobs_start_by_priority_and_then_in_order() {
    run(async |place| {
        let mut gate = Gate::new();
        let scheduler = gate.scheduler(1, &place).await;
        scheduler.pause().await.unwrap();
        for (payload, priority) in
            [("low", i32::MIN), ("1", 0), ("2", 0), ("high", i32::MAX), ("3", 0), ("4", 0)]
        {
            scheduler.submit(NewJob::new(payload).priority(priority)).await.unwrap();
        }
        assert!(scheduler.stats().await.is_ok_and(|stats| stats.paused && stats.queued == 6));
        scheduler.resume().await.unwrap();
        for expected in ["high", "1"] {
            assert_eq!(gate.next().await.payload, expected);
        }
        // By now the rest may be reserved, and a late arrival must still overtake them.
        let second = gate.next().await;
        scheduler.stats().await.unwrap();
        scheduler.submit(NewJob::new("late").priority(1)).await.unwrap();
        drop(second);
        for expected in ["late", "3", "4", "low"] {
            assert_eq!(gate.next().await.payload, expected);
        }
    });
}

#[test]
fn a_race_to_finish_has_one_winner() {
    run(async |place| {
        let processor = |payload: &[u8]| {
            std::thread::sleep(Duration::from_millis(u64::from(payload[0]) * u64::from(payload[1])));
            echo(payload)
        };
        let scheduler = &Scheduler::new(processor, 8, place.open().await).await.unwrap();
        // The processor, the timeout and the cancellation each take a few ticks, of so many milliseconds.
        let race = async |n: u8, tick: u8| {
            let ticks = |count: u8| Duration::from_millis(u64::from(count) * u64::from(tick));
            let id = scheduler.submit(NewJob::new(vec![n % 7, tick]).timeout(ticks(3))).await?.id;
            let cancel = async {
                tokio::time::sleep(ticks(n % 11)).await;
                scheduler.cancel(id).await
            };
            let (waited, cancelled) = tokio::try_join!(scheduler.wait(id), cancel)?;
            Ok::<_, Error>((waited, cancelled.unwrap()))
        };
        let (mut seen, mut never_won) =
            (Vec::new(), vec![JobState::Succeeded, JobState::Failed, JobState::Cancelled]);
        // A slow machine needs longer ticks before the processor and the timeout have a chance.
        for tick in [1, 4, 16, 64, 255] {
            for round in 0..20 {
                seen.extend(try_join_all((0..8).map(|n| race(round * 8 + n, tick))).await.unwrap());
            }
            never_won.retain(|state| seen.iter().all(|(_, job)| job.status != *state));
            if never_won.is_empty() {
                break;
            }
        }
        assert_eq!(never_won, []);
        for (waited, cancelled) in seen {
            assert_eq!(scheduler.status(cancelled.id).await, Ok(waited));
            assert_eq!(scheduler.job(cancelled.id).await, Ok(Some(cancelled)));
        }
    });
}

#[test]
fn finished_and_waiting_jobs_outlive_a_restart() {
    run(async |place| {
        let mut gate = Gate::new();
        let first = gate.scheduler(1, &place).await;
        let large: String = std::iter::repeat_with(fastrand::alphanumeric).take(300_000).collect();
        let done = first.submit(NewJob::new(large.clone()).idempotency_key("once")).await.unwrap().id;
        gate.next().await;
        let [cancelled, waiting] =
            [first.queue("cancelled").await.unwrap(), first.queue("waiting").await.unwrap()];
        let running = gate.next().await;
        first.cancel(cancelled).await.unwrap();
        let (drained, ()) = tokio::join!(first.drain(Duration::MAX), async { drop(running) });
        assert_eq!((drained, first.queue("").await), (Ok(0), Err(Error::Stopping)));

        let second = gate.scheduler(1, &place).await;
        assert_eq!(gate.next().await.context.id(), waiting);
        assert!(second.status(done).await == succeeded(&large));
        assert_eq!(second.status(cancelled).await, Ok(Some(Status::Cancelled)));
        assert_eq!(second.submit(NewJob::new(large).idempotency_key("once")).await.unwrap().id, done);
        assert_eq!(second.wait(Id::nil()).await, Ok(None));
    });
}

#[test]
fn a_delayed_job_starts_with_no_other_traffic() {
    run(async |place| {
        let scheduler = Scheduler::new(echo, 1, place.open().await).await.unwrap();
        let never = scheduler.submit(NewJob::new("").delay(Duration::MAX)).await.unwrap().id;
        let soon = scheduler.submit(NewJob::new("soon").delay(Duration::from_millis(300))).await.unwrap().id;
        assert_eq!(scheduler.wait(soon).await, succeeded("soon"));
        let job = scheduler.job(soon).await.unwrap().unwrap();
        assert!(job.started_at.unwrap() >= job.created_at + 300);
        assert_eq!(state(&scheduler, never).await, JobState::Queued);
    });
}

#[test]
fn a_drain_hands_back_what_misses_its_deadline() {
    run(async |place| {
        let mut gate = Gate::new();
        let first = gate.scheduler(1, &place).await;
        let id = first.queue("slow").await.unwrap();
        let stuck = gate.next().await;
        let (drained, waited) = tokio::join!(first.drain(Duration::from_millis(10)), first.wait(id));
        assert_eq!((drained, waited, stuck.context.is_cancelled()), (Ok(1), Err(Error::Stopping), true));

        let second = with_default(Queue::new().processor(echo, 1).max_crashes(1))
            .start(place.open().await)
            .await
            .unwrap();
        assert_eq!(second.wait(id).await, succeeded("slow"));
    });
}

#[test]
fn a_job_that_replaces_another_takes_its_place_in_line() {
    run(async |place| {
        let mut gate = Gate::new();
        let scheduler = gate.scheduler(1, &place).await;
        scheduler.pause().await.unwrap();
        scheduler.queue("ahead").await.unwrap();
        for version in 1..=3 {
            scheduler
                .submit(NewJob::new(format!("version {version}")).key("busy page", version))
                .await
                .unwrap();
            scheduler.queue("behind").await.unwrap();
        }
        scheduler.resume().await.unwrap();
        for payload in ["ahead", "version 3", "behind"] {
            assert_eq!(gate.next().await.payload, payload);
        }
    });
}

/// A fast processor has jobs claimed ahead of it. Those must not start once it has been slow for a while.
#[test]
fn jobs_that_were_claimed_ahead_give_way() {
    run(async |place| {
        let mut gate = Gate::new();
        let gated = gate.processor();
        let fast_until_told = with_context(move |payload, context| match payload {
            b"fast" => Ok(Vec::new()),
            _ => docfold::jobs::Processor::process(&gated, payload, context),
        });
        let scheduler = Scheduler::new(fast_until_told, 1, place.open().await).await.unwrap();
        scheduler.pause().await.unwrap();
        let payloads = ["fast"; 50].into_iter().chain(["slow", "cancelled", "last"]);
        let accepted = scheduler.submit_all(payloads.map(NewJob::new)).await.unwrap();
        scheduler.resume().await.unwrap();
        let slow = gate.next().await;
        scheduler.cancel(accepted[51].id).await.unwrap();
        while scheduler.stats().await.unwrap().running > 1 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        scheduler.submit(NewJob::new("urgent").priority(1)).await.unwrap();
        drop(slow);
        assert_eq!(gate.next().await.payload, "urgent");
        let last = gate.next().await;
        assert_eq!((last.payload.as_str(), last.context.attempt()), ("last", 1));
    });
}
