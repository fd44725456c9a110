//! The group's offsets, the changelog and the input must belong together.

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::daemon::Daemon;
use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::SHARED;
use crate::support::updates::{doc, generate};

/// A deployment that has folded two versions of one page, and its instance, which has stopped.
fn used() -> (Deployment, Daemon) {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("");
    deployment.send(Keys::Java, &[doc("u", 10, "first"), doc("u", 30, "newest")]);
    deployment.drained();
    daemon.stop();
    (deployment, daemon)
}

#[test]
fn another_changelog_under_the_same_offsets_is_refused_before_anything_changes() {
    let (mut deployment, mut daemon) = used();
    let (usual, other) = (daemon.arguments.clone(), format!("{}-other", deployment.output));
    for change in
        [format!("--state-topic {other}"), format!("--output-topic {other} --group {}", deployment.group())]
    {
        let check = daemon.sandbox.run(&format!("check --listen 127.0.0.1:0 {usual} {change}"));
        assert!(
            check.code == Some(1) && check.stdout.contains("every document would be forgotten"),
            "{check:?}"
        );
        daemon.arguments = format!("{usual} {change}");
        daemon.start();
        daemon.fails_with("--accept-new-changelog");
        assert!(!daemon.log().contains("discarding") && SHARED.partitions(&other) == 0);
    }
    daemon.arguments = usual;
    daemon.start();
    deployment.send(Keys::Java, &[doc("u", 20, "late")]);
    deployment.assert_exact();
}

#[test]
fn a_state_topic_is_refused_under_offsets_that_have_no_mark() {
    let (deployment, mut daemon) = used();
    let mut unmarked = TopicPartitionList::new();
    unmarked.add_partition_offset(&deployment.input, 0, Offset::Offset(2)).unwrap();
    unmarked.add_partition_offset(&format!("{}-routing", deployment.output), 0, Offset::Offset(0)).unwrap();
    deployment.consumer("read_committed").commit(&unmarked, CommitMode::Sync).unwrap();
    daemon.arguments += &format!(" --state-topic {}-state", deployment.output);
    daemon.start();
    daemon.fails_with("every document would be forgotten");
}

#[test]
fn the_state_moves_to_a_state_topic_by_export_and_import() {
    let (mut deployment, mut daemon) = used();
    daemon.sandbox.run(&format!("export {} -o backup", deployment.options())).ok();
    let state = format!(" --state-topic {}-state", deployment.output);
    daemon.sandbox.run(&format!("import backup {}{state}", deployment.options())).ok();
    daemon.arguments += &state;
    daemon.start_with(&[("DOCFOLD_ACCEPT_NEW_CHANGELOG", "true")]);
    deployment.drained();
    daemon.stop();

    daemon.start();
    deployment.send(Keys::Java, &[doc("u", 5, "oldest")]);
    deployment.drained();
    let last = deployment.outputs().remove("u").unwrap().pop().unwrap();
    assert_eq!((last.text.as_str(), last.first_fetch_time), ("newest", 5));
}

#[test]
fn input_that_expired_along_with_the_groups_offsets_is_reported() {
    let (mut deployment, mut daemon) = used();
    deployment.send(Keys::Java, &generate(1, 100, 100, 1));
    deployment.sent.truncate(2);
    SHARED.expire(&deployment.input);
    SHARED.forget_group(&deployment.group());
    deployment.send(Keys::Java, &[doc("after the gap", 1, "")]);

    daemon.start();
    daemon.fails_with("expired before it was read: up to 100 offsets");
    daemon.wipe("data");
    daemon.start();
    daemon.fails_with("expired before it was read: up to 102 offsets");
    daemon.start_with(&[("DOCFOLD_EXPIRED_INPUT", "skip")]);
    deployment.assert_exact();
}

#[test]
fn expired_input_is_no_gap_if_it_was_read_or_came_before_the_deployment() {
    let mut deployment = Deployment::new(1);
    deployment.send(Keys::Java, &generate(1, 5, 5, 1));
    deployment.sent.clear();
    SHARED.expire(&deployment.input);
    let mut daemon = deployment.running("");
    deployment.send(Keys::Java, &[doc("read", 1, "")]);
    deployment.drained();
    daemon.stop();

    SHARED.expire(&deployment.input);
    SHARED.forget_group(&deployment.group());
    deployment.send(Keys::Java, &[doc("next", 1, "")]);
    daemon.start();
    daemon.logs("folding");
    deployment.assert_exact();
}
