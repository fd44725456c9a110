//! Tests a deployment's options against the cluster, and changes nothing.

use rdkafka::consumer::Consumer;
use rdkafka::producer::{FutureProducer, Producer};

use super::client::{self, Kind, Logging, Probe, REQUEST_TIMEOUT};
use super::continuity::GroupOffsets;
use super::creation::{Created, capped_warning};
use super::deadline::ClosedAside;
use super::ffi::{self, Permission};
use super::sample::sample_input;
use super::topics::Topics;
use super::{Doing, Halt, KafkaOptions, Step};
use crate::error::{Error, Result};

/// One line of a check's report.
pub(crate) enum Finding {
    Fine(String),
    /// docfold runs, and may lose records or refuse some.
    Risk(String),
    /// docfold does not run.
    Failure(String),
}

/// It fails if the cluster or the input topic is not there, since nothing else can be tested then.
pub(crate) fn check(options: &KafkaOptions) -> Result<Vec<Finding>> {
    options.validate()?;
    let probe = Probe::new(options)?;
    let topics = Topics::new(options, &probe);
    let partitions = topics.input_partitions()?;
    let mut findings =
        vec![Finding::Fine(format!("the input topic {} has {partitions} partitions", options.input))];
    let parts = [
        missing_topics(&topics),
        present_topics(&topics),
        risks(&topics).map(|risks| risks.into_iter().map(Finding::Risk).collect()),
        topic_permissions(&topics),
        group(options, &probe),
        sample_input(options),
        transactions(options),
    ];
    for part in parts {
        findings.extend(part.unwrap_or_else(|halt| vec![Finding::Failure(Error::from(halt).to_string())]));
    }
    Ok(findings)
}

fn missing_topics(topics: &Topics<'_>) -> Step<Vec<Finding>> {
    let mut findings = Vec::new();
    for Created { name, capped } in topics.create(true)? {
        findings.push(Finding::Fine(format!("the topic {name} will be created")));
        if capped {
            findings.push(Finding::Risk(capped_warning(name)));
        }
    }
    Ok(findings)
}

fn present_topics(topics: &Topics<'_>) -> Step<Vec<Finding>> {
    let present = topics.present()?;
    let limits = topics.verify(&present)?;
    let finding = |name: &str| match limits.get(name) {
        None => Finding::Risk(format!(
            "the settings of the topic {name} cannot be read, so they are unchecked; give docfold DescribeConfigs on it"
        )),
        Some(limit) if *limit <= topics.options.decoder.limits.record_bytes => Finding::Risk(format!(
            "the topic {name} takes only {limit} bytes a record, so larger documents become dead letters; raise \
             its max.message.bytes above max-record-size"
        )),
        Some(_) => Finding::Fine(format!("the topic {name} is fit for use")),
    };
    Ok(present.iter().map(|wanted| finding(wanted.name)).collect())
}

/// The ways in which the topics, as they are set up, can lose records that Kafka has acknowledged.
pub(super) fn risks(topics: &Topics<'_>) -> Step<Vec<String>> {
    let input = topics.options.input.as_str();
    let mut names = vec![input];
    names.extend(topics.present()?.iter().map(|wanted| wanted.name));
    let replicas =
        |name: &str| Ok::<_, Halt>(topics.placement(name)?.map_or(0, |placement| placement.replicas));
    let input_replicas = replicas(input)?;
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
        let own_replicas = replicas(name)?;
        if own_replicas < input_replicas {
            risks.push(format!(
                "the topic {name} has fewer replicas ({own_replicas}) than the input ({input_replicas}), so the loss of \
                 a broker can lose what was folded; raise its replication"
            ));
        }
    }
    Ok(risks)
}

fn topic_permissions(topics: &Topics<'_>) -> Step<Vec<Finding>> {
    let options = topics.options;
    let mut needed =
        vec![(options.input.as_str(), Permission::Read), (options.changelog(), Permission::Read)];
    needed.extend(
        [Permission::Read, Permission::Delete].map(|operation| (options.routing.as_str(), operation)),
    );
    needed.extend(topics.present()?.iter().map(|wanted| (wanted.name, Permission::Write)));
    let is_denied = |topic: &str, operation| {
        ffi::describe_topic(topics.client(), topic).is_some_and(|found| found.allowed.denies(operation))
    };
    let mut findings = Vec::new();
    for (topic, operation) in needed {
        if is_denied(topic, operation) {
            findings
                .push(Finding::Failure(format!("docfold needs the ACL {operation:?} on the topic {topic}")));
        }
    }
    if is_denied(&options.input, Permission::Write) {
        findings.push(Finding::Risk(format!(
            "without the ACL Write on the topic {}, updates that are posted over HTTP are refused",
            options.input
        )));
    }
    Ok(findings)
}

fn group(options: &KafkaOptions, probe: &Probe) -> Step<Vec<Finding>> {
    let group = &options.group;
    if ffi::allowed_on_group(probe.0.client(), group).denies(Permission::Read) {
        return Err(Halt::fatal(format!("docfold needs the ACL Read on the group {group}")));
    }
    GroupOffsets::read(options, probe)?.verify_changelog()?;
    Ok(vec![Finding::Fine(format!("the group {group} can be used"))])
}

/// No instance has this transactional id, so none is fenced.
fn transactions(options: &KafkaOptions) -> Step<Vec<Finding>> {
    let group = &options.group;
    let mut config = options.config(Kind::Producer);
    config.set("transactional.id", format!("{group}-check"));
    let producer: ClosedAside<FutureProducer<Logging>> = client::create(&config, Logging::default())?;
    producer.client().fetch_metadata(Some(&options.input), REQUEST_TIMEOUT).doing("reach Kafka")?;
    producer.init_transactions(REQUEST_TIMEOUT).doing(&format!(
        "set up transactions, for which docfold needs the ACL Write on transactional ids that start with {group}-"
    ))?;
    Ok(vec![Finding::Fine("transactions can be used".into())])
}
