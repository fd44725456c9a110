//! The routes that take many records at once.

use std::io::Cursor;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::single::{reply, success, trace_of};
use crate::codec::{self, Decoder, ExportedJob, FirstFetchTime, Format, Reader};
use crate::documents::{Document, ImportOptions, weight};
use crate::http::api::State;
use crate::http::middleware::body::RequestBody;
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::Query;
use crate::http::middleware::response;
use crate::http::middleware::response::{Admitted, JSON_LINES, json_line};
use crate::model::Command;
use crate::service::deployment::Taken;
use crate::support::error::Error;

const MAX_BYTES: usize = 64 << 20;
const MAX_RECORDS: usize = 100_000;
/// What is folded at once.
const SLICE_BYTES: usize = 4 << 20;
const JOBS_AT_ONCE: usize = 256;

/// What an import did.
#[derive(Serialize, ToSchema)]
pub(crate) struct Imported {
    /// Records that were taken, whether or not they changed anything.
    imported: usize,
    rejected: Vec<Refused>,
}

#[derive(Serialize, ToSchema)]
struct Refused {
    line: u64,
    error: Problem,
}

/// Reads a body that can hold at least one record of `record_bytes`.
pub(crate) async fn read(
    state: &State,
    request: &HttpRequest,
    payload: Payload,
    record_bytes: usize,
) -> Answer<RequestBody> {
    let limit = MAX_BYTES.max(record_bytes);
    let too_large = || Error::TooLarge(format!("a batch is over the limit of {limit} bytes"));
    state.inbox()?.read(request, payload, limit, too_large).await
}

/// Takes every valid record of the body, and says what became of each, with its line.
async fn take(
    state: Data<State>,
    body: RequestBody,
    mut decoder: Decoder,
    command: Command,
) -> Answer<Vec<(u64, Answer<Taken>)>> {
    let service = state.deployment()?;
    if !decoder.is_envelope(&body.bytes) {
        decoder.records = None;
    }
    let mut reader = Reader::plain("the body".into(), Cursor::new(body.bytes.clone()), decoder);
    let (mut valid, mut valid_lines, mut answers) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(record) = reader.next().map_err(|error| Problem::invalid(error.to_string()))? {
        if valid.len() + answers.len() == MAX_RECORDS {
            return Err(too_many_records());
        }
        // Records are numbered as well, because several can share a line.
        let number = valid.len() + answers.len();
        match record {
            Ok(document) => {
                valid.push(document);
                valid_lines.push((number, reader.position()));
            }
            Err(reject) => {
                let source = format!("line {} of a batch", reject.position);
                service.documents().activity().reject(source, reject.url.clone(), &reject.reason);
                let named = reject.url.map(|url| format!(": Url {url:?}")).unwrap_or_default();
                answers.push(((number, reject.position), Err(Problem::invalid(reject.reason + &named))));
            }
        }
    }
    let mut taken = Vec::new();
    for slice in slices(valid) {
        taken.extend(
            service.take(slice, command).await?.into_iter().map(|taken| taken.map_err(Problem::from)),
        );
    }
    answers.extend(valid_lines.into_iter().zip(taken));
    answers.sort_by_key(|((number, _), _)| *number);
    Ok(answers.into_iter().map(|((_, line), answer)| (line, answer)).collect())
}

/// Cuts `documents` into runs of about `SLICE_BYTES`.
fn slices(documents: Vec<Document>) -> Vec<Vec<Document>> {
    let (mut slices, mut slice, mut bytes) = (Vec::new(), Vec::new(), 0);
    for document in documents {
        bytes += weight(&document);
        slice.push(document);
        if bytes >= SLICE_BYTES {
            slices.push(std::mem::take(&mut slice));
            bytes = 0;
        }
    }
    if !slice.is_empty() {
        slices.push(slice);
    }
    slices
}

