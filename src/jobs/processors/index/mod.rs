//! A processor that is an Elasticsearch or OpenSearch index.

mod bulk;
mod scroll;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use self::bulk::Bulk;
use self::scroll::Scroll;
use super::http::HttpProcessor;
use super::terms::Terms;
use crate::jobs::{Batch, BatchProcessor, JobOutcome, ProcessError};
use crate::support::error::{Error, Result};

/// Keeps one record for each live page in an Elasticsearch or OpenSearch index. It takes only change jobs.
///
/// A missing index is created. Each item of a bulk answer decides its own job. `docs/batches.md` has the mapping.
pub struct IndexProcessor {
    service: HttpProcessor,
    name: String,
}

impl IndexProcessor {
    /// The URL of `service` ends in the name of the index, as `http://localhost:9200/pages` does.
    pub fn new(service: HttpProcessor) -> Result<Self> {
        let name = service.url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        if name.is_empty()
            || name.starts_with('_')
            || name.contains(['*', ','])
            || service.url.query().is_some()
        {
            return Err(Error::Invalid(
                "the index's URL must end in the name of one index, as http://localhost:9200/pages does"
                    .into(),
            ));
        }
        Ok(Self { service, name })
    }

    /// Checks that the server answers, and takes the credentials. The index need not exist.
    pub async fn check(&self) -> Result<()> {
        match self.service.status_of(self.to_index(Method::HEAD, "")).await? {
            StatusCode::OK | StatusCode::NOT_FOUND => Ok(()),
            status => Err(Error::Adapter(format!("the index answers HTTP {status}"))),
        }
    }

    /// `rest` follows the name of the index, and may have a query.
    fn to_index(&self, method: Method, rest: &str) -> RequestBuilder {
        self.to_server(method, &format!("{}{rest}", self.name))
    }

    fn to_server(&self, method: Method, rest: &str) -> RequestBuilder {
        let mut url = self.service.url.clone();
        let base = url.path().trim_end_matches('/').strip_suffix(&self.name).unwrap_or("/").to_owned();
        let (path, query) = rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query)));
        url.set_path(&format!("{base}{path}"));
        url.set_query(query);
        self.service.request(method, url)
    }

    /// It is asked before each batch, because a bulk request would create a missing index with a guessed mapping.
    fn create_if_missing(&self, terms: &Terms) -> Result<(), ProcessError> {
        let found = self.service.call(self.to_index(Method::HEAD, ""), terms.clone())?;
        match found.status {
            StatusCode::NOT_FOUND => {}
            // Credentials that may write need not be allowed to look.
            StatusCode::FORBIDDEN => return Ok(()),
            _ => return found.into_body().map(drop),
        }
        let created = self.service.call(self.to_index(Method::PUT, "").json(&mapping()), terms.clone())?;
        if String::from_utf8_lossy(&created.body).contains("resource_already_exists_exception") {
            return Ok(());
        }
        created.into_body()?;
        tracing::info!(index = self.name, "created the index");
        Ok(())
    }
}

/// `Meta` is kept and not parsed, so that no name in it can grow or break the mapping. A term has at most 32,766
/// bytes, which 8191 characters always fit.
fn mapping() -> Value {
    let time = json!({"type": "unsigned_long"});
    json!({"mappings": {"dynamic": false, "properties": {
        "Url": {"type": "keyword", "ignore_above": 8191},
        "Text": {"type": "text"},
        "Digest": {"type": "keyword"},
        "PubDate": time,
        "FetchTime": time,
        "FirstFetchTime": time,
        "Meta": {"type": "object", "enabled": false},
    }}})
}

impl BatchProcessor for IndexProcessor {
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let (mut bulk, mut terms) = (Bulk::of(batch), Terms::of_batch(batch));
        // The answer holds no results, so their limit is not its own.
        terms.answer_bytes = batch.jobs().len() * bulk::ITEM_BYTES;
        let Some(body) = bulk.take_body() else { return bulk.outcomes(Vec::new()) };
        self.create_if_missing(&terms).map_err(|error| {
            ProcessError::unavailable(format!("cannot open the index: {}", error.message()))
        })?;

        let request = self.to_index(Method::POST, "/_bulk?filter_path=items.*.status,items.*.error");
        let request = request.header(CONTENT_TYPE, "application/x-ndjson").body(body);
        bulk.outcomes(bulk::items(&self.service.call(request, terms)?.into_body()?)?)
    }

    fn read_index(&self, visit: &mut dyn FnMut(&str, [u8; 32]) -> Result<()>) -> Result<()> {
        let send = |request| scroll::send(&self.service, request);
        let search = self.to_index(Method::POST, scroll::SEARCH).json(&scroll::query());
        if send(self.to_index(Method::POST, "/_refresh"))?.is_none() {
            return Ok(());
        }
        let mut scroll = Scroll::default();
        let mut request = search;
        let read = loop {
            match send(request).and_then(|answer| scroll.read(answer, visit)) {
                Ok(true) => request = self.to_server(Method::POST, "_search/scroll").json(&scroll.next()),
                ended => break ended.map(drop),
            }
        };
        // It would expire by itself, but holds the old files of the index until then.
        let _ = send(self.to_server(Method::DELETE, "_search/scroll").json(&scroll.ending()));
        read
    }
}
