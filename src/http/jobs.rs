//! The routes of jobs and of the scheduler.

use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::TryStreamExt;
use serde::Serialize;
use utoipa::ToSchema;

use super::api::State;
use super::job_views::{JobList, JobStatus, JobView, Submitted};
use super::problem::{Answer, Problem};
use super::query::Query;
use super::response::{self, JSON, JSON_LINES};
use crate::codec::ExportedJob;
use crate::error::{Error, excerpt};
use crate::jobs::{Accepted, FindOperator, Id, Job, JobState, NewJob, Scheduler, Status, payload_too_large};
use crate::model::Intent;
use crate::model::TRACEPARENT;

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);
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

/// The job, once it has ended or `?wait=` has passed.
async fn awaited(state: &State, request: &HttpRequest) -> Answer<Job> {
    let (scheduler, id) = (state.scheduler()?, id_of(request)?);
    let wait = Query::parse(request.query_string(), &["wait"])?.seconds("wait")?;
    let job = found(id, scheduler.job(id).await?)?;
    let Some(wait) = wait.filter(|wait| !wait.is_zero() && !job.status.is_finished()) else { return Ok(job) };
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

/// A job with the options that `query` gives, and no payload yet.
pub(super) fn options(query: &str) -> Answer<NewJob> {
    let query = Query::parse(query, &["priority", "delay", "timeout", "key", "version", "label", "queue"])?;
    let mut new = NewJob::new(Bytes::new()).priority(query.one("priority")?.unwrap_or(0));
    if let Some(delay) = query.seconds("delay")? {
        new = new.delay(delay);
    }
    if let Some(timeout) = query.seconds("timeout")? {
        new = new.timeout(timeout);
    }
    new = match (query.one::<String>("key")?, query.one("version")?) {
        (Some(key), Some(version)) => new.key(key, version),
        (None, None) => new,
        _ => return Err(Problem::invalid("give key and version together")),
    };
    for label in query.all::<String>("label")? {
        let (name, value) = label.split_once('=').ok_or_else(|| Problem::invalid("a label is NAME=VALUE"))?;
        new = new.label(name, value);
    }
    Ok(new)
}

/// The queue that is to take the request's jobs.
pub(super) fn open_queue(state: &State, request: &HttpRequest) -> Answer<Scheduler> {
    let queue = state.queue(&Query::lenient(request.query_string())?)?;
    state.check_open(&queue).map(|()| queue)
}

/// As `options`, with the request's idempotency key and trace context.
pub(super) fn options_of(request: &HttpRequest) -> Answer<NewJob> {
    let mut new = options(request.query_string())?;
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
        ("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out"),
        ("priority" = Option<i32>, Query, description = "Higher ones start first"),
        ("delay" = Option<f64>, Query, minimum = 0, description = "Seconds to hold it back"),
        ("timeout" = Option<f64>, Query, exclusive_minimum = 0, description = "Seconds that an attempt may take"),
        ("key" = Option<String>, Query, min_length = 1, description = "Jobs of one key never run at once; needs `version`"),
        ("version" = Option<u64>, Query, format = "uint64", description = "A newer version replaces a waiting job of its key"),
        ("label" = Option<Vec<String>>, Query, description = "NAME=VALUE"),
    ),
    responses((status = 202, description = "It is on stable storage", body = Submitted, headers(("Location" = String)))),
)]
pub(super) async fn submit(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let scheduler = open_queue(&state, &request)?;
    let new = options_of(&request)?;
    let limit = scheduler.max_payload_bytes();
    let body = state.inbox()?.read(&request, payload, limit, || payload_too_large(limit)).await?;
    submitted(&state, &request, scheduler.submit(NewJob { payload: body.bytes.clone(), ..new }).await?).await
}

/// A queue that is named holds even beside a criterion on `queue`.
pub(super) fn criteria(query: &Query) -> Answer<Vec<FindOperator>> {
    let mut criteria: Vec<FindOperator> = query.all("where")?;
    if let Some(queue) = query.one::<String>("queue")? {
        criteria.push(FindOperator::new("queue", "=", queue)?);
    }
    Ok(criteria)
}

