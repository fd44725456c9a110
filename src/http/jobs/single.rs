//! The routes of jobs and of the scheduler.

use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_html_form::de::empty_as_none;
use utoipa::{IntoParams, ToSchema};

use super::views::{JobList, JobStatus, JobView, Submitted};
use crate::codec::ExportedJob;
use crate::http::api::State;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::{Limit, Parsed, Query, QueueQuery, Seconds};
use crate::http::middleware::response;
use crate::http::middleware::response::{JSON, JSON_LINES};
use crate::jobs::{Accepted, FindOperator, Id, Job, JobState, NewJob, Status, payload_too_large};
use crate::model::{Intent, TRACEPARENT};
use crate::support::error::{Error, excerpt};

pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(300);
const DEFAULT_PAGE: usize = 50;
const OCTETS: &str = "application/octet-stream";

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct Octets(Vec<u8>);

#[derive(Serialize, ToSchema)]
struct Paused {
    paused: bool,
}

fn id_of(request: &HttpRequest) -> Answer<Id> {
    let id = request.match_info().query("id");
    id.parse().map_err(|_| Problem::not_found(format!("{} is not the id of a job", excerpt(id))))
}

fn found<T>(id: Id, value: Option<T>) -> Answer<T> {
    value.ok_or_else(|| Problem::not_found(format!("there is no job {id}; it may have expired")))
}

fn check_not_purged(job: &Job) -> Answer<()> {
    if job.purged {
        return Err(Problem::new(
            StatusCode::GONE,
            "the job's page has been purged, and its contents with it",
        ));
    }
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct WaitQuery {
    /// Seconds to wait for the job to end; at most 300 are used.
    #[param(value_type = Option<f64>, minimum = 0)]
    wait: Option<Seconds>,
}

/// The job, once it has ended or `?wait=` has passed.
async fn awaited(state: &State, request: &HttpRequest, query: WaitQuery) -> Answer<Job> {
    let (scheduler, id) = (state.scheduler()?, id_of(request)?);
    let Seconds(wait) = query.wait.unwrap_or_default();
    let job = found(id, scheduler.job(id).await?)?;
    if wait.is_zero() || job.status.is_finished() {
        return Ok(job);
    }
    if let Some(job) = state.waiters.wait(request, wait.min(LONGEST_WAIT), scheduler.wait_for_job(id)).await?
    {
        return found(id, job?);
    }
    found(id, scheduler.job(id).await?)
}

async fn submitted(state: &State, request: &HttpRequest, Accepted { id, added, .. }: Accepted) -> Answer {
    let status = if added { JobState::Queued } else { found(id, state.scheduler()?.job(id).await?)?.status };
    let prefix = request.path().rsplit_once("/v1/jobs").map_or("", |(prefix, _)| prefix);
    Ok(HttpResponse::Accepted()
        .insert_header((header::LOCATION, format!("{prefix}/v1/jobs/{id}")))
        .json(Submitted { id, status, added }))
}

async fn octets(state: &State, load: impl AsyncFn() -> Answer<Bytes>) -> Answer {
    Ok(state.job_answers.admit(load).await?.into_response(HttpResponse::Ok(), OCTETS))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct SubmitQuery {
    /// The name of a queue; `default` if it is left out.
    pub queue: Option<String>,
    /// Higher ones start first.
    pub priority: Option<i32>,
    /// Seconds to hold it back.
    #[param(value_type = Option<f64>, minimum = 0)]
    pub delay: Option<Seconds>,
    /// Seconds that an attempt may take.
    #[param(value_type = Option<f64>, exclusive_minimum = 0)]
    pub timeout: Option<Seconds>,
    /// Jobs of one key never run at once; needs `version`.
    #[param(min_length = 1)]
    pub key: Option<String>,
    /// A newer version replaces a waiting job of its key.
    #[param(format = "uint64")]
    pub version: Option<u64>,
    /// NAME=VALUE
    pub label: Option<Vec<String>>,
}

impl SubmitQuery {
    /// A job with these options, and no payload yet.
    pub fn into_job(self) -> Answer<NewJob> {
        let mut new = NewJob::new(Bytes::new()).priority(self.priority.unwrap_or(0));
        if let Some(Seconds(delay)) = self.delay {
            new = new.delay(delay);
        }
        if let Some(Seconds(timeout)) = self.timeout {
            new = new.timeout(timeout);
        }
        new = match (self.key, self.version) {
            (Some(key), Some(version)) => new.key(key, version),
            (None, None) => new,
            _ => return Err(Problem::invalid("give key and version together")),
        };
        for label in self.label.unwrap_or_default() {
            let (name, value) =
                label.split_once('=').ok_or_else(|| Problem::invalid("a label is NAME=VALUE"))?;
            new = new.label(name, value);
        }
        Ok(new)
    }
}

/// Gives `new` the request's idempotency key and trace context.
pub(crate) fn with_headers(mut new: NewJob, request: &HttpRequest) -> Answer<NewJob> {
    if let Some(trace) = request.headers().get(TRACEPARENT) {
        new = new.traceparent(trace);
    }
    if let Some(key) = request.headers().get("idempotency-key") {
        let key =
            str::from_utf8(key.as_bytes()).map_err(|_| Problem::invalid("Idempotency-Key is not UTF-8"))?;
        new = new.idempotency_key(key);
    }
    Ok(new)
}

/// Submit a job
#[utoipa::path(post, path = "/v1/jobs", operation_id = "submit_job",
    request_body(content = Octets, content_type = OCTETS, description = "The payload, any bytes"),
    params(
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, description = "The same key and payload give the same job"),
        SubmitQuery,
    ),
    responses((status = 202, description = "It is on stable storage", body = Submitted, headers(("Location" = String)))),
)]
pub(crate) async fn submit(
    state: Data<State>,
    Query(query): Query<SubmitQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let scheduler = state.open_queue(query.queue.as_deref())?;
    let new = with_headers(query.into_job()?, &request)?;
    let limit = scheduler.max_payload_bytes();
    let body = state.inbox()?.read(&request, payload, limit, || payload_too_large(limit)).await?;
    submitted(&state, &request, scheduler.submit(NewJob { payload: body.bytes.clone(), ..new }).await?).await
}

