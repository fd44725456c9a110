//! Kafka as a provider or another team runs it: with ACLs, caps, a public certificate and odd topics.

use docfold::adapters::kafka::{Found, Kafka, KafkaOptions};
use docfold::codec::{Decoder, Format, MissingText};
use docfold::documents::{Documents, ImportOptions, Limits};
use docfold::{Document, Error};
use futures::executor::block_on;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::deployment::{Deployment, Keys, header};
use crate::support::kafka::{Broker, SHARED};
use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{doc, generate, jsonl};
use crate::support::web::json;
use crate::support::{PATIENCE, eventually};

const SIGN_IN: &str = "--kafka security.protocol=sasl_ssl --kafka sasl.mechanism=SCRAM-SHA-256 \
    --kafka sasl.username=docfold --kafka sasl.password=test-secret";

#[test]
fn check_names_each_missing_acl_and_the_documented_ones_are_enough() {
    let broker = Broker::managed("managed");
    broker.create("acl-in", 1, &[]);
    let options = format!(
        "--brokers {} --input-topic acl-in --output-topic acl-out {SIGN_IN} --kafka ssl.ca.location={}/ca.pem",
        broker.tls_address(),
        broker.directory.display()
    );
    let check = || Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {options}"));
    let assert_says = |check: &Finished, code, lines: &[&str]| {
        assert!(
            check.code == Some(code) && lines.iter().all(|line| check.stdout.contains(line)),
            "{check:?}"
        );
    };
    broker.administer("allow topic:acl-:describe");
    let missing = ["Read on the topic acl-in", "Create on it", "Read on the group", "transactional ids"];
    assert_says(&check(), 1, &missing);

    broker.administer(
        "allow topic:acl-in:read topic:acl-in:write topic:acl-:describe_configs topic:acl-out:create topic:acl-out:read \
         topic:acl-out:write topic:acl-out-routing:delete group:docfold-acl-out:read",
    );
    let only_transactions = check();
    assert_says(&only_transactions, 1, &["FAIL cannot set up transactions"]);
    assert_eq!(only_transactions.stdout.matches("FAIL").count(), 1);

    broker.administer("allow transactional_id:docfold-acl-out-:write");
    assert_says(&check(), 0, &["WARN the broker caps max.message.bytes"]);
    let mut daemon = crate::support::daemon::Daemon::started(&options);
    let web = daemon.web();
    json(web.post("/v1/documents", jsonl(&[doc("u", 1, "text")])), 202);
    eventually("it is folded", || (web.lookup("/v1/documents", "u").status() == 200).then_some(()));
    assert_says(
        &Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {options}")),
        0,
        &["only 4194304 bytes"],
    );
}

#[test]
fn check_and_the_start_warn_of_topics_that_can_lose_records() {
    let deployment = Deployment::new(1);
    SHARED.configure(&deployment.input, &[("cleanup.policy", "compact")]);
    SHARED.create(
        &deployment.output,
        1,
        &[("cleanup.policy", "compact"), ("unclean.leader.election.enable", "true")],
    );
    let report = Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {}", deployment.options())).ok();
    let log = deployment.running("").log();
    for risk in ["is compacted", "allows unclean leader election"] {
        assert!(report.lines().any(|line| line.starts_with("WARN") && line.contains(risk)), "{report}");
        assert!(log.contains(risk));
    }
}

#[test]
fn tls_trusts_the_systems_certificates() {
    let (deployment, sandbox) = (Deployment::new(1), Sandbox::new());
    let check = format!(
        "$docfold check --listen 127.0.0.1:0 {} --brokers {} {SIGN_IN}",
        deployment.options(),
        SHARED.tls_address()
    );
    let trust =
        format!("mount --bind {}/ca.pem /etc/ssl/certs/ca-certificates.crt", SHARED.directory.display());
    sandbox.shell(&format!("unset SSL_CERT_FILE SSL_CERT_DIR; unshare -rm sh -c '{trust} && {check}'")).ok();
}

