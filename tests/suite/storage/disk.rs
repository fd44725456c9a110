//! A disk that fills or fails, and a kill during the start.

use std::time::{Duration, Instant};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::small_disk::{SmallDisk, may_mount};
use crate::support::updates::{Doc, by_url, doc, expected, finals, generate, jsonl, parse};
use crate::support::web::{Web, json};
use crate::support::{eventually, noise};

/// What a daemon has acknowledged.
#[derive(Default)]
struct Acknowledged {
    jobs: Vec<(String, String)>,
    documents: Vec<Doc>,
}

impl Acknowledged {
    fn job(&mut self, web: &Web, bytes: usize) -> Option<()> {
        let payload = noise(bytes);
        web.try_submit(&*payload).map(|id| self.jobs.push((id, payload)))
    }

    fn document(&mut self, web: &Web, bytes: usize) -> Option<()> {
        let update = [doc(&noise(9), 1, &noise(bytes))];
        let answer = web.post("/v1/documents", jsonl(&update)).send().ok()?;
        answer.status().is_success().then(|| self.documents.extend(update))
    }

    #[track_caller]
    fn assert_kept(&self, web: &Web) {
        assert!(self.jobs.len() + self.documents.len() > 0);
        self.jobs.iter().for_each(|(id, payload)| assert!(web.result(id) == *payload));
        for Doc { url, text, .. } in &self.documents {
            assert!(json(web.get(&format!("/v1/documents?url={url}")), 200)["Text"] == **text);
        }
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_disk_that_is_nearly_full_refuses_new_data_until_there_is_space() {
    if !may_mount() {
        return;
    }
    let (mut daemon, mut acknowledged) =
        (Daemon::new("--min-free-disk 16MiB -- cat"), Acknowledged::default());
    let disk = SmallDisk::mount(&daemon.sandbox);
    daemon.start();
    let web = daemon.web();
    while acknowledged.job(&web, 50_000).and(acknowledged.document(&web, 50_000)).is_some() {}
    for refusal in [json(web.post("/v1/jobs", ""), 429), json(web.get("/readyz"), 503)] {
        assert!(refusal["detail"].as_str().unwrap().contains("is nearly full"));
    }
    acknowledged.assert_kept(&web);
    disk.free();
    acknowledged.job(&web, 9).and(acknowledged.document(&web, 9)).unwrap();
    acknowledged.assert_kept(&web);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_disk_that_fills_completely_stops_the_daemon_and_loses_nothing() {
    if !may_mount() {
        return;
    }
    for (write, bytes) in [Acknowledged::job, Acknowledged::document]
        .into_iter()
        .flat_map(|write| [(write, 20_000), (write, 3 << 20)])
    {
        let (mut daemon, mut acknowledged) =
            (Daemon::new("--min-free-disk 0 -- cat"), Acknowledged::default());
        let disk = SmallDisk::mount(&daemon.sandbox);
        daemon.start();
        let web = daemon.web();
        acknowledged.job(&web, 9).unwrap();
        while write(&mut acknowledged, &web, bytes).is_some() {}
        daemon.fails_with("No space left");
        daemon.start();
        daemon.fails_with("No space left");
        disk.free();
        daemon.start();
        acknowledged.assert_kept(&daemon.web());
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_fold_that_fills_the_disk_says_so_and_goes_on_once_there_is_space() {
    if !may_mount() {
        return;
    }
    let updates = generate(1, 4000, 3000, 12_000);
    for places in ["--data data/state -o out", "--data state -o data/out"] {
        let sandbox = Sandbox::new();
        let (disk, fold) = (SmallDisk::mount(&sandbox), format!("fold in --min-free-disk 0 {places}"));
        sandbox.write("in", jsonl(&updates));
        sandbox.run(&fold).refused(1, "No space left");
        disk.free();
        sandbox.run(&fold).ok();
        let mut outputs = by_url(parse(&sandbox.read(places.rsplit(' ').next().unwrap())));
        assert!(finals(&outputs) == finals(&expected(&updates)));
        let complete = |(url, wanted): (&String, &Vec<Doc>)| {
            outputs.remove(url).is_some_and(|found| wanted.iter().all(|output| found.contains(output)))
        };
        assert!(expected(&updates).iter().all(complete));
    }
}

#[test]
fn the_space_of_jobs_that_are_gone_is_given_back() {
    // The files are tended ten times within `erase-within`.
    let mut daemon = Daemon::started("--erase-within 2s -- cat");
    let (web, mut acknowledged) = (daemon.web(), Acknowledged::default());
    let megabytes = |daemon: &Daemon| {
        let listing = daemon.sandbox.shell("du -sm data/jobs 2>/dev/null || true").ok();
        listing.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let large: Vec<_> = (0..10).map(|_| web.submit("label=size=large", noise(3 << 20))).collect();
    large.iter().for_each(|id| drop(web.finished(id)));
    acknowledged.job(&web, 50_000).unwrap();
    assert!(megabytes(&daemon) > 60);

    web.run("job delete --status succeeded --where label.size=large").ok();
    eventually("the files shrink", || {
        acknowledged.job(&web, 9).unwrap();
        (megabytes(&daemon) < 33).then_some(())
    });
    // Under so light a load, sled would shrink the first file by itself in the end.
    assert!(!daemon.sandbox.path("data/jobs/db").exists(), "the file has not been rewritten");
    daemon.start();
    acknowledged.assert_kept(&daemon.web());
}

#[test]
fn a_failed_write_or_fsync_acknowledges_nothing_and_stops_the_daemon() {
    for fault in ["write", "sync"] {
        for write in [Acknowledged::job, Acknowledged::document] {
            let (mut daemon, mut acknowledged) = (Daemon::new("-- cat"), Acknowledged::default());
            daemon.start_with(&[("FAILPOINTS", &format!("storage::{fault}=12*off->return"))]);
            let web = daemon.web();
            assert!((0..13).any(|_| write(&mut acknowledged, &web, 9).is_none()));
            daemon.fails_with("injected fault");
            daemon.start();
            acknowledged.assert_kept(&daemon.web());
        }
    }
}

#[test]
fn a_disk_that_does_not_answer_fails_readiness_and_then_liveness() {
    for (path, step) in [("/v1/jobs", "stuck: storing jobs"), ("/v1/documents", "stuck: storing documents")] {
        let mut daemon = Daemon::new("--stall-timeout 2s -- cat");
        daemon.start_with(&[("FAILPOINTS", "storage::sync=3*off->pause")]);
        let (web, body) = (daemon.web(), jsonl(&[doc("u", 1, "")]));
        let _client = web.raw(&format!(
            "POST {path} HTTP/1.1\r\nContent-Length: {}\r\nHost: localhost\r\n\r\n{body}",
            body.len()
        ));
        web.await_refusal("/readyz", step);
        web.await_refusal("/healthz", step);
    }
}

#[test]
fn a_run_that_cannot_be_written_holds_up_new_data_in_bounded_memory() {
    let mut daemon = Daemon::new("--memory-budget 1MiB --stall-timeout 4s -- cat");
    daemon.start_with(&[("FAILPOINTS", "storage::run=pause")]);
    let (web, mut acknowledged) = (daemon.web(), Acknowledged::default());
    std::thread::scope(|scope| {
        scope.spawn(|| while acknowledged.document(&web, 100_000).is_some() {});
        web.await_refusal("/healthz", "stuck: storing documents");
        daemon.kill();
    });
    assert!(acknowledged.documents.len() < 25, "more than two buffers of 1 MiB were taken");
    daemon.start();
    acknowledged.assert_kept(&daemon.web());
}

#[test]
fn a_compaction_that_hangs_holds_up_neither_writes_nor_a_stop() {
    let mut daemon = Daemon::new("--memory-budget 1MiB -- cat");
    daemon.start_with(&[("FAILPOINTS", "storage::compaction=pause")]);
    let (web, mut acknowledged) = (daemon.web(), Acknowledged::default());
    for _ in 0..20 {
        acknowledged.document(&web, 1 << 20).unwrap();
    }
    daemon.stop();
    daemon.start();
    acknowledged.assert_kept(&daemon.web());
}

#[test]
fn a_failed_run_or_compaction_stops_the_daemon_and_loses_nothing() {
    for step in ["run", "compaction"] {
        let mut daemon = Daemon::new("--memory-budget 1MiB -- cat");
        daemon.start_with(&[("FAILPOINTS", &format!("storage::{step}=2*off->return"))]);
        let (web, mut acknowledged) = (daemon.web(), Acknowledged::default());
        while acknowledged.document(&web, 300_000).is_some() {}
        daemon.fails_with("injected fault");
        daemon.start();
        acknowledged.assert_kept(&daemon.web());
    }
}

#[test]
fn a_kill_during_any_start_leaves_a_directory_that_opens_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..4 {
        let (mut daemon, mut acknowledged) =
            (Daemon::new("--max-crashes 99 -- cat"), Acknowledged::default());
        let mut start = Duration::from_millis(40);
        for _ in 0..3 {
            for _ in 0..6 {
                daemon.start();
                std::thread::sleep(start.mul_f64(rng.f64()));
            }
            let started = Instant::now();
            daemon.start();
            let web = daemon.web();
            start = started.elapsed();
            acknowledged.job(&web, 90_000).and(acknowledged.document(&web, 90_000)).unwrap();
        }
        daemon.start();
        acknowledged.assert_kept(&daemon.web());
    }
}

#[test]
fn a_store_of_many_files_is_overwritten_under_a_low_limit_on_open_files() {
    let (sandbox, text) = (Sandbox::new(), crate::support::noise(250_000));
    for time in 1..=3 {
        let pages: Vec<_> =
            (0..300).map(|page| doc(&page.to_string(), time, &format!("{time}{text}"))).collect();
        sandbox.write("in", jsonl(&pages));
        sandbox.shell("ulimit -n 64 && $docfold fold in --data data --memory-budget 1 >/dev/null").ok();
    }
    assert_eq!(sandbox.shell(r#"$docfold export --data data | grep -c '"Text":"3'"#).ok(), "300\n");
}
