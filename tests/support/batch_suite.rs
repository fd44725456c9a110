//! Batches keep each job's promises, on any job storage. The parent module's `storage` gives the options for it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

use super::storage;
use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::service::service_with_bodies;
use crate::support::web::{self, Web};

struct Site {
    _daemon: Daemon,
    web: Web,
    batches: Arc<Mutex<Vec<Vec<Value>>>>,
}

impl Site {
    /// A paused queue with one thread. Its service echoes each job, unless `answer` gives a status and a body.
    fn new(options: &str, answer: impl Fn(&[Value]) -> Option<(u16, Value)> + Send + Sync + 'static) -> Self {
        let batches = Arc::new(Mutex::new(Vec::new()));
        let seen = batches.clone();
        let url = service_with_bodies(move |request| {
            let batch: Vec<Value> = serde_json::from_str(&request.body).unwrap();
            seen.lock().unwrap().push(batch.clone());
            let echo = || (200, batch.iter().map(|job| json!({"result": job.to_string()})).collect());
            let (status, body) = answer(&batch).unwrap_or_else(echo);
            Some((status.to_string(), body.to_string()))
        });
        let mut daemon =
            Daemon::started(&format!("{} --threads 1 --processor-url {url} {options}", storage()));
        let web = daemon.web();
        web.run("job pause").ok();
        Self { _daemon: daemon, web, batches }
    }

    /// Submits all of `payloads`, and only then lets them start.
    fn run<T: AsRef<[u8]>>(&self, payloads: impl IntoIterator<Item = T>) -> Vec<String> {
        let ids = payloads.into_iter().map(|payload| self.web.submit("", payload.as_ref())).collect();
        self.web.run("job resume").ok();
        ids
    }

    /// Each job's status and attempts, once it has ended.
    fn ends(&self, ids: &[String]) -> Vec<String> {
        let show = |job: Value| format!("{} {}", job["status"].as_str().unwrap(), job["attempts"]);
        ids.iter().map(|id| show(self.web.finished(id))).collect()
    }

    fn sizes(&self) -> Vec<usize> {
        self.batches.lock().unwrap().iter().map(Vec::len).collect()
    }
}

fn has(batch: &[Value], payload: &str) -> bool {
    batch.iter().any(|job| job["payload"] == payload)
}

#[test]
fn a_batch_is_bounded_by_its_jobs_and_its_bytes() {
    let site = Site::new("--batch-size 4 --batch-bytes 100", |_| None);
    let sizes = [1, 1, 1, 1, 1, 60, 60, 30, 500, 1, 1];
    site.ends(&site.run(sizes.map(|size| "x".repeat(size))));
    assert_eq!(site.sizes(), [4, 2, 2, 1, 2]);
}

#[test]
fn a_batch_waits_to_fill_but_not_for_ever() {
    let site = Site::new("--batch-size 3 --batch-wait 1h", |_| None);
    let mut ids = site.run(["a"]);
    std::thread::sleep(Duration::from_millis(300));
    ids.extend(site.run(["b", "c"]));
    site.ends(&ids);
    assert_eq!(site.sizes(), [3]);

    let site = Site::new("--batch-size 3 --batch-wait 500ms", |_| None);
    assert_eq!(site.ends(&site.run(["a"])), ["succeeded 1"]);
}

#[test]
fn each_kind_of_job_has_its_form_and_no_batch_has_a_key_twice() {
    let site = Site::new("--batch-size 9 --change-jobs text", |_| None);
    site.web.put("u", 1, Some("old"));
    site.web.put("u", 2, Some("new\n"));
    let ids = site.run([&b"text\n"[..], b"\xff"]);
    let jobs: Vec<Value> = ids.iter().map(|id| site.web.result(id).parse().unwrap()).collect();
    assert_eq!(jobs[0], json!({"id": ids[0], "attempt": 1, "payload": "text\n"}));
    assert_eq!(jobs[1], json!({"id": ids[1], "attempt": 1, "payload_base64": "/w=="}));
    let page: Value = site.web.latest_result("u").parse().unwrap();
    assert_eq!([&page["key"], &page["document"]["Text"]], ["u", "new\n"]);
    assert_eq!(site.sizes(), [3]);
}

#[test]
fn each_item_of_an_answer_decides_its_own_job() {
    let site = Site::new("--batch-size 9 --max-result-size 4", |batch| {
        let item = |job: &Value| match (job["payload"].as_str().unwrap(), job["attempt"] == 1) {
            ("bad", _) => json!({"error": "not a number"}),
            ("busy", true) => json!({"retry": "later"}),
            (payload, _) => json!({"result": payload}),
        };
        Some((200, batch.iter().map(item).collect()))
    });
    let ids = site.run(["fine", "bad", "busy", "too long"]);
    assert_eq!(site.ends(&ids), ["succeeded 1", "failed 1", "succeeded 2", "failed 1"]);
    assert_eq!(site.web.job(&ids[1])["error"], "not a number");
    assert_eq!((site.web.result(&ids[0]).as_str(), site.sizes()), ("fine", vec![4, 1]));
}

