//! Compares the outcome with the rule, and with what was acknowledged.

use serde_json::Value;

use crate::support::deployment::{Deployment, Keys};
use crate::support::lives::{self, Life};
use crate::support::load::Receipt;
use crate::support::updates::{Doc, expected, finals, parse};
use crate::support::web::{Web, json};

/// Returns how many outputs there are.
pub fn kafka(deployment: &Deployment, keys: Keys) -> usize {
    let outputs = deployment.assert_right();
    assert!(
        keys != Keys::Java || outputs == expected(&deployment.sent),
        "the outputs are not those of the rule"
    );
    assert!(deployment.read(&format!("{}-dead-letters", deployment.output)).is_empty());
    outputs.values().map(Vec::len).sum()
}

pub fn lives_on_kafka(lives: &[Life], deployment: &Deployment, web: &Web) {
    lives::assert_final_states(lives, web);
    let states = deployment.states();
    lives.iter().for_each(|life| life.assert_outputs(&states));
}

pub fn embedded(posted: &[Doc], web: &Web) {
    let stored = parse(&web.get("/v1/documents/export?prefix=https:").send().unwrap().text().unwrap());
    assert!(stored == finals(&expected(posted)), "the stored documents are not those of the rule");
}

/// Each acknowledged job exists once, and is as it was seen to end or else has its right result.
pub fn jobs(receipts: &[Receipt], web: &Web) {
    assert!(receipts.iter().any(|receipt| receipt.finished.is_some()), "the load did not get through");
    for Receipt { id, payload, finished } in receipts {
        let job = web.finished(id);
        assert!(finished.as_ref().is_none_or(|seen| *seen == job), "{finished:?} became {job}");
        assert!(job["status"] == "cancelled" || web.result(id) == *payload, "{job}");
    }
    let (mut found, mut cursor) = (0, Some(String::new()));
    while let Some(query) = cursor {
        let page: Value = json(web.get(&format!("/v1/jobs?where=label.by=load&limit=1000{query}")), 200);
        found += page["jobs"].as_array().unwrap().len();
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!(found, receipts.len(), "a repeated submission made a second job");
}
