//! The routes that submit, retry, cancel or delete many jobs at once.

use std::collections::BTreeSet;

use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_html_form::de::empty_as_none;
use utoipa::{IntoParams, ToSchema};

use super::single::{self, SubmitQuery};
use super::views::{JobStatus, Submitted};
use crate::codec::stream::lines::{Lines, is_blank};
use crate::http::api::State;
use crate::http::documents::batch;
use crate::http::json_body;
use crate::http::middleware::problem::Answer;
use crate::http::middleware::query::{Limit, Parsed, Query, Seconds};
use crate::http::middleware::response;
use crate::http::middleware::response::JSON_LINES;
use crate::jobs::{Accepted, FindOperator, Id, JobState, MAX_PAGE, NewJob, Sweep, Swept, payload_too_large};
use crate::support::error::Error;

/// Each job of a batch has a copy of the labels, and an answer.
pub(crate) const MAX_BATCH_JOBS: usize = 10_000;
const MAX_CHOICE_BYTES: usize = 128 << 10;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct SweepQuery {
    /// The name of a queue; `default` if it is left out.
    queue: Option<String>,
    #[param(inline, value_type = JobStatus)]
    status: Parsed<JobState>,
    /// As for a list of jobs.
    #[param(value_type = Option<Vec<String>>)]
    r#where: Option<Vec<Parsed<FindOperator>>>,
    /// Only count the jobs.
    dry_run: Option<bool>,
    /// Do one step of at most this many jobs, and answer with `next`.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `next` of the step before.
    #[serde(default, deserialize_with = "empty_as_none")]
    cursor: Option<uuid::Uuid>,
}

/// A body is needed only to act on the very jobs that a dry run has counted.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ChosenJobs {
    /// Those of them that no longer match are passed by. `limit` and `cursor` then have no effect.
    #[schema(value_type = Vec<uuid::Uuid>, max_items = 1000)]
    ids: BTreeSet<Id>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct SweepAnswer {
    /// The jobs that it was for.
    pub matched: u64,
    /// Those of them that it has changed.
    pub done: u64,
    /// With a `limit`, the cursor for the next step, if there may be one.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub next: Option<Id>,
    /// The jobs that are still to be acted on. After a dry run with a `limit`, these are the ones that it has
    /// counted. After a retry with `ids`, they are those that the backlog had no room for.
    #[schema(value_type = Vec<uuid::Uuid>)]
    pub ids: Vec<Id>,
}

async fn chosen_jobs(state: &State, request: &HttpRequest, payload: Payload) -> Answer<Option<Vec<Id>>> {
    let body = json_body::read(state, request, payload, MAX_CHOICE_BYTES).await?;
    // Some clients cannot post without a body.
    if matches!(body.bytes.trim_ascii(), b"" | b"{}") {
        return Ok(None);
    }
    let ChosenJobs { ids } = json_body::parse(&body, r#""ids""#)?;
    if ids.len() > MAX_PAGE {
        return Err(Error::TooLarge(format!("ids is over the limit of {MAX_PAGE} jobs")).into());
    }
    Ok(Some(Vec::from_iter(ids)))
}

async fn sweep(
    state: &State,
    query: SweepQuery,
    chosen: Option<Vec<Id>>,
    of_status: fn(JobState) -> Sweep,
) -> Answer {
    state.accepting()?;
    let scheduler = state.queue(query.queue.as_deref())?;
    let mut sweep = of_status(query.status.0).matching(single::criteria(query.r#where, query.queue)?);
    if let Some(Limit(limit)) = query.limit {
        sweep = sweep.step(limit);
    }
    if let Some(cursor) = query.cursor {
        sweep = sweep.after(cursor);
    }
    let is_dry_run = query.dry_run == Some(true);
    sweep = sweep.dry_run(is_dry_run);
    let (Swept { matched, done, next }, ids) = if let Some(chosen) = chosen {
        scheduler.sweep_among(&sweep, chosen).await?
    } else if is_dry_run && query.limit.is_some() {
        let (ids, next) = scheduler.find_for(&sweep).await?;
        (Swept { matched: ids.len() as u64, done: 0, next }, ids)
    } else {
        (scheduler.sweep(sweep).await?, Vec::new())
    };
    Ok(HttpResponse::Ok().json(SweepAnswer { matched, done, next, ids }))
}

/// Retry all the finished jobs that match
///
/// A job that has been retried before is passed by, so this is safe to repeat.
#[utoipa::path(post, path = "/v1/jobs/retry", operation_id = "retry_jobs", params(SweepQuery), request_body = Option<ChosenJobs>,
    responses((status = 200, description = "The new jobs are on stable storage", body = SweepAnswer)),
)]
pub(crate) async fn retry(
    state: Data<State>,
    Query(query): Query<SweepQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    sweep(&state, query, chosen_jobs(&state, &request, payload).await?, Sweep::retry).await
}

/// Cancel all the queued or running jobs that match
#[utoipa::path(post, path = "/v1/jobs/cancel", operation_id = "cancel_jobs", params(SweepQuery), request_body = Option<ChosenJobs>,
    responses((status = 200, description = "They are cancelled", body = SweepAnswer)),
)]
pub(crate) async fn cancel(
    state: Data<State>,
    Query(query): Query<SweepQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    sweep(&state, query, chosen_jobs(&state, &request, payload).await?, Sweep::cancel).await
}

