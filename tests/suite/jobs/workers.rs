//! Commands that are kept running.

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::process::is_alive;
use crate::support::web::Web;

/// It echoes each payload, unless that names a way to misbehave. It has a child in its group, and one outside.
const WORKER: &str = r#"
echo $$ >> starts
sleep 600 & echo $! $$ >> processes
setsid sleep 600 & echo $! >> processes
[ -e broken ] && { echo 'No module named tides' >&2; exit 1; }
[ -e slow ] && sleep 3
printf 'loading ' >&2; sleep 0.1; echo 'the model' >&2
while read -r batch; do
    case $batch in
        *crash*) echo 'a traceback' >&2; exit 1 ;;
        *hang*) sleep 600 ;;
        *wrong*) echo '[1, 2, 3]' ;;
        *noise*) printf '[INFO] noise\n{}\n\377\033[31m\n' ;;
        *flood*) yes flood | head -c 30000000 >&2 ;;
        *endless*) tr '\0' x </dev/zero ;;
    esac
    echo "$batch" | sed -E 's/\{[^}]*"payload":("[^"]*")\}/{"result":\1}/g'
    case $batch in
        *twice*) sleep 0.2; echo '[{"result": "stale"}]'; touch repeated ;;
        *last*) exit ;;
    esac
done
touch ended
"#;

fn started(options: &str, files: &[&str]) -> (Daemon, Web) {
    let mut daemon = Daemon::with_script(&format!("--worker --threads 1 {options}"), WORKER);
    files.iter().for_each(|name| daemon.sandbox.write(name, ""));
    daemon.start();
    let web = daemon.web();
    (daemon, web)
}

fn starts(daemon: &Daemon) -> usize {
    daemon.sandbox.read("starts").lines().count()
}

#[track_caller]
fn stop_and_assert_no_process_is_left(daemon: &mut Daemon) {
    daemon.stop();
    let processes = daemon.sandbox.read("processes");
    assert!(!processes.is_empty());
    eventually("no process is left", || (!processes.split_whitespace().any(is_alive)).then_some(()));
}

#[test]
fn a_worker_is_started_once_outlasts_its_noise_and_is_let_finish() {
    let (mut daemon, web) = started("", &[]);
    for payload in ["a", "noise", "flood", "b"] {
        assert_eq!(web.result(&web.submit("", payload)), payload);
    }
    assert_eq!(starts(&daemon), 1);
    let log = daemon.log();
    assert!(log.contains("loading the model") && log.contains("[INFO] noise"));
    assert!(log.len() < 20_000 && !log.contains('\x1b'));
    stop_and_assert_no_process_is_left(&mut daemon);
    assert!(daemon.sandbox.path("ended").exists());
}

#[test]
fn a_worker_that_crashes_hangs_or_answers_wrongly_costs_only_the_bad_job() {
    let cases = [
        ("crash", "", "a traceback"),
        ("hang", "--job-timeout 2s", "timed out"),
        ("hang", "--processor-silence 2s --max-attempts 1", "processor-silence"),
        ("wrong", "", ""),
        ("endless", "--max-result-size 1MiB", "max-result-size"),
    ];
    for (bad, options, reason) in cases {
        let (mut daemon, web) = started(&format!("--batch-size 4 {options}"), &[]);
        web.run("job pause").ok();
        let ids = ["a", bad, "b", "c"].map(|payload| (payload, web.submit("", payload)));
        web.run("job resume").ok();
        for (payload, id) in ids {
            let job = web.finished(&id);
            if payload == bad {
                assert!(
                    job["status"] == "failed" && job["error"].as_str().unwrap().contains(reason),
                    "{job}"
                );
            } else {
                assert_eq!((web.result(&id).as_str(), &job["attempts"]), (payload, &1.into()));
            }
        }
        stop_and_assert_no_process_is_left(&mut daemon);
    }
}

#[test]
fn a_worker_that_ends_or_speaks_between_batches_is_replaced_at_no_cost() {
    let (daemon, web) = started("", &[]);
    for payload in ["last", "twice", "a"] {
        let id = web.submit("", payload);
        assert_eq!((web.result(&id).as_str(), &web.job(&id)["attempts"]), (payload, &1.into()));
        eventually("it has spoken", || {
            (payload != "twice" || daemon.sandbox.path("repeated").exists()).then_some(())
        });
    }
    assert_eq!(starts(&daemon), 3);
}

#[test]
fn a_start_up_counts_against_no_timeout() {
    let (_daemon, web) = started("--job-timeout 2s", &["slow"]);
    assert_eq!(web.result(&web.submit("", "a")), "a");
}

#[test]
fn a_worker_that_cannot_start_is_an_outage_and_fails_no_job() {
    let (mut daemon, web) = started("--max-crashes 1", &["broken"]);
    let id = web.submit("", "a");
    assert!(daemon.logs("the processor is unavailable").contains("No module named"));
    eventually("it is tried again", || (starts(&daemon) > 3).then_some(()));
    std::fs::remove_file(daemon.sandbox.path("broken")).unwrap();
    assert_eq!(web.result(&id), "a");
    stop_and_assert_no_process_is_left(&mut daemon);
}

#[test]
fn a_cancellation_and_a_stop_end_a_worker_that_hangs() {
    let (mut daemon, web) = started("--shutdown-timeout 1s", &[]);
    let id = web.submit("", "hang");
    eventually("it has started", || (daemon.sandbox.read("processes").lines().count() == 2).then_some(()));
    web.run(&format!("job cancel {id}")).ok();
    assert_eq!(web.result(&web.submit("", "a")), "a");
    web.submit("", "hang");
    web.await_jobs("running", 1);
    stop_and_assert_no_process_is_left(&mut daemon);
}
