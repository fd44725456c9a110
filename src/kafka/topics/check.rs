//! Tests a deployment's options against the cluster, and changes nothing.

use super::finding::Finding;
use super::fitness::Topics;
use super::sample::sample_input;
use crate::kafka::client::{Permission, ffi};
use crate::kafka::pipeline::continuity::GroupOffsets;
use crate::kafka::{Halt, KafkaOptions, Step};
use crate::support::error::{Error, Result};

/// It fails if the cluster or the input topic is not there, since nothing else can be tested then.
pub(crate) fn check(options: &KafkaOptions) -> Result<Vec<Finding>> {
    let topics = Topics::connect(options)?;
    let partitions = topics.input_partitions()?;
    let mut findings =
        vec![Finding::Fine(format!("the input topic {} has {partitions} partitions", options.input()))];
    let parts = [
        topics.create(true),
        present_topics(&topics),
        risks(&topics).map(|risks| risks.into_iter().map(Finding::Risk).collect()),
        topic_permissions(&topics),
        group(&topics),
        sample_input(options),
        transactions(options),
    ];
    for part in parts {
        findings.extend(part.unwrap_or_else(|halt| vec![Finding::Failure(Error::from(halt).to_string())]));
    }
    Ok(findings)
}

fn present_topics(topics: &Topics) -> Step<Vec<Finding>> {
    let present = topics.present()?;
    let limits = topics.verify(&present)?;
    let (largest, own_limit) =
        (topics.options.decoder.limits.record_bytes, topics.options.connection.message_limit());
    let finding = |name: &str| match limits.get(name).copied() {
        None => Finding::Risk(format!(
            "the settings of the topic {name} cannot be read, so they are unchecked; give docfold DescribeConfigs on it"
        )),
        Some(limit) if limit > largest => Finding::Fine(format!("the topic {name} is fit for use")),
        Some(limit) if Some(limit) == own_limit => Finding::Risk(format!(
            "the Kafka property message.max.bytes allows only {limit} bytes a record in the topic {name}, so larger \
             documents become dead letters; leave it out, or raise it above max-record-size"
        )),
        Some(limit) => Finding::Risk(format!(
            "the topic {name} takes only {limit} bytes a record, so larger documents become dead letters; raise \
             its max.message.bytes above max-record-size"
        )),
    };
    Ok(present.iter().map(|wanted| finding(wanted.name)).collect())
}

/// The ways in which the topics, as they are set up, can lose records that Kafka has acknowledged.
pub(crate) fn risks(topics: &Topics) -> Step<Vec<String>> {
    let input = topics.options.input();
    let mut names = vec![input];
    names.extend(topics.present()?.iter().map(|wanted| wanted.name));
    let input_replicas = topics.replicas(input)?;
    let mut risks = Vec::new();
    for (name, settings) in names.iter().copied().zip(topics.settings(&names)?) {
        if name == input && settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
            risks.push(format!(
                "the input topic {name} is compacted, so a page's older versions can vanish unread, and its original \
                 publication date with them; set cleanup.policy=delete"
            ));
        }
        if settings.get("unclean.leader.election.enable").is_some_and(|enabled| enabled == "true") {
            risks.push(format!(
                "the topic {name} allows unclean leader election, which can drop committed records; set \
                 unclean.leader.election.enable=false"
            ));
        }
        let own_replicas = topics.replicas(name)?;
        if own_replicas < input_replicas {
            risks.push(format!(
                "the topic {name} has fewer replicas ({own_replicas}) than the input ({input_replicas}), so the loss of \
                 a broker can lose what was folded; raise its replication"
            ));
        }
    }
    Ok(risks)
}

fn topic_permissions(topics: &Topics) -> Step<Vec<Finding>> {
    let options = &topics.options;
    let mut needed = Vec::from(
        [options.input(), options.changelog(), &options.routing].map(|topic| (topic, Permission::Read)),
    );
    needed.push((&options.routing, Permission::Delete));
    needed.extend(topics.present()?.iter().map(|wanted| (wanted.name, Permission::Write)));
    let broker = topics.reachable_broker();
    let is_denied = |topic: &str, operation| {
        ffi::describe_topic(topics.client(), topic, broker)
            .is_some_and(|found| found.allowed.denies(operation))
    };
    let mut findings = Vec::new();
    for (topic, operation) in needed {
        if is_denied(topic, operation) {
            findings
                .push(Finding::Failure(format!("docfold needs the ACL {operation:?} on the topic {topic}")));
        }
    }
    if is_denied(options.input(), Permission::Write) {
        findings.push(Finding::Risk(format!(
            "without the ACL Write on the topic {}, updates that are posted over HTTP are refused",
            options.input()
        )));
    }
    Ok(findings)
}

fn group(topics: &Topics) -> Step<Vec<Finding>> {
    let group = &topics.options.group;
    if topics.describe_group().is_some_and(|found| found.allowed.denies(Permission::Read)) {
        return Err(Halt::fatal(format!("docfold needs the ACL Read on the group {group}")));
    }
    GroupOffsets::read(topics)?.verify_changelog()?;
    Ok(vec![Finding::Fine(format!("the group {group} can be used"))])
}

/// No instance has this transactional id, so none is fenced.
fn transactions(options: &KafkaOptions) -> Step<Vec<Finding>> {
    let group = &options.group;
    let what = format!(
        "set up transactions, for which docfold needs the ACL Write on transactional ids that start with {group}-"
    );
    options.connection.claim_transactions(&format!("{group}-check"), options.input(), &what)?;
    Ok(vec![Finding::Fine("transactions can be used".into())])
}
