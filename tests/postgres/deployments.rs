//! PostgreSQL as people run it: published, replicated, pooled, and with the certificates that they make.

use std::net::TcpListener;
use std::process::Command;

use docfold::jobs::PostgresJobs;

use crate::support::daemon::Daemon;
use crate::support::postgres::{POSTGRES, Postgres, execute};
use crate::support::process::{Finished, Running, Sandbox};
use crate::support::{eventually, free_ports};

fn check(url: &str) -> Finished {
    Sandbox::new().run(&format!("check --listen 127.0.0.1:0 --jobs-database {url}"))
}

#[track_caller]
fn assert_refused(url: &str, reason: &str) {
    let check = check(url);
    assert!(check.code == Some(1) && check.stdout.contains(reason), "{url}: {check:?}");
}

#[test]
fn leases_end_and_a_pause_holds_under_a_publication_of_all_tables() {
    let url = POSTGRES.database().0;
    execute(&url, "CREATE PUBLICATION everything FOR ALL TABLES").unwrap();
    let options = format!("--jobs-database {url} --job-lease 2s");
    let mut doomed = Daemon::started(&format!("{options} -- sleep 999"));
    let id = doomed.web().submit("", "recovered");
    doomed.web().await_jobs("running", 1);
    let mut survivor = Daemon::started(&format!("{options} -- cat"));
    let web = survivor.web();
    // Enough changes for the nodes to fold their counts, which deletes rows.
    (0..60).for_each(|_| drop(web.submit("delay=999", "")));
    doomed.kill();
    assert_eq!(web.result(&id), "recovered");
    assert_eq!(web.post("/v1/scheduler/pause", "").send().unwrap().status(), 200);
    assert!(!survivor.log().contains("replica identity"));
}

#[tokio::test]
async fn a_silent_first_host_is_passed_by_within_its_connect_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, url) = (silent.local_addr().unwrap(), POSTGRES.database().0);
    PostgresJobs::connect(&format!("{}?connect_timeout=1", url.replace('@', &format!("@{address},"))))
        .await
        .unwrap();
    assert_refused(
        &format!("postgres://docfold@{address}/jobs?connect_timeout=1"),
        "no answer in 1s (connect_timeout)",
    );
}

#[test]
fn a_read_only_database_is_not_ready_and_a_writable_host_comes_first() {
    let read_only = Postgres::new();
    let url = |hosts: &str| format!("postgres://docfold:test-secret@{hosts}/postgres");
    let host = format!("127.0.0.1:{}", read_only.port);
    let mut daemon = Daemon::started(&format!("--jobs-database {}", url(&host)));
    let web = daemon.web();
    assert!(web.is_ready());
    execute(&url(&host), "ALTER SYSTEM SET default_transaction_read_only = on").unwrap();
    execute(&url(&host), "SELECT pg_reload_conf()").unwrap();
    web.await_refusal("/readyz", "read-only");
    assert_refused(&url(&host), "read-only");

    let both = url(&format!("{host},127.0.0.1:{}", POSTGRES.port));
    check(&both).ok();
    check(&format!("{both}?target_session_attrs=read-write")).ok();
    check(&format!("{}?target_session_attrs=primary", POSTGRES.database().0)).ok();
    assert_refused(&format!("{both}?target_session_attrs=standby"), "target_session_attrs");
}

#[test]
fn a_pooler_in_transaction_mode_is_named_and_one_in_session_mode_works() {
    let (sandbox, [port]) = (Sandbox::new(), free_ports());
    let database = POSTGRES.database().0.rsplit_once('/').unwrap().1.to_owned();
    let server =
        format!("host=127.0.0.1 port={} dbname={database} user=docfold password=test-secret", POSTGRES.port);
    let user = if rustix::process::geteuid().is_root() { "user=nobody" } else { "" };
    sandbox.write(
        "ini",
        format!(
            "[databases]\nsession={server} pool_mode=session\ntransaction={server} pool_mode=transaction\n\
             [pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port={port}\nunix_socket_dir=\nauth_type=any\n{user}\n"
        ),
    );
    let mut pgbouncer = Command::new("sh");
    pgbouncer.args(["-c", "PATH=$PATH:/usr/sbin exec pgbouncer -q ini"]).current_dir(sandbox.path(""));
    let _pooler = Running::start(&mut pgbouncer);
    let url = |mode: &str| format!("postgres://docfold@127.0.0.1:{port}/{mode}");
    eventually("pgbouncer answers", || execute(&url("session"), "SELECT").ok());

    assert_refused(&url("transaction"), "a pooler in transaction mode");
    Daemon::started(&format!("--jobs-database {}", url("transaction")))
        .fails_with("a pooler in transaction mode");
    let mut daemon = Daemon::started(&format!("--jobs-database {} -- cat", url("session")));
    let web = daemon.web();
    assert_eq!(web.result(&web.submit("", "pooled")), "pooled");
}

/// Makes certificates as PostgreSQL's manual does: a self-signed root, and X.509 v1 ones that it signs.
const CERTIFICATES: &str = r#"set -e
    new() { name=$1 subject=$2; shift 2; openssl req -new -nodes -newkey rsa:2048 -keyout $name.key -subj /CN=$subject "$@"; }
    sign() { new $1 $2 -out $1.csr; openssl x509 -req -in $1.csr -CA root.crt -CAkey root.key -out $1.crt; }
    new root 127.0.0.1 -x509 -out root.crt
    new stranger 127.0.0.1 -x509 -out stranger.crt
    sign old db.example
    sign client docfold
    openssl pkey -in client.key -aes256 -passout pass:open -out locked.key"#;

#[test]
fn certificates_and_parameters_that_psql_takes_are_taken() {
    let (mut server, sandbox) = (Postgres::new(), Sandbox::new());
    sandbox.shell(CERTIFICATES).ok();
    let (url, data) = (server.database().0, server.directory.join("data"));
    let with = |query: &str| format!("{url}?{}", query.replace('$', sandbox.path("").to_str().unwrap()));
    let mut serve_as = |name: &str, setup: &str| {
        server.crash();
        let data = data.display();
        sandbox
            .shell(&format!("cat {name}.crt >{data}/server.crt; cat {name}.key >{data}/server.key; {setup}"))
            .ok();
        server.start();
    };

    serve_as("old", "");
    for query in [
        "sslmode=prefer",
        "sslmode=require&channel_binding=require",
        "sslmode=verify-ca&sslrootcert=$root.crt",
    ] {
        check(&with(query)).ok();
    }
    assert_refused(&with("sslmode=verify-full&sslrootcert=$root.crt"), "mismatch");
    assert_refused(&with("sslmode=require&sslrootcert=$stranger.crt"), "its certificate is refused");

    let ask_for_certificates = format!(
        "cd {}; cat {} >clients.crt; echo \"ssl_ca_file='clients.crt'\" >>postgresql.conf; \
         printf 'host postgres all all scram-sha-256\\nhostssl all all all cert\\n' >pg_hba.conf",
        data.display(),
        sandbox.path("root.crt").display()
    );
    serve_as("root", &ask_for_certificates);
    let verified = "sslmode=verify-full&sslrootcert=$root.crt";
    assert_refused(&with(verified), "client certificate");
    check(&with(&format!("{verified}&sslcert=$client.crt&sslkey=$client.key"))).ok();
    check(&with(&format!("{verified}&sslcert=$client.crt&sslkey=$locked.key&sslpassword=open"))).ok();
    assert_refused(&with(&format!("{verified}&sslcert=$client.crt&sslkey=$locked.key")), "sslpassword");
}
