//! The routes of single documents.

use std::cell::Cell;

use actix_web::http::{StatusCode, header};
use actix_web::web::{Bytes, Data, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use utoipa::ToSchema;

use super::api::State;
use super::body;
use super::job_views::JobView;
use super::problem::{Answer, Problem};
use super::query::Query;
use super::response::{self, Admitted, JSON, JSON_LINES};
use crate::documents::{Document, Outcome, Output};
use crate::error::{Error, Result, excerpt};

/// A page's whole state. Times are opaque unsigned 64-bit integers.
#[derive(ToSchema)]
#[schema(as = Document, rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes `Document`")]
pub(super) struct DocumentSchema {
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
}

/// One fetch of a page. Keys may also be in another letter case or in snake_case, and times quoted.
#[derive(ToSchema)]
#[schema(rename_all = "PascalCase")]
#[expect(dead_code, reason = "it only describes what the decoder takes")]
pub(super) struct Update {
    #[schema(min_length = 1)]
    url: String,
    #[schema(format = "uint64")]
    pub_date: Option<u64>,
    #[schema(format = "uint64")]
    fetch_time: u64,
    text: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Folded {
    changed: bool,
    /// The current state, whether or not this update changed it.
    #[schema(value_type = DocumentSchema)]
    document: Document,
}

/// The input topic has the update.
#[derive(Serialize, ToSchema)]
pub(super) struct Queued {
    accepted: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Reply {
    Folded(Folded),
    Queued(Queued),
}

/// What became of an update, before its answer is made.
pub(super) enum Taken {
    /// Only the Url is kept, so that a large batch does not hold every current text.
    Folded {
        url: String,
        changed: bool,
    },

    Queued,
}

impl State {
    pub fn uses_kafka(&self) -> bool {
        #[cfg(feature = "kafka")]
        return self.parts.kafka.is_some();
        #[cfg(not(feature = "kafka"))]
        false
    }

    pub fn success(&self) -> StatusCode {
        if self.uses_kafka() { StatusCode::ACCEPTED } else { StatusCode::OK }
    }

    /// Makes valid updates durable: in the input topic, or in the store with their jobs.
    pub async fn take(
        &self,
        updates: Vec<Document>,
        #[allow(unused)] import: bool,
    ) -> Answer<Vec<Result<Taken>>> {
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &self.parts.kafka {
            let sent =
                futures::future::join_all(updates.iter().map(|update| kafka.send(update, import))).await;
            return Ok(sent.into_iter().map(|sent| sent.map(|()| Taken::Queued)).collect());
        }
        let jobs = self.parts.change_jobs.clone();
        if let Some(jobs) = &jobs {
            jobs.scheduler.check_room().await?;
        }
        let publish = move |outputs: Vec<Output>| {
            let jobs = jobs.clone();
            async move {
                match jobs {
                    Some(jobs) => jobs.queue(outputs.iter()).await,
                    None => Ok(()),
                }
            }
        };
        let (mut taken, mut size) = (Vec::new(), updates.len());
        while taken.len() < updates.len() {
            let part = &updates[taken.len()..updates.len().min(taken.len() + size)];
            let Some(outcomes) = self.documents()?.fold(part.to_vec(), publish.clone()).await? else {
                size = part.len() / 2;
                continue;
            };
            let folded = |(update, outcome): (&Document, Outcome)| {
                Ok(Taken::Folded { url: update.url().to_owned(), changed: outcome.output().is_some() })
            };
            taken.extend(part.iter().zip(outcomes).map(folded));
        }
        Ok(taken)
    }

    /// The answer to an update, as `encode` writes it.
    pub async fn reply(&self, taken: Taken, encode: fn(&Reply) -> Result<Bytes>) -> Answer<Admitted> {
        let Taken::Folded { url, changed } = taken else {
            return Ok(Admitted::small(encode(&Reply::Queued(Queued { accepted: true }))?));
        };
        let load = async || {
            let document = self.documents()?.get(&url).await?.ok_or_else(|| unknown(&url))?;
            Ok(encode(&Reply::Folded(Folded { changed, document }))?)
        };
        self.document_answers.admit(load).await
    }

    /// The document, or a redirect to the instance that owns it.
    async fn lookup(
        &self,
        url: &str,
        #[allow(unused)] route: &str,
    ) -> Answer<Result<Option<Document>, HttpResponse>> {
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &self.parts.kafka {
            use crate::adapters::kafka::Lookup;
            return Ok(match kafka.lookup(url).await.map_err(Problem::unavailable)? {
                Lookup::Here(document) => Ok(document),
                Lookup::Elsewhere(owner) => {
                    let url = percent_encoding::utf8_percent_encode(url, percent_encoding::NON_ALPHANUMERIC);
                    let location = format!("{}{route}?url={url}", owner.trim_end_matches('/'));
                    Err(HttpResponse::TemporaryRedirect()
                        .insert_header((header::LOCATION, location))
                        .finish())
                }
            });
        }
        Ok(Ok(self.documents()?.get(url).await?))
    }
}

fn unknown(url: &str) -> Problem {
    Problem::not_found(format!("there is no document for {}", excerpt(url)))
}

fn url_of(request: &HttpRequest) -> Answer<String> {
    let url = Query::parse(request.query_string(), &["url"])?.one("url")?;
    url.filter(|url: &String| !url.is_empty()).ok_or_else(|| Problem::invalid("give ?url=, percent-encoded"))
}

/// Fold one update
#[utoipa::path(post, path = "/v1/documents", operation_id = "put_document", request_body = Update, responses(
    (status = 200, description = "It is stored", body = Folded),
    (status = 202, description = "With Kafka: the input topic has it", body = Queued),
))]
pub(super) async fn put(state: Data<State>, request: HttpRequest, payload: Payload) -> Answer {
    let (documents, limits) = (state.documents()?, &state.decoder.limits);
    let body =
        body::read(&state, &request, payload, limits.record_bytes, || limits.record_too_large()).await?;
    let update = state.decoder.decode(&body.bytes);
    let update = update.inspect_err(|reason| {
        documents.activity().reject("POST /v1/documents".into(), &reason.to_string())
    })?;
    let taken = state.take(vec![update], false).await?.pop().ok_or(Error::Stopping)??;
    drop(body);
    let answer = state.reply(taken, response::json).await?;
    Ok(answer.into_response(HttpResponse::build(state.success()), JSON))
}