/// A queue that is named holds even beside a criterion on `queue`.
pub(crate) fn criteria(
    given: Option<Vec<Parsed<FindOperator>>>,
    queue: Option<String>,
) -> Answer<Vec<FindOperator>> {
    let mut criteria: Vec<_> = given.into_iter().flatten().map(|Parsed(criterion)| criterion).collect();
    if let Some(queue) = queue {
        criteria.push(FindOperator::new("queue", "=", queue)?);
    }
    Ok(criteria)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListQuery {
    /// The name of a queue; `default` if it is left out.
    pub queue: Option<String>,
    #[param(inline, value_type = Option<JobStatus>)]
    status: Option<Parsed<JobState>>,
    /// KEY OPERATOR VALUE, such as `label.tenant = north`. The keys are status, priority, attempts, created_at,
    /// finished_at, key, error, error.contains, queue and label.NAME, and the operators = != < <= > >=
    #[param(value_type = Option<Vec<String>>)]
    pub r#where: Option<Vec<Parsed<FindOperator>>>,
    /// The `next` of the page before.
    #[serde(default, deserialize_with = "empty_as_none")]
    cursor: Option<uuid::Uuid>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
}

/// List a queue's jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs", params(ListQuery),
    responses((status = 200, description = "One page", body = JobList)),
)]
pub(crate) async fn list(state: Data<State>, Query(query): Query<ListQuery>) -> Answer {
    let scheduler = state.queue(query.queue.as_deref())?;
    let mut criteria = criteria(query.r#where, query.queue)?;
    if let Some(Parsed(status)) = query.status {
        criteria.push(FindOperator::new("status", "=", status.as_str())?);
    }
    let Limit(limit) = query.limit.unwrap_or(Limit(DEFAULT_PAGE));
    let page = scheduler.list(&criteria, query.cursor, limit).await?;
    let superseded = scheduler.superseded(&page.jobs).await?.into_iter().collect();
    let list =
        JobList { jobs: page.jobs.into_iter().map(JobView::from).collect(), superseded, next: page.next };
    Ok(state.job_answers.admit_loaded(response::json(&list)?)?.into_response(HttpResponse::Ok(), JSON))
}

/// Get a job
#[utoipa::path(get, path = "/v1/jobs/{id}", operation_id = "get_job", params(("id" = uuid::Uuid, Path), WaitQuery),
    responses((status = 200, description = "The job", body = JobView)),
)]
pub(crate) async fn get(state: Data<State>, Query(query): Query<WaitQuery>, request: HttpRequest) -> Answer {
    Ok(HttpResponse::Ok().json(JobView::from(awaited(&state, &request, query).await?)))
}

