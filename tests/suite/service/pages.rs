//! A page's whole life without Kafka: through files, HTTP and the command line.

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::lives::{self, STAGES};
use crate::support::load::echo_service;
use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{doc, jsonl};
use crate::support::web::{Web, json};

fn serving(options: &str) -> (Daemon, Web) {
    let mut daemon = Daemon::started(&format!("{options} {}", echo_service()));
    let web = daemon.web();
    (daemon, web)
}

fn run(daemon: &Daemon, web: &Web, arguments: &str) -> Finished {
    daemon.sandbox.run(&format!("{arguments} --server {}", web.base))
}

/// Stores `count` pages under `prefix`.
fn fill(web: &Web, prefix: &str, count: usize) {
    let pages: Vec<_> = (0..count).map(|number| doc(&format!("{prefix}{number:04}"), 1, "text")).collect();
    assert_eq!(web.post("/v1/documents/batch", jsonl(&pages)).send().unwrap().status(), 200);
}

fn listed(web: &Web, query: &str) -> Vec<Value> {
    let page = json(web.get(&format!("/v1/documents/list?{query}")), 200);
    page["documents"].as_array().unwrap().iter().map(|document| document["Url"].clone()).collect()
}

#[test]
fn meta_and_deleted_are_read_unless_that_is_turned_off() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in", r#"{"Url":"u","FetchTime":3,"Text":"t","meta":{"a":"b"},"deleted":true,"title":"T"}"#);
    let plain = sandbox.run("fold in --extended-fields=false");
    assert!(plain.stderr.contains("\"meta\"; --extended-fields reads it"), "{plain:?}");
    assert_eq!(plain.ok().trim(), r#"{"Url":"u","PubDate":0,"FetchTime":3,"Text":"t","FirstFetchTime":3}"#);
    let state = r#"{"Url":"u","PubDate":0,"FetchTime":3,"Text":"","FirstFetchTime":3,"Meta":{"a":"b","title":"T"},"Deleted":true}"#;
    assert_eq!(sandbox.run("fold in --keep-fields title --data one").ok().trim(), state);

    sandbox.run("export --data one --output-format protobuf -o backup").ok();
    sandbox.run("import --data two --format protobuf backup").ok();
    assert_eq!(sandbox.run("export --data two").ok().trim(), state);
    sandbox.run("fold backup --format protobuf --keep-fields title").refused(2, "title=6");
}

#[test]
fn a_fetch_time_far_ahead_of_the_clock_is_rejected() {
    let (sandbox, now) = (Sandbox::new(), std::time::UNIX_EPOCH.elapsed().unwrap().as_secs());
    sandbox.write("in", jsonl(&[doc("ahead", now + 90_000, ""), doc("s", now + 3600, "")]));
    let run = sandbox.run("fold in --time-unit s --max-future 1d");
    assert!(
        run.code == Some(3) && run.stderr.contains("max-future") && run.stdout.lines().count() == 1,
        "{run:?}"
    );
    sandbox.run("fold in --max-future 1d").refused(2, "--time-unit");
}

#[test]
fn every_stage_of_a_life_outlasts_a_kill_and_an_export() {
    let (mut daemon, web) = serving("--change-jobs text");
    let lives = lives::lead(&[web], 0..STAGES * (STAGES + 1) / 2, || false);
    daemon.start();
    let web = daemon.web();
    lives::assert_final_states(&lives, &web);

    let backup = run(&daemon, &web, "export").ok();
    daemon.sandbox.write("backup", &backup);
    daemon.sandbox.run("import backup --data copy").ok();
    assert_eq!(daemon.sandbox.run("export --data copy").ok(), backup);
}