/// List a queue's jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs",
    params(
        ("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out"),
        ("status" = inline(Option<JobStatus>), Query, nullable = false),
        ("where" = Option<Vec<String>>, Query, description = "KEY OPERATOR VALUE, such as `label.tenant = north`. The keys are \
            status, priority, attempts, created_at, finished_at, key, error, error.contains, queue and label.NAME, and the operators = != < <= > >="),
        ("cursor" = Option<uuid::Uuid>, Query, description = "The `next` of the page before"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
    ),
    responses((status = 200, description = "One page", body = JobList)),
)]
pub(super) async fn list(state: Data<State>, request: HttpRequest) -> Answer {
    let query = Query::parse(request.query_string(), &["queue", "status", "where", "cursor", "limit"])?;
    let scheduler = state.queue(&query)?;
    let mut criteria = criteria(&query)?;
    if let Some(status) = query.one::<JobState>("status")? {
        criteria.push(FindOperator::new("status", "=", status.as_str())?);
    }
    let limit = query.limit()?.unwrap_or(DEFAULT_PAGE);
    let cursor = query.one("cursor")?;
    let page = scheduler.list(&criteria, cursor, limit).await?;
    let list = JobList { jobs: page.jobs.into_iter().map(JobView::from).collect(), next: page.next };
    Ok(state.job_answers.admit_loaded(response::json(&list)?)?.into_response(HttpResponse::Ok(), JSON))
}

/// Get a job
#[utoipa::path(get, path = "/v1/jobs/{id}", operation_id = "get_job",
    params(
        ("id" = uuid::Uuid, Path),
        ("wait" = Option<f64>, Query, minimum = 0, description = "Seconds to wait for the job to end; at most 300 are used"),
    ),
    responses((status = 200, description = "The job", body = JobView)),
)]
pub(super) async fn get(state: Data<State>, request: HttpRequest) -> Answer {
    Ok(HttpResponse::Ok().json(JobView::from(awaited(&state, &request).await?)))
}

/// Get a job's result
///
/// A job that failed or was cancelled answers 409, and one whose page was purged 410.
#[utoipa::path(get, path = "/v1/jobs/{id}/result", operation_id = "get_result",
    params(("id" = uuid::Uuid, Path), ("wait" = Option<f64>, Query, minimum = 0, description = "As for the job itself")),
    responses(
        (status = 200, description = "The processor's output", body = Octets, content_type = OCTETS),
        (status = 202, description = "It has not ended", body = JobView),
    ),
)]
pub(super) async fn result(state: Data<State>, request: HttpRequest) -> Answer {
    let job = awaited(&state, &request).await?;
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
pub(super) async fn payload(state: Data<State>, request: HttpRequest) -> Answer {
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
pub(super) async fn cancel(state: Data<State>, request: HttpRequest) -> Answer {
    let (scheduler, id) = (state.scheduler()?, id_of(&request)?);
    Ok(HttpResponse::Ok().json(JobView::from(found(id, scheduler.cancel(id).await?)?)))
}

/// Make a new job from one that has ended
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", operation_id = "retry_job",
    params(
        ("id" = uuid::Uuid, Path),
        ("once" = Option<bool>, Query, description = "If it has been retried already, answer with that job; this makes the request safe to repeat"),
    ),
    responses((status = 202, description = "The new job", body = Submitted, headers(("Location" = String)))),
)]
pub(super) async fn retry(state: Data<State>, request: HttpRequest) -> Answer {
    let (scheduler, id) = (state.scheduler()?, id_of(&request)?);
    state.accepting()?;
    let accepted = if Query::lenient(request.query_string())?.one("once")? == Some(true) {
        found(id, scheduler.repeat(id, Intent::RepeatOnce(id)).await?)?
    } else {
        Accepted { id: found(id, scheduler.retry(id).await?)?, added: true, stale: None }
    };
    submitted(&state, &request, accepted).await
}

/// Export every job, with its payload and result
#[utoipa::path(get, path = "/v1/jobs/export", operation_id = "export_jobs",
    responses((status = 200, description = "One job a line", content_type = JSON_LINES)),
)]
pub(super) async fn export(state: Data<State>) -> Answer {
    state.job_answers.export(state.scheduler()?.export().map_ok(ExportedJob::from)).await
}

/// Unknown parameters are ignored only where there is one queue, so that a misspelling cannot switch another.
fn queue_to_switch(state: &State, request: &HttpRequest) -> Answer<Scheduler> {
    let query = match state.scheduler()?.queues().count() {
        1 => Query::lenient(request.query_string())?,
        _ => Query::parse(request.query_string(), &["queue"])?,
    };
    state.queue(&query)
}

/// Start no more jobs of a queue
#[utoipa::path(post, path = "/v1/scheduler/pause", params(("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out")),
    responses((status = 200, description = "Paused", body = Paused)))]
pub(super) async fn pause(state: Data<State>, request: HttpRequest) -> Answer {
    queue_to_switch(&state, &request)?.pause().await?;
    Ok(HttpResponse::Ok().json(Paused { paused: true }))
}

/// Start a queue's jobs again
#[utoipa::path(post, path = "/v1/scheduler/resume", params(("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out")),
    responses((status = 200, description = "Running", body = Paused)))]
pub(super) async fn resume(state: Data<State>, request: HttpRequest) -> Answer {
    queue_to_switch(&state, &request)?.resume().await?;
    Ok(HttpResponse::Ok().json(Paused { paused: false }))
}
