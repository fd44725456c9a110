//! Listing, purging and repairing pages on several instances.

use rustix::process::Signal;

use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::kafka::SHARED;
use crate::support::lives::{self, STAGES};
use crate::support::load::echo_service;
use crate::support::postgres::POSTGRES;
use crate::support::updates::{doc, expected, finals, generate, parse};
use crate::support::web::json;

#[test]
fn every_stage_of_a_life_outlasts_a_standby_a_stale_cache_compaction_and_a_restore() {
    let mut deployment = Deployment::new(2);
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.compaction.lag.ms", "86400000")];
    SHARED.create(&deployment.output, 2, &settings);
    let options =
        format!("--standby --change-jobs text --jobs-database {} {}", POSTGRES.database().0, echo_service());
    let mut stale = deployment.running(&options);
    deployment.send(Keys::Java, &[doc("u", 1, "text")]);
    deployment.drained();
    stale.stop();

    let mut daemons = [(); 2].map(|()| deployment.running(&options));
    let webs = daemons.each_mut().map(|daemon| daemon.web());
    let lives = lives::lead(&webs, 0..STAGES * (STAGES + 1) / 2, || false);
    deployment.drained();
    lives::assert_final_states(&lives, &webs[1]);
    let states = deployment.states();
    lives.iter().for_each(|life| life.assert_outputs(&states));

    daemons[0].kill();
    lives::assert_final_states(&lives, &webs[1]);
    let eager = [("min.cleanable.dirty.ratio", "0"), ("delete.retention.ms", "0")];
    SHARED.configure(&deployment.output, &[&settings[..2], &eager].concat());
    eventually("the topic is compacted", || {
        let roll: Vec<_> = (0..8).map(|n| doc(&n.to_string(), deployment.sent.len() as u64, "")).collect();
        deployment.send(Keys::Java, &roll);
        let left = deployment.read(&deployment.output).into_iter().filter(lives::is_of_a_life).count();
        (left == lives.len()).then_some(())
    });
    daemons[1].stop();
    stale.start();
    lives::assert_final_states(&lives, &stale.web());
    stale.stop();
    stale.wipe("data");
    stale.start();
    lives::assert_final_states(&lives, &stale.web());
}

#[test]
fn any_instance_lists_and_exports_for_all_or_fails() {
    let mut deployment = Deployment::new(4);
    let mut daemons = [(); 2].map(|()| deployment.running("--token secret --standby"));
    let server = format!("--server {} --token secret", daemons[0].web().base);
    let updates = generate(1, 9000, 2500, 2000);
    deployment.send(Keys::Java, &updates);
    deployment.drained();
    let (wanted, sandbox) = (finals(&expected(&updates)), &daemons[0].sandbox);
    assert!(parse(&sandbox.run(&format!("export {server}")).ok()) == wanted);
    let listed = sandbox.run(&format!("doc list {server}")).ok();
    assert!(
        listed.lines().map(|line| line.rsplit(' ').next().unwrap()).eq(wanted.iter().map(|page| &page.url))
    );

    let prefix = "https://example.com/1/1";
    let count = wanted.iter().filter(|page| page.url.starts_with(prefix)).count();
    assert_eq!(
        sandbox.run(&format!("doc purge --prefix {prefix} {server}")).ok(),
        format!("purged {count} pages\n")
    );
    assert_eq!(sandbox.run(&format!("doc list {server}")).ok().lines().count(), wanted.len() - count);
    let from_the_topic = sandbox.run(&format!("export --prefix {prefix} {}", deployment.options())).ok();
    assert_eq!(from_the_topic.matches(r#""Blocked":true"#).count(), count);

    let mut unreachable = deployment.running("--token secret --advertised-url http://127.0.0.1:1");
    unreachable.web();
    for command in ["export", "doc list", "doc purge --prefix https"] {
        sandbox.run(&format!("{command} {server}")).refused(1, "not every instance can answer");
    }
}

#[test]
fn a_repair_overtakes_no_update_that_was_sent_before_it() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.running("");
    let web = daemon.web();
    let mut updates = generate(1, 30_000, 30_000, 100);
    updates.push(doc("u", 5000, "from a wrong clock"));
    daemon.process().signal(Signal::STOP);
    deployment.send(Keys::Java, &updates);
    daemon.process().signal(Signal::CONT);

    let repair = r#"{"Url":"u","FetchTime":5,"Text":"repaired"}"#;
    json(web.post("/v1/documents/import?replace=true", repair), 200);
    deployment.drained();
    assert_eq!(deployment.outputs()["u"].last().unwrap().text, "repaired");
}
