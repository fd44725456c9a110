//! Listing, exporting and redriving rejected records.

use docfold::codec::Format;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::deployment::{Deployment, header};
use crate::support::kafka::SHARED;
use crate::support::process::{Finished, Sandbox};
use crate::support::{PATIENCE, noise};

fn json_deployment() -> Deployment {
    let mut deployment = Deployment::new(3);
    deployment.format = Format::Json;
    SHARED.create(&format!("{}-dead-letters", deployment.output), 3, &[("max.message.bytes", "20000")]);
    deployment
}

/// Every other record has no key.
fn send(deployment: &Deployment, records: &[Value]) {
    let producer = deployment.producer(&[("sticky.partitioning.linger.ms", "0")]);
    for (index, record) in records.iter().enumerate() {
        let (key, value) = (index.to_string(), record.to_string());
        let headers = OwnedHeaders::new().insert(Header { key: "crawl", value: Some(&key) });
        let mut record = BaseRecord::to(&deployment.input).payload(&value).headers(headers);
        record.key = (index % 2 == 0).then_some(&key);
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    deployment.drained();
}

fn run(deployment: &Deployment, command: &str) -> Finished {
    Sandbox::new().run(&format!("dead-letters {command} {}", deployment.options()))
}

#[track_caller]
fn assert_sends(deployment: &Deployment, options: &str, count: usize) {
    let finished = run(deployment, &format!("redrive {options}"));
    assert_eq!(
        (finished.code, finished.stderr.lines().last().unwrap()),
        (Some(0), format!("sent {count}").as_str()),
        "{options}"
    );
    deployment.drained();
}

#[test]
fn a_redrive_that_is_killed_still_sends_each_record_once_and_whole() {
    let deployment = json_deployment();
    let mut daemon = deployment.running("--kafka sticky.partitioning.linger.ms=0");
    let page = |n: usize| {
        let text = noise(if n % 25 < 2 { 70_000 } else { 50 });
        json!({"Url": format!("page-{n}"), "FetchTime": "2023-11-15T12:00:00Z", "Text": text})
    };
    let pages: Vec<Value> = (0..300).map(page).collect();
    send(&deployment, &pages);
    assert!(deployment.read(&format!("{}-dead-letters", deployment.output)).len() > 360);

    let listed = run(&deployment, "list").ok();
    assert_eq!(
        listed.lines().filter(|line| line.contains("\"page-") && line.contains("--time-unit")).count(),
        300
    );
    let exported = run(&deployment, "export").ok();
    assert_eq!(exported.lines().count(), 300);
    for line in exported.lines().map(|line| line.parse::<Value>().unwrap()) {
        let number: usize = line["headers"][0]["value"].as_str().unwrap().parse().unwrap();
        assert!(
            line["original"].as_str() == Some(&pages[number].to_string())
                && line["url"] == pages[number]["Url"]
        );
    }

    daemon.stop();
    daemon.arguments += " --time-unit s";
    daemon.start();
    let mut killed = daemon.sandbox.command(&format!("dead-letters redrive {}", deployment.options()));
    assert_eq!(Finished::of(killed.env("FAILPOINTS", "kafka::redriving=1*off->return(kill)")).code, None);
    let rest = run(&deployment, "redrive");
    let rest: usize = rest.stderr.trim().rsplit_once("sent ").expect(&rest.stderr).1.parse().unwrap();
    assert!((1..300).contains(&rest), "{rest}");
    assert_sends(&deployment, "", 0);

    assert_eq!(deployment.read(&deployment.input).len(), 600);
    let outputs = deployment.outputs();
    for page in &pages {
        let [output] = &outputs[page["Url"].as_str().unwrap()][..] else { panic!("{}", page["Url"]) };
        assert!(output.text == page["Text"] && output.fetch_time == 1_700_049_600);
    }
    assert!(deployment.read(&deployment.output).iter().all(|output| header(output, "crawl").is_some()));
}

#[test]
fn a_filter_neither_loses_nor_repeats_what_another_has_passed() {
    let deployment = json_deployment();
    let mut daemon = deployment.running("");
    let dated = |n| json!({"Url": format!("dated-{n}"), "FetchTime": "2023-11-15T12:00:00Z", "Text": "t"});
    let early = |n| json!({"Url": format!("early-{n}"), "FetchTime": 1, "PubDate": -1, "Text": "t"});
    send(&deployment, &(0..5).flat_map(|n| [dated(n), early(n), early(n + 5)]).collect::<Vec<_>>());
    daemon.stop();
    daemon.arguments += " --time-unit s --bad-pub-date zero";
    daemon.start();

    assert_eq!(run(&deployment, "list --reason pubdate --since 1h").ok().lines().count(), 10);
    assert_sends(&deployment, "--since 2999-01-01", 0);
    assert_sends(&deployment, "--reason --time-unit", 5);
    assert_sends(&deployment, "--reason --time-unit --since 1h", 0);
    assert_sends(&deployment, "", 10);
    assert_sends(&deployment, "--reason PubDate", 0);
    assert_eq!(deployment.outputs().len(), 15);
}

#[test]
fn a_rejected_import_is_redriven_as_an_import() {
    let deployment = json_deployment();
    let mut daemon = deployment.running("--max-fetch-time 10");
    daemon.sandbox.write("in", r#"{"Url":"u","FetchTime":20,"FirstFetchTime":5,"Text":"t"}"#);
    daemon.sandbox.run(&format!("import in {}", deployment.options())).ok();
    deployment.drained();
    daemon.stop();
    let _daemon = deployment.running("");
    assert_sends(&deployment, "", 1);
    assert_eq!(deployment.outputs()["u"][0].first_fetch_time, 5);
}

#[test]
fn an_import_that_replaces_starts_a_generation() {
    let deployment = json_deployment();
    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"Url":"u","FetchTime":3,"Text":"repaired"}"#);
    sandbox.run(&format!("import in --replace {}", deployment.options())).ok();
    let _daemon = deployment.running("");
    deployment.drained();
    assert_eq!(deployment.states()[0]["Generation"], 1);
}
