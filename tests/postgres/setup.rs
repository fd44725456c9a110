//! Connecting, migrating, and moving a queue.

use docfold::jobs::PostgresJobs;

use crate::support::daemon::Daemon;
use crate::support::fixture;
use crate::support::format::{
    QUEUES_OF_FORMAT_2, assert_same_records, assert_the_jobs_go_on, assert_the_queues_go_on,
};
use crate::support::postgres::{POSTGRES, execute};

async fn refusal(url: &str) -> String {
    PostgresJobs::connect(url).await.err().expect("it connected").to_string()
}

#[tokio::test]
async fn a_certificate_is_verified_when_that_is_asked_for() {
    let url = POSTGRES.database().0;
    for query in [
        "sslmode=require".into(),
        "sslmode=disable".into(),
        format!("sslmode=verify-full&sslrootcert={}/ca.pem", POSTGRES.directory.display()),
    ] {
        PostgresJobs::connect(&format!("{url}?{query}")).await.unwrap();
    }
    assert!(refusal(&format!("{url}?sslmode=verify-full")).await.contains("certificate"));
}

#[tokio::test]
async fn a_wrong_password_encoding_or_format_is_named() {
    let url = POSTGRES.database().0;
    let message = refusal(&url.replace("test-secret", "wrong-secret")).await;
    assert!(message.contains("password authentication failed") && !message.contains("secret"), "{message}");
    PostgresJobs::connect(&url).await.unwrap();
    execute(&url, "INSERT INTO docfold_migrations VALUES (99)").unwrap();
    assert!(refusal(&url).await.contains("upgrade docfold"));
    execute(&url, "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0").unwrap();
    assert!(refusal(&format!("{}/latin", url.rsplit_once('/').unwrap().0)).await.contains("LATIN1"));
}

#[test]
fn a_queue_moves_from_sled_to_postgres_and_back_with_its_ids() {
    let (mut daemon, url) = (Daemon::started("-- cat"), POSTGRES.database().0);
    let web = daemon.web();
    let done = web.submit("label=a=b", "done");
    web.result(&done);
    web.submit("delay=999&key=k&version=18446744073709551615&priority=-3&timeout=9", "waiting");
    daemon.stop();
    let sandbox = &daemon.sandbox;
    sandbox.run("export --jobs --data data -o first").ok();
    sandbox.run(&format!("import --jobs --jobs-database {url} first")).ok();
    sandbox.run(&format!("export --jobs --jobs-database {url} -o second")).ok();
    sandbox.run("import --jobs --data back second").ok();
    assert_eq!(sandbox.run("export --jobs --data back").ok(), sandbox.read("first"));
    assert_eq!(Daemon::started(&format!("--jobs-database {url}")).web().result(&done), "done");
}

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
