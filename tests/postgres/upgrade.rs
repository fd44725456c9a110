//! Opening the databases of earlier releases.

use crate::support::daemon::Daemon;
use crate::support::fixture;
use crate::support::format::{
    QUEUES_OF_FORMAT_2, SETTINGS_OF_THE_SECOND_RELEASE, assert_same_records, assert_the_change_jobs_go_on,
    assert_the_jobs_go_on, assert_the_queues_go_on,
};
use crate::support::postgres::{POSTGRES, execute};

#[test]
fn a_database_of_format_1_opens_whole() {
    let url = POSTGRES.database().0;
    execute(&url, &std::fs::read_to_string(fixture("format-1/postgres.sql")).unwrap()).unwrap();
    let mut daemon = Daemon::new(&format!("--jobs-database {url} --job-lease 2s --retention 36500d -- cat"));
    let exported = daemon.sandbox.run(&format!("export --jobs --jobs-database {url}")).ok();
    assert_same_records(&exported, "format-1/postgres.jsonl");
    daemon.start();
    assert_the_jobs_go_on(&daemon.web());
}

#[test]
fn a_database_of_format_2_opens_whole() {
    let url = POSTGRES.database().0;
    execute(&url, &std::fs::read_to_string(fixture("format-2/postgres.sql")).unwrap()).unwrap();
    let mut daemon = Daemon::new(&format!("--jobs-database {url} --config config.toml"));
    daemon.sandbox.write("config.toml", QUEUES_OF_FORMAT_2);
    let exported = daemon.sandbox.run(&format!("export --jobs --jobs-database {url}")).ok();
    assert_same_records(&exported, "format-2/postgres.jsonl");
    daemon.start();
    assert_the_queues_go_on(&daemon.web(), "format-2/postgres-events.jsonl");
}

#[test]
fn a_database_of_the_second_release_opens_whole() {
    let url = POSTGRES.database().0;
    execute(&url, &std::fs::read_to_string(fixture("format-2-release/postgres.sql")).unwrap()).unwrap();
    let mut daemon = Daemon::new(&format!("--jobs-database {url} {SETTINGS_OF_THE_SECOND_RELEASE}"));
    let exported = daemon.sandbox.run(&format!("export --jobs --jobs-database {url}")).ok();
    assert_same_records(&exported, "format-2-release/postgres.jsonl");
    daemon.start();
    assert_the_change_jobs_go_on(&daemon.web());
}
