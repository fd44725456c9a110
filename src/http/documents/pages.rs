//! The routes of many pages at once: listing, exporting, purging, unblocking and reprocessing.

use std::collections::BTreeMap;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::documents::{Matched, Operation, Selection, UrlRange};
use crate::http::api::State;
use crate::http::json_body::{parse, read};
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::{Limit, Query, QueueQuery};
use crate::http::middleware::response;
use crate::http::middleware::response::{JSON, JSON_LINES};
use crate::model::Listed;
use crate::support::error::Error;

const DEFAULT_PAGE: usize = 100;
const PAGES_KEYS: &str = r#""urls" or "prefix""#;
const MAX_BODY_BYTES: usize = 16 << 20;
/// A question holds up to a thousand Urls.
const MAX_QUESTION_BYTES: usize = 64 << 20;
/// Below the priority of live work.
const REPROCESS_PRIORITY: i32 = -1;

/// A page's state without its text.
#[derive(ToSchema)]
#[schema(as = ListedDocument, rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes `Listed`")]
pub(super) struct ListedSchema {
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
    #[schema(format = "uint64")]
    last_seen: Option<u64>,
    /// The BLAKE3 hash of the text, in hex.
    digest: String,
    /// In a listing of the pages that are out of step: `pending`, `failed` or `missing`.
    state: Option<String>,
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
    /// For a reprocessing, only the pages that are failed or missing, deleted ones too. Without `urls` or
    /// `prefix`, it covers all pages.
    #[serde(default)]
    pub out_of_step: bool,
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
    /// For a reprocessing, the jobs that it has added. A page whose job is waiting already gets none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<u64>,
    /// With a `limit`, the cursor for the next step, if there may be one.
    pub next: Option<String>,
}

impl PagesRequest {
    fn selection(self) -> Answer<Selection> {
        let mut selection = match (self.urls, self.prefix) {
            (Some(urls), None) => Selection::urls(urls),
            (None, Some(prefix)) => Selection::prefix(prefix),
            (None, None) if self.out_of_step => Selection::prefix(""),
            _ => return Err(Problem::invalid(r#"give either "urls" or "prefix""#)),
        };
        if let Some(limit) = self.limit {
            selection = selection.step(Limit::try_from(limit)?.0);
        }
        Ok(selection
            .after(self.cursor.unwrap_or_default())
            .dry_run(self.dry_run)
            .out_of_step(self.out_of_step))
    }
}

fn answer(Matched { matched, unknown, queued, next }: Matched, operation: Operation) -> HttpResponse {
    let queued = (operation == Operation::Reprocess).then_some(queued);
    HttpResponse::Ok().json(PagesAnswer { matched, unknown, queued, next })
}

/// It goes on to its end even if the client goes away.
async fn overrule(
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
    operation: Operation,
) -> Answer {
    let service = state.service()?.clone();
    let body = read(&state, &request, payload, MAX_BODY_BYTES).await?;
    let pages: PagesRequest = parse(&body, PAGES_KEYS)?;
    if pages.out_of_step {
        return Err(Problem::invalid(r#""out_of_step" is only for a reprocessing"#));
    }
    let selection = pages.selection()?;
    let work = actix_rt::spawn(async move {
        let _counted = body;
        service.overrule(operation, selection).await
    });
    Ok(answer(work.await.map_err(|_| Error::Stopping)??, operation))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListQuery {
    /// What the Urls start with.
    prefix: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// Whether to list deleted pages too.
    deleted: Option<bool>,
    /// Only the pages that are not current in `queue`, deleted ones too, each with its `State`.
    out_of_step: Option<bool>,
    /// With `out_of_step`; `default`, or the only fed queue, if it is left out.
    queue: Option<String>,
}

/// List documents, without their texts
#[utoipa::path(get, path = "/v1/documents/list", operation_id = "list_documents", params(ListQuery),
    responses((status = 200, description = "One page", body = DocumentList)),
)]
pub(crate) async fn list(state: Data<State>, Query(query): Query<ListQuery>) -> Answer {
    let range =
        UrlRange::default().prefix(query.prefix.unwrap_or_default()).after(query.cursor.unwrap_or_default());
    let Limit(limit) = query.limit.unwrap_or(Limit(DEFAULT_PAGE));
    let (listing, states) = if query.out_of_step == Some(true) {
        let queue = state.fed_queue(query.queue.as_deref())?;
        let found = state.service()?.deliveries()?.out_of_step(&queue, range, limit).await?;
        (found.listing, found.states)
    } else if query.queue.is_some() {
        return Err(Problem::invalid("in the query, queue needs out_of_step=true"));
    } else {
        (state.service()?.list(range.deleted(query.deleted == Some(true)), limit).await?, Vec::new())
    };
    let mut documents: Vec<Listed<'_>> = listing
        .documents
        .iter()
        .zip(&listing.digests)
        .map(|(document, digest)| Listed::of(document, *digest))
        .collect();
    for (document, page_state) in documents.iter_mut().zip(states) {
        document.state = Some(page_state.as_str());
    }
    let list = response::json(&DocumentList { documents, next: listing.next.as_deref() })?;
    Ok(state.document_answers.admit_loaded(list)?.into_response(HttpResponse::Ok(), JSON))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct PrefixList {
    /// In byte order.
    pub prefixes: Vec<String>,
}

/// List the purged prefixes, under which no new page is accepted
#[utoipa::path(get, path = "/v1/documents/blocked-prefixes", operation_id = "list_blocked_prefixes",
    responses((status = 200, description = "All of them", body = PrefixList)),
)]
pub(crate) async fn blocked_prefixes(state: Data<State>, _: Query) -> Answer {
    let list = response::json(&PrefixList { prefixes: state.service()?.blocked_prefixes().await? })?;
    Ok(state.document_answers.admit_loaded(list)?.into_response(HttpResponse::Ok(), JSON))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ExportQuery {
    /// What the Urls start with.
    prefix: Option<String>,
    /// The last Url of an export that was cut off.
    cursor: Option<String>,
}

/// Export documents, deleted ones too
#[utoipa::path(get, path = "/v1/documents/export", operation_id = "export_documents", params(ExportQuery),
    responses((status = 200, description = "One document a line, in the order of the Urls", content_type = JSON_LINES)),
)]
pub(crate) async fn export(state: Data<State>, Query(query): Query<ExportQuery>) -> Answer {
    let range =
        UrlRange::default().prefix(query.prefix.unwrap_or_default()).after(query.cursor.unwrap_or_default());
    state.document_answers.place_for_export()?.export(state.service()?.export(range).boxed()).await
}

/// Take pages down
///
/// Each keeps only its FetchTime, and its updates are dropped until it is unblocked. Its jobs lose their
/// payloads, results and errors. A prefix also blocks the Urls that are not stored yet. It is safe to repeat.
#[utoipa::path(post, path = "/v1/documents/purge", operation_id = "purge_documents", request_body = PagesRequest,
    responses((status = 200, description = "It is committed", body = PagesAnswer)),
)]
pub(crate) async fn purge(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    overrule(state, request, payload, Operation::Purge).await
}

