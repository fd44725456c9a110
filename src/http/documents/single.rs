//! The routes of single documents.

use std::cell::Cell;
use std::collections::BTreeMap;

use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::documents::Document;
use crate::http::api::State;
use crate::http::jobs::views::JobView;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::Query;
use crate::http::middleware::response;
use crate::http::middleware::response::{Admitted, JSON};
use crate::model::{Command, Found, TRACEPARENT, TraceParent};
use crate::service::deployment::{Deployment, Taken};
use crate::support::error::{Error, Result, excerpt};

/// A page's whole state. Times are opaque unsigned 64-bit integers.
#[derive(ToSchema)]
#[schema(as = Document, rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes `Document`")]
pub(crate) struct DocumentSchema {
    url: String,
    /// From the update with the smallest FetchTime.
    #[schema(format = "uint64")]
    pub_date: u64,
    #[schema(format = "uint64")]
    fetch_time: u64,
    /// From the update with the greatest FetchTime.
    text: String,
    #[schema(format = "uint64")]
    first_fetch_time: u64,
    /// From the update with the greatest FetchTime. This and the rest are left out where they are not set.
    meta: Option<BTreeMap<String, String>>,
    /// The page was gone at FetchTime.
    deleted: Option<bool>,
    /// Rises with each repair, purge and unblocking.
    generation: Option<u64>,
    /// The page has been purged, and its updates are dropped.
    blocked: Option<bool>,
    /// The latest fetch that brought no version, if that is above FetchTime.
    #[schema(format = "uint64")]
    last_seen: Option<u64>,
}

