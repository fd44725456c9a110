//! The index equals the documents of a whole deployment, whichever instance owns them.

use rustix::process::Signal;

use crate::support::daemon::Daemon;
use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::index::{AT_ONCE, Conduct, Index};
use crate::support::postgres::POSTGRES;
use crate::support::updates::{doc, expected, finals, generate};
use crate::support::web::Web;

fn sharing(index: &Index, options: &str) -> String {
    format!("{} --jobs-database {} --job-lease 3s {options}", index.options(), POSTGRES.database().0)
}

/// Two instances that have shared the partitions out.
fn two(deployment: &Deployment, options: &str) -> ([Daemon; 2], [Web; 2]) {
    let mut daemons = [(); 2].map(|()| deployment.running(options));
    let webs = daemons.each_mut().map(Daemon::web);
    let owns_half =
        |web: &Web| web.is_ready() && web.stats()["kafka"]["partitions"].as_array().unwrap().len() == 4;
    eventually("each owns half", || webs.iter().all(owns_half).then_some(()));
    (daemons, webs)
}

fn assert_in_step(index: &Index, deployment: &Deployment, web: &Web) {
    web.run("wait").ok();
    let wanted = finals(&expected(&deployment.sent)).into_iter().map(|doc| (doc.url, doc.text));
    assert!(index.pages() == wanted.collect(), "the index differs from the crawl");
    index.verify(web, "").ok();
}

#[test]
fn any_instance_waits_explains_heals_and_mends_for_all() {
    let (index, mut deployment) = (Index::start(), Deployment::new(4));
    let (_daemons, webs) = two(&deployment, &sharing(&index, ""));
    index.behave(|_| Conduct::Refuse(422));
    deployment.send(Keys::None, &generate(1, 200, 20, 50));
    assert_eq!(webs[0].run("wait").code, Some(3));
    for web in &webs {
        assert_eq!(web.standing(&deployment.sent[0].url, "default")["state"], "failed");
        assert_eq!(web.run("doc list --out-of-step").ok().lines().count(), 20);
    }
    index.behave(|_| AT_ONCE);
    eventually("the pages are healed", || (webs[1].run("wait").code == Some(0)).then_some(()));
    assert_in_step(&index, &deployment, &webs[1]);
    let live = || webs.iter().map(|web| web.stats()["documents"]["live_pages"].as_u64()).sum::<Option<u64>>();
    assert_eq!(eventually("the pages are counted", live), 20);

    index.pages().keys().for_each(|url| index.tamper(url, Some("tampered")));
    (0..8).for_each(|number| index.tamper(&format!("extra {number}"), Some("")));
    assert_eq!(index.verify(&webs[0], "--fix").stdout.lines().count(), 28);
    assert_in_step(&index, &deployment, &webs[0]);
}

#[test]
fn a_full_queue_stops_no_input_and_a_dead_owners_changes_are_queued_from_the_changelog() {
    let (index, mut deployment) = (Index::start(), Deployment::new(4));
    let ([mut first, _second], webs) = two(&deployment, &sharing(&index, "--max-queued-jobs 5"));
    webs[0].run("job pause").ok();
    deployment.send(Keys::Java, &generate(2, 600, 60, 50));
    deployment.assert_exact();
    first.kill();
    eventually("the other owns all", || (webs[1].stats()["documents"]["live_pages"] == 60).then_some(()));
    webs[1].run("job resume").ok();
    assert_in_step(&index, &deployment, &webs[1]);
}

#[test]
fn an_owner_that_freezes_before_it_queues_a_page_cannot_queue_it_after_a_newer_text() {
    let (index, mut deployment) = (Index::start(), Deployment::new(1));
    let options = sharing(&index, "");
    let mut frozen = deployment.instance(&options);
    frozen.start_with(&[("FAILPOINTS", "delivery::read=1*return(freeze)")]);
    deployment.send(Keys::Java, &[doc("u", 10, "old")]);
    frozen.process().await_freeze();

    let mut successor = deployment.running(&options);
    deployment.send(Keys::Java, &[doc("u", 20, "new")]);
    assert_in_step(&index, &deployment, &successor.web());
    frozen.process().signal(Signal::CONT);
    eventually("it has rejoined", || (frozen.log().matches("folding").count() > 1).then_some(()));
    assert_in_step(&index, &deployment, &successor.web());
    assert_eq!(index.calls().last().unwrap()["Text"], "new");
}

#[test]
fn the_lag_of_the_group_covers_the_partitions_of_a_frozen_instance() {
    let mut deployment = Deployment::new(4);
    let ([_first, mut second], webs) = two(&deployment, "--kafka session.timeout.ms=60000");
    second.process().signal(Signal::STOP);
    deployment.send(Keys::Java, &generate(3, 200, 100, 10));
    eventually("only the group lags", || {
        Some(webs[0].stats()["kafka"].take())
            .filter(|kafka| kafka["lag"] == 0 && kafka["group_lag"].as_u64() > Some(50))
    });
    assert_eq!(webs[0].run("wait --timeout 1s").code, Some(1));
    second.process().signal(Signal::CONT);
    webs[0].run("wait").ok();
    assert_eq!(finals(&deployment.outputs()), finals(&expected(&deployment.sent)));
}

#[test]
fn a_second_instance_with_jobs_of_its_own_is_refused_and_the_first_goes_on() {
    let (index, mut deployment) = (Index::start(), Deployment::new(4));
    let mut first = deployment.running(&index.options());
    let mut second = deployment.instance(&index.options());
    second.start();
    second.fails_with("the same --jobs-database");
    deployment.send(Keys::Java, &generate(4, 100, 20, 10));
    assert_in_step(&index, &deployment, &first.web());
}
