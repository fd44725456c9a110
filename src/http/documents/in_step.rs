//! The routes that say whether the queues are in step with the documents.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, Write};

use actix_web::HttpResponse;
use actix_web::web::{Data, Payload};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::pages::ListedSchema;
use super::single::unknown;
use crate::codec::index_record;
use crate::documents::Documents;
use crate::http::api::State;
use crate::http::middleware::body::next_chunk;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::{Parsed, Query};
use crate::http::middleware::response::JSON_LINES;
use crate::model::Listed;
use crate::service::in_step::wait::Mark;
use crate::service::in_step::{IndexContents, Standing};
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;

/// The free space is looked at after this many records of an index.
const RECORDS_PER_CHECK: u64 = 10_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ExplainQuery {
    #[param(min_length = 1)]
    url: String,
}

#[derive(Serialize, ToSchema)]
struct Explained<'a> {
    #[schema(value_type = ListedSchema)]
    document: Listed<'a>,
    /// By name, each queue that is fed or has had a job for the page.
    queues: BTreeMap<String, StandingView>,
}

/// Times are milliseconds since 1970.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Standing)]
pub(crate) struct StandingView {
    /// `current`, `pending`, `failed` or `missing`.
    pub state: String,
    /// The page's newest job, which may have expired.
    pub job: Option<uuid::Uuid>,
    /// Why the last job for the present content has failed.
    pub error: Option<String>,
    /// When a job for the page last succeeded.
    pub delivered_at: Option<u64>,
    /// When the page gets another job by itself.
    pub next_try: Option<u64>,
}

/// Say why a page is or is not indexed
#[utoipa::path(get, path = "/v1/documents/explain", operation_id = "explain_document", params(ExplainQuery),
    responses((status = 200, description = "The page without its text, and how it stands in each queue", body = Explained)),
)]
pub(crate) async fn explain(state: Data<State>, Query(ExplainQuery { url }): Query<ExplainQuery>) -> Answer {
    let found = state.service()?.explain(&url).await?.ok_or_else(|| unknown(&url))?;
    let view = |(name, Standing { state, job, error, delivered_at, next_try })| {
        (name, StandingView { state: state.as_str().into(), job, error, delivered_at, next_try })
    };
    let queues = found.queues.into_iter().map(view).collect();
    Ok(HttpResponse::Ok().json(Explained { document: Listed::of(&found.document, found.digest), queues }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ProgressQuery {
    /// The name of a queue; all of them if it is left out.
    queue: Option<String>,
    /// The `next` of the answer before. Without it, a wait begins.
    #[param(value_type = Option<String>)]
    cursor: Option<Parsed<Mark>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Progress)]
pub(crate) struct ProgressView {
    /// Whether all input that was accepted before the wait began is folded, and none of its pages is pending.
    pub done: bool,
    /// The cursor for the next look.
    pub next: String,
    /// The pages that are pending, those of later input included.
    pub pending: u64,
    pub failed: u64,
    /// Once it is done, the Urls of some of the failed pages.
    pub failed_urls: Vec<String>,
}

/// See whether the input so far has reached the processors
///
/// It answers at once. Ask again with `next` as the cursor, until it is done.
#[utoipa::path(get, path = "/v1/documents/progress", operation_id = "get_progress", params(ProgressQuery),
    responses((status = 200, description = "How far it has come", body = ProgressView)),
)]
pub(crate) async fn progress(state: Data<State>, Query(query): Query<ProgressQuery>) -> Answer {
    let mark = query.cursor.map(|Parsed(mark)| mark);
    let (mark, progress) = state.service()?.advance_wait(query.queue.as_deref(), mark).await?;
    let (pending, failed, failed_urls) = (progress.pending, progress.failed, progress.failed_urls);
    Ok(HttpResponse::Ok().json(ProgressView {
        done: progress.is_done,
        next: mark.to_string(),
        pending,
        failed,
        failed_urls,
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct VerifyQuery {
    /// The queue that feeds the index; `default`, or the only fed one, if it is left out.
    queue: Option<String>,
    /// Whether to queue the jobs that mend the index.
    fix: Option<bool>,
    /// Whether to read the queue's `index-url`, in place of the body.
    read_index: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct MismatchView {
    url: String,
    problem: &'static str,
}

/// Compare what an index holds with the documents
///
/// Each line of the answer is `{"Url", "Problem"}`, where the problem is `missing`, `stale` or `extra`.
#[utoipa::path(post, path = "/v1/documents/verify", operation_id = "verify_index", params(VerifyQuery),
    request_body(description = r#"One `{"Url", "Digest"}` a line, in any order"#, content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 200, description = "The differences, in the order of their Urls", content_type = JSON_LINES)),
)]
pub(crate) async fn verify(state: Data<State>, Query(query): Query<VerifyQuery>, payload: Payload) -> Answer {
    let service = state.service()?;
    let queue = match (query.fix == Some(true), query.queue.as_deref()) {
        (true, name) => Some(state.open_queue(Some(&state.fed_queue(name)?))?),
        (false, name) => name.map(|name| state.fed_queue(Some(name))).transpose().map(|_| None)?,
    };
    state.accepting()?;
    let place = state.document_answers.place_for_export()?;
    let directory = state.scratch_directory();
    let contents = if query.read_index == Some(true) {
        service.deliveries()?.read_index(&state.fed_queue(query.queue.as_deref())?, directory).await?
    } else {
        listed(payload, directory, service.deployment.documents().clone()).await?
    };
    let mismatches = service.verify(contents, queue.as_ref().map(|queue| queue.queue_name())).await?;
    place
        .export(mismatches.map_ok(|found| MismatchView { url: found.url, problem: found.kind.as_str() }))
        .await
}

/// The contents that a body lists.
async fn listed(
    payload: Payload,
    directory: std::path::PathBuf,
    documents: Documents,
) -> Result<IndexContents, Problem> {
    let file = spool(payload, tempfile::tempfile_in(&directory).map_err(unspooled)?, &documents).await?;
    let contents = blocking(move || {
        let (mut contents, mut count) = (IndexContents::new(directory)?, 0);
        index_record::read_all(file, documents.limits(), |url, digest| {
            count += 1;
            if count % RECORDS_PER_CHECK == 0 {
                documents.health()?;
            }
            contents.add(url, digest.0)
        })?;
        Ok(contents)
    });
    Ok(contents.await?)
}

fn unspooled(error: std::io::Error) -> Error {
    Error::Overloaded(format!("cannot keep the request on disk: {error}"))
}

/// Writes a body of any length to `file`, unless that would fill the disk under the documents.
async fn spool(mut payload: Payload, mut file: File, documents: &Documents) -> Result<File, Problem> {
    let (started, mut length) = (Instant::now(), 0);
    while let Some(chunk) = next_chunk(&mut payload, started, length).await? {
        length += chunk.len();
        documents.health()?;
        file = blocking(move || file.write_all(&chunk).map(|()| file).map_err(unspooled)).await?;
    }
    file.rewind().map_err(unspooled)?;
    Ok(file)
}
