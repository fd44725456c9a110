//! The scheduler's promises, checked against every storage.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use docfold::Error;
use docfold::jobs::{
    Id, JobRecord, JobState, NewJob, ProcessError, Scheduler, Status, Storage, with_context,
};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::jobs::{Gate, Place, echo, find, state, succeeded};

/// Declares one test for each promise. `$place` makes a fresh [`Place`].
#[macro_export]
macro_rules! scheduler_suite {
    ($place:expr) => {
        $crate::scheduler_suite!($place; scheduler_suite:
            live_calls_reach_threads_and_never_pass_it,
            jobs_start_by_priority_and_then_in_order,
            an_error_is_final_and_panics_cost_no_worker,
            a_race_to_finish_has_one_winner,
            finished_and_waiting_jobs_outlive_a_restart,
            a_delayed_job_starts_with_no_other_traffic,
            an_idempotency_key_names_one_job,
            versions_of_a_key_replace_each_other_and_never_overlap,
            an_outage_fails_no_job_and_a_hopeless_job_blocks_none,
            a_good_job_does_not_wait_behind_bad_payloads,
            faults_of_every_job_are_an_outage_and_cost_no_attempts,
            an_outage_is_probed_with_the_job_that_has_failed_least,
            a_crashing_processor_is_tried_three_times,
            a_drain_hands_back_what_misses_its_deadline,
            limits_are_named,
            lists_filter_and_page,
            a_retry_is_a_new_job,
            an_export_imports_with_its_ids
        );
        $crate::scheduler_suite!($place; many_jobs_suite:
            a_batch_is_taken_whole_and_in_order_or_not_at_all,
            a_sweep_retries_each_match_once_and_cancels_only_what_waits
        );
        $crate::scheduler_suite!($place; queues_suite:
            a_paused_full_slow_or_unavailable_queue_holds_up_no_other,
            keys_lists_and_sweeps_are_per_queue_and_outlive_a_restart,
            a_rate_bounds_starts_and_waiting_for_it_is_no_attempt,
            following_the_events_gives_each_end_once,
            one_change_feeds_several_queues_and_a_purge_reaches_all,
            jobs_that_were_claimed_ahead_give_way
        );
        $crate::scheduler_suite!($place; page_jobs_suite:
            a_purge_empties_a_pages_jobs_and_cancels_the_running_one,
            a_repair_outranks_a_pinned_version_and_a_reprocessing_hides_no_update
        );
    };
    ($place:expr; $suite:ident: $($name:ident),*) => {
        $(#[tokio::test]
        async fn $name() {
            let test = $crate::support::$suite::$name($place);
            tokio::time::timeout($crate::support::PATIENCE, test).await.expect("it hangs");
        })*
    };
}

pub async fn live_calls_reach_threads_and_never_pass_it(place: impl Place) {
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
    assert_eq!((stats.busy, stats.running, stats.queued, stats.failed, stats.cancelled), (3, 1, 200, 1, 1));
    drop(held);
    for _ in &load {
        gate.next().await;
    }
    assert_eq!(gate.most_at_once(), 3);
    assert_eq!(scheduler.status(cancelled).await, Ok(Some(Status::Cancelled)));
}

pub async fn jobs_start_by_priority_and_then_in_order(place: impl Place) {
    let mut gate = Gate::new();
    let scheduler = gate.scheduler(1, &place).await;
    scheduler.pause().await.unwrap();
    for (payload, priority) in [("low", i32::MIN), ("1", 0), ("2", 0), ("high", i32::MAX), ("3", 0), ("4", 0)]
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
}

pub async fn an_error_is_final_and_panics_cost_no_worker(place: impl Place) {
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
}

pub async fn a_race_to_finish_has_one_winner(place: impl Place) {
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
}

pub async fn finished_and_waiting_jobs_outlive_a_restart(place: impl Place) {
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
}

pub async fn a_delayed_job_starts_with_no_other_traffic(place: impl Place) {
    let scheduler = Scheduler::new(echo, 1, place.open().await).await.unwrap();
    let never = scheduler.submit(NewJob::new("").delay(Duration::MAX)).await.unwrap().id;
    let soon = scheduler.submit(NewJob::new("soon").delay(Duration::from_millis(300))).await.unwrap().id;
    assert_eq!(scheduler.wait(soon).await, succeeded("soon"));
    let job = scheduler.job(soon).await.unwrap().unwrap();
    assert!(job.started_at.unwrap() >= job.created_at + 300);
    assert_eq!(state(&scheduler, never).await, JobState::Queued);
}

pub async fn an_idempotency_key_names_one_job(place: impl Place) {
    let scheduler = Scheduler::new(echo, 1, place.open().await).await.unwrap();
    let submit = |payload| scheduler.submit(NewJob::new(payload).idempotency_key("k"));
    let answers = try_join_all((0..20).map(|_| submit("same"))).await.unwrap();
    assert!(answers.iter().all(|answer| answer.id == answers[0].id));
    assert_eq!(answers.iter().filter(|answer| answer.added).count(), 1);
    assert!(matches!(submit("other").await, Err(Error::Conflict(_))));
}

