//! Jobs from submission to stored result, with an fsync before each acknowledgement.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use actix_rt::SystemRunner;
use actix_web::{App, HttpServer};
use docfold::http::Api;
use docfold::jobs::{JobRecord, NewJob, PostgresJobs, Scheduler, SledJobs, Storage};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::contender::DOCFOLD;
use crate::report::{Better, Report};
use crate::support::postgres::POSTGRES;
use crate::support::process::{Finished, Running, Sandbox};
use crate::support::{eventually, free_ports};
use crate::{Plan, peer};

const SUBMITTERS: u64 = 64;
const PAYLOAD: [u8; 128] = [b'x'; 128];
/// Every contender submits this many jobs in one call when it submits in batches.
const BATCH: u64 = 100;

const BULLMQ: &str = "BullMQ";
const RIVER: &str = "River";
const GRAPHILE: &str = "Graphile Worker";
/// The samples of the peers are filed under this name, because each serves several ways to run docfold.
const OF_A_PEER: &str = "of a peer";

/// A way to run docfold.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Embedded,
    Http,
    Postgres,
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Http => "over HTTP",
            Self::Postgres => "on PostgreSQL",
        }
    }
}

/// The measurements that the command line asks for.
pub struct Selection {
    ways: Vec<Way>,
    batch_sizes: Vec<u64>,
    thread_counts: Vec<usize>,
    with_peers: bool,
    /// The use of worker time is measured only if no word narrows the selection.
    with_worker_use: bool,
}

impl Selection {
    pub fn of(arguments: &[String]) -> Self {
        let ways = [("embedded", Way::Embedded), ("http", Way::Http), ("postgres", Way::Postgres)];
        let batch_sizes = [("singly", 1), ("batches", BATCH)];
        let mut thread_counts: Vec<usize> = arguments
            .iter()
            .filter_map(|argument| argument.strip_prefix("threads="))
            .map(|count| count.parse().expect("threads= takes a number"))
            .collect();
        let all_threads = thread_counts.is_empty();
        if all_threads {
            thread_counts = vec![4, 64];
        }
        let chosen_ways = chosen(arguments, &ways);
        let chosen_sizes = chosen(arguments, &batch_sizes);
        Self {
            with_peers: !arguments.iter().any(|argument| argument == "alone"),
            with_worker_use: all_threads
                && chosen_ways.len() == ways.len()
                && chosen_sizes.len() == batch_sizes.len(),
            ways: chosen_ways,
            batch_sizes: chosen_sizes,
            thread_counts,
        }
    }
}

/// Returns the choices whose words are among the arguments, or all of them if none is.
fn chosen<T: Copy>(arguments: &[String], choices: &[(&str, T)]) -> Vec<T> {
    let given = |word: &str| arguments.iter().any(|argument| argument == word);
    let none_given = !choices.iter().any(|(word, _)| given(word));
    choices.iter().filter(|(word, _)| none_given || given(word)).map(|(_, choice)| *choice).collect()
}

/// The settings that all contenders share in one comparison.
#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    /// A size of 1 means that each job is submitted through the contender's call for a single job.
    batch: u64,
    quick: bool,
}

impl Load {
    fn measure(self, way: &str) -> String {
        let batches = if self.batch > 1 { " in batches" } else { "" };
        format!("jobs/s {way}{batches}, {} threads", self.threads)
    }

    /// Returns a count that gives a contender some seconds of work, and that divides both among the
    /// submitters and into batches.
    fn jobs(self, hundreds: u64) -> u64 {
        hundreds * SUBMITTERS * if self.quick { 25 } else { 100 }
    }

    /// All contenders on PostgreSQL get the same count, because the size of a table affects its speed.
    fn jobs_on_postgres(self) -> u64 {
        self.jobs(if self.batch > 1 { 4 } else { 2 })
    }
}

pub fn compare(plan: &Plan, selection: &Selection, report: &mut Report) {
    let system = actix_rt::System::new();
    for &batch in &selection.batch_sizes {
        // The client for HTTP sends only single jobs.
        let ways: Vec<Way> =
            selection.ways.iter().copied().filter(|&way| batch == 1 || way != Way::Http).collect();
        let peers: &[&str] = match ways[..] {
            _ if !selection.with_peers => &[],
            [] => &[],
            [Way::Postgres] => &[RIVER, GRAPHILE],
            _ => &[BULLMQ, RIVER, GRAPHILE],
        };
        for &threads in &selection.thread_counts {
            let load = Load { threads, batch, quick: plan.quick };
            for _ in 0..plan.runs {
                for &way in &ways {
                    report.sample(&load.measure(way.name()), DOCFOLD, docfold_rate(&system, way, load));
                }
                for &name in peers {
                    report.sample(&load.measure(OF_A_PEER), name, peer_rate(name, load));
                }
            }
            if selection.with_peers {
                for &way in &ways {
                    add_rows(report, way, load);
                }
            }
        }
    }
    if selection.with_worker_use {
        let measure = "% of worker time in 10 ms jobs";
        (0..plan.runs).for_each(|_| report.sample(measure, DOCFOLD, system.block_on(worker_use())));
        report.row(measure, "all of it", 100.0, Better::Higher);
    }
}

