//! Topics that the second release wrote open whole. Every later release must pass this as it stands.

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use crate::support::deployment::Deployment;
use crate::support::format::assert_same_records;
use crate::support::{PATIENCE, fixture};

#[derive(serde::Deserialize)]
struct Record {
    /// What follows the output topic's name.
    suffix: String,
    key: String,
    value_base64: String,
    headers: Vec<(String, String)>,
}

#[test]
fn its_states_routed_records_and_dead_letters_are_read() {
    let deployment = Deployment::new(1);
    deployment.running("").stop();
    let producer = deployment.producer(&[]);
    for line in std::fs::read_to_string(fixture("format-2-release/topics.jsonl")).unwrap().lines() {
        let record: Record = serde_json::from_str(line).unwrap();
        let mut headers = OwnedHeaders::new();
        for (key, value) in &record.headers {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        let topic = format!("{}{}", deployment.output, record.suffix);
        let value = BASE64_STANDARD.decode(record.value_base64).unwrap();
        let message = BaseRecord::to(&topic).key(&record.key).payload(&value).headers(headers);
        producer.send(message).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let daemon = deployment.running("");
    daemon.sandbox.run(&format!("dead-letters redrive {}", deployment.options())).ok();
    deployment.drained();
    let exported = daemon.sandbox.run(&format!("export {}", deployment.options())).ok();
    assert_same_records(&exported, "format-2-release/topics-documents.jsonl");
}
