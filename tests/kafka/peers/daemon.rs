//! The HTTP API and change jobs on a Kafka deployment.

use serde_json::Value;

use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::postgres::POSTGRES;
use crate::support::updates::{Doc, doc, expected, finals, generate, jsonl, parse};
use crate::support::web::json;

#[test]
fn a_lookup_reaches_the_owner_from_any_instance() {
    let deployment = Deployment::new(4);
    let mut daemons = [(); 2].map(|()| deployment.running(""));
    let webs = daemons.each_mut().map(|daemon| daemon.web());
    let updates: Vec<Doc> =
        (0..12).map(|n| doc(&format!("https://example.com/?n={n}&é"), 1, "text")).collect();
    json(webs[0].post("/v1/documents", jsonl(&updates[..1])), 202);
    assert_eq!(webs[1].post("/v1/documents/batch", jsonl(&updates[1..])).send().unwrap().status(), 202);
    deployment.drained();
    let mut owners = Vec::new();
    for Doc { url, .. } in &updates {
        let statuses = || Some(webs.each_ref().map(|web| web.lookup("/v1/documents", url).status().as_u16()));
        let statuses = eventually("both serve", || statuses().filter(|statuses| !statuses.contains(&503)));
        assert!(statuses == [200, 307] || statuses == [307, 200], "{statuses:?}");
        owners.push(statuses[0]);
        assert_eq!(
            parse(&daemons[0].sandbox.run(&format!("doc get {url} --json --server {}", webs[0].base)).ok())
                [0]
            .url,
            *url
        );
    }
    assert!(owners.contains(&200) && owners.contains(&307));
    assert_eq!(webs[0].stats()["kafka"]["partitions"].as_array().unwrap().len(), 4);
}

#[test]
fn during_a_restore_a_lookup_is_refused_and_never_wrong() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("");
    deployment.send(
        Keys::Java,
        &[vec![doc("u", 1, "stale")], generate(1, 1000, 9999, 9000), vec![doc("u", 2, "current")]].concat(),
    );
    deployment.drained();
    daemon.stop();
    daemon.wipe("data");
    daemon.start_with(&[("FAILPOINTS", "kafka::restoring=3*sleep(400)")]);
    let web = daemon.web();
    eventually("it is restoring", || {
        web.get("/readyz").send().unwrap().text().unwrap().contains("restoring").then_some(())
    });
    let answer = eventually("it answers", || {
        Some(web.lookup("/v1/documents", "u")).filter(|answer| answer.status() != 503)
    });
    assert_eq!(answer.json::<Value>().unwrap()["Text"], "current");
}

/// Folds `updates` with a slow processor, a short backlog, a crash before a commit, and a `kill -9`.
fn every_url_ends_with_a_job_for_its_final_text(updates: &[Doc], backlog: u32) {
    let mut deployment = Deployment::new(4);
    deployment.send(Keys::Java, updates);
    let mut daemon = deployment.instance(&format!(
        "--change-jobs text --threads 4 --max-crashes 9 --max-queued-jobs {backlog} -- sh script"
    ));
    daemon.sandbox.write("script", "echo >> calls; sleep 0.05; cat");
    daemon.start_with(&[("FAILPOINTS", "kafka::produced=return(kill)")]);
    assert_eq!(daemon.process().exit_code(), None);
    daemon.start();
    daemon.logs("folding");
    eventually("jobs have run", || (daemon.sandbox.read("calls").len() > 40).then_some(()));
    daemon.start();
    let web = daemon.web();
    deployment.assert_exact();
    web.run("wait").ok();
    let outputs = expected(updates);
    for last in finals(&outputs) {
        assert!(parse(&web.latest_result(&last.url))[0].text == last.text, "{}", last.url);
    }
    let (calls, emitted) =
        (daemon.sandbox.read("calls").len(), outputs.values().map(Vec::len).sum::<usize>());
    println!("{} updates, {emitted} outputs, {} Urls, {calls} processor calls", updates.len(), outputs.len());
    assert!(calls < emitted);
}

