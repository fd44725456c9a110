//! Three nodes on Kafka and PostgreSQL, where each change feeds a cheap queue and a slow, rate-limited one.

use std::collections::HashMap;

use rdkafka::message::{Header, OwnedHeaders};

use crate::support::daemon::Daemon;
use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::postgres::Postgres;
use crate::support::process::Sandbox;
use crate::support::updates::{Doc, expected, finals, parse};
use crate::support::web::{Web, json};

const RATE: usize = 10;
const THREADS: [(&str, i32); 2] = [("cheap", 3), ("slow", 1)];
/// It notes its start and its end, with its daemon's process.
const PROCESSOR: &str = r#"
note() { echo "$DOCFOLD_JOB_QUEUE $PPID $1 $(date +%s%3N)" >>"$2"; }
note 1 "$1"; cat; [ "$DOCFOLD_JOB_QUEUE" = cheap ] || sleep 0.1; note -1 "$1"
"#;

fn config(calls: &str) -> String {
    let table = |(name, threads)| {
        format!(
            "[queues.{name}]\ncommand = ['sh', 'processor', '{calls}']\nthreads = {threads}\nchange-jobs = 'text'\nmax-crashes = 99\n"
        )
    };
    format!("{}rate = '{RATE}/s'", THREADS.map(table).concat())
}

fn latest(web: &Web, queue: &str, url: &str) -> String {
    json(web.get("/v1/documents/job").query(&[("url", url), ("queue", queue)]), 200)["id"]
        .as_str()
        .unwrap()
        .into()
}

/// No daemon has had more calls of a queue at once than its threads, and no second too many slow starts.
fn assert_within_limits(calls: &str) {
    let (mut live, mut slow_starts) = (HashMap::new(), Vec::new());
    for line in calls.lines() {
        let [queue, daemon, change, time] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let count = live.entry((queue, daemon)).or_insert(0);
        *count += change.parse::<i32>().unwrap();
        assert!(*count <= HashMap::from(THREADS)[queue], "{line}");
        if (queue, change) == ("slow", "1") {
            slow_starts.push(time.parse::<u64>().unwrap());
        }
    }
    slow_starts.sort_unstable();
    assert!(slow_starts.len() > 5 * RATE && live.keys().filter(|(queue, _)| *queue == "slow").count() >= 3);
    // A shell notes its start late, so each node's one call may slip into a later window.
    let window = 3 * RATE + 3;
    assert!(
        slow_starts.windows(window + 1).all(|starts| starts[window] - starts[0] >= 3000),
        "{slow_starts:?}"
    );
}

#[test]
fn no_queue_passes_its_limits_and_each_ends_with_the_final_text() {
    let (mut deployment, mut postgres, shared) = (Deployment::new(6), Postgres::new(), Sandbox::new());
    let options = format!("--config config.toml --jobs-database {} --job-lease 3s", postgres.database().0);
    let mut nodes = [(); 3].map(|()| deployment.instance(&options));
    for node in &mut nodes {
        node.sandbox.write("config.toml", config(shared.path("calls").to_str().unwrap()));
        node.sandbox.write("processor", PROCESSOR);
        node.start();
    }
    for round in 0..6 {
        let update = |page| Doc {
            url: format!("https://example.com/{page}"),
            pub_date: 1,
            fetch_time: round + 1,
            text: format!("version {round}"),
            first_fetch_time: round + 1,
        };
        let started = shared.read("calls").matches("slow").count();
        deployment.send(Keys::Java, &(0..40).map(update).collect::<Vec<_>>());
        eventually("slow jobs run", || {
            (shared.read("calls").matches("slow").count() > started + 20).then_some(())
        });
        if round == 2 {
            nodes.iter_mut().for_each(|node| drop(node.web()));
            postgres.crash();
            postgres.start();
        } else {
            nodes[round as usize % 3].start();
        }
    }
    deployment.assert_right();
    let web = nodes.each_mut().map(Daemon::web)[0].clone();
    for last in finals(&expected(&deployment.sent)) {
        for (queue, _) in THREADS {
            assert_eq!(parse(&web.result(&latest(&web, queue, &last.url)))[0].text, last.text, "{queue}");
        }
    }
    assert_within_limits(&shared.read("calls"));

    let trace = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";
    let traced = Doc { url: "traced".into(), ..deployment.sent[0].clone() };
    let headers = OwnedHeaders::new().insert(Header { key: "traceparent", value: Some(trace) });
    deployment.send_raw(Some(&deployment.encode(&traced)), headers);
    deployment.drained();
    let first = latest(&web, "slow", "traced");
    assert_eq!(web.finished(&first)["traceparent"], trace);
    eventually("every owner answers", || {
        let request = web.post("/v1/documents/reprocess?queue=slow", r#"{"prefix":"traced"}"#);
        request.send().unwrap().status().is_success().then_some(())
    });
    assert_ne!(latest(&web, "slow", "traced"), first);
}
