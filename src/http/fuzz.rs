//! What must hold for any query string.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::jobs::single::{ListQuery, SubmitQuery, criteria};
use super::middleware::query::{QueueQuery, parse};
use crate::jobs::{Filter, Job};

/// A query is refused or understood, and any text but the empty one survives being sent as a value.
pub(crate) fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let job = parse(&text).and_then(SubmitQuery::into_job).map(|new| new.job).unwrap_or_default();
    let _ = job.check();
    let criteria = parse(&text).and_then(|query: ListQuery| criteria(query.r#where, query.queue));
    if let Ok(filter) = Filter::<Job>::new(&criteria.unwrap_or_default()) {
        filter.matches(&job);
    }
    let query = parse::<QueueQuery>(&format!("queue={}", utf8_percent_encode(&text, NON_ALPHANUMERIC)));
    assert_eq!(query.ok().and_then(|query| query.queue).unwrap_or_default(), text);
}

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let submission = "priority=-5&delay=1.5e3&timeout=9&key=%C3%A9&version=18446744073709551615&label=a%3Db";
    vec![submission.into(), "where=priority+%3E%3D+1.5&where=label.a!=b&where=created_at<9".into()]
}
