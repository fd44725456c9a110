//! Batches on sled, and in the library.

#[path = "../../support/batch_suite.rs"]
mod suite;

use docfold::jobs::{MemoryStorage, Queue, Scheduler, Status};

use crate::support::daemon::Daemon;
use crate::support::noise;
use crate::support::process::Sandbox;

fn storage() -> String {
    String::new()
}

#[tokio::test]
async fn a_closure_that_panics_or_miscounts_fails_only_the_job_that_causes_it() {
    let echo = |payloads: &[&[u8]]| {
        assert!(!payloads.contains(&&b"panic"[..]), "boom");
        let kept = payloads.iter().filter(|payload| **payload != b"dropped");
        kept.map(|payload| Ok::<_, String>(payload.to_vec())).collect::<Vec<_>>()
    };
    let queue = Queue::new().batch_processor(echo, 2).batch_size(8);
    let scheduler =
        Scheduler::builder().with_queue("default", queue).start(MemoryStorage::new()).await.unwrap();
    scheduler.pause().await.unwrap();
    let mut jobs = Vec::new();
    for payload in ["a", "panic", "b", "dropped", "c"] {
        jobs.push((payload, scheduler.queue(payload).await.unwrap()));
    }
    scheduler.resume().await.unwrap();
    for (payload, id) in jobs {
        match scheduler.wait(id).await.unwrap().unwrap() {
            Status::Succeeded(result) => assert!(payload.len() == 1 && result == payload),
            status => assert!(payload.len() > 1, "{payload}: {status:?}"),
        }
    }
}

#[test]
fn a_command_gets_a_batch_as_one_line() {
    let mut daemon =
        Daemon::with_script("--batch-size 9 --threads 1", r#"echo "[{\"result\": \"$(wc -l)\"}, {}]""#);
    daemon.start();
    let web = daemon.web();
    web.run("job pause").ok();
    let ids = ["a\nb", "c"].map(|payload| web.submit("", payload));
    web.run("job resume").ok();
    assert_eq!(ids.map(|id| web.result(&id)), ["1", ""]);
}

#[test]
fn the_largest_batches_hold_only_their_bytes_in_memory() {
    let script = r#"tr , '\n' | grep -c '"id"' | xargs seq | sed 's/.*/{}/' | paste -sd, | sed 's/.*/[&]/'"#;
    let mut daemon = Daemon::with_script("--batch-size 32000 --threads 2", script);
    daemon.start();
    let (web, payload) = (daemon.web(), noise(1 << 20));
    web.run("job pause").ok();
    (0..400).for_each(|_| drop(web.submit("", payload.clone())));
    daemon.stop();
    daemon.start();
    let web = daemon.web();
    web.run("job resume").ok();
    web.await_jobs("succeeded", 400);
    let peak_mb = daemon.status("VmHWM:") / 1024;
    assert!(peak_mb < 350, "{peak_mb} MB");
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (options, reason) in [
        ("--worker", "--worker needs"),
        ("--index-url http://127.0.0.1:1/", "the name of one index"),
        ("--index-url http://127.0.0.1:1/pages -- cat", "only one of"),
    ] {
        Sandbox::new().run(&format!("serve --listen 127.0.0.1:0 {options}")).refused(2, reason);
    }
    let too_many = Sandbox::new().run("serve --listen 127.0.0.1:0 --batch-size 60000 --threads 2 -- cat");
    assert!(too_many.code != Some(0) && too_many.stderr.contains("batch-size times threads"), "{too_many:?}");
}
