//! Shows that a backlog costs disk and not memory or time, and that churn reuses that disk.
//!
//! `cargo bench --bench job_scale [-- JOBS]`

mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use docfold::jobs::{Id, Queue, Scheduler, SledJobs};
use futures::{StreamExt, TryStreamExt, stream};

/// As in the `docfold` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn nothing(_: &[u8]) -> Result<Vec<u8>, String> {
    Ok(Vec::new())
}

/// Queues incompressible jobs of 1 KiB, and returns a sample of their ids.
async fn fill(scheduler: &Scheduler, jobs: u64) -> Vec<Id> {
    let payload = || {
        let mut payload = vec![0; 1024];
        fastrand::fill(&mut payload);
        payload
    };
    let ids = stream::iter(0..jobs).map(|_| scheduler.queue(payload())).buffered(256);
    ids.try_filter(|_| std::future::ready(fastrand::u64(..jobs) < 500)).try_collect().await.unwrap()
}

async fn median_micros<T>(call: impl AsyncFn(usize) -> docfold::Result<T>) -> u128 {
    let mut times = Vec::new();
    for round in 0..300 {
        let started = Instant::now();
        call(round).await.unwrap();
        times.push(started.elapsed().as_micros());
    }
    times.sort_unstable();
    times[times.len() / 2]
}

async fn backlog(data: &Path, jobs: u64) {
    let scheduler = Scheduler::builder().start(SledJobs::open(data).await.unwrap()).await.unwrap();
    let ids = fill(&scheduler, jobs).await;
    let queued = ["status = queued".parse().unwrap()];
    let status = median_micros(async |round| scheduler.status(ids[round % ids.len()]).await).await;
    let again = median_micros(async |_| scheduler.status(ids[0]).await).await;
    let first_page = median_micros(async |_| scheduler.list(&queued, None, 50).await).await;
    let counts = median_micros(async |_| scheduler.stats().await).await;
    let page =
        median_micros(async |round| scheduler.list(&queued, Some(ids[round % ids.len()]), 50).await).await;
    assert_eq!(scheduler.stats().await.unwrap().queued, jobs);
    let (memory, disk) = (common::peak_mb(std::process::id()).unwrap(), common::disk_mb(data));
    println!(
        "{jobs} queued: peak {memory} MB, disk {disk} MB; µs for counts {counts}, first page of 50 {first_page}, \
 page at random {page}, status asked again {again}, status at random {status}"
    );
}

async fn resume(data: &Path) {
    let started = Instant::now();
    let scheduler = Scheduler::new(nothing, 4, SledJobs::open(data).await.unwrap()).await.unwrap();
    while scheduler.stats().await.unwrap().succeeded == 0 {}
    println!(
        "restart to first result: {:.1?}, peak {} MB",
        started.elapsed(),
        common::peak_mb(std::process::id()).unwrap()
    );
}

async fn churn(data: &Path) {
    let builder = Scheduler::builder()
        .with_queue("default", Queue::new().processor(nothing, 4).retention(Duration::from_secs(1)));
    let scheduler = builder.start(SledJobs::open(data).await.unwrap()).await.unwrap();
    print!("disk MB after each 100,000 jobs that are kept for 1 s:");
    for _ in 0..12 {
        for _ in 0..100 {
            let last = *fill(&scheduler, 1000).await.last().unwrap();
            scheduler.wait(last).await.unwrap();
        }
        print!(" {}", common::disk_mb(data));
    }
    println!();
}

/// Each step has a process to itself, so that its peak is its own and its end is unclean.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let jobs = common::size_argument().unwrap_or(1_000_000);
    if let (Ok(step), Ok(data)) = (std::env::var("STEP"), std::env::var("DATA")) {
        return match step.as_str() {
            "resume" => resume(data.as_ref()).await,
            "churn" => churn(data.as_ref()).await,
            jobs => backlog(data.as_ref(), jobs.parse().unwrap()).await,
        };
    }
    for steps in [vec!["1000"], vec![&jobs.to_string(), "resume"], vec!["churn"]] {
        let data = tempfile::tempdir().unwrap();
        for step in steps {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            assert!(child.env("STEP", step).env("DATA", data.path()).status().unwrap().success());
        }
    }
}
