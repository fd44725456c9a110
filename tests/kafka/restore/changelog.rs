//! State coming back from the changelog.

use rdkafka::producer::{BaseRecord, Producer};

use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::{Broker, SHARED};
use crate::support::updates::{Doc, doc, expected, finals, generate, jsonl, parse};
use crate::support::{PATIENCE, eventually, fixture};

#[test]
fn a_lost_directory_is_rebuilt_and_a_kept_one_replays_nothing() {
    for options in ["", "--state-topic separate-state"] {
        let mut deployment = Deployment::new(2);
        if !options.is_empty() {
            SHARED.create(&deployment.output, 2, &[("cleanup.policy", "delete")]);
        }
        let mut daemon = deployment.running(options);
        deployment.send(Keys::Java, &[doc("a", 20, "old"), doc("a", 30, "newest")]);
        deployment.drained();
        daemon.stop();
        daemon.start();
        assert!(daemon.logs("restored ").starts_with("0 records"));
        daemon.stop();
        daemon.wipe("data");
        deployment.send(Keys::Java, &[doc("a", 10, "oldest")]);
        daemon.start();
        assert!(daemon.logs("restored ").starts_with("2 records"));
        deployment.assert_exact();
    }
}

#[test]
fn a_compacted_topic_restores_completely() {
    let mut deployment = Deployment::new(1);
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    SHARED.create(&deployment.output, 1, &eager);
    let mut daemon = deployment.running("");
    deployment.send(Keys::Java, &generate(1, 3000, 20, 100));
    deployment.drained();
    eventually("the topic is compacted", || {
        deployment.send(Keys::Java, &[doc("roll", deployment.sent.len() as u64, "")]);
        (deployment.read(&deployment.output).len() < 200).then_some(())
    });
    daemon.stop();
    daemon.wipe("data");
    let oldest: Vec<Doc> = expected(&deployment.sent).keys().map(|url| doc(url, 0, "oldest")).collect();
    deployment.send(Keys::Java, &oldest);
    daemon.start();
    deployment.assert_right();
}

#[test]
fn a_restore_waits_for_an_open_transaction() {
    for (commit, text) in [(true, "in doubt"), (false, "older")] {
        let mut deployment = Deployment::new(1);
        SHARED.create(&deployment.output, 1, &[("cleanup.policy", "compact")]);
        let former = deployment.producer(&[("transactional.id", &deployment.output)]);
        former.init_transactions(PATIENCE).and_then(|()| former.begin_transaction()).unwrap();
        let state = deployment.encode(&Doc { first_fetch_time: 20, ..doc("a", 20, "in doubt") });
        former.send(BaseRecord::to(&deployment.output).key("a").payload(&state)).unwrap();
        former.flush(PATIENCE).unwrap();
        deployment.send(Keys::Java, &[doc("a", 10, "older")]);

        let mut daemon = deployment.instance("");
        daemon.start();
        daemon.logs("waiting for an open transaction");
        if commit { former.commit_transaction(PATIENCE) } else { former.abort_transaction(PATIENCE) }
            .unwrap();
        deployment.drained();
        let last = eventually("the output shows", || {
            finals(&deployment.outputs()).pop().filter(|last| last.first_fetch_time == 10)
        });
        assert_eq!(last.text, text);
    }
}

#[test]
fn a_restore_longer_than_the_poll_interval_keeps_its_membership() {
    let mut deployment = Deployment::new(2);
    let mut daemon = deployment.running("--kafka max.poll.interval.ms=4000");
    deployment.send(Keys::Java, &generate(2, 3000, 1_000_000, 12_000));
    deployment.drained();
    daemon.stop();
    daemon.wipe("data");
    daemon.start_with(&[("FAILPOINTS", "kafka::restoring=sleep(1100)")]);
    daemon.logs("folding");
    assert!(daemon.log().matches("restoring: ").count() >= 2);
    assert_eq!(daemon.log().matches("assigned").count(), 1);
}

#[test]
fn a_cache_of_another_topic_or_cluster_is_never_trusted() {
    let mut first = Deployment::on(&SHARED, "twin", 1);
    let mut daemon = first.running("--checkpoint-interval 50ms");
    first.send(Keys::Java, &[doc("a", 30, "from the deleted topic")]);
    first.assert_exact();
    SHARED.delete(&first.output);
    SHARED.create(&first.output, 1, &[("cleanup.policy", "compact")]);
    daemon.fails_with("restart docfold");

    first.sent.clear();
    first.send(Keys::Java, &[doc("a", 20, "from the first cluster")]);
    daemon.start();
    daemon.fails_with("every document would be forgotten");
    daemon.start_with(&[("DOCFOLD_ACCEPT_NEW_CHANGELOG", "true")]);
    daemon.logs("discarding");
    first.assert_exact();
    daemon.stop();

    let other = Broker::new("other");
    let mut second = Deployment::on(&other, "twin", 1);
    second.send(Keys::Java, &[doc("a", 10, "from the second cluster")]);
    daemon.arguments = second.options();
    daemon.start();
    daemon.logs("discarding");
    second.assert_exact();
}

