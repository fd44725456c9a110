//! A purged text is gone from the index and from the disk, and stays gone.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::json;

use crate::support::daemon::Daemon;
use crate::support::process::{Finished, Running, Sandbox};
use crate::support::service::service;
use crate::support::small_disk::{SmallDisk, may_mount};
use crate::support::updates::{doc, generate, jsonl};
use crate::support::web::{Web, json};
use crate::support::{eventually, noise};

fn put(web: &Web, url: &str, time: u64, text: &str) -> serde_json::Value {
    json(web.post("/v1/documents", jsonl(&[doc(url, time, text)])), 200)
}

fn run(daemon: &Daemon, web: &Web, arguments: &str) -> Finished {
    daemon.sandbox.run(&format!("{arguments} --server {}", web.base))
}

#[test]
fn a_deletion_waits_for_the_call_that_is_still_writing_the_text() {
    for ending in ["purge", "cancel", "timeout"] {
        let (index, (arrived, arrivals)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let written = index.clone();
        let url = service(move |request| {
            if request.body.contains("secret") {
                arrived.send(()).unwrap();
                std::thread::sleep(Duration::from_secs(3));
            }
            written.lock().unwrap().push(request.body.contains("secret"));
            200
        });
        let timeout = if ending == "timeout" { "--job-timeout 1s" } else { "" };
        let mut daemon =
            Daemon::started(&format!("--change-jobs text --threads 2 --processor-url {url} {timeout}"));
        let web = daemon.web();
        put(&web, "u", 1, "secret");
        arrivals.recv().unwrap();
        match ending {
            "purge" => drop(run(&daemon, &web, "doc purge u").ok()),
            "cancel" => drop(run(&daemon, &web, "job cancel --status running").ok()),
            _ => {}
        }
        put(&web, "u", 2, "harmless");
        let writes = eventually("both calls end", || {
            Some(index.lock().unwrap().clone()).filter(|writes| writes.len() == 2)
        });
        assert_eq!(writes, [true, false], "{ending}");
    }
}

/// A daemon with some pages and jobs, and a secret that is in both of its stores.
fn with_a_secret(variables: &[(&str, &str)]) -> (Daemon, Web, String) {
    let (mut daemon, secret) = (Daemon::started("--change-jobs text --erase-within 2s -- cat"), noise(40));
    let web = daemon.web();
    put(&web, "private", 1, &format!("{} {secret} {}", noise(100), noise(9000)));
    web.latest_result("private");
    web.post("/v1/documents/batch", jsonl(&generate(1, 200, 200, 500))).send().unwrap();
    daemon.stop();
    daemon.start_with(variables);
    let web = daemon.web();
    put(&web, "private", 2, &format!("{} {secret}", noise(100)));
    web.await_idle();
    assert!(
        daemon.sandbox.has_text("data/documents", &secret) && daemon.sandbox.has_text("data/jobs", &secret)
    );
    (daemon, web, secret)
}

fn await_erasure(daemon: &Daemon, secret: &str) {
    eventually("no file has the text", || (!daemon.sandbox.has_text("data", secret)).then_some(()));
}

#[test]
fn a_purged_text_leaves_every_file_while_the_work_goes_on() {
    let (mut daemon, web, secret) = with_a_secret(&[]);
    let others = run(&daemon, &web, "export --prefix https").ok();
    run(&daemon, &web, "doc purge private").ok();
    let mut ids = Vec::new();
    eventually("no file has the text", || {
        ids.push(web.submit("", ids.len().to_string()));
        (!daemon.sandbox.has_text("data", &secret)).then_some(())
    });
    daemon.start();
    let web = daemon.web();
    assert_eq!(run(&daemon, &web, "export --prefix https").ok(), others);
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(web.result(id), number.to_string());
    }
}

#[test]
fn a_kill_during_an_erasure_loses_nothing_and_the_erasure_is_finished() {
    for point in ["storage::rewriting", "storage::rewritten"] {
        let (mut daemon, web, secret) = with_a_secret(&[("FAILPOINTS", &format!("{point}=return(kill)"))]);
        let jobs = web.stats()["queues"]["default"]["succeeded"].as_u64().unwrap();
        run(&daemon, &web, "doc purge private").ok();
        assert_eq!(daemon.process().exit_code(), None);
        daemon.start();
        await_erasure(&daemon, &secret);
        daemon.web().await_jobs("succeeded", jobs + 1);
    }
}