#[test]
fn small_documents_pass_a_small_topic_limit_in_any_number() {
    for lowered_while_running in [false, true] {
        let mut deployment = Deployment::new(1);
        let lower = || SHARED.configure(&deployment.input, &[("max.message.bytes", "262144")]);
        if !lowered_while_running {
            lower();
        }
        let mut daemon = deployment.running("");
        lower();
        let (web, mut updates) = (daemon.web(), generate(1, 300, 1_000_000, 8000));
        updates.push(doc("large", 1, &crate::support::noise(400_000)));
        let answers = web.post("/v1/documents/batch", jsonl(&updates)).send().unwrap().text().unwrap();
        let refusals: Vec<_> = answers.lines().filter(|line| line.contains("error")).collect();
        assert!(refusals.len() == 1 && refusals[0].contains(r#""line":301"#), "{} refusals", refusals.len());
        deployment.sent.extend_from_slice(&updates[..300]);
        deployment.assert_exact();
    }
}

#[test]
fn the_limits_of_the_documents_builder_hold_on_kafka() {
    let (mut deployment, data) = (Deployment::new(1), tempfile::tempdir().unwrap());
    let options = KafkaOptions::new(SHARED.address(), &deployment.input, &deployment.output);
    let documents = Documents::builder().limits(Limits::default().fetch_times(0..=100));
    let kafka = block_on(Kafka::start(options, documents, &data)).unwrap();
    deployment.send(Keys::Java, &[doc("u", 10, "right"), doc("u", 10_000, "in milliseconds")]);
    deployment.sent.pop();
    deployment.assert_exact();
    let letters = deployment.read(&format!("{}-dead-letters", deployment.output));
    assert!(header(&letters[0], "docfold-reason").unwrap().contains("outside the window"));
    block_on(kafka.stop()).unwrap();
}

#[test]
fn the_handle_sends_an_update_and_gets_its_document() {
    let (deployment, data) = (Deployment::new(2), tempfile::tempdir().unwrap());
    let options = KafkaOptions::new(SHARED.address(), &deployment.input, &deployment.output);
    let kafka = block_on(Kafka::start(options, Documents::builder(), &data)).unwrap();
    assert!(matches!(block_on(kafka.send(Document::new("", 1, "no Url"))), Err(Error::Invalid(_))));
    block_on(kafka.send(Document::new("u", 10, "text"))).unwrap();
    let found = eventually("the document is folded", || match block_on(kafka.get("u")) {
        Ok(Found::Here(document)) => document,
        _ => None,
    });
    assert_eq!((found.text(), found.first_fetch_time()), ("text", 10));
    assert_eq!(block_on(kafka.get("unknown")), Ok(Found::Here(None)));
    block_on(kafka.stop()).unwrap();
    assert_eq!(deployment.outputs()["u"].len(), 1);
}

#[test]
fn the_handle_skips_a_record_with_no_text_if_its_decoder_says_so() {
    let (deployment, data) = (Deployment::new(1), tempfile::tempdir().unwrap());
    let options = KafkaOptions::new(SHARED.address(), &deployment.input, &deployment.output);
    let kafka = block_on(Kafka::start(options, Documents::builder(), &data)).unwrap();
    let decoder = Decoder::new(Format::Json).missing_text(MissingText::Skip);
    let revisit = decoder.decode(br#"{"Url": "u", "FetchTime": 20}"#).unwrap();
    block_on(kafka.send(Document::new("u", 10, "text"))).unwrap();
    block_on(kafka.send(revisit.clone())).unwrap();
    block_on(kafka.import(revisit, ImportOptions::default())).unwrap();
    deployment.drained();
    let skipped = kafka.summary().skipped;
    block_on(kafka.stop()).unwrap();
    assert_eq!(deployment.outputs()["u"].len(), 1, "the text was erased");
    assert_eq!(skipped, 2);
}

#[test]
fn results_flow_without_a_restart_once_a_missing_acl_is_granted() {
    let broker = Broker::managed("late-acl");
    broker.create("ends", 1, &[]);
    broker.administer("allow topic:ends:describe topic:ends:describe_configs");
    let mut daemon = crate::support::daemon::Daemon::started(&format!(
        "--brokers {} --result-topic ends {SIGN_IN} --kafka ssl.ca.location={}/ca.pem -- cat",
        broker.tls_address(),
        broker.directory.display()
    ));
    let id = daemon.web().submit("", "");
    daemon.logs("cannot send results");
    broker.administer("allow topic:ends:write");
    let consumer: BaseConsumer = broker.config().set("group.id", "reader").create().unwrap();
    consumer.assign(&Deployment::partitions(&consumer, "ends")).unwrap();
    let result = consumer.poll(PATIENCE).expect("no result has arrived").unwrap();
    assert_eq!(result.key(), Some(id.as_bytes()));
}

#[test]
fn an_update_over_the_clients_own_size_limit_stalls_nothing() {
    let mut deployment = Deployment::new(1);
    let limit = "--kafka message.max.bytes=1000000";
    let _daemon = deployment.running(limit);
    let large = deployment.encode(&doc("large", 1, &crate::support::noise(1_500_000)));
    deployment.send_raw(Some(&large), rdkafka::message::OwnedHeaders::new());
    deployment.send(Keys::Java, &[doc("small", 1, "text")]);
    deployment.assert_exact();
    assert!(!deployment.read(&format!("{}-dead-letters", deployment.output)).is_empty());
    let report =
        Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {} {limit}", deployment.options())).ok();
    assert!(
        report.lines().any(|line| line.starts_with("WARN") && line.contains("message.max.bytes")),
        "{report}"
    );
}