#[test]
fn a_listing_pages_through_a_prefix_without_texts() {
    let (daemon, web) = serving("");
    for prefix in ["a/", "b/", "c/"] {
        fill(&web, prefix, 1200);
    }
    json(web.post("/v1/documents", r#"{"Url":"b/0001","FetchTime":2,"Deleted":true}"#), 200);
    assert_eq!(web.lookup("/v1/documents", "b/0001").status(), 410);
    let first = json!({"Url": "b/0000", "PubDate": 0, "FetchTime": 1, "FirstFetchTime": 1,
        "Digest": blake3::hash(json(web.get("/v1/documents?url=b/0000"), 200)["Text"].as_str().unwrap().as_bytes()).to_string()});
    assert_eq!(json(web.get("/v1/documents/list?prefix=b/&limit=1"), 200)["documents"], json!([first]));
    assert_eq!(listed(&web, "prefix=b/&limit=2"), ["b/0000", "b/0002"]);
    assert_eq!(listed(&web, "prefix=b/&limit=1&deleted=true&cursor=b/0000"), ["b/0001"]);
    assert_eq!(json(web.get("/v1/documents/list?prefix=b/119&limit=10"), 200)["next"], Value::Null);

    assert_eq!(run(&daemon, &web, "doc list --prefix b/").ok().lines().count(), 1199);
    assert_eq!(run(&daemon, &web, "doc list --limit 1001 --json").ok().lines().count(), 1001);
    assert_eq!(run(&daemon, &web, "export --prefix b/ --after b/0000").ok().lines().count(), 1199);
}

#[test]
fn a_purge_is_logged_and_blocks_until_it_is_lifted() {
    let (daemon, web) = serving("");
    fill(&web, "a/", 1500);
    fill(&web, "b/", 1);
    assert_eq!(run(&daemon, &web, "doc purge --prefix a/ --dry-run").ok(), "would purge 1500 pages\n");
    assert_eq!(run(&daemon, &web, "doc purge --prefix a/").ok(), "purged 1500 pages\n");
    let named = json(web.post("/v1/documents/purge", r#"{"urls":["a/0000","never fetched"]}"#), 200);
    assert_eq!(named, json!({"matched": 2, "unknown": 1, "next": null}));
    assert_eq!(listed(&web, ""), ["b/0000"]);
    assert!(daemon.log().contains(r#"prefix="a/""#) && daemon.log().contains(r#"url="never fetched""#));

    let update = || json(web.post("/v1/documents", jsonl(&[doc("never fetched", 9, "text")])), 200);
    assert_eq!((&update()["changed"], &web.stats()["documents"]["blocked"]), (&json!(false), &json!(1)));
    json(web.post("/v1/documents/unblock", r#"{"prefix":"never"}"#), 200);
    assert_eq!(update()["document"]["Generation"], 2);
}

#[test]
fn a_purge_reaches_the_jobs_without_change_jobs_and_after_a_restore_of_them() {
    let (mut daemon, web) = serving("");
    fill(&web, "a/", 1);
    run(&daemon, &web, "doc reprocess --all").ok();
    run(&daemon, &web, "export --jobs -o backup").ok();
    run(&daemon, &web, "doc purge a/0000").ok();
    assert!(web.latest_result("a/0000").contains(r#""Blocked":true"#));

    daemon.wipe("data/jobs");
    daemon.sandbox.run("import --jobs --data data backup").ok();
    let with_processor = std::mem::take(&mut daemon.arguments);
    daemon.start();
    let web = daemon.web();
    run(&daemon, &web, "doc purge a/0000").refused(1, "start the daemon with its processor");
    daemon.arguments = with_processor;
    daemon.start();
    let web = daemon.web();
    run(&daemon, &web, "doc purge a/0000").ok();
    assert_eq!(json(web.get("/v1/jobs"), 200)["jobs"][1]["purged"], true);
}

#[test]
fn a_purge_by_prefix_asks_on_a_terminal() {
    let (daemon, web) = serving("");
    fill(&web, "a/", 2);
    let typed = |answer: &str| {
        let purge = format!("$docfold doc purge --prefix a/ --server {}", web.base);
        daemon.sandbox.shell(&format!("echo {answer} | script -qec \"{purge}\" /dev/null"))
    };
    let refused = typed("n");
    assert!(refused.code == Some(1) && refused.stdout.contains("Purge 2 pages"), "{refused:?}");
    assert_eq!(listed(&web, "").len(), 2);
    typed("y").ok();
    assert!(listed(&web, "").is_empty());
}

#[test]
fn a_request_that_is_unclear_changes_nothing() {
    let (daemon, web) = serving("");
    fill(&web, "a/", 1);
    for body in [
        "",
        "{}",
        r#"[["a/0000"]]"#,
        r#"{"prefix":""}"#,
        r#"{"prefix":"a","dryrun":true}"#,
        r#"{"prefix":"a","urls":[]}"#,
        r#"{"urls":["a/0000",""]}"#,
    ] {
        json(web.post("/v1/documents/purge", body), 400);
    }
    json(web.post("/v1/documents/purge?dry_run=true", r#"{"prefix":"a"}"#), 400);
    run(&daemon, &web, "doc purge --prefix=").refused(2, "the prefix is empty");
    json(web.post("/v1/documents", r#"{"Url":"a/0000","FetchTime":2,"Deleted":"true"}"#), 400);
    json(
        web.post(
            "/v1/documents",
            json!({"Url": "a/0000", "FetchTime": 2, "Meta": {"a": "x".repeat(1 << 16)}}).to_string(),
        ),
        413,
    );
    assert_eq!(web.lookup("/v1/documents", "a/0000").json::<Value>().unwrap()["FetchTime"], 1);
}

#[test]
fn only_the_chosen_changes_make_jobs() {
    for (setting, jobs) in [("text", 1), ("text-and-dates", 2), ("text-and-meta", 2), ("all", 3)] {
        let (_daemon, web) = serving(&format!("--keep-fields title --change-jobs {setting}"));
        for (time, title) in [(5, "a"), (6, "a"), (7, "b"), (1, "c")] {
            json(
                web.post(
                    "/v1/documents",
                    json!({"Url": "u", "FetchTime": time, "Text": "t", "title": title}).to_string(),
                ),
                200,
            );
        }
        assert_eq!(json(web.get("/v1/jobs"), 200)["jobs"].as_array().unwrap().len(), jobs, "{setting}");
    }
}

#[test]
fn a_backfill_stays_out_of_the_way_of_fresh_pages() {
    let (daemon, web) = serving("--change-jobs text");
    for (url, option) in [("quiet", "--no-jobs"), ("slow", "--job-priority -5")] {
        daemon.sandbox.write("in", jsonl(&[doc(url, 1, "text")]));
        run(&daemon, &web, &format!("import in {option}")).ok();
    }
    let jobs = json(web.get("/v1/jobs"), 200)["jobs"].take();
    assert_eq!((&jobs[0]["key"], &jobs[0]["priority"], &jobs[1]), (&json!("slow"), &json!(-5), &Value::Null));
}

#[test]
fn documents_that_have_been_reset_beside_their_jobs_are_delivered_whatever_their_times() {
    let (mut daemon, web) = serving("--change-jobs text");
    json(web.post("/v1/documents", jsonl(&[doc("u", 5000, "pinned")])), 200);
    daemon.wipe("data/documents");
    daemon.start();
    let web = daemon.web();
    json(web.post("/v1/documents", jsonl(&[doc("u", 5, "repaired by hand")])), 200);
    assert!(web.latest_result("u").contains("repaired by hand"));
}

#[test]
fn a_reprocessing_leaves_half_of_the_backlog_to_live_work() {
    let (daemon, web) = serving("--change-jobs text --max-queued-jobs 20 --retention 1ms");
    fill(&web, "a/", 50);
    web.await_jobs("processed", 50);
    web.await_jobs("succeeded", 0);
    json(web.post("/v1/scheduler/pause", ""), 200);
    std::thread::scope(|scope| {
        let reprocessing = scope.spawn(|| run(&daemon, &web, "doc reprocess --all"));
        web.await_jobs("queued", 10);
        json(web.post("/v1/documents", jsonl(&[doc("0/live", 1, "text")])), 200);
        assert_eq!(web.stats()["queues"]["default"]["queued"], 11);
        json(web.post("/v1/scheduler/resume", ""), 200);
        assert_eq!(reprocessing.join().unwrap().ok(), "queued 50 pages\n");
    });
    web.await_jobs("processed", 101);
    assert_eq!(web.stats()["documents"]["emitted"], 51);
}
