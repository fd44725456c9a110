//! Connecting, and moving a queue.

use docfold::jobs::PostgresJobs;

use crate::support::daemon::Daemon;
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

#[tokio::test]
async fn a_url_may_give_its_port_and_tls_as_libpq_takes_them() {
    let (url, port) = (POSTGRES.database().0, POSTGRES.port);
    for url in [
        format!("{}?port={port}", url.replace(&format!(":{port}"), "")),
        format!("{url}?ssl=true"),
        format!("{url}?sslmode=require&ssl_max_protocol_version=TLSv1.2"),
    ] {
        PostgresJobs::connect(&url).await.unwrap();
    }
}