pub async fn versions_of_a_key_replace_each_other_and_never_overlap(place: impl Place) {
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
}

pub async fn an_outage_fails_no_job_and_a_hopeless_job_blocks_none(place: impl Place) {
    let calls = AtomicUsize::new(0);
    let processor =
        with_context(move |payload, _| match calls.fetch_add(1, SeqCst) < 5 || payload == b"hopeless" {
            true => Err(ProcessError::unavailable_for("down", Duration::ZERO)),
            false => Ok(Vec::new()),
        });
    let scheduler = Scheduler::builder()
        .processor(processor, 2)
        .max_unavailable(3)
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
}

pub async fn a_good_job_does_not_wait_behind_bad_payloads(place: impl Place) {
    let processor = with_context(|payload, _| match payload {
        b"bad" => Err(ProcessError::transient("500")),
        _ => Ok(Vec::new()),
    });
    let builder = Scheduler::builder().processor(processor, 1).max_attempts(2);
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
}

pub async fn faults_of_every_job_are_an_outage_and_cost_no_attempts(place: impl Place) {
    let broken = Arc::new(AtomicBool::new(true));
    let is_broken = broken.clone();
    let processor = with_context(move |_, _| match is_broken.load(SeqCst) {
        true => Err(ProcessError::transient("500")),
        false => Ok(Vec::new()),
    });
    let builder = Scheduler::builder().processor(processor, 2).max_attempts(2);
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
}

pub async fn an_outage_is_probed_with_the_job_that_has_failed_least(place: impl Place) {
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
}

/// For storages that a scheduler shares with other callers.
pub async fn a_job_that_is_finished_through_the_storage_wakes_its_waiters(
    storage: impl Storage<JobRecord> + Clone,
) {
    let scheduler = Scheduler::builder().start(storage.clone()).await.unwrap();
    let id = scheduler.queue("").await.unwrap();
    let finish = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut record = storage.get(id).await.unwrap().unwrap();
        (record.job.status, record.result) = (JobState::Succeeded, Some("by hand".into()));
        storage.store(record, Some(id)).await.unwrap();
    };
    let (waited, ()) = tokio::join!(tokio::time::timeout(super::PATIENCE, scheduler.wait(id)), finish);
    assert_eq!(waited, Ok(succeeded("by hand")));
}

pub async fn a_crashing_processor_is_tried_three_times(place: impl Place) {
    let processor =
        with_context(|_, context| Err(ProcessError::crashed(format!("attempt {}", context.attempt()))));
    let scheduler = Scheduler::new(processor, 2, place.open().await).await.unwrap();
    let status = scheduler.wait(scheduler.queue("").await.unwrap()).await;
    assert_eq!(status, Ok(Some(Status::Failed("it crashed 3 times (max-crashes): attempt 3".into()))));
}

pub async fn a_drain_hands_back_what_misses_its_deadline(place: impl Place) {
    let mut gate = Gate::new();
    let first = gate.scheduler(1, &place).await;
    let id = first.queue("slow").await.unwrap();
    let stuck = gate.next().await;
    let (drained, waited) = tokio::join!(first.drain(Duration::from_millis(10)), first.wait(id));
    assert_eq!((drained, waited, stuck.context.is_cancelled()), (Ok(1), Err(Error::Stopping), true));

    let second =
        Scheduler::builder().processor(echo, 1).max_crashes(1).start(place.open().await).await.unwrap();
    assert_eq!(second.wait(id).await, succeeded("slow"));
}

pub async fn limits_are_named(place: impl Place) {
    assert!(matches!(
        Scheduler::new(echo, 0, docfold::jobs::MemoryStorage::new()).await,
        Err(Error::Invalid(_))
    ));
    let builder =
        Scheduler::builder().processor(echo, 1).max_queued(2).max_payload_bytes(9).max_result_bytes(4);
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
}

pub async fn lists_filter_and_page(place: impl Place) {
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
}

pub async fn a_retry_is_a_new_job(place: impl Place) {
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
        scheduler.latest("k").await.unwrap().is_some_and(|job| job.id == second && job.labels["a"] == "b")
    );
    assert!(matches!(scheduler.retry(first).await, Err(Error::Conflict(_))));
}

pub async fn an_export_imports_with_its_ids(place: impl Place) {
    let mut gate = Gate::new();
    let source = Scheduler::new(gate.processor(), 1, docfold::jobs::MemoryStorage::new()).await.unwrap();
    let done = source.submit(NewJob::new("done").key("k", 1).idempotency_key("shared")).await.unwrap().id;
    gate.next().await;
    for payload in ["running", "next", "last"] {
        source.queue(payload).await.unwrap();
    }
    let _running = gate.next().await;
    let records: Vec<_> = source.export().try_collect().await.unwrap();

    let target = gate.scheduler(1, &place).await;
    target.pause().await.unwrap();
    let own = || target.submit(NewJob::new("own").idempotency_key("shared").delay(Duration::from_secs(999)));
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
}

/// For storages with retention.
pub async fn finished_jobs_expire_and_free_their_keys(place: impl Place) {
    let scheduler = Scheduler::builder()
        .processor(echo, 1)
        .retention(Duration::from_millis(100))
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
}
