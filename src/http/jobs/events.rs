//! The route that follows the ends of jobs.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_html_form::de::empty_as_none;
use utoipa::{IntoParams, ToSchema};

use super::single::LONGEST_WAIT;
use super::views::JobStatus;
use crate::http::api::State;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::{Limit, Query, Seconds};
use crate::http::middleware::response;
use crate::http::middleware::response::JSON;
use crate::jobs::{EventPage, Id, JobEvent, JobState};
use crate::support::error::excerpt;

const DEFAULT_PAGE: usize = 1000;

/// The end of a job.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub(crate) struct EventView {
    #[schema(value_type = uuid::Uuid)]
    pub id: Id,
    pub queue: String,
    pub key: Option<String>,
    #[schema(format = "uint64")]
    pub version: Option<u64>,
    /// For a change job, its document's generation. It orders the jobs of a key ahead of `version`.
    #[schema(format = "uint64")]
    pub generation: u64,
    #[schema(value_type = JobStatus)]
    pub status: JobState,
    /// Milliseconds since 1970.
    pub finished_at: u64,
    /// Gives the events after this one.
    pub cursor: String,
}

impl From<JobEvent> for EventView {
    fn from(event: JobEvent) -> Self {
        let JobEvent { cursor, id, queue, key, version, generation, status, finished_at } = event;
        Self {
            id,
            queue: queue.to_string(),
            key,
            version,
            generation,
            status,
            finished_at,
            cursor: cursor.to_string(),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct EventList {
    /// Oldest first.
    pub events: Vec<EventView>,
    /// The cursor to go on with, even if there is no event yet.
    pub next: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventQuery {
    /// The `next` of the answer before; without it, from the oldest event.
    #[serde(default, deserialize_with = "empty_as_none")]
    #[param(value_type = Option<String>)]
    cursor: Option<u64>,
    /// Seconds to wait for an event; at most 300 are used.
    #[param(value_type = Option<f64>, minimum = 0)]
    wait: Option<Seconds>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// Only this queue's events, so a page may be empty before the end.
    queue: Option<String>,
}

/// Follow the ends of jobs
///
/// Following `next` misses none. A cursor past retention answers 409.
#[utoipa::path(get, path = "/v1/jobs/events", operation_id = "list_job_events", params(EventQuery),
    responses((status = 200, description = "One page", body = EventList)),
)]
pub(crate) async fn list(
    state: Data<State>,
    Query(query): Query<EventQuery>,
    request: HttpRequest,
) -> Answer {
    let scheduler = state.queue(query.queue.as_deref())?;
    let Limit(limit) = query.limit.unwrap_or(Limit(DEFAULT_PAGE));
    let Seconds(wait) = query.wait.unwrap_or_default();
    let mut page = scheduler.events(query.cursor, limit).await?;
    if page.events.is_empty() && !wait.is_zero() {
        let later = scheduler.wait_for_events(Some(page.next), limit);
        page = state.waiters.wait(&request, wait.min(LONGEST_WAIT), later).await?.unwrap_or(Ok(page))?;
    }
    let EventPage { mut events, next, .. } = page;
    events.retain(|event| query.queue.as_ref().is_none_or(|queue| event.queue() == queue));
    let list =
        EventList { events: events.into_iter().map(EventView::from).collect(), next: next.to_string() };
    Ok(state.job_answers.admit_loaded(response::json(&list)?)?.into_response(HttpResponse::Ok(), JSON))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct TopicQuery {
    #[param(min_length = 1)]
    topic: String,
}

/// Give up the results that a result topic does not have yet
///
/// Their jobs and events can then expire. A node that still sends to the topic starts again at the oldest event.
#[utoipa::path(post, path = "/v1/scheduler/forget-results", operation_id = "forget_results", params(TopicQuery),
    responses((status = 204, description = "They are given up")),
)]
pub(crate) async fn forget_results(
    state: Data<State>,
    Query(TopicQuery { topic }): Query<TopicQuery>,
) -> Answer {
    if !state.scheduler()?.forget_results(&topic).await? {
        return Err(Problem::not_found(format!("no results are kept for the topic {}", excerpt(&topic))));
    }
    Ok(HttpResponse::NoContent().finish())
}
