//! A service that refuses, fails or hangs for a while costs no job.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::support::daemon::Daemon;
use crate::support::service::service;
use crate::support::{PATIENCE, eventually};

#[test]
fn a_spell_of_refusals_fails_no_job_of_a_backlog() {
    for status in [401, 403, 404, 405, 407] {
        let calls = AtomicU32::new(0);
        let url = service(move |_| if calls.fetch_add(1, SeqCst) < 30 { status } else { 200 });
        let mut daemon = Daemon::started(&format!("--processor-url {url}"));
        let web = daemon.web();
        web.post("/v1/jobs/batch", "job\n".repeat(100)).send().unwrap();
        web.await_idle();
        assert_eq!(web.stats()["queues"]["default"]["succeeded"], 100, "{status}");
    }
}

#[test]
fn a_job_that_is_refused_while_others_succeed_fails() {
    let url = service(|request| if request.body == "bad" { 404 } else { 200 });
    let mut daemon = Daemon::started(&format!("--processor-url {url}"));
    let web = daemon.web();
    let bad = web.submit("", "bad");
    let failed = eventually("it has failed", || {
        web.result(&web.submit("", "good"));
        Some(web.job(&bad)).filter(|job| job["status"] == "failed")
    });
    assert!(failed["error"].as_str().unwrap().contains("404"));
}

#[test]
fn a_command_that_is_missing_inside_a_script_is_an_outage() {
    let mut daemon = Daemon::with_script("", "./helper");
    daemon.start();
    let web = daemon.web();
    let id = web.submit("", "");
    eventually("it has been tried again", || (web.job(&id)["attempts"].as_u64() > Some(2)).then_some(()));
    daemon.sandbox.shell("echo 'printf here' >new && chmod +x new && mv new helper").ok();
    assert_eq!(web.result(&id), "here");
}

#[test]
fn a_silent_service_is_asked_again() {
    let calls = AtomicU32::new(0);
    let url = service(move |_| {
        if calls.fetch_add(1, SeqCst) == 0 {
            std::thread::sleep(PATIENCE + Duration::from_secs(9));
        }
        200
    });
    let mut daemon = Daemon::started(&format!("--processor-url {url} --processor-silence 1s --threads 1"));
    let web = daemon.web();
    assert_eq!(web.finished(&web.submit("", ""))["status"], "succeeded");
}
