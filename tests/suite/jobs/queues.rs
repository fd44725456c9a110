//! Named queues through the config file, HTTP and the command line.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::web::json;

const TRACE: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";
const TWO_QUEUES: &str = r#"
[queues.index]
command = ["sh", "-c", "printf '%s|%s|%s' $DOCFOLD_JOB_QUEUE \"$DOCFOLD_JOB_KEY\" $TRACEPARENT"]
change-jobs = "text"

[queues.embed]
command = ["cat"]
threads = 2
rate = "20/s"
change_jobs = "text"
max-queued-jobs = 2
"#;

fn configured(options: &str, config: &str) -> Daemon {
    let mut daemon = Daemon::new(&format!("--config config.toml {options}"));
    daemon.sandbox.write("config.toml", config);
    daemon.start();
    daemon
}

#[test]
fn one_update_feeds_each_queue_and_a_node_works_only_those_that_it_is_given() {
    let mut daemon = configured("--queues index", TWO_QUEUES);
    let web = daemon.web();
    let update =
        |url: &str| web.post("/v1/documents", format!(r#"{{"Url":"{url}","FetchTime":1,"Text":""}}"#));
    json(update("a $(b)").header("traceparent", TRACE), 200);
    let job_in =
        |queue| json(web.get("/v1/documents/job").query(&[("url", "a $(b)"), ("queue", queue)]), 200);
    assert_eq!(web.result(job_in("index")["id"].as_str().unwrap()), format!("index|a $(b)|{TRACE}"));
    assert_eq!((&job_in("embed")["status"], &job_in("embed")["queue"]), (&"queued".into(), &"embed".into()));

    json(update("second"), 200);
    assert!(
        json(web.post("/v1/jobs?queue=embed", ""), 429)["detail"]
            .as_str()
            .unwrap()
            .contains("the queue embed")
    );
    web.result(&web.submit("queue=index", ""));
    assert!(json(web.post("/v1/jobs", ""), 501)["detail"].as_str().unwrap().contains("embed, index"));
    assert!(
        json(web.post("/v1/jobs?queue=Embed", ""), 400)["detail"]
            .as_str()
            .unwrap()
            .contains("default, embed, index")
    );

    let embed = web.stats()["queues"]["embed"].take();
    assert_eq!((&embed["queued"], &embed["threads"], &embed["rate"]), (&2.into(), &0.into(), &"20/s".into()));
    let metrics = web.get("/metrics").send().unwrap().text().unwrap();
    for line in [
        r#"docfold_queue_jobs{queue="embed",status="queued"} 2"#,
        r#"docfold_queue_attempts_total{queue="index",outcome="succeeded"} 3"#,
        r#"docfold_queue_wait_seconds_count{queue="index"} 3"#,
        r#"docfold_queue_run_seconds_count{queue="embed"} 0"#,
    ] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
}

#[test]
fn the_command_line_chooses_a_queue_and_follows_the_events() {
    let mut daemon = configured("-- false", TWO_QUEUES);
    let web = daemon.web();
    let run = |command: &str| daemon.sandbox.run(&format!("{command} --server {}", web.base));
    let start = json(web.get("/v1/jobs/events"), 200)["next"].as_str().unwrap().to_owned();
    run("job pause --queue embed").ok();
    let held = run("job submit --queue embed").ok();
    let failed = run("job submit").ok();
    let page = json(web.get(&format!("/v1/jobs/events?cursor={start}&wait=99")), 200);
    assert_eq!(
        (&page["events"][0]["id"], &page["events"][0]["status"]),
        (&failed.trim().into(), &"failed".into())
    );
    assert!(
        run("job list --queue embed").ok().contains(held.trim())
            && !run("job list").ok().contains(held.trim())
    );
    run("job list --queue nowhere").refused(1, "the queues are default, embed, index");
    assert!(run("job cancel --status queued --queue embed --json").ok().contains(r#""done":1"#));

    let events: Vec<Value> =
        run("job events --json").ok().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(events.iter().map(|event| &event["queue"]).collect::<Vec<_>>(), ["default", "embed"]);
    assert_eq!(run("job events --queue embed").ok().lines().count(), 1);
    assert_eq!(run(&format!("job events --cursor {}", events[1]["cursor"].as_str().unwrap())).ok(), "");
    json(web.get("/v1/jobs/events?cursor=99"), 409);
    json(web.get("/v1/jobs/events?cursor=soon"), 400);

    json(web.post("/v1/documents", r#"{"Url":"u","FetchTime":1,"Text":""}"#), 200);
    run("doc reprocess --all").ok();
    run("doc get --job u").ok();
    assert!(run("doc get --job u --queue index --json").ok().contains(r#""queue":"index""#));
}

#[test]
fn a_wrong_table_is_named() {
    let sandbox = &Daemon::new("").sandbox;
    for (config, options, message) in [
        ("[queues.a]\ncommand = ['cat']\nthread = 2", "", "[queues.a]: unknown key `thread`"),
        ("[queues.a]\ncommand = ['cat']\nrate = 20", "", "[queues.a]: `rate`: give a rate such as 20/s"),
        ("[queues.'a b']", "", "letters, digits"),
        ("[queues.default]", "", "top of the file"),
        ("[queues.a]\nthreads = 2", "", "the queue a needs a processor"),
        ("[queues.a]\ncommand = ['cat']\nprocessor-url = 'http://x'", "", "the queue a: give only one of"),
        ("[queues.a]\ncommand = ['cat']", "--queues a,b", "the queues are default, a"),
        ("", "--result-topic results -- cat", "needs --brokers"),
    ] {
        sandbox.write("config.toml", config);
        sandbox.run(&format!("check --config config.toml {options}")).refused(2, message);
    }
}

#[test]
fn a_service_learns_the_queue_the_key_and_the_trace() {
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "[queues.embed]\nprocessor-url = 'http://{}'\nchange-jobs = 'text'",
        service.local_addr().unwrap()
    );
    let mut daemon = configured("", &config);
    let update = r#"{"Url":"https://é/50%\r\nX: y","FetchTime":1,"Text":""}"#;
    json(daemon.web().post("/v1/documents", update).header("traceparent", TRACE), 200);
    let lines = BufReader::new(service.accept().unwrap().0).lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    for line in [
        "content-type: application/json",
        "docfold-job-queue: embed",
        "docfold-job-key: https://%C3%A9/50%25%0D%0AX:%20y",
        &format!("traceparent: {TRACE}"),
    ] {
        assert!(head.iter().any(|found| found == line), "no {line} in {head:?}");
    }
}

#[test]
fn a_purge_reaches_a_queue_that_only_a_reprocessing_has_filled() {
    let mut daemon = configured("", "[queues.index]\ncommand = ['cat']");
    let web = daemon.web();
    json(web.post("/v1/documents", r#"{"Url":"u","FetchTime":1,"Text":"secret"}"#), 200);
    for command in ["reprocess --all --queue index", "purge u"] {
        daemon.sandbox.run(&format!("doc {command} --server {}", web.base)).ok();
    }
    let job = json(web.get("/v1/documents/job?url=u&queue=index"), 200);
    assert!(web.result(job["id"].as_str().unwrap()).contains(r#""Blocked":true"#));
    assert_eq!(web.stats()["queues"]["default"]["queued"], 0);
}

#[test]
fn a_misspelt_parameter_pauses_no_queue() {
    let mut daemon = configured("", TWO_QUEUES);
    json(daemon.web().post("/v1/scheduler/pause?queu=index", ""), 400);
}
