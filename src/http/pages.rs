//! The routes of many pages at once: listing, exporting, purging, unblocking and reprocessing.

use std::collections::BTreeMap;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::api::State;
use super::body::RequestBody;
use super::problem::{Answer, Problem};
use super::query::{Query, check_limit};
use super::response::{self, JSON, JSON_LINES};
use crate::documents::{Matched, Operation, Selection, UrlRange};
use crate::error::{Error, excerpt};
use crate::model::Listed;

const DEFAULT_PAGE: usize = 100;
const MAX_BODY_BYTES: usize = 16 << 20;
/// A question holds up to a thousand Urls.
const MAX_QUESTION_BYTES: usize = 64 << 20;
/// Below the priority of live work.
const REPROCESS_PRIORITY: i32 = -1;

/// A page's state without its text.
#[derive(ToSchema)]
#[schema(as = ListedDocument, rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes `Listed`")]
struct ListedSchema {
    url: String,
    #[schema(format = "uint64")]
    pub_date: u64,
    #[schema(format = "uint64")]
    fetch_time: u64,
    #[schema(format = "uint64")]
    first_fetch_time: u64,
    meta: Option<BTreeMap<String, String>>,
    deleted: Option<bool>,
    generation: Option<u64>,
    blocked: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct DocumentList<'a> {
    /// In the byte order of their Urls. There may be few or none before the end.
    #[schema(value_type = Vec<ListedSchema>)]
    documents: Vec<Listed<'a>>,
    /// The cursor for the next page, if there may be one.
    next: Option<&'a str>,
}

/// The pages to act on. Give either `urls` or `prefix`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PagesRequest {
    pub urls: Option<Vec<String>>,
    /// Only a reprocessing takes an empty one, for all pages.
    pub prefix: Option<String>,
    /// Only count the pages.
    #[serde(default)]
    pub dry_run: bool,
    /// Do one step of at most this many pages, and answer with `next`.
    #[schema(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// The `next` of the step before.
    pub cursor: Option<String>,
    /// For a reprocessing, that of the jobs. The default is -1.
    pub priority: Option<i32>,
    /// For a reprocessing, the queue of the jobs. It may also be given as `?queue=`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct PagesAnswer {
    /// The pages that it applied to, or in a dry run would apply to.
    pub matched: u64,
    /// The named Urls that have no document. A purge blocks them too.
    pub unknown: u64,
    /// With a `limit`, the cursor for the next step, if there may be one.
    pub next: Option<String>,
}

impl PagesRequest {
    fn selection(self) -> Answer<Selection> {
        let mut selection = match (self.urls, self.prefix) {
            (Some(urls), None) => Selection::urls(urls),
            (None, Some(prefix)) => Selection::prefix(prefix),
            _ => return Err(Problem::invalid(r#"give either "urls" or "prefix""#)),
        };
        if let Some(limit) = self.limit {
            selection = selection.step(check_limit(limit)?);
        }
        Ok(selection.after(self.cursor.unwrap_or_default()).dry_run(self.dry_run))
    }
}

fn range_of(query: &Query) -> Answer<UrlRange> {
    let text = |name| query.one::<String>(name).map(Option::unwrap_or_default);
    Ok(UrlRange::default().prefix(text("prefix")?).after(text("cursor")?))
}

async fn read(state: &State, request: &HttpRequest, payload: Payload, limit: usize) -> Answer<RequestBody> {
    let too_large = || Error::TooLarge(format!("the request is over the limit of {limit} bytes"));
    state.inbox()?.read(request, payload, limit, too_large).await
}

fn parse(body: &RequestBody) -> Answer<PagesRequest> {
    // serde would read an array as the fields in their order.
    if !body.bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::invalid(r#"give a JSON object with "urls" or "prefix""#));
    }
    serde_json::from_slice(&body.bytes)
        .map_err(|error| Problem::invalid(format!("the body is wrong: {}", excerpt(&error.to_string()))))
}

fn answer(Matched { matched, unknown, next }: Matched) -> HttpResponse {
    HttpResponse::Ok().json(PagesAnswer { matched, unknown, next })
}

/// It goes on to its end even if the client goes away.
async fn overrule(
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
    operation: Operation,
) -> Answer {
    let service = state.documents()?.clone();
    // A `dry_run` that was put in the query must not be ignored.
    Query::parse(request.query_string(), &[])?;
    let body = read(&state, &request, payload, MAX_BODY_BYTES).await?;
    let selection = parse(&body)?.selection()?;
    let work = actix_rt::spawn(async move {
        let _counted = body;
        service.overrule(operation, selection).await
    });
    Ok(answer(work.await.map_err(|_| Error::Stopping)??))
}

/// List documents, without their texts
#[utoipa::path(get, path = "/v1/documents/list", operation_id = "list_documents",
    params(
        ("prefix" = Option<String>, Query, description = "What the Urls start with"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
        ("deleted" = Option<bool>, Query, description = "Whether to list deleted pages too"),
    ),
    responses((status = 200, description = "One page", body = DocumentList)),
)]
pub(super) async fn list(state: Data<State>, request: HttpRequest) -> Answer {
    let query = Query::parse(request.query_string(), &["prefix", "cursor", "limit", "deleted"])?;
    let range = range_of(&query)?.deleted(query.one("deleted")?.unwrap_or(false));
    let limit = query.limit()?.unwrap_or(DEFAULT_PAGE);
    let listing = state.documents()?.list(range, limit).await?;
    let documents = listing.documents.iter().map(Listed::of).collect();
    let list = response::json(&DocumentList { documents, next: listing.next.as_deref() })?;
    Ok(state.document_answers.admit_loaded(list)?.into_response(HttpResponse::Ok(), JSON))
}

/// Export documents, deleted ones too
#[utoipa::path(get, path = "/v1/documents/export", operation_id = "export_documents",
    params(
        ("prefix" = Option<String>, Query, description = "What the Urls start with"),
        ("cursor" = Option<String>, Query, description = "The last Url of an export that was cut off"),
    ),
    responses((status = 200, description = "One document a line, in the order of the Urls", content_type = JSON_LINES)),
)]
pub(super) async fn export(state: Data<State>, request: HttpRequest) -> Answer {
    let range = range_of(&Query::lenient(request.query_string())?)?;
    state.document_answers.export(state.documents()?.export(range)).await
}