/// Delete all the finished jobs that match
#[utoipa::path(post, path = "/v1/jobs/delete", operation_id = "delete_jobs", params(SweepQuery), request_body = Option<ChosenJobs>,
    responses((status = 200, description = "They are gone", body = SweepAnswer)),
)]
pub(crate) async fn delete(
    state: Data<State>,
    Query(query): Query<SweepQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    sweep(&state, query, chosen_jobs(&state, &request, payload).await?, Sweep::delete).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct BatchQuery {
    queue: Option<String>,
    priority: Option<i32>,
    #[param(value_type = Option<f64>, minimum = 0)]
    delay: Option<Seconds>,
    #[param(value_type = Option<f64>, exclusive_minimum = 0)]
    timeout: Option<Seconds>,
    label: Option<Vec<String>>,
}

/// Submit a job for each line
///
/// Blank lines are skipped. It takes the options of a single job, other than `key` and `version`.
#[utoipa::path(post, path = "/v1/jobs/batch", operation_id = "submit_jobs",
    request_body(description = "One payload a line", content((String = JSON_LINES), (String = "text/plain"))),
    params(
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, description = "The same key and lines give the same jobs"),
        BatchQuery,
    ),
    responses((status = 202, description = "For each job, a line as for a single one", content_type = JSON_LINES)),
)]
pub(crate) async fn submit(
    state: Data<State>,
    Query(query): Query<BatchQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let BatchQuery { queue, priority, delay, timeout, label } = query;
    let scheduler = state.open_queue(queue.as_deref())?;
    let each = SubmitQuery { queue, priority, delay, timeout, label, key: None, version: None };
    let options = single::with_headers(each.into_job()?, &request)?;
    options.job.check()?;
    let body = batch::read(&state, &request, payload, scheduler.max_payload_bytes()).await?;
    let jobs = jobs_of(&body.bytes, &options, scheduler.max_payload_bytes())?;
    let mut lines = Vec::new();
    for Accepted { id, added, .. } in scheduler.submit_all(jobs).await? {
        let earlier = if added { None } else { scheduler.job(id).await? };
        let status = earlier.map_or(JobState::Queued, |job| job.status);
        lines.extend(response::json_line(&Submitted { id, status, added })?);
    }
    Ok(HttpResponse::Accepted().content_type(JSON_LINES).body(lines))
}

/// A job's idempotency key is that of the batch, a slash, and the job's number from 1.
fn jobs_of(body: &Bytes, options: &NewJob, payload_bytes: usize) -> Answer<Vec<NewJob>> {
    let mut jobs = Vec::new();
    let mut lines = Lines::new(&body[..], payload_bytes);
    while let Some(text) = lines.next().map_err(|error| Error::Invalid(error.to_string()))? {
        if text.len() > payload_bytes {
            return Err(Error::TooLarge(format!(
                "line {}: {}",
                lines.number,
                payload_too_large(payload_bytes)
            ))
            .into());
        }
        if is_blank(&text) {
            continue;
        }
        if jobs.len() == MAX_BATCH_JOBS {
            return Err(Error::TooLarge(format!("a batch is over the limit of {MAX_BATCH_JOBS} jobs")).into());
        }
        let mut new = NewJob { payload: text.into(), ..options.clone() };
        if let Some(key) = &mut new.job.idempotency_key {
            key.push_str(&format!("/{}", jobs.len() + 1));
        }
        jobs.push(new);
    }
    Ok(jobs)
}