/// Get a job's result
///
/// A job that failed or was cancelled answers 409, and one whose page was purged 410.
#[utoipa::path(get, path = "/v1/jobs/{id}/result", operation_id = "get_result",
    params(("id" = uuid::Uuid, Path), WaitQuery),
    responses(
        (status = 200, description = "The processor's output", body = Octets, content_type = OCTETS),
        (status = 202, description = "It has not ended", body = JobView),
    ),
)]
pub(crate) async fn result(state: Data<State>, query: Query<WaitQuery>, request: HttpRequest) -> Answer {
    let job = awaited(&state, &request, query.0).await?;
    if !job.status.is_finished() {
        return Ok(HttpResponse::Accepted().json(JobView::from(job)));
    }
    check_not_purged(&job)?;
    let load = async || match found(job.id, state.scheduler()?.status(job.id).await?)? {
        Status::Succeeded(result) => Ok(result),
        Status::Failed(error) => Err(Error::Conflict(format!("the job failed: {error}")).into()),
        _ => Err(Error::Conflict("the job was cancelled".into()).into()),
    };
    octets(&state, load).await
}

/// Get a job's payload
#[utoipa::path(get, path = "/v1/jobs/{id}/payload", operation_id = "get_payload", params(("id" = uuid::Uuid, Path)),
    responses((status = 200, description = "The processor's input", body = Octets, content_type = OCTETS)),
)]
pub(crate) async fn payload(state: Data<State>, _: Query, request: HttpRequest) -> Answer {
    let (scheduler, id) = (state.scheduler()?, id_of(&request)?);
    let load = async || {
        let record = found(id, scheduler.record(id).await?)?;
        check_not_purged(&record.job).map(|()| record.payload)
    };
    octets(&state, load).await
}

/// Cancel a job
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", operation_id = "cancel_job", params(("id" = uuid::Uuid, Path)),
    responses((status = 200, description = "The job; one that had ended is as it was", body = JobView)),
)]
pub(crate) async fn cancel(state: Data<State>, _: Query, request: HttpRequest) -> Answer {
    let (scheduler, id) = (state.scheduler()?, id_of(&request)?);
    Ok(HttpResponse::Ok().json(JobView::from(found(id, scheduler.cancel(id).await?)?)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RetryQuery {
    /// If it has been retried already, answer with that job; this makes the request safe to repeat.
    once: Option<bool>,
}

/// Make a new job from one that has ended
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", operation_id = "retry_job", params(("id" = uuid::Uuid, Path), RetryQuery),
    responses((status = 202, description = "The new job", body = Submitted, headers(("Location" = String)))),
)]
pub(crate) async fn retry(state: Data<State>, query: Query<RetryQuery>, request: HttpRequest) -> Answer {
    let (scheduler, id) = (state.scheduler()?, id_of(&request)?);
    state.accepting()?;
    let accepted = if query.0.once == Some(true) {
        found(id, scheduler.repeat(id, Intent::RepeatOnce(id)).await?)?
    } else {
        Accepted { id: found(id, scheduler.retry(id).await?)?, added: true }
    };
    submitted(&state, &request, accepted).await
}

/// Export every job, with its payload and result
#[utoipa::path(get, path = "/v1/jobs/export", operation_id = "export_jobs",
    responses((status = 200, description = "One job a line", content_type = JSON_LINES)),
)]
pub(crate) async fn export(state: Data<State>, _: Query) -> Answer {
    state.job_answers.place_for_export()?.export(state.scheduler()?.export().map_ok(ExportedJob::from)).await
}

/// Start no more jobs of a queue
#[utoipa::path(post, path = "/v1/scheduler/pause", params(QueueQuery), responses((status = 200, description = "Paused", body = Paused)))]
pub(crate) async fn pause(state: Data<State>, Query(query): Query<QueueQuery>) -> Answer {
    state.queue(query.queue.as_deref())?.pause().await?;
    Ok(HttpResponse::Ok().json(Paused { paused: true }))
}

/// Start a queue's jobs again
#[utoipa::path(post, path = "/v1/scheduler/resume", params(QueueQuery), responses((status = 200, description = "Running", body = Paused)))]
pub(crate) async fn resume(state: Data<State>, Query(query): Query<QueueQuery>) -> Answer {
    state.queue(query.queue.as_deref())?.resume().await?;
    Ok(HttpResponse::Ok().json(Paused { paused: false }))
}
