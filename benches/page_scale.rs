//! Measures a page of a listing in a small store and in a large one, and the memory of a reprocessing.
//!
//! `cargo bench --bench page_scale [-- URLS]`

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::io::BufWriter;
use std::process::Stdio;
use std::time::Instant;

use support::daemon::Daemon;
use support::web::{Web, json};

const LISTINGS: u64 = 2000;
/// About a fifth of the Urls have it.
const REPROCESSED: &str = "https://site1";

/// A daemon whose store has `urls` pages. Its scheduler is paused, so that every job stays queued.
fn serving(urls: u64) -> (Daemon, Web) {
    let mut daemon = Daemon::new("-- cat");
    let mut fold = daemon.sandbox.command("fold --data data");
    let mut fold = fold.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    common::write_updates(&mut BufWriter::new(fold.stdin.take().unwrap()), 0..urls, 256);
    assert!(fold.wait().unwrap().success());
    daemon.start();
    let web = daemon.web();
    json(web.post("/v1/scheduler/pause", ""), 200);
    (daemon, web)
}

/// The median time for a page of 100, each from another place.
fn listing_microseconds(web: &Web, urls: u64) -> u128 {
    let mut times: Vec<u128> = (0..LISTINGS)
        .map(|number| {
            let request = web.get("/v1/documents/list").query(&[("cursor", common::url(number % urls))]);
            let started = Instant::now();
            assert!(request.send().unwrap().error_for_status().unwrap().bytes().unwrap().len() > 10);
            started.elapsed().as_micros()
        })
        .collect();
    times.sort_unstable();
    times[times.len() / 2]
}

fn main() {
    let large = common::size_argument().unwrap_or(5_000_000);
    let sizes = [large / 1000, large];
    let [(_small_daemon, small_web), (mut daemon, web)] = sizes.map(serving);
    for (web, urls) in [&small_web, &web].into_iter().zip(sizes) {
        println!("a page of a listing takes {} µs at {urls} Urls", listing_microseconds(web, urls));
    }
    let started = Instant::now();
    let queued =
        daemon.sandbox.run(&format!("doc reprocess --prefix {REPROCESSED} --server {}", web.base)).ok();
    let peak_mb = common::peak_mb(daemon.process().0.id()).unwrap();
    println!("{} in {:.0?}, with {peak_mb} MB of memory at most", queued.trim(), started.elapsed());
}
