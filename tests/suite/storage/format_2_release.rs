//! A data directory that the second release left at a `kill -9` opens whole. Every later release must pass this as it
//! stands.

use crate::support::daemon::Daemon;
use crate::support::format::{
    SETTINGS_OF_THE_SECOND_RELEASE, assert_same_records, assert_the_change_jobs_go_on,
};
use crate::support::{eventually, fixture};

fn on_a_copy(options: &str) -> Daemon {
    let daemon = Daemon::new(&format!("{options} {SETTINGS_OF_THE_SECOND_RELEASE}"));
    daemon.sandbox.shell(&format!("cp -r '{}' data", fixture("format-2-release/data"))).ok();
    // git keeps no empty directory.
    daemon.sandbox.shell("cd data/documents/store/tree && mkdir blobs tables").ok();
    daemon
}

fn assert_whole(daemon: &Daemon) {
    assert_same_records(&daemon.sandbox.run("export --data data").ok(), "format-2-release/documents.jsonl");
    assert_same_records(&daemon.sandbox.run("export --data data --jobs").ok(), "format-2-release/jobs.jsonl");
}

#[test]
fn every_document_and_job_is_there_and_the_work_goes_on() {
    let mut daemon = on_a_copy("");
    assert_whole(&daemon);
    daemon.start();
    assert_the_change_jobs_go_on(&daemon.web());
}

#[test]
fn a_text_that_it_had_purged_leaves_the_files() {
    let (mut daemon, text) = (on_a_copy("--erase-within 1s"), "Qz7xKp2Vw9Lm4Rt8");
    assert!(daemon.sandbox.has_text("data/documents", text) && daemon.sandbox.has_text("data/jobs", text));
    daemon.start();
    eventually("no file has the text", || (!daemon.sandbox.has_text("data", text)).then_some(()));
    daemon.stop();
    assert_whole(&daemon);
}
