//! The daemon's routes.

use std::io::Read;
use std::net::TcpStream;

use actix_web::{App, test as embedded};
use docfold::http::Api;
use docfold::jobs::{MemoryStorage, Scheduler};
use rustix::process::Signal;
use serde_json::{Value, json as object};

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::updates::{doc, jsonl, parse};
use crate::support::web::{Web, json};

/// Echoes, once the file `go` exists, and fails on "bad".
const GATED: &str = r#"until [ -e go ]; do sleep 0.02; done; p=$(cat); [ "$p" != bad ] || { echo wrong >&2; exit 1; }; printf %s "$p""#;

fn gated(options: &str) -> (Daemon, Web) {
    let mut daemon = Daemon::with_script(options, GATED);
    daemon.start();
    let web = daemon.web();
    (daemon, web)
}

fn status_of(mut stream: TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[test]
fn documents_and_results_outlive_a_restart() {
    let mut daemon = Daemon::started("--threads 4 -- sha256sum");
    let web = daemon.web();
    let id = web.submit("", "hello");
    assert!(web.result(&id).starts_with("2cf24dba5fb0a30e"));
    let url = "https://example.com/?a=b&c=é +";
    let put = |time, text| json(web.post("/v1/documents", jsonl(&[doc(url, time, text)])), 200);
    assert_eq!(put(30, "new")["changed"], true);
    let folded = object!({"Url": url, "PubDate": 1, "FetchTime": 30, "Text": "new", "FirstFetchTime": 10});
    assert_eq!(
        [put(10, "old"), put(10, "old")],
        [true, false].map(|changed| object!({"changed": changed, "document": folded}))
    );

    daemon.start();
    let web = daemon.web();
    assert_eq!(web.lookup("/v1/documents", url).json::<Value>().unwrap(), folded);
    assert_eq!(web.lookup("/v1/documents", "other").status(), 404);
    assert_eq!(web.job(&id)["status"], "succeeded");
}

#[test]
fn a_batch_has_one_answer_a_line() {
    let mut daemon = Daemon::started("");
    let web = daemon.web();
    let body = jsonl(&[doc("a", 1, "x")]) + "\nbroken\n" + &jsonl(&[doc("a", 1, "x")]);
    let text = web.post("/v1/documents/batch", body).send().unwrap().text().unwrap();
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let seen = object!([
        lines.len(),
        lines[0]["changed"],
        lines[1]["line"],
        lines[1]["error"]["status"],
        lines[2]["document"]["Text"]
    ]);
    assert_eq!(seen, object!([3, true, 3, 400, "x"]));
    assert_eq!(json(web.get("/v1/rejects"), 200)["rejects"][0]["source"], "line 3 of a batch");
    assert!(
        web.get("/metrics")
            .send()
            .unwrap()
            .text()
            .unwrap()
            .contains("docfold_updates_total{outcome=\"rejected\"} 1")
    );
    assert!(json(web.post("/v1/jobs", ""), 501)["detail"].as_str().unwrap().contains("--processor-url"));
}

#[test]
fn a_jobs_routes_follow_its_status() {
    let (daemon, web) = gated("--threads 1");
    let submit = |payload, status| {
        json(web.post("/v1/jobs?label=a=b", payload).header("Idempotency-Key", "k"), status)
    };
    let first = submit("good", 202)["id"].as_str().unwrap().to_owned();
    assert_eq!(submit("good", 202)["id"], *first);
    submit("other", 409);
    let [bad, cancelled] = ["bad", "cancelled"].map(|payload| web.submit("", payload));
    assert_eq!(json(web.get(&format!("/v1/jobs/{bad}/result?wait=0.01")), 202)["status"], "queued");
    assert_eq!(json(web.post(&format!("/v1/jobs/{cancelled}/cancel"), ""), 200)["status"], "cancelled");
    json(web.get(&format!("/v1/jobs/{cancelled}/result")), 409);

    daemon.sandbox.write("go", "");
    assert_eq!((web.result(&first), &web.finished(&bad)["error"]), ("good".into(), &"wrong".into()));
    let retried = web.post(&format!("/v1/jobs/{cancelled}/retry"), "").send().unwrap();
    assert_eq!(
        web.result(retried.headers()["location"].to_str().unwrap().trim_start_matches("/v1/jobs/")),
        "cancelled"
    );
    let page = json(web.get("/v1/jobs?status=succeeded&limit=1"), 200);
    assert_eq!(
        json(web.get(&format!("/v1/jobs?status=succeeded&cursor={}", page["next"].as_str().unwrap())), 200)["jobs"]
            [0]["id"],
        *first
    );
    assert_eq!(json(web.get("/v1/jobs?where=label.a%3Db"), 200)["jobs"].as_array().unwrap().len(), 1);
    for (path, status) in [
        ("/v1/jobs?where=colour=red", 400),
        ("/v1/jobs?staus=x", 400),
        ("/v1/jobs/x", 404),
        ("/v2", 404),
        ("/v1/scheduler/pause", 405),
    ] {
        json(web.get(path), status);
    }
}

#[test]
fn changed_texts_become_jobs_and_a_newer_one_replaces_a_waiting_one() {
    for (changes, succeeded) in [("text", 2), ("text-and-dates", 3)] {
        let (daemon, web) = gated(&format!("--change-jobs {changes} --threads 4"));
        let put = |time, text| json(web.post("/v1/documents", jsonl(&[doc("u", time, text)])), 200);
        put(20, "running");
        web.await_jobs("running", 1);
        [(30, "replaced"), (40, "last"), (50, "last")]
            .into_iter()
            .for_each(|(time, text)| drop(put(time, text)));
        assert_eq!(
            object!(
                ["running", "queued", "cancelled"]
                    .map(|field| web.stats()["queues"]["default"][field].take())
            ),
            object!([1, 1, 1])
        );
        daemon.sandbox.write("go", "");
        assert_eq!(parse(&web.latest_result("u"))[0].text, "last");
        put(10, "dates alone");
        web.await_idle();
        assert_eq!(web.stats()["queues"]["default"]["succeeded"], succeeded);
    }
}

#[test]
fn a_full_backlog_refuses_jobs_and_takes_updates_whose_jobs_then_follow() {
    let mut daemon = Daemon::started("--change-jobs text --max-queued-jobs 1 -- cat");
    let web = daemon.web();
    daemon.sandbox.write("updates", jsonl(&(0..20).map(|n| doc(&n.to_string(), 1, "")).collect::<Vec<_>>()));
    json(web.post("/v1/scheduler/pause", ""), 200);
    web.submit("", "fills the backlog");
    let refusal = web.post("/v1/jobs", "").send().unwrap();
    assert!(refusal.status() == 429 && refusal.headers().contains_key("retry-after"));
    daemon.sandbox.run(&format!("doc put updates --server {}", web.base)).ok();
    assert_eq!(web.stats()["queues"]["default"]["queued"], 1);

    json(web.post("/v1/scheduler/resume", ""), 200);
    web.await_jobs("succeeded", 21);
}

#[test]
fn other_origins_and_rebound_names_are_refused() {
    let (_daemon, web) = gated("--allow-host docfold.test");
    for (name, value, status) in [
        ("origin", "https://other.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-site", 403),
        ("host", "rebound.example:7070", 403),
        ("host", "docfold.test", 202),
        ("host", "[::1]:7070", 202),
        ("origin", &web.base, 202),
    ] {
        json(web.post("/v1/jobs", "").header(name, value), status);
    }
    json(web.get("/v1/jobs").header("host", "localhost.rebound.example"), 403);
}

#[test]
fn a_token_guards_all_but_the_probes() {
    Sandbox::new().run("check --listen 0.0.0.0:0").refused(2, "DOCFOLD_TOKEN");
    let (daemon, web) = gated("--token secret");
    for path in ["/v1/stats", "/metrics", "/v1/jobs/export", "/%761/stats"] {
        json(web.get(path), 401);
        json(web.get(path).bearer_auth("secre"), 401);
    }
    json(web.get("/v1/stats").bearer_auth("secret").header("host", "any.example"), 200);
    ["/", "/healthz", "/readyz"]
        .into_iter()
        .for_each(|path| assert_eq!(web.get(path).send().unwrap().status(), 200));
    assert!(!daemon.log().contains("secret"));
}

#[test]
fn large_and_slow_bodies_are_refused() {
    let (_daemon, web) = gated("--max-payload-size 10");
    let post =
        |rest: &str| status_of(web.raw(&format!("POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n{rest}")));
    assert_eq!(post("Content-Length: 99999999999\r\n\r\n"), "413");
    assert_eq!(post("Transfer-Encoding: chunked\r\n\r\nB\r\neleven byte\r\n"), "413");
    assert_eq!(post("Content-Length: 9\r\n\r\nhalf"), "408");
    assert_eq!(web.stats()["queues"]["default"]["queued"], 0);
}

#[test]
fn a_thousand_waiting_clients_block_nothing_and_cancel_nothing() {
    let (daemon, web) = gated("--threads 1");
    let id = web.submit("", "awaited");
    let mut clients = web.waiting_clients(&id, 1000);
    assert_eq!(web.job(&web.submit("", "next"))["status"], "queued");
    clients.truncate(500);
    daemon.sandbox.write("go", "");
    clients.into_iter().for_each(|client| assert_eq!(status_of(client), "200"));
}

#[test]
fn sigterm_refuses_new_work_and_finishes_what_is_running() {
    let (mut daemon, web) = gated("--threads 1");
    let [running, waiting] = ["running", "waiting"].map(|payload| web.submit("", payload));
    web.await_jobs("running", 1);
    daemon.process().signal(Signal::TERM);
    daemon.logs("stopping");
    json(web.get("/readyz"), 503);
    json(web.post("/v1/jobs", ""), 503);
    assert_eq!(web.job(&running)["status"], "running");
    daemon.sandbox.write("go", "");
    assert_eq!(daemon.process().exit_code(), Some(0));

    std::fs::remove_file(daemon.sandbox.path("go")).unwrap();
    daemon.start_with(&[("DOCFOLD_SHUTDOWN_TIMEOUT", "1s")]);
    let web = daemon.web();
    web.await_jobs("running", 1);
    assert_eq!((web.result(&running), &web.job(&waiting)["attempts"]), ("running".into(), &1.into()));
    daemon.stop();
    assert!(daemon.log().contains("1 running jobs were stopped"));
}

#[test]
fn readiness_names_a_full_disk() {
    let (_daemon, web) = gated("--min-free-disk 1000PB");
    assert!(json(web.get("/readyz"), 503)["detail"].as_str().unwrap().contains("nearly full"));
}

#[actix_web::test]
async fn the_routes_mount_under_a_prefix() {
    let api =
        Api::builder().scheduler(Scheduler::builder().start(MemoryStorage::new()).await.unwrap()).build();
    let app = embedded::init_service(App::new().service(api.scope("/inner"))).await;
    let accepted =
        embedded::call_service(&app, embedded::TestRequest::post().uri("/inner/v1/jobs").to_request()).await;
    for (path, status) in [
        (accepted.headers().get("location").unwrap().to_str().unwrap(), 200),
        ("/inner/", 200),
        ("/inner", 308),
        ("/v1/stats", 404),
    ] {
        assert_eq!(
            embedded::call_service(&app, embedded::TestRequest::get().uri(path).to_request()).await.status(),
            status,
            "{path}"
        );
    }
}
