//! The routes that submit, retry, cancel or delete many jobs at once.

use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::api::State;
use super::job_views::{JobStatus, Submitted};
use super::problem::{Answer, Problem};
use super::query::Query;
use super::response::{self, JSON_LINES};
use super::{batch, jobs};
use crate::error::Error;
use crate::jobs::{Accepted, Id, JobState, NewJob, Sweep, Swept, payload_too_large};

/// Each job of a batch has a copy of the labels, and an answer.
pub(crate) const MAX_BATCH_JOBS: usize = 10_000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes a query")]
struct SweepQuery {
    /// The name of a queue; `default` if it is left out.
    queue: Option<String>,
    #[param(inline)]
    status: JobStatus,
    /// As for a list of jobs.
    r#where: Option<Vec<String>>,
    /// Only count the jobs.
    dry_run: Option<bool>,
    /// Do one step of at most this many jobs, and answer with `next`.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next` of the step before.
    cursor: Option<uuid::Uuid>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct SweepAnswer {
    /// The jobs that it was for.
    pub matched: u64,
    /// Those of them that it has changed.
    pub done: u64,
    /// With a `limit`, the cursor for the next step, if there may be one.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub next: Option<Id>,
}

async fn sweep(state: &State, request: &HttpRequest, of_status: fn(JobState) -> Sweep) -> Answer {
    state.accepting()?;
    let query =
        Query::parse(request.query_string(), &["queue", "status", "where", "dry_run", "limit", "cursor"])?;
    let scheduler = state.queue(&query)?;
    let status = query.one("status")?.ok_or_else(|| Problem::invalid("give the jobs' ?status="))?;
    let mut sweep = of_status(status).matching(jobs::criteria(&query)?);
    if let Some(limit) = query.limit()? {
        sweep = sweep.step(limit);
    }
    if let Some(cursor) = query.one("cursor")? {
        sweep = sweep.after(cursor);
    }
    let Swept { matched, done, next } =
        scheduler.sweep(sweep.dry_run(query.one("dry_run")?.unwrap_or(false))).await?;
    Ok(HttpResponse::Ok().json(SweepAnswer { matched, done, next }))
}

/// Retry all the finished jobs that match
///
/// A job that has been retried before is passed by, so this is safe to repeat.
#[utoipa::path(post, path = "/v1/jobs/retry", operation_id = "retry_jobs", params(SweepQuery),
    responses((status = 200, description = "The new jobs are on stable storage", body = SweepAnswer)),
)]
pub(super) async fn retry(state: Data<State>, request: HttpRequest) -> Answer {
    sweep(&state, &request, Sweep::retry).await
}

/// Cancel all the queued or running jobs that match
#[utoipa::path(post, path = "/v1/jobs/cancel", operation_id = "cancel_jobs", params(SweepQuery),
    responses((status = 200, description = "They are cancelled", body = SweepAnswer)),
)]
pub(super) async fn cancel(state: Data<State>, request: HttpRequest) -> Answer {
    sweep(&state, &request, Sweep::cancel).await
}

/// Delete all the finished jobs that match
#[utoipa::path(post, path = "/v1/jobs/delete", operation_id = "delete_jobs", params(SweepQuery),
    responses((status = 200, description = "They are gone", body = SweepAnswer)),
)]
pub(super) async fn delete(state: Data<State>, request: HttpRequest) -> Answer {
    sweep(&state, &request, Sweep::delete).await
}

/// Submit a job for each line
///
/// Empty lines are skipped. It takes the options of a single job, other than `key` and `version`.
#[utoipa::path(post, path = "/v1/jobs/batch", operation_id = "submit_jobs",
    request_body(description = "One payload a line", content((String = JSON_LINES), (String = "text/plain"))),
    params(
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, description = "The same key and lines give the same jobs"),
        ("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out"),
        ("priority" = Option<i32>, Query), ("delay" = Option<f64>, Query, minimum = 0),
        ("timeout" = Option<f64>, Query, exclusive_minimum = 0), ("label" = Option<Vec<String>>, Query),
    ),
    responses((status = 202, description = "For each job, a line as for a single one", content_type = JSON_LINES)),
)]
pub(super) async fn submit(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let scheduler = jobs::open_queue(&state, &request)?;
    let options = jobs::options_of(&request)?;
    options.job.check()?;
    if options.job.key.is_some() {
        return Err(Problem::invalid(
            "the jobs of a batch cannot share a key, since all but one would be dropped",
        ));
    }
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
    for (line, text) in (1..).zip(body.split(|byte| *byte == b'\n')) {
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if text.is_empty() {
            continue;
        }
        if text.len() > payload_bytes {
            return Err(Error::TooLarge(format!("line {line}: {}", payload_too_large(payload_bytes))).into());
        }
        if jobs.len() == MAX_BATCH_JOBS {
            return Err(Error::TooLarge(format!("a batch is over the limit of {MAX_BATCH_JOBS} jobs")).into());
        }
        let mut new = NewJob { payload: body.slice_ref(text), ..options.clone() };
        if let Some(key) = &mut new.job.idempotency_key {
            key.push_str(&format!("/{}", jobs.len() + 1));
        }
        jobs.push(new);
    }
    Ok(jobs)
}
