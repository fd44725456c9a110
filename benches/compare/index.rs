//! Real pages into tantivy and OpenSearch. The peers are Python programs, so `benches/index` takes the samples.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use crate::Plan;
use crate::contender::DOCFOLD;
use crate::report::{Better, Report};
use crate::support::process::docfold;

const PEER: &str = "peer";

pub fn compare(plan: &Plan, corpus: &str, report: &mut Report) {
    let mut run = crate::peer(&["index", &docfold(), corpus, &plan.runs.to_string()]);
    let output = Command::output(run.stderr(Stdio::inherit())).unwrap();
    assert!(output.status.success());

    let (samples, mut rows) = (String::from_utf8(output.stdout).unwrap(), BTreeSet::new());
    for line in samples.lines() {
        let [target, source, rate] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        if source == PEER {
            report.sample(target, PEER, rate.parse().unwrap());
        } else {
            let measure = format!("pages/s from {source}, {target}");
            report.sample(&measure, DOCFOLD, rate.parse().unwrap());
            rows.insert((target, measure));
        }
    }
    for (target, measure) in rows {
        let peer = if target.contains("tantivy") { "a direct call" } else { "the bulk helper" };
        report.row(&measure, peer, report.median(target, PEER), Better::Higher);
    }
}