/// Take pages down
///
/// Each keeps only its FetchTime, and its updates are dropped until it is unblocked. Its jobs lose their
/// payloads, results and errors. It is safe to repeat.
#[utoipa::path(post, path = "/v1/documents/purge", operation_id = "purge_documents", request_body = PagesRequest,
    responses((status = 200, description = "It is committed", body = PagesAnswer)),
)]
pub(super) async fn purge(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    if state.scheduler.is_none() && state.data.as_ref().is_some_and(|data| data.join("jobs").is_dir()) {
        let reason =
            "the data directory has jobs, which a purge must empty; start the daemon with its processor";
        return Err(Error::Conflict(reason.into()).into());
    }
    overrule(state, request, payload, Operation::Purge).await
}

/// Lift the block of purged pages
#[utoipa::path(post, path = "/v1/documents/unblock", operation_id = "unblock_documents", request_body = PagesRequest,
    responses((status = 200, description = "It is committed", body = PagesAnswer)),
)]
pub(super) async fn unblock(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    overrule(state, request, payload, Operation::Unblock).await
}

/// Queue a job for the current state of each live page
///
/// It waits while the backlog is half full. With a `limit`, it answers 429 instead.
#[utoipa::path(post, path = "/v1/documents/reprocess", operation_id = "reprocess_documents", request_body = PagesRequest,
    params(("queue" = Option<String>, Query, description = "The name of a queue; `default` if it is left out")),
    responses((status = 200, description = "The jobs are on stable storage", body = PagesAnswer)),
)]
pub(super) async fn reprocess(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let (service, query) = (state.documents()?, Query::parse(request.query_string(), &["queue"])?);
    let body = read(&state, &request, payload, MAX_BODY_BYTES).await?;
    let pages = parse(&body)?;
    let priority = pages.priority.unwrap_or(REPROCESS_PRIORITY);
    let queue = state.queue_named(query.one("queue")?.or(pages.queue.clone()).as_deref())?;
    state.check_open(&queue)?;
    Ok(answer(service.reprocess(queue.queue_name(), pages.selection()?, priority).await?))
}

/// Answers another instance of a Kafka deployment. This is no part of the API.
pub(super) async fn peers(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let service = state.documents()?;
    let question = read(&state, &request, payload, MAX_QUESTION_BYTES).await?;
    let reply = service.answer_peer(&question.bytes).await?;
    Ok(state.document_answers.admit_loaded(reply.into())?.into_response(HttpResponse::Ok(), JSON))
}
