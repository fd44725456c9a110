//! A data directory of format 1 opens whole. Every later release must pass this as it stands.

use docfold::jobs::{Id, JobRecord, SledStorage, Storage};

use crate::support::daemon::Daemon;
use crate::support::fixture;
use crate::support::format::{assert_same_records, assert_the_jobs_go_on};
use crate::support::web::json;

fn on_a_copy() -> Daemon {
    let daemon = Daemon::new("--retention 36500d -- cat");
    daemon.sandbox.shell(&format!("cp -r '{}' data", fixture("format-1/data"))).ok();
    daemon
}

#[test]
fn every_document_and_job_is_there() {
    let daemon = on_a_copy();
    assert_same_records(&daemon.sandbox.run("export --data data").ok(), "format-1/documents.jsonl");
    assert_same_records(&daemon.sandbox.run("export --data data --jobs").ok(), "format-1/jobs.jsonl");
}

#[test]
fn the_work_goes_on_from_where_it_was() {
    let mut daemon = on_a_copy();
    daemon.start();
    let web = daemon.web();
    assert_the_jobs_go_on(&web);
    let late = r#"{"Url":"https://example.com/tides","FetchTime":5,"PubDate":7}"#;
    let folded = json(web.post("/v1/documents", late), 200)["document"].take();
    assert_eq!((&folded["Text"], &folded["PubDate"]), (&"High tide is at 12:40.".into(), &7.into()));
}

#[test]
fn its_exports_import() {
    let sandbox = &Daemon::new("").sandbox;
    for (options, name) in [("--keep-zero-first-fetch-time", "documents"), ("--jobs", "jobs")] {
        let file = format!("format-1/{name}.jsonl");
        sandbox.shell(&format!("$docfold import --data data {options} '{}'", fixture(&file))).ok();
        let export = if name == "jobs" { "export --data data --jobs" } else { "export --data data" };
        assert_same_records(&sandbox.run(export).ok(), &file);
    }
}

#[tokio::test]
async fn a_storage_of_values_opens() {
    let daemon = on_a_copy();
    let storage = SledStorage::<JobRecord>::open(daemon.sandbox.path("data/values")).await.unwrap();
    let record = storage.get(Id::from_u128(1)).await.unwrap().unwrap();
    assert_eq!((record.job.priority, &record.payload[..]), (7, &b"value"[..]));
}
