//! The commands that call a running daemon.

use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{doc, expected, finals, generate, jsonl, parse};

const HOSTILE: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";

fn client(daemon: &mut Daemon, arguments: &str) -> Finished {
    let server = daemon.web().base;
    Finished::of(
        daemon.sandbox.command(arguments).env("DOCFOLD_SERVER", server).env("DOCFOLD_TOKEN", "secret"),
    )
}

fn started(script: &str) -> Daemon {
    let mut daemon = Daemon::with_script("--token secret", script);
    daemon.start();
    daemon
}

#[test]
fn jobs_are_submitted_awaited_listed_and_retried() {
    let mut daemon = started("cat");
    daemon.sandbox.write("payload", b"binary \0\x1b");
    assert_eq!(
        client(&mut daemon, "job submit payload --wait --priority -1 --label a=b").ok(),
        "binary \0\x1b"
    );
    let id = client(&mut daemon, "job submit payload --delay 1h --key k --version 7").ok();
    client(&mut daemon, &format!("job result {id}")).refused(1, "has not ended");
    client(&mut daemon, &format!("job wait {id} --timeout 10ms")).refused(1, "is queued");
    assert!(client(&mut daemon, &format!("job cancel {id}")).ok().contains("cancelled"));
    let retried = client(&mut daemon, &format!("job retry {id}")).ok();
    let job: Value = client(&mut daemon, &format!("job wait {retried} --json")).ok().parse().unwrap();
    assert_eq!((&job["status"], &job["version"]), (&"succeeded".into(), &7.into()));
    assert_eq!(client(&mut daemon, "job list --status succeeded --where priority<0").ok().lines().count(), 2);
    assert!(client(&mut daemon, "status").ok().contains("queues.default.succeeded"));
}

#[test]
fn control_characters_reach_neither_the_terminal_nor_the_log() {
    let mut daemon = started("cat >&2; exit 1");
    daemon.sandbox.write("payload", HOSTILE);
    daemon.sandbox.write("updates", jsonl(&[doc("u", 1, HOSTILE), doc(HOSTILE, 1, "")]));
    let body = serde_json::json!({HOSTILE: 1, "Url": "v", "FetchTime": 1}).to_string();
    daemon.web().post("/v1/documents", body).bearer_auth("secret").send().unwrap();
    for arguments in [
        "job submit payload --wait",
        "job list",
        "job list --json",
        "doc put updates",
        "doc get u",
        "doc get u --json",
    ] {
        let Finished { stdout, stderr, .. } = client(&mut daemon, arguments);
        let shown = stdout + &stderr;
        assert!(
            shown.contains("title") && !shown.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']),
            "{arguments}: {shown:?}"
        );
    }
    assert_eq!(parse(&client(&mut daemon, "doc get u --json").ok())[0].text, HOSTILE);
    assert!(daemon.log().contains("title") && !daemon.log().contains(['\u{1b}', '\u{9b}']));
}

#[test]
fn an_online_backup_restores_documents_and_jobs() {
    let (mut source, mut target, updates) = (started("cat"), started("cat"), generate(1, 3000, 1200, 100));
    source.sandbox.write("updates", jsonl(&updates));
    client(&mut source, "doc put updates").ok();
    let done = client(&mut source, "job submit updates").ok();
    client(&mut source, &format!("job wait {done}")).ok();
    client(&mut source, "job submit --delay 1h --label a=b").ok();
    let [documents, jobs] = ["export", "export --jobs"].map(|export| client(&mut source, export).ok());
    assert!(parse(&documents) == finals(&expected(&updates)) && jobs.lines().count() == 2);

    target.sandbox.write("documents", &documents);
    target.sandbox.write("jobs", jobs.clone() + "broken\n");
    client(&mut target, "import --jobs documents").refused(1, "does not start with a job");
    client(&mut target, "import documents --keep-zero-first-fetch-time").ok();
    assert_eq!(client(&mut target, "import --jobs jobs").code, Some(3));
    assert!(client(&mut target, "export").ok() == documents);
    assert!(client(&mut target, &format!("job result {done}")).ok() == jsonl(&updates));
    target.stop();
    assert!(target.sandbox.run("export --jobs --data data").ok() == jobs);
}

#[test]
fn what_is_missing_is_named() {
    let (sandbox, [port]) = (Sandbox::new(), crate::support::free_ports());
    sandbox.run(&format!("status --server 127.0.0.1:{port}")).refused(1, "cannot reach docfold");
    let check = sandbox.run("check --listen 127.0.0.1:0 -- no-such-program");
    assert!(
        check.code == Some(1) && check.stdout.contains("FAIL the command no-such-program is missing"),
        "{check:?}"
    );
    assert!(!sandbox.path("docfold-data").exists());
    assert!(sandbox.run("completions bash").ok().contains("--processor-url"));
}
