//! A batch and its answer as JSON, alike for a command, a worker and a service.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::jobs::batch::check_answer_length;
use crate::jobs::{Batch, JobContext, JobOutcome, ProcessError};
use crate::model::Id;
use crate::support::error::clipped_reason;

#[derive(Serialize)]
struct Item<'a> {
    id: Id,
    attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<&'a str>,
    #[serde(flatten)]
    input: Input<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Input<'a> {
    Document(&'a RawValue),
    Payload(&'a str),
    PayloadBase64(String),
}

impl<'a> Input<'a> {
    fn of(payload: &'a [u8], context: &JobContext) -> Self {
        let Ok(text) = str::from_utf8(payload) else {
            return Self::PayloadBase64(BASE64_STANDARD.encode(payload));
        };
        // An imported change job may have any payload, and must not break the line for the others.
        let is_document = context.is_a_change_job() && !text.contains('\n') && !text.contains('\r');
        let document = is_document.then(|| serde_json::from_str(text).ok()).flatten();
        document.map_or(Self::Payload(text), Self::Document)
    }
}

/// One line, with its end.
pub(super) fn encode(batch: &Batch) -> Vec<u8> {
    let items = batch.jobs().map(|(payload, context)| Item {
        id: context.id(),
        attempt: context.attempt(),
        key: context.key(),
        traceparent: context.traceparent(),
        input: Input::of(payload, context),
    });
    let mut line = Vec::with_capacity(batch.jobs().map(|(payload, _)| payload.len() + 512).sum());
    // Strings and integers always serialize, and a `Vec` takes every write.
    let _ = serde_json::to_writer(&mut line, &items.collect::<Vec<_>>());
    line.push(b'\n');
    line
}

/// The outcomes of a batch of `jobs`.
pub(super) fn decode(answer: &[u8], jobs: usize) -> Result<Vec<JobOutcome>, ProcessError> {
    let items: Vec<&RawValue> = serde_json::from_slice(answer)
        .map_err(|error| format!("the answer is no JSON array: {}", clipped_reason(&error.to_string())))?;
    check_answer_length(items.len(), jobs)?;
    let wrong = |number: usize| {
        format!(
            "item {} of the answer is neither {{}}, nor an object with one string as its result, result_base64, error or retry",
            number + 1
        )
    };
    items
        .into_iter()
        .enumerate()
        .map(|(number, item)| outcome(item).ok_or_else(|| wrong(number).into()))
        .collect()
}

fn outcome(item: &RawValue) -> Option<JobOutcome> {
    let mut fields: BTreeMap<String, String> = serde_json::from_str(item.get()).ok()?;
    let Some((name, value)) = fields.pop_first() else { return Some(Ok(Vec::new())) };
    match name.as_str() {
        _ if !fields.is_empty() => None,
        "result" => Some(Ok(value.into_bytes())),
        "result_base64" => BASE64_STANDARD.decode(value).ok().map(Ok),
        "error" => Some(Err(value.into())),
        "retry" => Some(Err(ProcessError::transient(value))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::ProcessErrorKind;

    #[test]
    fn each_kind_of_item_gives_its_outcome() {
        let answer = br#"[{}, {"result": "a"}, {"result_base64": "/w=="}, {"error": "e"}, {"retry": "r"}]"#;
        let outcomes =
            decode(answer, 5).unwrap().into_iter().map(|outcome| outcome.map_err(|error| error.kind()));
        let expected = [
            Ok(vec![]),
            Ok(vec![b'a']),
            Ok(vec![255]),
            Err(ProcessErrorKind::Final),
            Err(ProcessErrorKind::Transient),
        ];
        assert_eq!(outcomes.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn no_other_shape_is_a_success() {
        let items = r#"null [] "ok" {"ok":"1"} {"result":1} {"error":null} {"result":"a","error":"b"} {"result_base64":"?"} {},{}"#;
        for answer in
            items.split(' ').map(|item| format!("[{item}]")).chain(["", "[]", "{}"].map(String::from))
        {
            assert!(decode(answer.as_bytes(), 1).is_err(), "{answer}");
        }
    }
}
