//! What a purge does to the caches, the dead letters and the Urls that are not stored yet.

use rdkafka::message::OwnedHeaders;

use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::SHARED;
use crate::support::updates::{doc, generate};
use crate::support::{eventually, noise};

#[test]
fn a_purged_text_leaves_the_cache_of_its_owner_a_standby_and_a_former_owner() {
    for options in ["--standby", ""] {
        let mut deployment = Deployment::new(2);
        let options = format!("{options} --erase-within 2s --checkpoint-interval 200ms");
        let (secret, mut first) = (noise(40), deployment.running(&options));
        let pages: Vec<_> =
            (0..8).map(|n| doc(&format!("private/{n}"), 1, &format!("{}{secret}", noise(99)))).collect();
        deployment.send(Keys::Java, &pages);
        eventually("the cache has the text", || first.sandbox.has_text("data", &secret).then_some(()));
        let second = deployment.running(&options);
        let purge = format!("doc purge --prefix private/ --server {}", first.web().base);
        eventually("the purge is done", || (first.sandbox.run(&purge).code == Some(0)).then_some(()));
        for daemon in [&first, &second] {
            eventually("no file has the text", || (!daemon.sandbox.has_text("data", &secret)).then_some(()));
        }
    }
}

#[test]
fn a_blocked_prefix_holds_in_every_partition_and_outlasts_a_lost_cache() {
    let mut deployment = Deployment::new(4);
    let mut daemon = deployment.running("");
    let server = daemon.web().base;
    daemon.sandbox.run(&format!("doc purge --prefix https://example.com/1/ --server {server}")).ok();
    daemon.stop();
    let mut daemon = deployment.running("");
    deployment.send(Keys::None, &[generate(1, 40, 40, 10), vec![doc("elsewhere", 1, "text")]].concat());
    deployment.drained();
    let server = daemon.web().base;
    let list = |options: &str| daemon.sandbox.run(&format!("doc list {options} --server {server}")).ok();
    assert_eq!(list("--deleted").lines().count(), 1);
    assert_eq!(list("--blocked-prefixes"), "https://example.com/1/\n");
}

#[test]
fn the_dead_letters_of_a_purged_page_are_neither_exported_nor_redriven() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("--max-fetch-time 10");
    deployment.send(Keys::Java, &[doc("private", 20, "secret"), doc("public", 20, "text")]);
    deployment.drained();
    let server = daemon.web().base;
    for command in ["purge", "unblock"] {
        daemon.sandbox.run(&format!("doc {command} private --server {server}")).ok();
    }
    daemon.stop();
    let daemon = deployment.running("");
    let exported = daemon.sandbox.run(&format!("dead-letters export {}", deployment.options())).ok();
    let has_original: Vec<_> = exported.lines().map(|line| line.contains("\"original")).collect();
    assert_eq!(has_original, [false, true], "{exported}");
    daemon.sandbox.run(&format!("dead-letters redrive {}", deployment.options())).ok();
    deployment.drained();
    let texts: Vec<_> = deployment.states().iter().map(|state| state["Text"].clone()).collect();
    assert_eq!(texts, ["", "", "text"]);
}

#[test]
fn a_redrive_that_has_lost_its_progress_repeats_no_repair() {
    let deployment = Deployment::new(1);
    let mut daemon = deployment.running("--max-fetch-time 10");
    daemon.sandbox.write("in", r#"{"Url":"u","FetchTime":20,"Text":"repaired"}"#);
    daemon.sandbox.run(&format!("import in --replace {}", deployment.options())).ok();
    deployment.send_raw(Some(b"\xff"), OwnedHeaders::new());
    deployment.drained();
    daemon.stop();
    let daemon = deployment.running("");
    for _ in 0..2 {
        daemon.sandbox.run(&format!("dead-letters redrive {}", deployment.options())).ok();
        deployment.drained();
        SHARED.forget_group(&format!("{}-redrive", deployment.group()));
    }
    assert_eq!(deployment.states().len(), 1);
}
