//! The result topic.

use rdkafka::Message;
use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::deployment::Deployment;
use crate::support::kafka::{Broker, SHARED};
use crate::support::web::Web;
use crate::support::{eventually, noise};

/// Each record's key and value, once the topic has the end of the job `last`.
fn results(deployment: &Deployment, topic: &str, last: &str) -> Vec<(String, Value)> {
    eventually("the topic has the last job", || {
        let parse = |message: &rdkafka::message::OwnedMessage| {
            let key = String::from_utf8(message.key().unwrap().into()).unwrap();
            (key, serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap())
        };
        let records: Vec<_> = deployment.read(topic).iter().map(parse).collect();
        records.iter().any(|(_, value)| value["id"] == last).then_some(records)
    })
}

fn await_sent(web: &Web) {
    eventually("all results are sent", || (web.stats()["unsent_results"] == 0).then_some(()));
}

#[test]
fn each_end_arrives_with_its_result_or_says_why_not() {
    let (deployment, topic) = (Deployment::new(1), "small-results");
    SHARED.create(topic, 1, &[("max.message.bytes", "50000")]);
    let options = format!("--brokers {} --result-topic {topic} --threads 1", SHARED.address());
    let mut daemon =
        Daemon::with_script(&options, r#"[ "$DOCFOLD_JOB_KEY" != bad ] || { echo no >&2; exit 1; }; cat"#);
    daemon.start();
    let web = daemon.web();
    web.post("/v1/scheduler/pause", "").send().unwrap();
    let text = web.submit("", "héllo");
    web.submit("key=large&version=1", noise(200_000));
    web.submit("key=bad&version=2", "");
    let binary = web.submit("key=binary&version=3", [0xFF]);
    web.post("/v1/scheduler/resume", "").send().unwrap();

    let records = results(&deployment, topic, &binary);
    let of = |key: &str| &records.iter().rfind(|(found, _)| found == key).unwrap().1;
    assert_eq!((&of(&text)["result"], &of(&text)["queue"]), (&"héllo".into(), &"default".into()));
    assert_eq!((&of("binary")["result_base64"], &of("binary")["version"]), (&"/w==".into(), &3.into()));
    assert_eq!((&of("bad")["status"], &of("bad")["error"]), (&"failed".into(), &"no".into()));
    let large = of("large");
    assert_eq!(
        (&large["result_omitted"], &large["result_bytes"], &large["result"]),
        (&"too_large".into(), &200_000.into(), &Value::Null)
    );
}

#[test]
fn an_outage_longer_than_retention_and_a_kill_lose_no_result_and_stop_no_job() {
    let mut broker = Broker::new("results");
    let deployment = Deployment::on(&broker, "results", 1);
    let mut daemon =
        Daemon::started(&format!("--brokers {} --result-topic ends --retention 1s -- cat", broker.address()));
    let mut ids = vec![daemon.web().submit("", "0")];
    daemon.web().result(&ids[0]);
    eventually("the topic is created", || broker.topics().contains(&"ends".into()).then_some(()));
    results(&deployment, "ends", &ids[0]);
    broker.kill();
    for number in 1..40 {
        if number == 20 {
            daemon.logs("cannot send results");
            daemon.start();
        }
        ids.push(daemon.web().submit("", number.to_string()));
        assert_eq!(daemon.web().result(&ids[number]), number.to_string());
    }
    daemon.logs("cannot send results");
    assert!(daemon.web().stats()["unsent_results"].as_u64().unwrap() >= 19);
    broker.start();
    await_sent(&daemon.web());
    let records = results(&deployment, "ends", &ids[39]);
    for (number, id) in ids.iter().enumerate() {
        assert!(
            records.iter().any(|(key, value)| key == id && value["result"] == number.to_string().as_str()),
            "{number}"
        );
    }
    daemon.web().await_jobs("succeeded", 0);
}

#[test]
fn unsent_results_outlast_their_retention_until_they_are_given_up() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = silent.local_addr().unwrap();
    let mut daemon =
        Daemon::started(&format!("--brokers {broker} --result-topic abandoned --retention 1ms -- cat"));
    let id = daemon.web().submit("", "unsent");
    daemon.logs("cannot send results");
    daemon.arguments = "--retention 1ms -- cat".into();
    daemon.start();
    let web = daemon.web();
    assert_eq!(web.result(&id), "unsent");
    daemon.sandbox.run(&format!("job forget-results abandoned --server {}", web.base)).ok();
    web.await_jobs("succeeded", 0);
}