#[test]
fn the_only_copy_is_refused_and_can_be_imported() {
    let mut deployment = Deployment::new(4);
    let updates = generate(3, 2000, 100, 100);
    let mut daemon = deployment.instance("");
    daemon.sandbox.write("in", jsonl(&updates[..1000]));
    daemon.sandbox.run("fold in --data data").ok();
    daemon.start();
    daemon.fails_with("holds the only copy");

    daemon.sandbox.run("export --data data -o backup").ok();
    daemon.sandbox.run(&format!("import backup --keep-zero-first-fetch-time {}", deployment.options())).ok();
    deployment.sent.extend_from_slice(&updates[..1000]);
    deployment.send(Keys::Java, &updates[1000..]);
    let _daemons = [(); 2].map(|()| deployment.running(""));
    deployment.assert_right();
    assert!(
        parse(&daemon.sandbox.run(&format!("export {}", deployment.options())).ok())
            == finals(&expected(&updates))
    );
}

#[test]
fn expired_input_is_reported_and_a_setting_goes_on() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("");
    deployment.send(Keys::Java, &[doc("read", 1, "")]);
    deployment.drained();
    daemon.stop();
    deployment.send(Keys::Java, &generate(4, 7, 7, 1));
    deployment.sent.truncate(1);
    SHARED.expire(&deployment.input);
    deployment.send(Keys::Java, &[doc("after the gap", 1, "")]);

    daemon.start();
    daemon.fails_with("expired before it was read: 7 offsets");
    daemon.start_with(&[("DOCFOLD_EXPIRED_INPUT", "skip")]);
    daemon.logs("expired before it was read: 7 offsets");
    deployment.assert_exact();
}

#[test]
fn a_damaged_cache_is_rebuilt_whether_that_shows_at_the_start_or_in_use() {
    for in_use in [false, true] {
        let (mut deployment, updates) = (Deployment::new(2), generate(1, 4000, 1000, 1500));
        let mut daemon = deployment.running("--memory-budget 100KiB");
        deployment.send(Keys::Java, &updates[..2000]);
        deployment.drained();
        daemon.stop();
        let tree = daemon.sandbox.path("data/documents/store/tree");
        if in_use {
            let text =
                &expected(&updates[..2000])[&updates[3999].url].last().unwrap().text[100..140].to_owned();
            for blob_file in std::fs::read_dir(tree.join("blobs")).unwrap() {
                let path = blob_file.unwrap().path();
                let mut bytes = std::fs::read(&path).unwrap();
                let copies: Vec<_> =
                    (0..bytes.len()).filter(|at| bytes[*at..].starts_with(text.as_bytes())).collect();
                copies.into_iter().for_each(|at| bytes[at] ^= 1);
                std::fs::write(path, bytes).unwrap();
            }
        } else {
            std::fs::write(tree.join("current"), "damaged").unwrap();
        }

        deployment.send(Keys::Java, &updates[2000..]);
        daemon.start();
        if in_use {
            daemon.fails_with("the next start rebuilds it");
            daemon.start();
        }
        daemon.logs("rebuilding the cache");
        deployment.assert_exact();
    }
}

#[test]
fn a_cache_of_format_1_is_migrated_and_brought_up_to_date() {
    let mut deployment = Deployment::new(2);
    let mut daemon = deployment.running("");
    deployment.send(Keys::Java, &[doc("u", 20, "newest")]);
    deployment.drained();
    daemon.stop();
    let marker = daemon.sandbox.read("data/documents/FORMAT").replace("format 3", "format 1");
    daemon.wipe("data/documents");
    daemon.sandbox.shell(&format!("cp -r '{}' data", fixture("format-1/data/documents"))).ok();
    daemon.sandbox.write("data/documents/FORMAT", marker);
    deployment.send(Keys::Java, &[doc("u", 10, "oldest")]);
    daemon.start();
    daemon.logs("migrated");
    deployment.assert_exact();
}

#[test]
fn many_checkpoints_leave_few_files() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("--checkpoint-interval 1ms --commit-interval 1ms");
    let (web, producer) = (daemon.web(), deployment.producer(&[]));
    for number in 0..300 {
        let url = number.to_string();
        deployment.send_with(&producer, Keys::Java, &[doc(&url, 1, "text")]);
        eventually("it is folded", || (web.lookup("/v1/documents", &url).status() == 200).then_some(()));
    }
    let files = || daemon.sandbox.path("data/documents/store/tree/blobs").read_dir().unwrap().count();
    eventually("the small files are merged", || (files() < 80).then_some(()));
}
