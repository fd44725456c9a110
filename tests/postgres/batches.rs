//! Batches, with jobs on PostgreSQL.

#[path = "../support/batch_suite.rs"]
mod suite;

use std::time::Duration;

use rustix::process::Signal;

use crate::in_step::storage;
use crate::support::daemon::Daemon;

#[test]
fn a_node_that_lost_its_lease_while_a_batch_filled_does_not_start_the_job() {
    let storage = storage();
    let script = r#"cat >> calls; echo '[{}]'"#;
    let mut frozen = Daemon::with_script(&format!("{storage} --batch-size 9 --batch-wait 15s"), script);
    frozen.start();
    let web = frozen.web();
    let id = web.submit("", "once");
    web.await_jobs("running", 1);
    frozen.process().signal(Signal::STOP);
    let mut other = Daemon::started(&format!("{storage} -- cat"));
    assert_eq!(other.web().result(&id), "once");
    other.kill();

    frozen.process().signal(Signal::CONT);
    std::thread::sleep(Duration::from_secs(15));
    assert_eq!(frozen.sandbox.read("calls"), "");
}
