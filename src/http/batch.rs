//! The routes that take many records at once.

use std::io::Cursor;

use actix_web::web::{Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::api::State;
use super::body::{self, Body};
use super::documents::Taken;
use super::problem::{Answer, Problem};
use super::response::{self, Admitted, JSON_LINES, json_line};
use crate::codec::{self, Decoder, ExportedJob, FirstFetchTime, Reader};
use crate::documents::weight;
use crate::error::Error;

const MAX_BYTES: usize = 64 << 20;
const MAX_RECORDS: usize = 100_000;
/// What is folded at once.
const SLICE_BYTES: usize = 4 << 20;
const JOBS_AT_ONCE: usize = 256;

/// What an import did.
#[derive(Serialize, ToSchema)]
pub(super) struct Imported {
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
async fn read(state: &State, request: &HttpRequest, payload: Payload, record_bytes: usize) -> Answer<Body> {
    let limit = MAX_BYTES.max(record_bytes);
    body::read(state, request, payload, limit, || {
        Error::TooLarge(format!("a batch is over the limit of {limit} bytes"))
    })
    .await
}

/// Takes every valid record of the body, and says what became of each, with its line.
async fn take(state: Data<State>, body: Body, decoder: Decoder) -> Answer<Vec<(u64, Answer<Taken>)>> {
    let import = decoder.first_fetch_time != FirstFetchTime::Ignore;
    let unreadable = |error: Error| Problem::invalid(error.to_string());
    let mut reader = Reader::plain("the body".into(), Cursor::new(body.bytes.clone()), decoder);
    let (mut lines, mut updates) = (Vec::new(), Vec::new());
    while let Some(record) = reader.next().map_err(unreadable)? {
        if lines.len() == MAX_RECORDS {
            return Err(too_many_records());
        }
        match record {
            Ok(update) => {
                updates.push(update);
                lines.push((reader.position(), None));
            }
            Err(reject) => {
                state
                    .documents()?
                    .activity()
                    .reject(format!("line {} of a batch", reject.position), &reject.reason);
                lines.push((reject.position, Some(Problem::invalid(reject.reason))));
            }
        }
    }
    let (mut taken, mut updates) = (Vec::new(), updates.into_iter().peekable());
    while updates.peek().is_some() {
        let mut bytes = 0;
        let slice = std::iter::from_fn(|| {
            updates.next_if(|_| bytes < SLICE_BYTES).inspect(|update| bytes += weight(update))
        });
        taken.extend(state.take(slice.collect(), import).await?);
    }
    let mut taken = taken.into_iter();
    let mut next = || Ok(taken.next().ok_or(Error::Stopping)??);
    Ok(lines.into_iter().map(|(line, problem)| (line, problem.map_or_else(&mut next, Err))).collect())
}

/// As `take`, to its end even if the client goes away.
async fn take_all(
    state: &Data<State>,
    request: &HttpRequest,
    payload: Payload,
    decoder: Decoder,
) -> Answer<Vec<(u64, Answer<Taken>)>> {
    state.documents()?;
    let body = read(state, request, payload, decoder.max_message()).await?;
    actix_rt::spawn(take(state.clone(), body, decoder)).await.map_err(|_| Error::Stopping)?
}

/// Fold many updates
///
/// Each line of the answer is what `POST /v1/documents` would have given, or `{"line", "error"}`. A
/// request that fails as a whole may have been folded in part, and is safe to repeat.
#[utoipa::path(post, path = "/v1/documents/batch", operation_id = "put_documents",
    request_body(description = "One update a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses(
        (status = 200, description = "One answer a line", content_type = JSON_LINES),
        (status = 202, description = "With Kafka: one answer a line", content_type = JSON_LINES),
    ),
)]
pub(super) async fn updates(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let lines = take_all(&state, &request, payload, state.decoder.clone()).await?;
    let status = HttpResponse::build(state.success());
    let answers = stream::iter(lines).then(move |(line, taken)| answer_line(state.clone(), line, taken));
    Ok(response::lines(status, answers))
}

async fn answer_line(state: Data<State>, line: u64, taken: Answer<Taken>) -> Result<Admitted, Error> {
    let answer = match taken {
        Ok(taken) => state.reply(taken, json_line).await,
        Err(problem) => Err(problem),
    };
    answer.or_else(|error| json_line(&Refused { line, error }).map(Admitted::small))
}

/// Merge exported documents
///
/// FirstFetchTime counts, 0 included. The valid lines are taken even if others are refused.
#[utoipa::path(post, path = "/v1/documents/import", operation_id = "import_documents",
    request_body(description = "One document a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 200, description = "All are taken but those listed", body = Imported)),
)]
pub(super) async fn import_documents(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let decoder = state.decoder.clone().first_fetch_time(FirstFetchTime::Exact);
    Ok(imported(take_all(&state, &request, payload, decoder).await?))
}

/// Add exported jobs
///
/// A job whose id is in use is left as it is, so this is safe to repeat.
#[utoipa::path(post, path = "/v1/jobs/import", operation_id = "import_jobs",
    request_body(description = "One exported job a line", content((String = JSON_LINES), (String = "text/plain"))),
    responses((status = 200, description = "All are taken but those listed", body = Imported)),
)]
pub(super) async fn import_jobs(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let scheduler = state.scheduler()?;
    let largest = ExportedJob::largest(scheduler.max_payload_bytes().max(scheduler.max_result_bytes()));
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