#[test]
fn a_full_backlog_only_falls_behind_and_drops_nothing() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("--change-jobs text --max-queued-jobs 5 -- cat");
    let web = daemon.web();
    json(web.post("/v1/scheduler/pause", ""), 200);
    deployment.send(Keys::Java, &(0..40).map(|n| doc(&n.to_string(), 1, "text")).collect::<Vec<_>>());
    web.await_jobs("queued", 5);
    deployment.assert_exact();
    assert_eq!(web.stats()["queues"]["default"]["queued"], 5);

    json(web.post("/v1/scheduler/resume", ""), 200);
    web.await_jobs("succeeded", 40);
}

#[test]
fn crashes_with_a_short_backlog_drop_no_job() {
    every_url_ends_with_a_job_for_its_final_text(&generate(2, 600, 60, 100), 20);
}

#[test]
#[ignore = "needs DOCFOLD_TEST_CORPUS, a JSON Lines file of real updates"]
fn a_real_corpus_feeds_a_slow_processor() {
    every_url_ends_with_a_job_for_its_final_text(&crate::support::updates::corpus(), 1_000_000);
}

#[test]
fn three_instances_that_rebalance_and_freeze_end_each_url_with_a_job_for_its_final_text() {
    let (mut deployment, database) = (Deployment::new(6), POSTGRES.database());
    let options = format!(
        "--change-jobs text --jobs-database {} --job-lease 3s --max-crashes 9 --threads 4 -- cat",
        database.0
    );
    let mut daemons = [(); 3].map(|()| deployment.instance(&options));
    let updates = generate(3, 4000, 60, 100);
    daemons[0].start();
    daemons[1].start();
    deployment.send(Keys::None, &updates[..1000]);
    daemons[2].start_with(&[("FAILPOINTS", "kafka::staged=1*return(freeze)")]);
    daemons[2].logs("folding");
    deployment.send(Keys::None, &updates[1000..2000]);
    daemons[2].process().await_freeze();
    deployment.send(Keys::None, &updates[2000..3000]);
    deployment.drained();
    // What it staged before the freeze is stale by now.
    daemons[2].process().signal(rustix::process::Signal::CONT);
    deployment.send(Keys::None, &updates[3000..]);
    daemons[1].start();
    let outputs = deployment.assert_right();
    let web = daemons[0].web();
    web.run("wait").ok();
    for last in finals(&outputs) {
        assert!(parse(&web.latest_result(&last.url))[0].text == last.text, "{}", last.url);
    }
}

#[test]
fn an_instance_relays_anothers_document_while_their_tokens_are_rotated() {
    let mut deployment = Deployment::new(4);
    let mut daemons = ["old\nnew", "new"].map(|tokens| {
        let mut daemon = deployment.instance("--token-file tokens");
        daemon.sandbox.write("tokens", tokens);
        daemon.start();
        daemon
    });
    let updates: Vec<Doc> = (0..12).map(|n| doc(&format!("page-{n}"), 1, "text")).collect();
    deployment.send(Keys::Java, &updates);
    deployment.drained();
    let [web, other] = daemons.each_mut().map(|daemon| daemon.web());
    let relay = |url: &str| {
        web.get("/v1/documents?relay=true").query(&[("url", url)]).bearer_auth("old").send().unwrap()
    };
    let (url, relayed) = eventually("a document is relayed", || {
        let mut answers = updates.iter().map(|update| (&update.url, relay(&update.url)));
        answers.find(|(_, answer)| answer.headers().contains_key("docfold-owner"))
    });
    assert!(relayed.headers()["docfold-owner"].to_str().unwrap().starts_with(&other.base));
    let document: Value = relayed.json().unwrap();
    assert!(document["Url"] == **url && document["Text"] == "text", "{document}");
}
