//! Shows that memory, disk, threads and file descriptors level off under steady load.
//!
//! `cargo bench --bench soak [-- MINUTES]`

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use support::daemon::Daemon;
use support::deployment::{Deployment, Keys};
use support::load::{Load, echo_service};
use support::postgres::POSTGRES;

const MEASURES: [&str; 5] = ["memory MB", "documents MB", "jobs MB", "threads", "descriptors"];
/// So many that they meet the few seconds in which the jobs' files are rewritten, and are there twice.
const SAMPLES_A_QUARTER: usize = 300;

/// Several times as many Urls as the budget holds, and jobs that expire.
const OPTIONS: &str = "--memory-budget 8MiB --retention 30s --threads 4";
const URLS: u64 = 10_000;
/// The embedded daemon gets more changes than its workers can take, so that its stores have the most to reclaim.
const POSTING_PAUSE: Duration = Duration::from_millis(3);

fn sample(daemon: &mut Daemon) -> [u64; 5] {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process().0.id())).unwrap().count();
    let [documents, jobs] = ["data/documents", "data/jobs"]
        .map(|part| daemon.sandbox.path(part))
        .map(|path| if path.exists() { common::disk_mb(&path) } else { 0 });
    [daemon.resident_mb(), documents, jobs, daemon.status("Threads:"), descriptors as u64]
}

fn main() {
    let interval =
        Duration::from_secs(60 * common::size_argument().unwrap_or(20)) / (4 * SAMPLES_A_QUARTER) as u32;
    let mut deployment = Deployment::new(4);
    let shared = deployment.running(&format!("--jobs-database {} {OPTIONS} -- cat", POSTGRES.database().0));
    let mut daemons = [Daemon::started(&format!("{OPTIONS} --change-jobs text {}", echo_service())), shared];
    let (webs, load) = (daemons.each_mut().map(Daemon::web), Load::new(1, URLS));
    let posting = Load { pause: POSTING_PAUSE, ..Load::new(1, URLS) };
    let samples: Vec<[[u64; 5]; 2]> = std::thread::scope(|scope| {
        scope.spawn(|| load.produce(&mut deployment, Keys::Java));
        scope.spawn(|| posting.post(&webs[0]));
        webs.chunks(1).for_each(|webs| drop(scope.spawn(|| load.submit(webs))));
        let take = |_| {
            std::thread::sleep(interval);
            daemons.each_mut().map(sample)
        };
        let samples = (0..4 * SAMPLES_A_QUARTER).map(take).collect();
        load.stop.store(true, Relaxed);
        posting.stop.store(true, Relaxed);
        samples
    });

    println!("| Daemon | Peak in each quarter | 1 | 2 | 3 | 4 |\n|---|---|--:|--:|--:|--:|");
    for (daemon, name) in ["embedded", "on Kafka and PostgreSQL"].into_iter().enumerate() {
        for (index, measure) in MEASURES.into_iter().enumerate() {
            let peak =
                |quarter: &[[[u64; 5]; 2]]| quarter.iter().map(|all| all[daemon][index]).max().unwrap();
            let peaks: Vec<_> =
                samples.chunks(SAMPLES_A_QUARTER).map(|part| peak(part).to_string()).collect();
            println!("| {name} | {measure} | {} |", peaks.join(" | "));
        }
    }
    for stats in webs.map(|web| web.stats()) {
        println!(
            "{} outputs, {} jobs run",
            stats["documents"]["emitted"], stats["queues"]["default"]["processed"]
        );
    }
    daemons.iter_mut().for_each(Daemon::stop);
}
