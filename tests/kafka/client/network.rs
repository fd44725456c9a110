//! Brokers that are far away or out of reach, and instances that cannot reach each other.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::Broker;
use crate::support::service::service;
use crate::support::updates::{doc, generate};
use crate::support::web::{Web, json};
use crate::support::{PATIENCE, eventually};

fn commits(web: &Web) -> u64 {
    let metrics = web.get("/metrics").send().unwrap().text().unwrap();
    let count = metrics.lines().find_map(|line| line.strip_prefix("docfold_commit_duration_seconds_count "));
    count.unwrap().parse().unwrap()
}

#[test]
fn behind_a_slow_network_an_update_waits_for_few_commits() {
    let broker = Broker::distant("distant", Duration::from_millis(120));
    let mut deployment = Deployment::on(&broker, "distant", 2);
    let mut daemon = deployment.patient_instance("");
    daemon.start();
    daemon.logs("folding");
    let (web, producer) = (daemon.web(), deployment.producer(&[("linger.ms", "0")]));
    for number in 0..600 {
        let update = doc(&number.to_string(), 1, "text");
        let value = deployment.encode(&update);
        let record = rdkafka::producer::BaseRecord::to(&deployment.input).key(&update.url).payload(&value);
        producer.send(record).map_err(|(error, _)| error).unwrap();
        deployment.sent.push(update);
        std::thread::sleep(Duration::from_millis(20));
    }
    rdkafka::producer::Producer::flush(&producer, PATIENCE).unwrap();
    let at_the_last_update = commits(&web);
    deployment.assert_exact();
    let waited = commits(&web) - at_the_last_update;
    assert!(waited <= 4, "the last update waited for {waited} commits");
}

#[test]
fn a_broker_that_is_out_of_reach_and_has_none_of_our_data_does_no_harm() {
    let broker = Broker::new("partly-reachable");
    let mut deployment = Deployment::on(&broker, "reachable", 2);
    let mut first = deployment.running("");
    deployment.send(Keys::Java, &generate(1, 50, 20, 10));
    deployment.drained();
    first.stop();

    let _unreachable = broker.add_unreachable_node("unreachable");
    let mut daemons = [(); 2].map(|()| deployment.running(""));
    let web = daemons[0].web();
    let pages: BTreeSet<_> = deployment.sent.iter().map(|update| &update.url).collect();
    let listed = eventually("both instances answer", || {
        let answer = web.get("/v1/documents/list").send().unwrap();
        answer.error_for_status().ok()?.json::<serde_json::Value>().ok()
    });
    assert_eq!(listed["documents"].as_array().unwrap().len(), pages.len());
}

#[test]
fn instances_that_advertise_one_url_name_the_cure() {
    let deployment = Deployment::new(2);
    let mut daemons = [(); 2].map(|()| deployment.running("--advertised-url http://127.0.0.1:1"));
    daemons[1].logs("--listen 0.0.0.0:7070");
    assert!(
        json(daemons[1].web().get("/v1/documents/list"), 503)["detail"].to_string().contains("advertise")
    );
}

#[test]
fn a_member_that_names_any_url_gets_no_token_that_works_elsewhere() {
    let (deployment, (heard, heads)) = (Deployment::new(2), mpsc::channel());
    let stranger = service(move |request| heard.send(request.head).map_or(500, |()| 401));
    let mut honest = deployment.running("--token full-secret");
    let _member = deployment.running(&format!("--advertised-url {stranger}"));
    let web = honest.web();
    let head = eventually("the stranger is called", || {
        web.get("/v1/documents/list").bearer_auth("full-secret").send().unwrap();
        heads.try_recv().ok()
    });
    let token = head.lines().find_map(|line| line.strip_prefix("authorization: Bearer ")).unwrap();
    json(web.get("/v1/stats").bearer_auth(token), 401);
}
