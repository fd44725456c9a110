//! Shows that jobs spread over nodes on PostgreSQL, and how soon a dead node's jobs start again.
//!
//! `cargo bench --bench node_scale`

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::daemon::Daemon;
use support::postgres::Postgres;
use support::web::json;

const JOBS: u64 = 2400;

fn nodes(server: &Postgres, count: usize, options: &str) -> Vec<Daemon> {
    let database = server.database();
    let mut nodes: Vec<_> =
        (0..count).map(|_| Daemon::started(&format!("--jobs-database {} {options}", database.0))).collect();
    nodes.iter_mut().for_each(|node| drop(node.web()));
    nodes
}

fn jobs_per_second(server: &Postgres, count: usize) -> f64 {
    let mut nodes = nodes(server, count, "--threads 8 -- sleep 0.1");
    let web = nodes[0].web();
    json(web.post("/v1/scheduler/pause", ""), 200);
    (0..JOBS).for_each(|_| drop(web.submit("", "")));
    let started = Instant::now();
    json(web.post("/v1/scheduler/resume", ""), 200);
    while web.stats()["queues"]["default"]["succeeded"] != JOBS {
        std::thread::sleep(Duration::from_millis(50));
    }
    JOBS as f64 / started.elapsed().as_secs_f64()
}

fn takeover(server: &Postgres) -> Duration {
    let mut nodes = nodes(server, 2, "--job-lease 4s --threads 1 -- sleep 99");
    let webs: Vec<_> = nodes.iter_mut().map(Daemon::web).collect();
    let id = webs[0].submit("", "");
    let holder = support::eventually("it runs", || {
        webs.iter().position(|web| web.stats()["queues"]["default"]["busy"] == 1)
    });
    let killed = Instant::now();
    nodes[holder].kill();
    support::eventually("it runs again", || (webs[1 - holder].job(&id)["attempts"] == 2).then_some(()));
    killed.elapsed()
}

fn main() {
    let server = Postgres::new();
    let [one, three] = [1, 3].map(|count| jobs_per_second(&server, count));
    println!(
        "jobs of 100 ms on 8 threads a node: one node {one:.0}/s, three nodes {three:.0}/s, {:.2}x",
        three / one
    );
    println!(
        "from a kill to the job's start on another node, with a lease of 4 s: {:.1?}",
        takeover(&server)
    );
}
