//! Jobs through the death of the process and a jumping clock.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::daemon::Daemon;
use crate::support::process::{Running, is_alive};
use crate::support::web::json;
use crate::support::{eventually, noise};

#[test]
fn after_random_kills_every_id_finishes_and_no_finished_job_runs_again() {
    let mut daemon =
        Daemon::with_script("--threads 4 --max-crashes 1000", "echo $DOCFOLD_JOB_ID >> runs; wc -c");
    let (mut rng, mut handed_out, mut runs_when_finished) =
        (fastrand::Rng::with_seed(1), Vec::new(), HashMap::new());
    for _ in 0..15 {
        daemon.start();
        let web = daemon.web();
        let submitters = [10, 10, 100_000].map(|bytes| {
            let (web, payload) = (web.clone(), noise(bytes));
            std::thread::spawn(move || {
                (0..40)
                    .map_while(|_| web.try_submit(payload.clone()))
                    .map(|id| (id, bytes))
                    .collect::<Vec<_>>()
            })
        });
        std::thread::sleep(Duration::from_millis(rng.u64(0..150)));
        let (finished, runs) =
            (json(web.get("/v1/jobs?status=succeeded&limit=1000"), 200), daemon.sandbox.read("runs"));
        daemon.kill();
        for id in finished["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()) {
            runs_when_finished.entry(id.to_owned()).or_insert_with(|| runs.matches(id).count());
        }
        handed_out.extend(submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()));
    }
    daemon.start();
    let web = daemon.web();
    assert!(handed_out.len() > 50 && !runs_when_finished.is_empty());
    handed_out.iter().for_each(|(id, bytes)| assert_eq!(web.result(id).trim(), bytes.to_string()));
    web.await_idle();
    let runs = daemon.sandbox.read("runs");
    runs_when_finished.iter().for_each(|(id, count)| assert_eq!(runs.matches(id).count(), *count));
}

#[test]
fn a_job_that_kills_the_process_fails_at_the_third_time_and_its_neighbours_succeed() {
    let mut daemon = Daemon::with_script(
        "--threads 4",
        "if [ $(cat) = killer ]; then sleep 0.1; kill -9 $PPID; fi; sleep 0.3",
    );
    daemon.start();
    let web = daemon.web();
    json(web.post("/v1/scheduler/pause", ""), 200);
    let ids = ["a", "killer", "b", "c", "d", "e"].map(|payload| web.submit("", payload));
    let _ = web.post("/v1/scheduler/resume", "").send();
    for _ in 0..3 {
        assert_eq!(daemon.process().exit_code(), None);
        daemon.start();
    }
    let web = daemon.web();
    let jobs = ids.map(|id| web.finished(&id));
    assert!(
        jobs.iter().map(|job| job["status"] == "succeeded").eq([true, false, true, true, true, true]),
        "{jobs:?}"
    );
    assert_eq!((&jobs[1]["status"], &jobs[1]["attempts"]), (&"failed".into(), &3.into()));
}

#[test]
fn the_command_dies_with_a_killed_daemon() {
    let mut daemon = Daemon::with_script("", "echo $$ > pid; exec sleep 999");
    daemon.start();
    daemon.web().submit("", "");
    let pid =
        eventually("it has started", || Some(daemon.sandbox.read("pid")).filter(|pid| pid.ends_with('\n')));
    daemon.kill();
    eventually("it is gone", || (!is_alive(pid.trim())).then_some(()));
}

#[test]
#[ignore = "needs strace"]
fn an_fsync_comes_between_the_write_and_the_answer() {
    let mut daemon = Daemon::with_script("", "cat");
    daemon.start();
    let (web, trace) = (daemon.web(), daemon.sandbox.path("trace"));
    let mut strace = Command::new("strace");
    strace.args([
        "-f",
        "-y",
        "-e",
        "trace=pwrite64,fdatasync,write,writev,sendto,recvfrom,openat",
        "-p",
        &daemon.process().0.id().to_string(),
        "-o",
    ]);
    let mut strace = Running::start(strace.arg(trace).stderr(Stdio::null()));
    eventually("the trace has begun", || {
        web.get("/healthz").send().ok().filter(|_| daemon.sandbox.read("trace").contains("200 OK"))
    });
    web.submit("delay=999", "small");
    web.submit("delay=999", noise(3 << 20));
    json(
        web.post("/v1/documents", format!(r#"{{"Url":"u","FetchTime":1,"Text":"{}"}}"#, noise(3 << 20))),
        200,
    );
    daemon.stop();
    strace.exit_code();

    let trace = daemon.sandbox.read("trace");
    let requests: Vec<&str> =
        trace.split("\"POST /v1/").skip(1).map(|rest| rest.split_once("\"HTTP/1.1 20").unwrap().0).collect();
    assert!(requests.len() == 3 && !trace.contains("jobs/blobs"), "sled never syncs a blob file");
    let logs = [("pwrite64(", "/db>"), ("pwrite64(", "/db>"), ("write(", "/journal-1>")];
    for (calls, (write, file)) in requests.into_iter().zip(logs) {
        let last = |name: &str| {
            let lines = calls.lines().enumerate();
            lines.filter(|(_, line)| line.contains(name) && line.contains(file)).last().unwrap().0
        };
        assert!(last(write) < last("fdatasync("), "{calls}");
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn a_jump_of_the_wall_clock_changes_neither_order_nor_timeouts() {
    let mut daemon = Daemon::with_script("--threads 1", "cat >> order; until [ -e go ]; do sleep 0.05; done");
    let offset = daemon.sandbox.path("offset").display().to_string();
    daemon.sandbox.write("offset", "+0");
    let library = "/usr/$LIB/faketime/libfaketimeMT.so.1";
    let faked = [
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", &offset),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    daemon.start_with(&faked);
    let web = daemon.web();
    let (running, delayed) = (web.submit("timeout=600", "1"), web.submit("delay=600", "never"));
    web.await_jobs("running", 1);
    let mut dates = Vec::new();
    let waiting = [("+400d", "2"), ("-400d", "3")].map(|(jump, payload)| {
        daemon.sandbox.write("next", jump);
        std::fs::rename(daemon.sandbox.path("next"), &offset).unwrap();
        web.post("/v1/documents", "rejected, with the wall clock's time").send().unwrap();
        dates.push(json(web.get("/v1/rejects"), 200)["rejects"][0]["time"].as_u64().unwrap());
        web.submit("", payload)
    });
    assert!(dates[0] > dates[1], "the clock did not jump");
    daemon.sandbox.write("go", "");
    waiting.iter().chain([&running]).for_each(|id| assert_eq!(web.result(id), ""));
    assert_eq!(
        (daemon.sandbox.read("order"), &web.job(&delayed)["status"]),
        ("123".to_owned(), &"queued".into())
    );
}