#[test]
fn data_and_temporary_state_are_closed_to_other_users() {
    let is_closed = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
    let mut daemon = Daemon::started("-- cat");
    daemon.web();
    assert!(["data", "data/documents", "data/jobs"].iter().all(|path| is_closed(daemon.sandbox.path(path))));

    let sandbox = Sandbox::new();
    let _folding = Running::start(sandbox.command("fold").stdin(std::process::Stdio::piped()));
    assert!(is_closed(eventually("it has state", || sandbox.path("").read_dir().ok()?.next()?.ok()).path()));
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_purge_goes_through_on_a_disk_that_refuses_updates() {
    if !may_mount() {
        return;
    }
    let mut daemon = Daemon::new("--change-jobs text --min-free-disk 1MiB -- cat");
    let _disk = SmallDisk::mount(&daemon.sandbox);
    daemon.start();
    put(&daemon.web(), "u", 1, "secret");
    daemon.arguments = "--change-jobs text -- cat".into();
    daemon.start();
    let web = daemon.web();
    json(web.post("/v1/documents", jsonl(&[doc("v", 1, "text")])), 429);
    json(web.post("/v1/documents/purge", r#"{"urls":["u"]}"#), 200);
    assert!(web.latest_result("u").contains(r#""Blocked":true"#));
}

#[test]
fn a_url_with_stray_characters_is_refused_and_not_reported_as_purged() {
    let mut daemon = Daemon::started("");
    let web = daemon.web();
    put(&web, "u", 1, "text");
    let purge = |url: &str| {
        Finished::of(daemon.sandbox.command(&format!("doc purge --server {}", web.base)).arg(url))
    };
    purge("u\r").refused(1, "carriage return");
    for stray in ["\u{feff}u", "u "] {
        purge(stray).refused(1, "nothing was changed");
    }
}

#[test]
fn a_prefix_blocks_new_pages_until_it_is_unblocked_and_a_backup_keeps_that() {
    let mut daemon = Daemon::started("");
    let web = daemon.web();
    run(&daemon, &web, "doc purge --prefix private/").ok();
    run(&daemon, &web, "export -o backup").ok();
    daemon.wipe("data");
    daemon.sandbox.run("import backup --data data").ok();
    daemon.start();
    let web = daemon.web();
    assert_eq!(put(&web, "private/new", 1, "secret"), json!({"changed": false, "blocked": true}));
    assert_eq!(put(&web, "privateer", 1, "text")["changed"], true);
    assert_eq!(run(&daemon, &web, "doc list --blocked-prefixes").ok(), "private/\n");
    assert_eq!(run(&daemon, &web, "doc list --deleted").ok().lines().count(), 1);

    run(&daemon, &web, "doc unblock --prefix private/").ok();
    assert_eq!(put(&web, "private/new", 1, "text")["changed"], true);
    assert_eq!(run(&daemon, &web, "doc list --blocked-prefixes").ok(), "");
}

#[test]
fn a_purge_reaches_a_reprocessed_queue_beside_a_fed_one() {
    let mut daemon = Daemon::new("--config toml --change-jobs text -- cat");
    daemon.sandbox.write("toml", "[queues.rebuilt]\ncommand = ['cat']");
    daemon.start();
    let web = daemon.web();
    put(&web, "u", 1, "secret");
    run(&daemon, &web, "doc reprocess --all --queue rebuilt").ok();
    run(&daemon, &web, "doc purge u").ok();
    let job = json(web.get("/v1/documents/job?url=u&queue=rebuilt"), 200);
    assert!(web.result(job["id"].as_str().unwrap()).contains(r#""Blocked":true"#));
}

#[test]
fn a_retry_or_a_reprocessing_that_races_a_purge_leaves_no_text_in_a_job() {
    let mut daemon = Daemon::started("--change-jobs text --threads 1 -- false");
    let web = daemon.web();
    for round in 0..30 {
        let url = format!("page-{round}");
        put(&web, &url, 1, "secret");
        let id = json(web.get(&format!("/v1/documents/job?url={url}")), 200)["id"].take();
        web.finished(id.as_str().unwrap());
        let (retry, named) =
            (format!("/v1/jobs/{}/retry", id.as_str().unwrap()), json!({"urls": [url]}).to_string());
        std::thread::scope(|scope| {
            for path in ["/v1/documents/purge", &retry, "/v1/documents/reprocess"] {
                scope.spawn(|| web.post(path, named.as_str()).send().unwrap());
            }
        });
    }
    for job in json(web.get("/v1/jobs?limit=1000"), 200)["jobs"].as_array().unwrap() {
        let payload = web.get(&format!("/v1/jobs/{}/payload", job["id"].as_str().unwrap())).send().unwrap();
        assert!(!payload.text().unwrap().contains("secret"), "{job}");
    }
}

#[test]
fn the_client_does_not_take_its_token_to_where_a_redirect_points() {
    let (heard, heads) = mpsc::channel();
    let stranger = service(move |request| heard.send(request.head).map_or(500, |()| 404));
    let server = service(move |_| format!("307 \r\nLocation: {stranger}/v1/documents?url=u"));
    Sandbox::new().run(&format!("doc get u --server {server} --token full-secret"));
    assert!(!heads.try_recv().unwrap().contains("full-secret"));
}
