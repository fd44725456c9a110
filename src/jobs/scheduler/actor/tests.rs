use tokio::sync::mpsc::UnboundedReceiver;

use super::drain::{DRAIN_GRACE, Drain};
use super::*;
use crate::jobs::ProcessError;
use crate::jobs::clock::ManualClock;
use crate::jobs::embedded::messages::{GetStatus, Submit};
use crate::model::{NewJob, Status};
use crate::support::probe::probe;

/// A scheduler of one thread, whose worker is the test.
struct Bench {
    time: ManualClock,
    storage: Addr<StorageActor>,
    scheduler: Addr<SchedulerActor>,
    runs: UnboundedReceiver<Run>,
}

impl Bench {
    fn new() -> Self {
        let (time, (workers, runs)) = (ManualClock::new(), probe());
        let storage = StorageActor::in_memory(time.clock()).start();
        let scheduler = SchedulerActor::new(storage.clone(), workers, 1, time.clock()).start();
        Self { time, storage, scheduler, runs }
    }

    async fn submit(&self, job: NewJob) -> Id {
        self.storage.send(Submit::new(job)).await.unwrap().unwrap().id
    }

    async fn stats(&self) -> Stats {
        self.scheduler.send(GetStats).await.unwrap().unwrap()
    }

    async fn status(&self, id: Id) -> Status {
        self.storage.send(GetStatus(id)).await.unwrap().unwrap().unwrap()
    }
}

#[actix::test]
async fn a_timed_out_job_fails_and_keeps_its_worker_until_it_returns() {
    let mut bench = Bench::new();
    let slow = bench.submit(NewJob::new("slow").timeout(Duration::from_secs(60))).await;
    bench.submit(NewJob::new("next")).await;
    let run = bench.runs.recv().await.unwrap();
    bench.time.advance(Duration::from_secs(59));
    assert_eq!(bench.status(slow).await, Status::Running);

    bench.time.advance(Duration::from_secs(1));
    run.context().cancelled().await;
    let timed_out = Status::Failed("it timed out after 60s".into());
    assert_eq!(bench.status(slow).await, timed_out);
    assert!(bench.stats().await.busy == 1 && bench.runs.is_empty());

    run.finish(Ok("too late".into()), Duration::from_secs(61));
    assert_eq!(bench.runs.recv().await.unwrap().payload(), b"next");
    assert_eq!(bench.status(slow).await, timed_out);
}

#[actix::test]
async fn an_outage_holds_the_queue_until_the_next_probe() {
    let mut bench = Bench::new();
    bench.submit(NewJob::new("first")).await;
    bench.runs.recv().await.unwrap().finish(Err(ProcessError::unavailable("down")), Duration::ZERO);
    bench.submit(NewJob::new("second")).await;
    assert_eq!(bench.stats().await.unavailable.as_deref(), Some("down"));
    assert!(bench.runs.is_empty());

    bench.time.advance(Duration::from_secs(1));
    let probe = bench.runs.recv().await.unwrap();
    assert_eq!(probe.payload(), b"second");
    probe.finish(Ok(Vec::new()), Duration::ZERO);
    assert_eq!(bench.runs.recv().await.unwrap().context().attempt(), 2);
}

#[actix::test]
async fn a_drain_hands_back_a_job_that_ignores_its_deadline() {
    let mut bench = Bench::new();
    let id = bench.submit(NewJob::new("stuck")).await;
    let run = bench.runs.recv().await.unwrap();
    let drained = bench.scheduler.send(Drain::within(Duration::from_secs(10)));
    assert_eq!(bench.stats().await.busy, 1);
    bench.time.advance(Duration::from_secs(10));
    run.context().cancelled().await;
    bench.time.advance(DRAIN_GRACE);
    assert_eq!(drained.await.unwrap(), Ok(1));
    assert_eq!(bench.status(id).await, Status::Queued);
}

#[actix::test]
async fn a_probe_that_times_out_does_not_end_an_outage() {
    let mut bench = Bench::new();
    bench.submit(NewJob::new("").timeout(Duration::from_secs(60))).await;
    bench.runs.recv().await.unwrap().finish(Err(ProcessError::unavailable("down")), Duration::ZERO);
    assert!(bench.stats().await.unavailable.is_some());
    bench.time.advance(Duration::from_secs(3600));
    let probe = bench.runs.recv().await.unwrap();
    bench.time.advance(Duration::from_secs(60));
    probe.context().cancelled().await;
    probe.finish(Err("it was stopped".into()), Duration::from_secs(60));
    assert_eq!(bench.stats().await.unavailable.as_deref(), Some("down"));
}

#[actix::test]
async fn a_drain_does_not_count_a_job_that_has_timed_out_as_queued_again() {
    let mut bench = Bench::new();
    bench.submit(NewJob::new("").timeout(Duration::from_secs(1))).await;
    let run = bench.runs.recv().await.unwrap();
    bench.time.advance(Duration::from_secs(1));
    run.context().cancelled().await;
    let drained = bench.scheduler.send(Drain::within(Duration::ZERO));
    assert_eq!(bench.stats().await.busy, 1);
    bench.time.advance(DRAIN_GRACE);
    assert_eq!(drained.await.unwrap(), Ok(0));
}

#[actix::test]
async fn workers_that_all_stay_busy_are_named() {
    let mut bench = Bench::new();
    let id = bench.submit(NewJob::new("")).await;
    let run = bench.runs.recv().await.unwrap();
    bench.time.advance(Duration::from_secs(119));
    assert!(bench.stats().await.stuck.is_empty());
    bench.time.advance(Duration::from_secs(1));
    assert_eq!(bench.stats().await.stuck, [id]);
    run.finish(Ok(Vec::new()), Duration::ZERO);
    assert!(bench.stats().await.stuck.is_empty());
}

#[actix::test]
async fn a_lone_job_outlasts_a_day_of_faults() {
    let mut bench = Bench::new();
    let id = bench.submit(NewJob::new("")).await;
    for _ in 0..24 * 60 {
        bench.runs.recv().await.unwrap().finish(Err(ProcessError::transient("500")), Duration::ZERO);
        while bench.status(id).await == Status::Running {}
        assert_eq!(bench.status(id).await, Status::Queued);
        bench.time.advance(Duration::from_secs(60));
    }
}
