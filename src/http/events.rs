//! The route that follows the ends of jobs.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::api::State;
use super::job_views::JobStatus;
use super::jobs::LONGEST_WAIT;
use super::problem::{Answer, Problem};
use super::query::Query;
use super::response::{self, JSON};
use crate::error::excerpt;
use crate::jobs::{EventPage, Id, JobEvent, JobState};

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

fn cursor_of(query: &Query) -> Answer<Option<u64>> {
    let Some(cursor) = query.one::<String>("cursor")?.filter(|cursor| !cursor.is_empty()) else {
        return Ok(None);
    };
    let wrong =
        |_| Problem::invalid(format!("the cursor {} is not the `next` of an answer", excerpt(&cursor)));
    cursor.parse().map(Some).map_err(wrong)
}

/// Follow the ends of jobs
///
/// Following `next` misses none. A cursor past retention answers 409.
#[utoipa::path(get, path = "/v1/jobs/events", operation_id = "list_job_events",
    params(
        ("cursor" = Option<String>, Query, description = "The `next` of the answer before; without it, from the oldest event"),
        ("wait" = Option<f64>, Query, minimum = 0, description = "Seconds to wait for an event; at most 300 are used"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
        ("queue" = Option<String>, Query, description = "Only this queue's events, so a page may be empty before the end"),
    ),
    responses((status = 200, description = "One page", body = EventList)),
)]
pub(super) async fn list(state: Data<State>, request: HttpRequest) -> Answer {
    let query = Query::parse(request.query_string(), &["cursor", "wait", "limit", "queue"])?;
    let (scheduler, only) = (state.queue(&query)?, query.one::<String>("queue")?);
    let (limit, wait) = (query.limit()?.unwrap_or(DEFAULT_PAGE), query.seconds("wait")?.unwrap_or_default());
    let mut page = scheduler.events(cursor_of(&query)?, limit).await?;
    if page.events.is_empty() && !wait.is_zero() {
        let later = scheduler.wait_for_events(Some(page.next), limit);
        page = state.waiters.wait(&request, wait.min(LONGEST_WAIT), later).await?.unwrap_or(Ok(page))?;
    }
    let EventPage { mut events, next, .. } = page;
    events.retain(|event| only.as_ref().is_none_or(|queue| event.queue() == queue));
    let list =
        EventList { events: events.into_iter().map(EventView::from).collect(), next: next.to_string() };
    Ok(state.job_answers.admit_loaded(response::json(&list)?)?.into_response(HttpResponse::Ok(), JSON))
}
