//! Batches and sweeps through HTTP and the command line, and the headers of a service.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::web::json;

#[test]
fn lines_become_jobs_once_however_their_file_was_saved() {
    let mut daemon = Daemon::started("--max-queued-jobs 8 --max-payload-size 5 -- cat");
    let web = daemon.web();
    let submit = |content: &str| {
        daemon.sandbox.write("in", content);
        daemon.sandbox.run(&format!("job submit --lines in --idempotency-key once --server {}", web.base))
    };
    let ids = submit("a\r\n\r\nb c\n12345\r\nd").ok();
    assert_eq!(ids.lines().map(|id| web.result(id)).collect::<Vec<_>>(), ["a", "b c", "12345", "d"]);
    assert_eq!(submit("a\r\n\r\nb c\n12345\r\nd").ok(), ids);
    submit("a\n123456\n").refused(1, "line 2: the payload is over the limit");

    json(web.post("/v1/jobs/batch", "x\n".repeat(9)), 413);
    json(web.post("/v1/jobs/batch?key=k&version=1", "x\ny"), 400);
    assert_eq!(json(web.get("/v1/jobs"), 200)["jobs"].as_array().unwrap().len(), 4);
}

#[test]
fn failed_jobs_are_retried_cancelled_and_deleted_in_bulk() {
    let mut daemon = Daemon::started("-- false");
    let web = daemon.web();
    assert_eq!(web.post("/v1/jobs/batch?label=n=1", "a\nb\nc\n").send().unwrap().status(), 202);
    web.await_jobs("failed", 3);
    json(web.post("/v1/scheduler/pause", ""), 200);
    let run = |arguments: &str| daemon.sandbox.run(&format!("job {arguments} --json --server {}", web.base));
    for (arguments, matched, done) in [
        ("retry --status failed --dry-run", 3, 0),
        ("retry --status Failed --where label.n=1", 3, 3),
        ("retry --status failed", 0, 0),
        ("cancel --status queued", 3, 3),
        ("delete --status failed", 3, 3),
    ] {
        assert_eq!(
            run(arguments).ok().parse::<Value>().unwrap(),
            json!({"matched": matched, "done": done}),
            "{arguments}"
        );
    }
    assert_eq!(["delete", "retry"].map(|arguments| run(arguments).code), [Some(2); 2]);
    for query in ["", "status=queued", "status=cancelled&dryrun=true", "status=cancelled&where=status=gone"] {
        json(web.post(&format!("/v1/jobs/delete?{query}"), ""), 400);
    }
    assert_eq!(web.stats()["queues"]["default"]["cancelled"], 3);
}

#[test]
fn a_service_gets_its_headers_and_no_message_shows_them() {
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut daemon = Daemon::new(&format!("--processor-url http://{}", service.local_addr().unwrap()));
    daemon.start_with(&[("DOCFOLD_PROCESSOR_HEADER", "Authorization: Bearer a:secret")]);
    daemon.web().submit("", "payload");
    let head = BufReader::new(service.accept().unwrap().0).lines().map(Result::unwrap);
    assert!(head.take_while(|line| !line.is_empty()).any(|line| line == "authorization: Bearer a:secret"));

    daemon.start_with(&[("DOCFOLD_PROCESSOR_HEADER", "Bearer secret")]);
    assert_eq!(daemon.process().exit_code(), Some(2));
    assert!(daemon.log().contains("NAME: VALUE") && !daemon.log().contains("secret"));
}

#[test]
fn a_retry_that_asks_for_once_is_safe_to_repeat() {
    let mut daemon = Daemon::started("-- false");
    let web = daemon.web();
    let failed = web.submit("", "");
    web.finished(&failed);
    let retry = || web.post(&format!("/v1/jobs/{failed}/retry?once=true"), "").send().unwrap();
    let [first, second] = [(); 2].map(|()| retry().json::<serde_json::Value>().unwrap());
    assert!(first["id"].is_string() && first["id"] == second["id"], "{first} {second}");
    assert_eq!((&first["added"], &second["added"]), (&true.into(), &false.into()));
}

#[test]
fn a_retry_of_more_jobs_than_the_backlog_holds_waits_for_room() {
    let mut daemon = Daemon::with_script("--max-queued-jobs 3", "test -e mended");
    daemon.start();
    let web = daemon.web();
    for _ in 0..10 {
        assert_eq!(web.finished(&web.submit("", "x"))["status"], "failed");
    }
    daemon.sandbox.write("mended", "");
    let answer: Value = web.run("job retry --status failed --json").ok().parse().unwrap();
    assert_eq!(answer, json!({"matched": 10, "done": 10}));
    web.await_jobs("succeeded", 10);
}