/// Compares one way to run docfold with the peers that a user would weigh it against.
fn add_rows(report: &mut Report, way: Way, load: Load) {
    let rate = |name| report.median(&load.measure(OF_A_PEER), name);
    let single = |name: &'static str| (name.to_owned(), rate(name));
    let best = |title: &str, names: &[&'static str]| {
        let name = names.iter().copied().max_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap();
        (format!("{title} ({name})"), rate(name))
    };
    let rows = match way {
        Way::Postgres => vec![single(RIVER), single(GRAPHILE), best("the faster", &[RIVER, GRAPHILE])],
        Way::Embedded if load.batch == 1 => vec![single(BULLMQ)],
        Way::Embedded | Way::Http => vec![best("the fastest", &[BULLMQ, RIVER, GRAPHILE])],
    };
    for (against, theirs) in rows {
        report.row(&load.measure(way.name()), &against, theirs, Better::Higher);
    }
}

/// Creates an empty database and returns its URL.
fn new_database() -> String {
    format!("{}?sslmode=disable", POSTGRES.database().0)
}

fn docfold_rate(system: &SystemRunner, way: Way, load: Load) -> f64 {
    system.block_on(async {
        if way == Way::Postgres {
            let storage = PostgresJobs::connect(&new_database()).await.unwrap();
            return ours(storage, way, load, load.jobs_on_postgres()).await;
        }
        let data = tempfile::tempdir().unwrap();
        ours(SledJobs::open(&data).await.unwrap(), way, load, load.jobs(16)).await
    })
}

fn peer_rate(name: &str, load: Load) -> f64 {
    match name {
        BULLMQ => bullmq(load, load.jobs(if load.batch > 1 { 4 } else { 3 })),
        RIVER => theirs(&["river", &new_database()], load, load.jobs_on_postgres()),
        GRAPHILE => theirs(&["graphile", &new_database()], load, load.jobs_on_postgres()),
        _ => unreachable!("{name} is not a peer"),
    }
}

/// A peer checks its own results, and prints its seconds.
fn theirs(arguments: &[&str], load: Load, jobs: u64) -> f64 {
    let numbers = [jobs.to_string(), load.threads.to_string(), load.batch.to_string()];
    let seconds: f64 = Finished::of(peer(arguments).args(numbers)).ok().trim().parse().unwrap();
    jobs as f64 / seconds
}

fn bullmq(load: Load, jobs: u64) -> f64 {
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
    theirs(&["bullmq", &port.to_string()], load, jobs)
}

async fn until_succeeded(scheduler: &Scheduler, jobs: u64) {
    while scheduler.stats().await.unwrap().succeeded < jobs {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn ours(storage: impl Storage<JobRecord>, way: Way, load: Load, jobs: u64) -> f64 {
    let calls = Arc::new(AtomicU64::new(0));
    let counter = calls.clone();
    let nothing = move |payload: &[u8]| {
        counter.fetch_add((payload == PAYLOAD).into(), Relaxed);
        Ok::<_, String>(Vec::new())
    };
    let scheduler = Scheduler::new(nothing, load.threads, storage).await.unwrap();
    let (api, [port]) = (Api::builder().scheduler(scheduler.clone()).build(), free_ports());
    let server = HttpServer::new(move || App::new().service(api.scope("")))
        .disable_signals()
        .bind(("127.0.0.1", port))
        .unwrap()
        .run();
    let handle = server.handle();
    actix_rt::spawn(server);

    let batches_taken = AtomicU64::new(0);
    let started = Instant::now();
    let submit = async || {
        if way == Way::Http {
            return post(port, jobs / SUBMITTERS).await;
        }
        // The submitters draw on one count, as those of the peers do.
        while batches_taken.fetch_add(1, Relaxed) < jobs / load.batch {
            if load.batch == 1 {
                scheduler.queue(PAYLOAD.to_vec()).await.unwrap();
            } else {
                let batch = (0..load.batch).map(|_| NewJob::new(PAYLOAD.to_vec()));
                scheduler.submit_all(batch).await.unwrap();
            }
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
