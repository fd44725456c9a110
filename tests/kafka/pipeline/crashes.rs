//! One instance, or its broker, failing at each step.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::PATIENCE;
use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::{Broker, SHARED};
use crate::support::updates::generate;

/// Little memory and frequent checkpoints, so that the cache is written all the time.
const RESTLESS: &str = "--memory-budget 100KiB --checkpoint-interval 100ms";

#[test]
fn a_crash_at_each_step_loses_and_repeats_nothing() {
    let steps = ["consumed", "staged", "produced", "offsets_sent", "committed", "stored", "checkpointing"];
    let updates = generate(1, 600 * steps.len(), 100, 500);
    let mut deployment = Deployment::new(4);
    let mut daemon = deployment.instance(RESTLESS);
    for (step, part) in steps.iter().zip(updates.chunks(600)) {
        deployment.send(Keys::Java, part);
        // An assignment's first transaction holds no input, so the crash is put off to the second.
        let skipped = usize::from(["produced", "offsets_sent", "committed", "stored"].contains(step));
        daemon.start_with(&[("FAILPOINTS", &format!("kafka::{step}={skipped}*off->return(kill)"))]);
        assert_eq!(daemon.process().exit_code(), None, "{step}");
    }
    daemon.start();
    deployment.assert_exact();
}

#[test]
fn a_commit_whose_outcome_is_unknown_is_settled_either_way() {
    let mut deployment = Deployment::new(4);
    deployment.send(Keys::Java, &generate(2, 12_000, 100, 500));
    let mut daemon = deployment.instance(RESTLESS);
    // The two faults take turns. Between them come the transactions without input that follow each one.
    daemon.start_with(&[(
        "FAILPOINTS",
        "kafka::offsets_sent=1*off->1*return->3*off->1*return;kafka::committed=2*off->1*return->2*off->1*return",
    )]);
    daemon.logs("injected fault before the commit");
    daemon.logs("injected loss of the commit's answer");
    deployment.assert_exact();
}

#[test]
fn random_kills_lose_and_repeat_nothing() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut deployment = Deployment::new(4);
    let mut daemon = deployment.instance(RESTLESS);
    for part in generate(3, 24_000, 300, 500).chunks(3000) {
        deployment.send(Keys::Java, part);
        daemon.start();
        daemon.logs("folding");
        std::thread::sleep(Duration::from_millis(rng.u64(0..400)));
        daemon.kill();
    }
    daemon.start();
    deployment.assert_exact();
}

#[test]
fn it_rides_out_a_broker_restart_in_flat_memory() {
    let mut broker = Broker::new("restart");
    let mut deployment = Deployment::on(&broker, "restart", 4);
    let updates = generate(4, 60_000, 300, 2000);
    deployment.send(Keys::Java, &updates[..50_000]);
    let mut daemon = deployment.instance("");
    daemon.start_with(&[("FAILPOINTS", "kafka::consumed=8*off->1*return(freeze)")]);
    daemon.process().await_freeze();
    broker.kill();
    daemon.process().signal(rustix::process::Signal::CONT);
    daemon.logs("trying again");
    let before = daemon.resident_mb();
    std::thread::sleep(Duration::from_secs(10));
    assert!(daemon.resident_mb() < before + 8, "it grew from {before} to {} MB", daemon.resident_mb());
    broker.start();
    deployment.send(Keys::Java, &updates[50_000..]);
    deployment.assert_exact();
    daemon.stop();
}

#[test]
fn sigterm_commits_and_leaves_the_group() {
    let mut deployment = Deployment::new(2);
    let mut daemon = deployment.instance(
        "--commit-interval 5m --kafka transaction.timeout.ms=600000 --kafka session.timeout.ms=200000",
    );
    deployment.send(Keys::Java, &generate(5, 50, 50, 10));
    daemon.start_with(&[("FAILPOINTS", "kafka::staged=1*return(freeze)")]);
    daemon.process().await_freeze();
    daemon.process().signal(rustix::process::Signal::CONT);
    daemon.stop();
    assert!(!deployment.outputs().is_empty());
    let client: BaseConsumer = SHARED.config().create().unwrap();
    let groups = client.fetch_group_list(Some(&format!("docfold-{}", deployment.output)), PATIENCE).unwrap();
    assert_eq!(groups.groups()[0].state(), "Empty");
}