#[test]
fn a_call_that_fails_is_split_until_the_bad_job_is_alone_and_the_others_lose_no_attempt() {
    let site = Site::new("--batch-size 16 --max-attempts 2 --job-timeout 2s", |batch| {
        let wrong = [("400", (400, json!("no"))), ("500", (500, json!("oops"))), ("short", (200, json!([])))];
        if has(batch, "slow") {
            std::thread::sleep(Duration::from_millis(2500));
        }
        wrong.into_iter().find(|(payload, _)| has(batch, payload)).map(|(_, answer)| answer)
    });
    let ids = site.run(["a", "400", "b", "c", "500", "d", "short", "e"]);
    let ends = site.ends(&ids).join(", ").replace("succeeded 1", "fine");
    assert_eq!(ends, "fine, failed 1, fine, fine, failed 2, fine, failed 1, fine");

    site.web.run("job pause").ok();
    let ids = site.run(["a", "slow"]);
    assert_eq!(site.ends(&ids), ["succeeded 1", "failed 1"]);
    assert!(site.web.job(&ids[1])["error"].as_str().unwrap().contains("timed out"));
}

#[test]
fn an_outage_fails_no_job_and_is_probed_with_one_job_at_a_time() {
    for status in [503, 500, 401] {
        let is_down = Arc::new(AtomicBool::new(true));
        let down = is_down.clone();
        let site =
            Site::new("--batch-size 32", move |_| down.load(SeqCst).then_some((status, json!("down"))));
        let ids = site.run(["x"; 32]);
        eventually("it is probed", || {
            let sizes = site.sizes();
            (sizes.len() > 3 && sizes.ends_with(&[1; 3])).then_some(())
        });
        is_down.store(false, SeqCst);
        assert!(site.ends(&ids).iter().all(|end| end.starts_with("succeeded")), "{status}");
        assert!(status != 503 || site.sizes()[..3] == [32, 1, 1]);
    }
}

#[test]
fn a_job_that_is_cancelled_or_purged_in_a_call_spares_the_others_and_goes_into_no_further_call() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let site = Site::new("--batch-size 9 --change-jobs text", move |batch| {
        (batch.len() == 4).then(|| (released.lock().unwrap().recv().map_or(500, |()| 500), json!("oops")))
    });
    site.web.put("purged", 1, Some("secret"));
    let ids = site.run(["a", "cancelled", "b"]);
    eventually("the call is under way", || (site.sizes() == [4]).then_some(()));
    web::json(site.web.post(&format!("/v1/jobs/{}/cancel", ids[1]), ""), 200);
    site.web.run("doc purge purged").ok();
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(site.sizes(), [4]);
    drop(release);

    assert_eq!(site.ends(&ids), ["succeeded 1", "cancelled 1", "succeeded 1"]);
    assert!(site.web.latest_result("purged").contains(r#""Deleted":true"#));
    let later = json!(site.batches.lock().unwrap()[1..]).to_string();
    assert!(!later.contains("secret") && !later.contains("cancelled"), "{later}");
}

#[test]
fn a_page_that_changes_after_an_unanswered_batch_is_due_again() {
    let site = Site::new("--batch-size 9 --change-jobs text", |batch| {
        (batch.len() == 2).then_some((500, json!("")))
    });
    site.web.put("u", 1, Some("old"));
    site.ends(&site.run(["other"]));
    site.web.run("wait").ok();
    site.web.put("u", 2, Some("new"));
    let deliveries = || json!(*site.batches.lock().unwrap()).to_string().matches(r#""Text":"new""#).count();
    eventually("the new text is delivered twice", || (deliveries() == 2).then_some(()));
}

#[test]
fn a_batch_that_is_too_much_for_the_processor_comes_back_smaller() {
    let site = Site::new("--batch-size 64 --max-unavailable 6", |batch| {
        (batch.len() > 16).then_some((504, json!("")))
    });
    assert!(site.ends(&site.run(["x"; 64])).iter().all(|end| end.starts_with("succeeded")));
}

#[test]
fn a_slow_call_under_a_rate_is_followed_by_the_jobs_that_the_rate_allowed_meanwhile() {
    let site = Site::new("--batch-size 9 --rate 20/s", |_| {
        std::thread::sleep(Duration::from_secs(1));
        None
    });
    site.ends(&site.run(["x"; 6]));
    assert!(site.sizes().len() < 6, "{:?}", site.sizes());
}

#[test]
fn a_rate_counts_jobs() {
    let site = Site::new("--batch-size 50 --rate 1/h", |_| None);
    let ids = site.run(["x"; 5]);
    site.ends(&ids[..1]);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(site.sizes(), [1]);
}
