//! A data directory of format 2, as `kill -9` left it, opens whole. Every later release must pass this as it stands.

use crate::support::daemon::Daemon;
use crate::support::fixture;
use crate::support::format::{QUEUES_OF_FORMAT_2, assert_same_records, assert_the_queues_go_on};
use crate::support::web::json;

fn on_a_copy() -> Daemon {
    let daemon = Daemon::new("--config config.toml");
    daemon.sandbox.write("config.toml", QUEUES_OF_FORMAT_2);
    daemon.sandbox.shell(&format!("cp -r '{}' data", fixture("format-2/data"))).ok();
    daemon
}

#[test]
fn every_document_and_job_is_there() {
    let daemon = on_a_copy();
    assert_same_records(&daemon.sandbox.run("export --data data").ok(), "format-2/documents.jsonl");
    assert_same_records(&daemon.sandbox.run("export --data data --jobs").ok(), "format-2/jobs.jsonl");
}

#[test]
fn the_work_goes_on_from_where_it_was() {
    let mut daemon = on_a_copy();
    daemon.start();
    let web = daemon.web();
    assert_the_queues_go_on(&web, "format-2/jobs-events.jsonl");
    let update =
        |page: &str| format!(r#"{{"Url":"https://example.com/{page}","FetchTime":50,"Text":"new"}}"#);
    let changed = ["purged", "unblocked"]
        .map(|page| json(web.post("/v1/documents", update(page)), 200)["changed"].take());
    assert_eq!(changed, [false, true]);
}

#[test]
fn its_exports_import() {
    let sandbox = &Daemon::new("").sandbox;
    for (options, file) in [("", "format-2/documents.jsonl"), ("--jobs", "format-2/jobs.jsonl")] {
        sandbox.shell(&format!("$docfold import --data data {options} '{}'", fixture(file))).ok();
        assert_same_records(&sandbox.run(&format!("export --data data {options}")).ok(), file);
    }
}
