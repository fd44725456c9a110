//! What the fixtures of each format hold, on sled and on PostgreSQL alike.

use serde_json::Value;

use super::fixture;
use super::web::{Web, json};

/// A later release may add keys to a record, and export in another order.
#[track_caller]
pub fn assert_same_records(exported: &str, file: &str) {
    let parse = |text: &str| text.lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    let (found, wanted) = (parse(exported), parse(&std::fs::read_to_string(fixture(file)).unwrap()));
    assert!(wanted.len() > 3 && found.len() == wanted.len());
    for record in wanted.iter().map(|record| record.as_object().unwrap()) {
        let same = |found: &Value| record.iter().all(|(key, value)| found[key] == *value);
        assert!(found.iter().any(same), "{record:?} is missing");
    }
}

/// The scheduler was paused and then killed, with a job of each kind, labelled as that.
pub fn assert_the_jobs_go_on(web: &Web) {
    let id = |kind: &str| {
        let page = json(web.get(&format!("/v1/jobs?where=label.kind={kind}")), 200);
        page["jobs"][0]["id"].as_str().unwrap().to_owned()
    };
    assert_eq!(web.stats()["queues"]["default"]["paused"], true);
    assert_eq!(
        json(web.post("/v1/jobs", "queued").header("idempotency-key", "once"), 202)["id"],
        id("queued")
    );
    assert_eq!(web.submit("key=page&version=2", "stale"), id("successor"));
    json(web.post("/v1/scheduler/resume", ""), 200);
    for kind in ["running", "queued", "successor", "succeeded"] {
        assert_eq!(web.result(&id(kind)), kind);
    }
    assert_eq!(web.job(&id("running"))["attempts"], 2);
    assert_eq!(web.job(&id("replaced"))["successor"], id("successor"));
    let jobs = web.stats()["queues"]["default"].take();
    assert_eq!(
        ["queued", "succeeded", "failed", "cancelled"].map(|status| jobs[status].as_u64().unwrap()),
        [1, 5, 1, 2]
    );
}

/// The settings of the daemon that wrote the fixtures of format 2.
pub const QUEUES_OF_FORMAT_2: &str = "retention = '36500d'\ncommand = ['cat']\n\
    [queues.index]\ncommand = ['cat']\nretention = '36500d'\n\
    [queues.flaky]\ncommand = ['false']\nrate = '100/s'\nretention = '36500d'";

/// The queue `index` was paused with one job waiting, and `flaky` had three failures, of which one was retried.
pub fn assert_the_queues_go_on(web: &Web, events: &str) {
    let stored = json(web.get("/v1/jobs/events"), 200);
    let lines: Vec<String> = stored["events"].as_array().unwrap().iter().map(Value::to_string).collect();
    assert_same_records(&lines.join("\n"), events);
    let queues = web.stats()["queues"].take();
    assert_eq!(
        [&queues["flaky"]["failed"], &queues["flaky"]["unretried"], &queues["index"]["queued"]],
        [3, 2, 1]
    );
    assert_eq!(queues["index"]["paused"], true);
    let once = web.post("/v1/jobs?key=page&version=3", "plain").header("idempotency-key", "once");
    assert_eq!(json(once, 202)["added"], false);

    json(web.post("/v1/scheduler/resume?queue=index", ""), 200);
    let later =
        json(web.get(&format!("/v1/jobs/events?wait=30&cursor={}", stored["next"].as_str().unwrap())), 200);
    assert_eq!(later["events"][0]["key"], "https://example.com/waiting");
    assert!(web.result(later["events"][0]["id"].as_str().unwrap()).contains("Its job waits"));
}

/// The settings of the daemons that wrote the fixtures in `format-2-release`.
pub const SETTINGS_OF_THE_SECOND_RELEASE: &str = "--change-jobs text --retention 36500d -- cat";

/// The queue was paused after five change jobs had succeeded, and then one more page arrived.
pub fn assert_the_change_jobs_go_on(web: &Web) {
    let jobs = web.stats()["queues"]["default"].take();
    assert_eq!(
        [&jobs["paused"], &jobs["succeeded"], &jobs["queued"]],
        [&Value::from(true), &5.into(), &1.into()]
    );
    let out_of_step = || json(web.get("/v1/documents/list?out_of_step=true"), 200)["documents"].take();
    let pending = out_of_step();
    assert!(
        pending.as_array().unwrap().iter().all(|page| page["Url"] == "https://example.com/waiting"),
        "{pending}"
    );
    assert_eq!(jobs["pages"]["pending"], 1);

    json(web.post("/v1/scheduler/resume", ""), 200);
    assert!(web.latest_result("https://example.com/waiting").contains("Its job waits."));
    assert!(web.latest_result("https://example.com/purged").contains(r#""Blocked":true"#));
    assert_eq!(out_of_step(), Value::Array(Vec::new()));
    assert_eq!(web.stats()["queues"]["default"]["succeeded"], 6, "the upgrade has sent a page again");
}
