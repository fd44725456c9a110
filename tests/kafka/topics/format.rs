//! Topics of each format, byte for byte. Every later release must pass this as it stands.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use crate::support::PATIENCE;
use crate::support::deployment::Deployment;
use crate::support::updates::{Doc, parse};

/// Each record is the suffix of its topic, its key, its value and its kind.
fn produce(deployment: &Deployment, records: &[(&str, &str, &[u8], &str)]) {
    let producer = deployment.producer(&[]);
    for (suffix, key, value, kind) in records.iter().copied() {
        let topic = format!("{}{suffix}", deployment.output);
        let mut record = BaseRecord::to(&topic).key(key).payload(value);
        let header = Header { key: "docfold-kind", value: Some(kind) };
        record.headers = (!kind.is_empty()).then(|| OwnedHeaders::new().insert(header));
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
fn state_and_routed_records_of_format_1_are_read() {
    let deployment = Deployment::new(1);
    deployment.running("").stop();
    let records: [(&str, &str, &[u8], &str); 5] = [
        ("", "a", b"\x0a\x01a\x10\x02\x18\x1e\x22\x03old\x28\x14", ""),
        ("", "b", br#"{"Url":"b","PubDate":2,"FetchTime":30,"Text":"kept","FirstFetchTime":20}"#, ""),
        ("-routing", "a", b"\x0a\x01a\x10\x09\x18\x28\x22\x03new", "protobuf"),
        ("-routing", "b", br#"{"Url":"b","PubDate":1,"FetchTime":10}"#, "json"),
        ("-routing", "c", b"\x0a\x01c\x10\x03\x18\x05\x22\x08imported\x28\x00", "import"),
    ];
    produce(&deployment, &records);

    let daemon = deployment.running("");
    deployment.drained();
    let exported = daemon.sandbox.run(&format!("export {}", deployment.options())).ok();
    let wanted = [("a", 2, 40, "new", 20), ("b", 1, 30, "kept", 10), ("c", 3, 5, "imported", 0)];
    let doc = |(url, pub_date, fetch_time, text, first_fetch_time): (&str, _, _, &str, _)| Doc {
        url: url.into(),
        pub_date,
        fetch_time,
        text: text.into(),
        first_fetch_time,
    };
    assert_eq!(parse(&exported), wanted.map(doc));
}

#[test]
fn state_and_routed_records_of_format_2_are_read() {
    let deployment = Deployment::new(1);
    deployment.running("").stop();
    let records: [(&str, &str, &[u8], &str); 7] = [
        ("", "a", b"\x0a\x01a\x18\x05\x22\x01t\x28\x05\xa2\x06\x06\x0a\x01k\x12\x01v\xb0\x06\x02", ""),
        ("", "b", b"\0\0\0\0\x07\0\x0a\x01b\x18\x05\x28\x05\xa8\x06\x01\xb0\x06\x01\xb8\x06\x01", ""),
        ("", "c", b"\0\0\0\0\x07{\"Url\":\"c\",\"FetchTime\":5,\"FirstFetchTime\":3,\"Meta\":{\"k\":\"v\"},\"Deleted\":true}", ""),
        ("", "d", br#"{"Url":"d","FetchTime":5,"FirstFetchTime":5,"Deleted":true,"Generation":1,"Blocked":true}"#, ""),
        ("-routing", "d", b"d", "unblock"),
        ("-routing", "e", b"e", "purge"),
        ("-routing", "f", b"\x07\x0a\x01f\x18\x02\x22\x01r\x28\x02", "replace"),
    ];
    produce(&deployment, &records);

    let daemon = deployment.running("");
    deployment.drained();
    let wanted = r#"{"Url":"a","PubDate":0,"FetchTime":5,"Text":"t","FirstFetchTime":5,"Meta":{"k":"v"},"Generation":2}
{"Url":"b","PubDate":0,"FetchTime":5,"Text":"","FirstFetchTime":5,"Deleted":true,"Generation":1,"Blocked":true}
{"Url":"c","PubDate":0,"FetchTime":5,"Text":"","FirstFetchTime":3,"Meta":{"k":"v"},"Deleted":true}
{"Url":"d","PubDate":0,"FetchTime":5,"Text":"","FirstFetchTime":5,"Deleted":true,"Generation":2}
{"Url":"e","PubDate":0,"FetchTime":0,"Text":"","FirstFetchTime":0,"Deleted":true,"Generation":1,"Blocked":true}
{"Url":"f","PubDate":0,"FetchTime":2,"Text":"r","FirstFetchTime":2,"Generation":1}
"#;
    assert_eq!(daemon.sandbox.run(&format!("export {}", deployment.options())).ok(), wanted);
}
