//! The index equals the documents, with jobs on sled, and whatever happens to the outbox.

#[path = "../../support/in_step_suite.rs"]
mod suite;

use serde_json::json;

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::index::Index;
use crate::support::updates::{generate, jsonl};

fn storage() -> String {
    String::new()
}

#[test]
fn a_kill_in_mid_commit_leaves_no_job_ahead_of_its_document_and_no_page_behind() {
    let index = Index::start();
    let mut daemon = Daemon::new(&index.options());
    for seed in 0..6 {
        daemon.start();
        let web = daemon.web();
        let (calls, updates) = (index.calls().len(), generate(seed, 4000, 150, 100));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                updates
                    .chunks(20)
                    .try_for_each(|batch| web.post("/v1/documents/batch", jsonl(batch)).send().map(drop))
            });
            eventually("pages flow", || (index.calls().len() > calls + 10 * seed as usize).then_some(()));
            daemon.kill();
        });
    }
    daemon.start();
    let web = daemon.web();
    web.run("wait").ok();
    index.verify(&web, "").ok();
    assert_eq!(web.stats()["documents"]["live_pages"], index.pages().len());
}

#[test]
fn changes_that_have_left_the_outbox_are_found_by_comparing_all_pages() {
    let index = Index::start();
    let mut daemon = Daemon::new(&index.options());
    // Each change of so long a Url takes a whole slot of the outbox.
    let (long, mut input) = ("x".repeat(4096), String::new());
    for (url, times) in [("first", 0..1), (&*long, 0..16_500)] {
        input.extend(times.map(|time| {
            format!("{}\n", json!({"Url": url, "FetchTime": time, "Text": (time % 2).to_string()}))
        }));
    }
    daemon.sandbox.write("in", input);
    daemon.sandbox.run("import --data data in").ok();
    daemon.start();
    daemon.web().run("wait").ok();
    assert!(daemon.log().contains("all pages are compared"));
    assert_eq!(index.summary(), format!("first=0 {long}=1"));
}

#[test]
fn a_page_of_the_second_release_whose_job_has_expired_is_current_only_in_the_queue_that_it_had() {
    let (index, later) = (Index::start(), Index::start());
    let mut daemon = Daemon::new(&index.options());
    let fixture = crate::support::fixture("format-2-release/data/documents");
    let copy =
        format!("mkdir data && cp -r '{fixture}' data && cd data/documents/store/tree && mkdir blobs tables");
    daemon.sandbox.shell(&copy).ok();
    daemon.start();
    let (web, url) = (daemon.web(), "https://example.com/tides");
    web.put(url, 99, Some("High tide is at noon."));
    web.run("wait").ok();
    assert_eq!(web.run("doc list --out-of-step").ok(), "");
    assert_eq!((&web.stats()["documents"]["live_pages"], index.calls().len()), (&json!(3), 0));

    daemon.sandbox.run(&format!("backup --server {} -o backup", web.base)).ok();
    let mut restored = Daemon::started(&index.options());
    daemon.sandbox.run(&format!("restore --server {} backup", restored.web().base)).ok();
    restored.web().run("wait").ok();
    assert!(index.calls().is_empty());

    daemon.sandbox.write(
        "queues.toml",
        format!("[queues.later]\nprocessor-url = '{}'\nchange-jobs = 'text'", later.url),
    );
    daemon.arguments += " --config queues.toml";
    daemon.start();
    let web = daemon.web();
    assert_eq!(
        ["default", "later"].map(|queue| web.standing(url, queue)["state"].take()),
        ["current", "missing"]
    );
}