/// As `take`, to its end even if the client goes away.
async fn take_all(
    state: &Data<State>,
    request: &HttpRequest,
    payload: Payload,
    decoder: Decoder,
    command: Command,
) -> Answer<Vec<(u64, Answer<Taken>)>> {
    state.deployment()?;
    let body = read(state, request, payload, decoder.max_message()).await?;
    actix_rt::spawn(take(state.clone(), body, decoder, Command { trace: trace_of(request), ..command }))
        .await
        .map_err(|_| Error::Stopping)?
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct UpdatesQuery {
    /// Read Meta and Deleted, whatever the daemon's setting.
    extended_fields: Option<bool>,
    /// The records are as docfold writes them, so the daemon's input settings do not apply. Its limits do.
    decoded: Option<bool>,
}

/// The decoder for records that are `decoded` already, or else the daemon's own.
fn decoder_for(state: &State, decoded: Option<bool>) -> Decoder {
    if decoded == Some(true) { state.decoder.of_decoded(Format::Json) } else { state.decoder.clone() }
}

/// Gives the command line the daemon's input settings. This is no part of the API.
pub(crate) async fn decoder(state: Data<State>, _: Query) -> Answer {
    state.deployment()?;
    Ok(HttpResponse::Ok().json(&state.decoder))
}

/// Fold many updates
///
/// Each line of the answer is what `POST /v1/documents` would have given, or `{"line", "error"}`. A
/// request that fails as a whole may have been folded in part, and is safe to repeat.
#[utoipa::path(post, path = "/v1/documents/batch", operation_id = "put_documents", params(UpdatesQuery),
    request_body(description = "One update a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses(
        (status = 200, description = "One answer a line", content_type = JSON_LINES),
        (status = 202, description = "With Kafka: one answer a line", content_type = JSON_LINES),
    ),
)]
pub(crate) async fn updates(
    state: Data<State>,
    Query(query): Query<UpdatesQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let mut decoder = decoder_for(&state, query.decoded);
    if query.extended_fields == Some(true) {
        decoder = decoder.extended_fields(true);
    }
    let lines = take_all(&state, &request, payload, decoder, state.decoder.command()).await?;
    let status = HttpResponse::build(success(state.deployment()?));
    let answers = stream::iter(lines).then(move |(line, taken)| answer_line(state.clone(), line, taken));
    Ok(response::lines(status, answers))
}

async fn answer_line(state: Data<State>, line: u64, taken: Answer<Taken>) -> Result<Admitted, Error> {
    let answer = match taken {
        Ok(taken) => reply(&state, taken, json_line).await,
        Err(problem) => Err(problem),
    };
    answer.or_else(|error| json_line(&Refused { line, error }).map(Admitted::small))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ImportQuery {
    /// A repair: each document becomes its Url's state, in a new generation.
    replace: Option<bool>,
    /// Queue no change jobs.
    no_jobs: Option<bool>,
    /// That of the change jobs.
    job_priority: Option<i32>,
    /// As for a batch of updates.
    decoded: Option<bool>,
}

/// Merge exported documents
///
/// FirstFetchTime counts, 0 included. The valid lines are taken even if others are refused.
#[utoipa::path(post, path = "/v1/documents/import", operation_id = "import_documents", params(ImportQuery),
    request_body(description = "One document a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 200, description = "All are taken but those listed", body = Imported)),
)]
pub(crate) async fn import_documents(
    state: Data<State>,
    Query(query): Query<ImportQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let decoder = decoder_for(&state, query.decoded).first_fetch_time(FirstFetchTime::Exact);
    let command = decoder.command().importing(import_options(query));
    Ok(imported(take_all(&state, &request, payload, decoder, command).await?))
}

fn import_options(query: ImportQuery) -> ImportOptions {
    let mut options = ImportOptions::default();
    if query.replace == Some(true) {
        options = options.replace();
    }
    if let Some(priority) = query.job_priority {
        options = options.job_priority(priority);
    }
    if query.no_jobs == Some(true) {
        options = options.no_jobs();
    }
    options
}

/// Add exported jobs
///
/// A job whose id is in use is left as it is, so this is safe to repeat.
#[utoipa::path(post, path = "/v1/jobs/import", operation_id = "import_jobs",
    request_body(description = "One exported job a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 200, description = "All are taken but those listed", body = Imported)),
)]
pub(crate) async fn import_jobs(
    state: Data<State>,
    _: Query,
    request: HttpRequest,
    payload: Payload,
) -> Answer {
    let scheduler = state.scheduler()?;
    let limits = scheduler.queues().map(|queue| queue.max_payload_bytes().max(queue.max_result_bytes()));
    let largest = ExportedJob::largest(limits.max().unwrap_or(0));
    let body = read(&state, &request, payload, largest).await?;
    let lines =
        (1..).zip(body.bytes.split(|&byte| byte == b'\n')).filter(|(_, line)| !line.trim_ascii().is_empty());
    if lines.clone().nth(MAX_RECORDS).is_some() {
        return Err(too_many_records());
    }
    let import = async |(line, json)| match codec::decode_job(json) {
        Ok(record) => scheduler.import(record).await.map(|_| (line, Ok(()))),
        Err(reason) => Ok((line, Err(reason.into()))),
    };
    Ok(imported(stream::iter(lines).map(import).buffered(JOBS_AT_ONCE).try_collect().await?))
}

fn imported<T>(lines: Vec<(u64, Answer<T>)>) -> HttpResponse {
    let total = lines.len();
    let rejected: Vec<_> =
        lines.into_iter().filter_map(|(line, taken)| Some(Refused { line, error: taken.err()? })).collect();
    HttpResponse::Ok().json(Imported { imported: total - rejected.len(), rejected })
}

fn too_many_records() -> Problem {
    Error::TooLarge(format!("a batch is over the limit of {MAX_RECORDS} records")).into()
}
