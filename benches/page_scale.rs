//! Measures how listings, statistics, `doc verify`, a reprocessing and a sweep grow with the number of pages.
//!
//! `cargo bench --bench page_scale [-- URLS]`

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::io::BufWriter;
use std::process::Stdio;
use std::time::Instant;

use reqwest::blocking::RequestBuilder;
use support::daemon::Daemon;
use support::web::{Web, json};

const REQUESTS: u64 = 2000;
/// About a fifth of the Urls have it.
const REPROCESSED: &str = "https://site1";

/// A daemon whose store has `urls` pages that have had no job. Its queue is paused, so that every job stays.
fn serving(urls: u64) -> (Daemon, Web) {
    let mut daemon = Daemon::new("--change-jobs text -- cat");
    let mut import = daemon.sandbox.command("import --no-jobs --data data");
    let mut import = import.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    common::write_updates(&mut BufWriter::new(import.stdin.take().unwrap()), 0..urls, 256);
    assert!(import.wait().unwrap().success());
    daemon.start();
    let web = daemon.web();
    json(web.post("/v1/scheduler/pause", ""), 200);
    (daemon, web)
}

fn median_microseconds(request: impl Fn(u64) -> RequestBuilder) -> u128 {
    let time = |number| {
        let (request, started) = (request(number), Instant::now());
        assert!(request.send().unwrap().error_for_status().unwrap().bytes().unwrap().len() > 10);
        started.elapsed().as_micros()
    };
    let mut times: Vec<u128> = (0..REQUESTS).map(time).collect();
    times.sort_unstable();
    times[times.len() / 2]
}

/// Runs `script` against the daemon, and checks the number of lines that it prints.
fn measure(what: &str, daemon: &mut Daemon, script: &str, lines: u64) {
    let (server, started) = (daemon.web().base, Instant::now());
    let pid = daemon.process().0.id();
    let cpu_before = common::cpu_seconds(pid);
    let printed = daemon.sandbox.shell(&format!("export DOCFOLD_SERVER={server}; {script} | wc -l")).ok();
    assert_eq!(printed.trim(), lines.to_string(), "{what}");
    let (took, cpu, peak_mb) =
        (started.elapsed(), common::cpu_seconds(pid) - cpu_before, common::peak_mb(pid).unwrap());
    println!(
        "  {what}: {took:.1?}, {cpu:.1} s of the daemon's CPU, and {peak_mb} MB of memory at most so far"
    );
}

fn main() {
    let large = common::size_argument().unwrap_or(5_000_000);
    for urls in [large / 10, large] {
        let (mut daemon, web) = serving(urls);
        println!("{urls} pages");
        let listing = |number| web.get("/v1/documents/list").query(&[("cursor", common::url(number % urls))]);
        println!("  a page of a listing: {} µs", median_microseconds(listing));
        measure(
            "doc list --out-of-step",
            &mut daemon,
            "$docfold doc list --out-of-step --json >listed; cat listed",
            urls,
        );

        // The index has every page but one, in the order of their digests.
        daemon.sandbox.shell("tail -n +2 listed | LC_ALL=C sort -t , -k 5 >indexed").ok();
        measure("doc verify", &mut daemon, "$docfold doc verify indexed", 1);
        measure(
            "doc reprocess of a fifth",
            &mut daemon,
            &format!("$docfold doc reprocess --prefix {REPROCESSED}"),
            1,
        );

        let sweep = format!("$docfold doc sweep --prefix= --not-seen-since {}", urls / 10);
        measure("doc sweep of a tenth", &mut daemon, &sweep, 1);
        let stats = web.stats();
        assert_eq!(stats["documents"]["live_pages"], urls - urls / 10 + 1);
        let pending = &stats["queues"]["default"]["pages"]["pending"];
        println!(
            "  the statistics, with {pending} pages pending: {} µs",
            median_microseconds(|_| web.get("/v1/stats"))
        );
    }
}
