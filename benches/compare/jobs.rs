//! Jobs from submission to stored result, with an fsync before each acknowledgement.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use actix_web::{App, HttpServer};
use docfold::http::Api;
use docfold::jobs::{JobRecord, PostgresJobs, Scheduler, SledJobs, Storage};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::report::{Better, Report};
use crate::support::postgres::POSTGRES;
use crate::support::process::{Finished, Running, Sandbox};
use crate::support::{eventually, free_ports};
use crate::{Plan, peer};

const SUBMITTERS: u64 = 64;
const PAYLOAD: [u8; 128] = [b'x'; 128];

pub fn compare(plan: &Plan, report: &mut Report) {
    // Each count gives its contender some seconds of work, and divides among the submitters.
    let jobs = |hundreds: u64| hundreds * SUBMITTERS * if plan.quick { 25 } else { 100 };
    let system = actix_rt::System::new();
    for threads in [4, 64] {
        let [embedded, http, postgres] =
            ["embedded", "over HTTP", "on PostgreSQL"].map(|way| format!("jobs/s {way}, {threads} threads"));
        for _ in 0..plan.runs {
            let sled = async |over_http| {
                let data = tempfile::tempdir().unwrap();
                ours(SledJobs::open(&data).await.unwrap(), threads, jobs(16), over_http).await
            };
            report.sample(&embedded, "docfold", system.block_on(sled(false)));
            report.sample(&embedded, "BullMQ", bullmq(threads, jobs(3)));
            report.sample(&http, "docfold", system.block_on(sled(true)));
            let database = POSTGRES.database();
            report.sample(
                &embedded,
                "River",
                theirs(&["river", &format!("{}?sslmode=disable", database.0)], threads, jobs(2)),
            );
            let url = format!("{}?sslmode=disable", POSTGRES.database().0);
            report.sample(
                &postgres,
                "docfold",
                system.block_on(async {
                    ours(PostgresJobs::connect(&url).await.unwrap(), threads, jobs(2), false).await
                }),
            );
        }
        let [bullmq, river] = ["BullMQ", "River"].map(|name| (name, report.median(&embedded, name)));
        let (faster, rate) = if bullmq.1 > river.1 { bullmq } else { river };
        for (measure, (peer, theirs)) in
            [(&embedded, (faster, rate)), (&http, (faster, rate)), (&postgres, river)]
        {
            report.row(measure, peer, theirs, Better::Higher);
        }
    }
    let measure = "% of worker time in 10 ms jobs";
    (0..plan.runs).for_each(|_| report.sample(measure, "docfold", system.block_on(worker_use())));
    report.row(measure, "all of it", 100.0, Better::Higher);
}

/// A peer checks its own results, and prints its seconds.
fn theirs(arguments: &[&str], threads: usize, jobs: u64) -> f64 {
    jobs as f64
        / Finished::of(peer(arguments).args([jobs.to_string(), threads.to_string()]))
            .ok()
            .trim()
            .parse::<f64>()
            .unwrap()
}

fn bullmq(threads: usize, jobs: u64) -> f64 {
    let (directory, [port]) = (Sandbox::new(), free_ports());
    let mut redis = Command::new("redis-server");
    redis.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--appendonly",
        "yes",
        "--appendfsync",
        "always",
        "--save",
        "",
    ]);
    let _redis = Running::start(redis.args(["--logfile", "log"]).current_dir(directory.path("")));
    eventually("Redis is up", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    theirs(&["bullmq", &port.to_string()], threads, jobs)
}

async fn until_succeeded(scheduler: &Scheduler, jobs: u64) {
    while scheduler.stats().await.unwrap().succeeded < jobs {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn ours(storage: impl Storage<JobRecord>, threads: usize, jobs: u64, over_http: bool) -> f64 {
    let calls = Arc::new(AtomicU64::new(0));
    let counter = calls.clone();
    let nothing = move |payload: &[u8]| {
        counter.fetch_add((payload == PAYLOAD).into(), Relaxed);
        Ok::<_, String>(Vec::new())
    };
    let scheduler = Scheduler::new(nothing, threads, storage).await.unwrap();
    let (api, [port]) = (Api::builder().scheduler(scheduler.clone()).build(), free_ports());
    let server = HttpServer::new(move || App::new().service(api.scope("")))
        .disable_signals()
        .bind(("127.0.0.1", port))
        .unwrap()
        .run();
    let handle = server.handle();
    actix_rt::spawn(server);

    let started = Instant::now();
    let submit = async || {
        if over_http {
            return post(port, jobs / SUBMITTERS).await;
        }
        for _ in 0..jobs / SUBMITTERS {
            scheduler.queue(PAYLOAD.to_vec()).await.unwrap();
        }
    };
    join_all((0..SUBMITTERS).map(|_| submit())).await;
    until_succeeded(&scheduler, jobs).await;
    let rate = jobs as f64 / started.elapsed().as_secs_f64();
    assert_eq!((calls.load(Relaxed), scheduler.stats().await.unwrap().succeeded), (jobs, jobs));
    handle.stop(false).await;
    scheduler.drain(Duration::ZERO).await.unwrap();
    rate
}

/// One connection, one request at a time. It is written by hand to leave the two cores to the server.
async fn post(port: u16, jobs: u64) {
    let head =
        format!("POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", PAYLOAD.len());
    let (request, mut answer) = ([head.as_bytes(), &PAYLOAD].concat(), Vec::new());
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    for _ in 0..jobs {
        stream.write_all(&request).await.unwrap();
        answer.clear();
        while !answer.ends_with(b"}") {
            assert!(stream.read_buf(&mut answer).await.unwrap() > 0);
        }
        assert!(answer.starts_with(b"HTTP/1.1 202"));
    }
}

/// From the resume to the last stored result, so the start and the end count against it.
async fn worker_use() -> f64 {
    const THREADS: u64 = 4;
    const JOBS: u64 = 1600;
    let (data, busy) = (tempfile::tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let counter = busy.clone();
    let sleep = move |_: &[u8]| {
        let started = Instant::now();
        std::thread::sleep(Duration::from_millis(10));
        counter.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
        Ok::<_, String>(Vec::new())
    };
    let scheduler =
        Scheduler::new(sleep, THREADS as usize, SledJobs::open(&data).await.unwrap()).await.unwrap();
    scheduler.pause().await.unwrap();
    futures::future::try_join_all((0..JOBS).map(|_| scheduler.queue(PAYLOAD.to_vec()))).await.unwrap();
    let started = Instant::now();
    scheduler.resume().await.unwrap();
    until_succeeded(&scheduler, JOBS).await;
    100.0 * busy.load(Relaxed) as f64 / (THREADS * started.elapsed().as_micros() as u64) as f64
}
