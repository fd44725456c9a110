//! Token files, what each kind of token may do, and SIGHUP.

use rustix::process::Signal;

use crate::support::daemon::Daemon;
use crate::support::process::Sandbox;
use crate::support::web::Web;

fn with_three_files() -> Daemon {
    let mut daemon =
        Daemon::new("--token-file all --read-token-file read --metrics-token-file metrics -- cat");
    daemon.sandbox.write("all", "\u{feff}first\r\n\r\n# a remark\r\n#\r\n  second \r\n");
    daemon.sandbox.write("read", "reader");
    daemon.sandbox.write("metrics", "scraper\n");
    daemon.start();
    daemon
}

/// Those of reading the metrics, reading anything else, and writing.
fn statuses(web: &Web, token: &str) -> [u16; 3] {
    [web.get("/metrics"), web.get("/v1/jobs?where=label.a=/metrics"), web.post("/v1/jobs", "")]
        .map(|request| request.bearer_auth(token).send().unwrap().status().as_u16())
}

#[test]
fn each_kind_of_token_may_do_only_its_part() {
    let mut daemon = with_three_files();
    let web = daemon.web();
    assert_eq!(["first", "second"].map(|token| statuses(&web, token)), [[200, 200, 202]; 2]);
    assert_eq!(statuses(&web, "reader"), [200, 200, 403]);
    assert_eq!(statuses(&web, "scraper"), [200, 403, 403]);
    assert_eq!(["#", "", "firs"].map(|token| statuses(&web, token)), [[401; 3]; 3]);
    assert_eq!(web.post("/metrics", "").bearer_auth("scraper").send().unwrap().status(), 403);
    daemon.sandbox.run(&format!("status --token-file read --server {}", web.base)).ok();
}

#[test]
fn sighup_rotates_tokens_and_a_wrong_file_keeps_its_former_ones() {
    let mut daemon = with_three_files();
    let web = daemon.web();
    daemon.sandbox.write("all", "second\nthird");
    daemon.sandbox.write("read", "new-reader\ntwo secret words");
    daemon.sandbox.write("metrics", "");
    daemon.process().signal(Signal::HUP);
    daemon.logs("file=metrics");
    let reading =
        ["first", "second", "third", "reader", "new-reader", "scraper"].map(|token| statuses(&web, token)[0]);
    assert_eq!(reading, [401, 200, 200, 200, 401, 401]);
    assert!(daemon.log().contains("read: line 2") && !daemon.log().contains("secret"));
}

#[test]
fn sighup_does_not_end_a_daemon_that_has_no_tokens() {
    let mut daemon = Daemon::started("");
    let web = daemon.web();
    daemon.process().signal(Signal::HUP);
    daemon.logs("SIGHUP");
    assert!(web.is_ready());
}

#[test]
fn a_daemon_does_not_start_open_because_its_tokens_are_missing() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "\n");
    for (options, reason) in [
        ("--token-file empty", "holds no token"),
        ("--token-file absent", "absent: No such file"),
        ("--token-file /dev/zero", "over the limit"),
        ("--read-token-file empty", "need --token-file"),
    ] {
        sandbox.run(&format!("serve --listen 127.0.0.1:0 {options}")).refused(2, reason);
    }
}