/// One fetch of a page. Keys may also be in another letter case or in snake_case, and times quoted.
#[derive(ToSchema)]
#[schema(as = Update, rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes what the decoder takes")]
pub(crate) struct UpdateSchema {
    #[schema(min_length = 1)]
    url: String,
    #[schema(format = "uint64")]
    pub_date: Option<u64>,
    #[schema(format = "uint64")]
    fetch_time: u64,
    /// Without it, the page keeps its text.
    text: Option<String>,
    /// Ignored if the setting `extended-fields` is off.
    meta: Option<BTreeMap<String, String>>,
    /// Ignored if the setting `extended-fields` is off.
    deleted: Option<bool>,
    /// The HTTP status of the fetch. 404 and 410 delete the page, and with any other outside 2xx it keeps its text.
    status: Option<u16>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Reply {
    /// The document is the current state, whether or not this update changed it.
    Folded {
        changed: bool,
        #[schema(value_type = DocumentSchema)]
        document: Document,
    },
    /// The input topic has the update.
    Queued { accepted: bool },
    /// The update has no Text, and either its Url has no live page or the setting `missing-text` is `skip`.
    Skipped { changed: bool, skipped: bool },
    /// The Url has no document, and lies under a blocked prefix.
    Blocked { changed: bool, blocked: bool },
}

/// The status of an answer to updates: they are either folded by now, or only on their way.
pub(crate) fn success(service: &dyn Deployment) -> StatusCode {
    if service.is_distributed() { StatusCode::ACCEPTED } else { StatusCode::OK }
}

/// The answer to an update, as `encode` writes it.
pub(crate) async fn reply(
    state: &State,
    taken: Taken,
    encode: fn(&Reply) -> Result<Bytes>,
) -> Answer<Admitted> {
    let small = |reply| Ok(Admitted::small(encode(&reply)?));
    let (url, changed) = match taken {
        Taken::Folded { url, changed } => (url, changed),
        Taken::Blocked { url } if state.deployment()?.documents().get(&url).await?.is_some() => (url, false),
        Taken::Blocked { .. } => return small(Reply::Blocked { changed: false, blocked: true }),
        Taken::Queued => return small(Reply::Queued { accepted: true }),
        Taken::Skipped => return small(Reply::Skipped { changed: false, skipped: true }),
    };
    let load = async || {
        let document = state.deployment()?.documents().get(&url).await?.ok_or_else(|| unknown(&url))?;
        Ok(encode(&Reply::Folded { changed, document })?)
    };
    state.document_answers.admit(load).await
}

/// An instance that is not sure of its answer is unavailable, whatever the cause.
async fn find(state: &State, url: &str) -> Answer<Found> {
    state.deployment()?.find(url).await.map_err(Problem::unavailable)
}

/// `rest` is added to the query.
fn redirect(owner: &str, route: &str, url: &str, rest: &str) -> HttpResponse {
    let url = percent_encoding::utf8_percent_encode(url, percent_encoding::NON_ALPHANUMERIC);
    let location = format!("{}{route}?url={url}{rest}", owner.trim_end_matches('/'));
    HttpResponse::TemporaryRedirect().insert_header((header::LOCATION, location)).finish()
}

pub(super) fn unknown(url: &str) -> Problem {
    Problem::not_found(format!("there is no document for {}", excerpt(url)))
}

/// The document, if there is one that is not deleted.
fn live(url: &str, document: Option<Document>) -> Answer<Document> {
    let gone = |how: String| Err(Problem::new(StatusCode::GONE, format!("{} {how}", excerpt(url))));
    match document {
        None => Err(unknown(url)),
        Some(document) if document.is_blocked() => gone("has been purged, and is blocked".into()),
        Some(document) if document.is_deleted() => {
            gone(format!("is deleted as of FetchTime {}", document.fetch_time()))
        }
        Some(document) => Ok(document),
    }
}

pub(crate) fn trace_of(request: &HttpRequest) -> Option<TraceParent> {
    TraceParent::parse(request.headers().get(TRACEPARENT)?.as_bytes())
}

/// Fold one update
#[utoipa::path(post, path = "/v1/documents", operation_id = "put_document", request_body = UpdateSchema, responses(
    (status = 200, description = "It is stored, or skipped", body = Reply),
    (status = 202, description = "With Kafka: the input topic has it, or it is skipped", body = Reply),
))]
pub(crate) async fn put(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    let service = state.deployment()?;
    let limits = &state.decoder.limits;
    let count_reject = |url, reason: &Error| {
        service.documents().activity().reject("POST /v1/documents".into(), url, &reason.to_string());
    };
    let too_large = || {
        let reason = limits.record_too_large();
        count_reject(None, &reason);
        reason
    };
    let body = state.inbox()?.read(&request, payload, limits.record_bytes, too_large).await?;
    let update = match state.decoder.decode(&body.bytes) {
        Ok(update) => update,
        Err(reason) => {
            count_reject(state.decoder.url_in(&body.bytes), &reason);
            return Err(reason.into());
        }
    };
    let taken = service
        .take(vec![update], Command { trace: trace_of(&request), ..state.decoder.command() })
        .await?
        .pop()
        .ok_or(Error::Stopping)??;
    drop(body);
    let answer = reply(&state, taken, response::json).await?;
    Ok(answer.into_response(HttpResponse::build(success(service)), JSON))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct LookupQuery {
    #[param(min_length = 1)]
    url: String,
    /// Get it from its owner, for a client that cannot follow a redirect there.
    #[serde(default)]
    relay: bool,
}

/// Look up a document
///
/// A deleted or purged one answers 410.
#[utoipa::path(get, path = "/v1/documents", operation_id = "get_document", params(LookupQuery),
    responses(
        (status = 200, description = "Its current state", body = DocumentSchema,
            headers(("Docfold-Owner" = String, description = "If it was relayed: the URL of its owner"))),
        (status = 307, description = "Another instance owns it"),
    ),
)]
pub(crate) async fn get(state: Data<State>, Query(LookupQuery { url, relay }): Query<LookupQuery>) -> Answer {
    let other_owner = Cell::new(None);
    let load = async || {
        let document = match find(&state, &url).await? {
            Found::Here(document) => {
                other_owner.set(None);
                document
            }
            Found::Elsewhere(owner) => {
                other_owner.set(Some(owner));
                if !relay {
                    return Ok(Bytes::new());
                }
                state.deployment()?.fetch(&url).await.map_err(Problem::unavailable)?
            }
        };
        Ok(response::json(&live(&url, document)?)?)
    };
    let answer = state.document_answers.admit(load).await;
    let Some(owner) = other_owner.take() else { return Ok(answer?.into_response(HttpResponse::Ok(), JSON)) };
    if !relay {
        return answer.map(|_| redirect(&owner, "/v1/documents", &url, ""));
    }
    let mut relayed = match answer {
        Ok(found) => found.into_response(HttpResponse::Ok(), JSON),
        Err(problem) => HttpResponse::from_error(problem),
    };
    if let Ok(owner) = header::HeaderValue::try_from(owner) {
        relayed.headers_mut().insert(header::HeaderName::from_static("docfold-owner"), owner);
    }
    Ok(relayed)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct JobQuery {
    #[param(min_length = 1)]
    url: String,
    /// The name of a queue; `default` if it is left out.
    queue: Option<String>,
}

/// Find the latest job for a document
#[utoipa::path(get, path = "/v1/documents/job", operation_id = "get_document_job", params(JobQuery),
    responses(
        (status = 200, description = "The newest job whose key is this Url", body = JobView),
        (status = 307, description = "Another instance owns it"),
    ),
)]
pub(crate) async fn job(state: Data<State>, Query(JobQuery { url, queue }): Query<JobQuery>) -> Answer {
    let scheduler = state.queue(queue.as_deref())?;
    // Without a shared storage, a Url's jobs are where the Url is.
    if state.deployment().is_ok_and(Deployment::is_distributed)
        && !scheduler.is_shared()
        && let Found::Elsewhere(owner) = find(&state, &url).await?
    {
        let queue = queue.map(|name| format!("&queue={name}")).unwrap_or_default();
        return Ok(redirect(&owner, "/v1/documents/job", &url, &queue));
    }
    let job = scheduler
        .latest(&url)
        .await?
        .ok_or_else(|| Problem::not_found(format!("there is no job for {}", excerpt(&url))))?;
    Ok(HttpResponse::Ok().json(JobView::from(job)))
}