/// Lift the block of purged pages
#[utoipa::path(post, path = "/v1/documents/unblock", operation_id = "unblock_documents", request_body = PagesRequest,
    responses((status = 200, description = "It is committed", body = PagesAnswer)),
)]
pub(crate) async fn unblock(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    overrule(state, request, payload, Operation::Unblock).await
}

/// Queue a job for the present state of each live page, and of each deleted one that is named
///
/// It waits while the backlog is half full. With a `limit`, it answers 429 instead.
#[utoipa::path(post, path = "/v1/documents/reprocess", operation_id = "reprocess_documents", request_body = PagesRequest,
    params(QueueQuery),
    responses((status = 200, description = "The jobs are on stable storage", body = PagesAnswer)),
)]
pub(crate) async fn reprocess(
    state: Data<State>,
    Query(query): Query<QueueQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let service = state.service()?;
    let body = read(&state, &request, payload, MAX_BODY_BYTES).await?;
    let pages: PagesRequest = parse(&body, PAGES_KEYS)?;
    let priority = pages.priority.unwrap_or(REPROCESS_PRIORITY);
    let mut name = query.queue.or(pages.queue.clone());
    if pages.out_of_step {
        name = Some(state.fed_queue(name.as_deref())?);
    }
    let queue = state.open_queue(name.as_deref())?;
    let matched = service.deliveries()?.reprocess(queue.queue_name(), pages.selection()?, priority).await?;
    Ok(answer(matched, Operation::Reprocess))
}

/// Answers another instance of a Kafka deployment. This is no part of the API.
pub(crate) async fn peers(state: Data<State>, _: Query, request: HttpRequest, payload: Payload) -> Answer {
    let service = state.deployment()?;
    let question = read(&state, &request, payload, MAX_QUESTION_BYTES).await?;
    let reply = service.answer_peer(&question.bytes).await?;
    Ok(state.document_answers.admit_loaded(reply.into())?.into_response(HttpResponse::Ok(), JSON))
}
