//! No wait is without a deadline, and a step that is stuck shows in the probes.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::{Broker, SHARED};
use crate::support::updates::{doc, generate};
use crate::support::{PATIENCE, noise};

#[test]
fn an_idle_instance_names_a_long_outage_and_goes_on_after_it() {
    let mut broker = Broker::new("outage");
    let mut deployment = Deployment::on(&broker, "outage", 2);
    let mut daemon = deployment.patient_instance("");
    daemon.start();
    let web = daemon.web();
    deployment.send(Keys::Java, &[doc("u", 1, "before")]);
    deployment.drained();

    broker.kill();
    std::thread::sleep(Duration::from_secs(25));
    let reason = web.get("/readyz").send().unwrap().text().unwrap();
    assert_eq!(web.get("/healthz").send().unwrap().status(), 200);
    broker.start();
    deployment.send(Keys::Java, &[doc("u", 2, "after")]);
    deployment.assert_exact();
    assert!(reason.contains(&format!("cannot reach Kafka at {}", broker.address())), "{reason}");
}

#[test]
fn a_call_that_never_returns_is_given_up() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.instance("");
    daemon.start_with(&[("FAILPOINTS", "kafka::sending_offsets=1*off->1*sleep(999000)")]);
    deployment.send(Keys::Java, &[doc("u", 1, "text")]);
    daemon.logs("Kafka gave no answer");
    deployment.assert_exact();
}

#[test]
fn a_consumer_that_has_stopped_fetching_is_replaced() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.instance("");
    daemon.start_with(&[("FAILPOINTS", "kafka::fetch_lost=1*return")]);
    deployment.send(Keys::Java, &[doc("u", 1, "text")]);
    daemon.logs("input is waiting");
    deployment.assert_exact();
}

#[test]
fn a_stuck_pipeline_fails_readiness_and_then_liveness() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.instance("--stall-timeout 4s");
    daemon.start_with(&[("FAILPOINTS", "kafka::staged=pause")]);
    let web = daemon.web();
    deployment.send(Keys::Java, &[doc("u", 1, "text")]);
    web.await_refusal("/readyz", "stuck: folding the input");
    web.await_refusal("/healthz", "stuck: folding the input");
}

#[test]
fn a_transaction_that_a_quota_times_out_is_shrunk() {
    let mut deployment = Deployment::new(1);
    SHARED.administer("quota throttled 262144");
    deployment.send(Keys::Java, &generate(1, 1000, 1_000_000, 10_000));
    let mut daemon = deployment.patient_instance("--commit-interval 1s --kafka client.id=throttled");
    daemon.start();
    daemon.logs("trying again from the last commit");
    deployment.assert_exact();
}

#[test]
fn a_survey_that_hangs_holds_up_no_checkpoint() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.instance("--checkpoint-interval 3s");
    daemon.start_with(&[("FAILPOINTS", "kafka::surveying=pause;kafka::checkpointing=return(kill)")]);
    deployment.send(Keys::Java, &[doc("u", 1, "text")]);
    assert_eq!(daemon.process().exit_code(), None);
}

#[test]
fn large_headers_count_against_the_bounds_on_memory() {
    let mut deployment = Deployment::new(1);
    let (producer, padding) = (deployment.producer(&[]), noise(500_000));
    // A repeat yields no output, so that only the input's side is measured.
    let update = doc("u", 1, "");
    let value = deployment.encode(&update);
    for _ in 0..1200 {
        let headers = OwnedHeaders::new().insert(Header { key: "padding", value: Some(&padding) });
        let record = BaseRecord::to(&deployment.input).key("u").payload(&value).headers(headers);
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    deployment.sent.push(update);
    let mut daemon = deployment.instance("");
    daemon.start_with(&[("FAILPOINTS", "kafka::consumed=1*off->sleep(50)")]);
    deployment.assert_exact();
    let peak_mb = daemon.status("VmHWM:") / 1024;
    assert!(peak_mb < 300, "600 MB of headers took {peak_mb} MB");
}