/// Look up a document
#[utoipa::path(get, path = "/v1/documents", operation_id = "get_document",
    params(("url" = String, Query, min_length = 1)),
    responses(
        (status = 200, description = "Its current state", body = DocumentSchema),
        (status = 307, description = "Another instance owns it"),
    ),
)]
pub(super) async fn get(state: Data<State>, request: HttpRequest) -> Answer {
    let url = url_of(&request)?;
    let redirect = Cell::new(None);
    let load = async || match state.lookup(&url, "/v1/documents").await? {
        Ok(document) => Ok(response::json(&document.ok_or_else(|| unknown(&url))?)?),
        Err(elsewhere) => {
            redirect.set(Some(elsewhere));
            Ok(Bytes::new())
        }
    };
    let answer = state.document_answers.admit(load).await?;
    Ok(redirect.take().unwrap_or_else(|| answer.into_response(HttpResponse::Ok(), JSON)))
}

/// Find the latest job for a document
#[utoipa::path(get, path = "/v1/documents/job", operation_id = "get_document_job",
    params(("url" = String, Query, min_length = 1)),
    responses(
        (status = 200, description = "The newest job whose key is this Url", body = JobView),
        (status = 307, description = "Another instance owns it"),
    ),
)]
pub(super) async fn job(state: Data<State>, request: HttpRequest) -> Answer {
    let (url, scheduler) = (url_of(&request)?, state.scheduler()?);
    // Without a shared storage, a Url's jobs are where the Url is.
    if state.uses_kafka()
        && !scheduler.is_shared()
        && let Err(redirect) = state.lookup(&url, "/v1/documents/job").await?
    {
        return Ok(redirect);
    }
    let job = scheduler
        .latest(&url)
        .await?
        .ok_or_else(|| Problem::not_found(format!("there is no job for {}", excerpt(&url))))?;
    Ok(HttpResponse::Ok().json(JobView::from(job)))
}

/// Export every document
#[utoipa::path(get, path = "/v1/documents/export", operation_id = "export_documents", responses(
    (status = 200, description = "One document a line", content_type = JSON_LINES),
))]
pub(super) async fn export(state: Data<State>) -> Answer {
    if state.uses_kafka() {
        let advice = "an instance holds only some of the documents; give `docfold export` the Kafka options";
        return Err(Error::Conflict(advice.into()).into());
    }
    state.document_answers.export(state.documents()?.export())
}
