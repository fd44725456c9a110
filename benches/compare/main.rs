//! docfold beside Kafka Streams, DuckDB, BullMQ, River and Graphile Worker. `docs/performance.md` has the method.
//!
//! `just bench [quick] [once] [alone] [PART...]`, where a part is one of [`PARTS`].
//!
//! Further words narrow the part `jobs`: `embedded`, `http` or `postgres` choose how docfold runs, `singly` or
//! `batches` how jobs are submitted, and `threads=N` how many run at once. For example,
//! `just bench jobs once alone postgres singly threads=4` takes one sample of docfold and runs no peer.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/support/mod.rs"]
mod support;

mod ceiling;
mod contender;
mod corpus;
mod documents;
mod failover;
mod files;
mod index;
mod jobs;
mod latency;
mod report;
mod threads;
mod topics;
mod workload;

use std::process::Command;

use contender::{DOCFOLD, STREAMS};
use report::Report;
use workload::{COLD, HOT, WORKLOADS};

/// As in the `docfold` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Plan {
    /// Whether to divide the work, and the cache with it, and to run once.
    quick: bool,
    runs: usize,
    /// Those that fold documents. `alone` leaves only docfold, for profiling.
    contenders: &'static [&'static str],
}

const PARTS: [&str; 11] =
    ["hot", "cold", "small", "pages", "corpus", "latency", "failover", "threads", "jobs", "index", "files"];

fn peer(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/run.sh"));
    command.args(arguments);
    command
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [role, rest @ ..] = &arguments[..]
        && role == "ceiling"
    {
        return ceiling::run(rest);
    }
    let given = |word: &str| arguments.iter().any(|argument| argument == word);
    let plan = Plan {
        quick: given("quick"),
        runs: if given("quick") || given("once") { 1 } else { 3 },
        contenders: if given("alone") { &[DOCFOLD] } else { &[DOCFOLD, STREAMS] },
    };
    let wanted = |part: &str| given(part) || !PARTS.into_iter().any(given);
    if !given("alone")
        && PARTS.into_iter().any(|part| !["threads", "index", "files"].contains(&part) && wanted(part))
    {
        assert!(peer(&["build"]).status().unwrap().success());
        assert!(peer(&["versions"]).status().unwrap().success());
    }

    let mut report = Report::default();
    if PARTS.into_iter().any(|part| !["threads", "jobs", "index", "files"].contains(&part) && wanted(part)) {
        documents::warm_the_broker();
    }
    for workload in WORKLOADS.into_iter().filter(|workload| wanted(workload.name)) {
        documents::compare(&plan, &workload.scaled(&plan), &mut report);
    }
    if wanted("corpus") {
        match corpus::Corpus::read(&plan) {
            Some(corpus) => documents::compare(&plan, &corpus, &mut report),
            None => eprintln!("leaving out the corpus, because DOCFOLD_TEST_CORPUS names no file"),
        }
    }
    if wanted("latency") {
        latency::compare(&plan, &HOT.scaled(&plan), &mut report);
    }
    if wanted("failover") {
        failover::compare(&plan, &COLD.scaled(&plan), &mut report);
    }
    if wanted("threads") {
        threads::measure(&plan, &HOT.scaled(&plan));
    }
    if wanted("files") {
        files::compare(&plan, &mut report);
    }
    if wanted("jobs") {
        jobs::compare(&plan, &jobs::Selection::of(&arguments), &mut report);
    }
    if wanted("index") {
        match std::env::var("DOCFOLD_TEST_CORPUS") {
            Ok(corpus) => index::compare(&plan, &corpus, &mut report),
            Err(_) => eprintln!("leaving out the indexes, because DOCFOLD_TEST_CORPUS names no file"),
        }
    }
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(chart, report.chart()).unwrap();
    println!("\n{}\nThe chart is in {chart}", report.table());
}
