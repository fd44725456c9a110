//! Single faults that need three brokers.

use crate::support::daemon::Daemon;
use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::Broker;
use crate::support::process::Sandbox;
use crate::support::updates::{Doc, corpus, doc, generate};

fn folding(deployment: &Deployment, options: &str) -> Daemon {
    let mut daemon = deployment.patient_instance(options);
    daemon.start();
    daemon.logs("folding");
    daemon
}

#[test]
fn the_fold_goes_on_while_the_group_coordinators_broker_stays_dead() {
    let mut broker = Broker::cluster("coordinator", "");
    let mut deployment = Deployment::on(&broker, "wide", 64);
    let _daemons = [(); 2].map(|()| folding(&deployment, ""));
    for topic in ["wide-out", "wide-out-routing", "wide-out-dead-letters"] {
        assert_eq!(broker.replicas(topic), 3, "{topic} has the broker's default, and not the input's");
    }
    let updates = generate(1, 2000, 500, 100);
    deployment.send(Keys::Java, &updates[..1000]);
    deployment.drained();
    broker.kill_node(broker.coordinator("__consumer_offsets", &deployment.group()));
    deployment.send(Keys::Java, &updates[1000..]);
    deployment.drained();
    broker.start();
    deployment.assert_exact();
}

#[test]
fn a_restore_reads_past_the_end_of_a_follower_that_lags() {
    // A follower learns how far the log is committed only with its next fetch, which waits this long.
    let broker = Broker::cluster("follower", "replica.fetch.wait.max.ms=25000\n");
    let mut deployment = Deployment::on(&broker, "racks", 1);
    let mut daemon = folding(&deployment, "");
    let follower = (broker.leader(&deployment.output, 0) + 1) % 3;
    for update in [doc("u", 10, "old"), doc("u", 30, "newest")] {
        deployment.send(Keys::Java, &[update]);
        deployment.drained();
    }
    daemon.stop();
    daemon.wipe("data");
    daemon.arguments += &format!(" --kafka client.rack=rack-{follower}");
    deployment.send(Keys::Java, &[doc("u", 20, "late"), doc("pushes the follower on", 1, "")]);
    daemon.start();
    assert!(daemon.logs("restored ").starts_with("2 records"));
    deployment.assert_exact();

    broker.create_with_replicas("thin", 1, 1, &[("cleanup.policy", "compact")]);
    let check = format!("check --listen 127.0.0.1:0 {} --output-topic thin", deployment.options());
    assert!(
        Sandbox::new()
            .run(&check)
            .ok()
            .contains("WARN the topic thin has fewer replicas (1) than the input (3)")
    );
}

#[test]
#[ignore = "needs DOCFOLD_TEST_CORPUS, a JSON Lines file of real updates"]
fn a_real_corpus_folds_right_while_the_brokers_are_killed_in_turn() {
    let (mut broker, updates) = (Broker::cluster("corpus", ""), corpus());
    let mut deployment = Deployment::on(&broker, "corpus", 6);
    let _daemons = [0, 1].map(|rack| folding(&deployment, &format!("--kafka client.rack=rack-{rack}")));
    let producer = deployment.producer(&[("compression.type", "lz4")]);
    let parts: Vec<&[Doc]> = updates.chunks(updates.len().div_ceil(6)).collect();
    for (node, parts) in parts.chunks(2).enumerate() {
        deployment.send_with(&producer, Keys::Java, parts[0]);
        broker.kill_node(node);
        deployment.send_with(&producer, Keys::Java, parts[1]);
        broker.start();
    }
    deployment.assert_exact();
    let outputs = deployment.outputs();
    println!(
        "{} updates, {} Urls, {} outputs",
        updates.len(),
        outputs.len(),
        outputs.values().flatten().count()
    );
}
