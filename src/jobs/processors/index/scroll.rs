//! Reads all records of an index. Each text is hashed as it arrives, so that only one is in memory.

use std::io::{self, BufReader, Read};

use bytes::{Buf, Bytes};
use futures::executor::block_on;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::bulk::id_of;
use crate::jobs::processors::http::HttpProcessor;
use crate::support::error::{Error, Result, clipped_reason};
use crate::support::http_client::describe;

pub(super) const SEARCH: &str = "/_search?scroll=5m&allow_partial_search_results=false";
const ERROR_BYTES: u64 = 2048;
/// It is the hash of no text, so a record that gets it counts as stale.
const WRONG: [u8; 32] = [0; 32];

pub(super) fn query() -> Value {
    json!({"size": 500, "sort": ["_doc"], "_source": ["Url", "Text", "Digest"], "track_total_hits": true})
}

fn unreadable(reason: impl ToString) -> Error {
    Error::Unavailable(format!("cannot read the index: {}", clipped_reason(&reason.to_string())))
}

/// The body of an answer, as it arrives.
pub(super) struct Body {
    response: Response,
    chunk: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match block_on(self.response.chunk()).map_err(|error| io::Error::other(describe(error)))? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// `None` if there is no such index, or no such scroll. It blocks.
pub(super) fn send(service: &HttpProcessor, request: RequestBuilder) -> Result<Option<Body>> {
    let request = request.timeout(service.silence);
    let sent = async { request.send().await.map_err(|error| unreadable(describe(error))) };
    let response = block_on(service.runtime.detach(sent))?;
    let (status, mut body) = (response.status(), Body { response, chunk: Bytes::new() });
    if status.is_success() || status == StatusCode::NOT_FOUND {
        return Ok(status.is_success().then_some(body));
    }
    let mut start = Vec::new();
    body.by_ref().take(ERROR_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    Err(unreadable(format!("HTTP {status}: {}", String::from_utf8_lossy(&start))))
}

#[derive(Deserialize)]
struct Found {
    #[serde(rename = "_scroll_id")]
    id: String,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    total: Total,
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Total {
    value: u64,
}

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_source", default)]
    record: Record,
}

/// It may be anyone's, so its fields may have any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Record {
    url: Value,
    #[serde(deserialize_with = "hashed")]
    text: Option<blake3::Hash>,
    digest: Value,
}

fn hashed<'de, D: Deserializer<'de>>(text: D) -> Result<Option<blake3::Hash>, D::Error> {
    Ok(Value::deserialize(text)?.as_str().map(|text| blake3::hash(text.as_bytes())))
}

#[derive(Default)]
pub(super) struct Scroll {
    id: String,
    /// How many records the index had as the scroll began.
    total: Option<u64>,
    seen: u64,
}

impl Scroll {
    /// Visits the records of `answer`, and says whether more follow.
    pub fn read(
        &mut self,
        answer: Option<Body>,
        visit: &mut dyn FnMut(&str, [u8; 32]) -> Result<()>,
    ) -> Result<bool> {
        let answer = answer.ok_or_else(|| unreadable("it has gone, or its server has restarted"))?;
        let Found { id, hits } = serde_json::from_reader(BufReader::new(answer)).map_err(unreadable)?;
        let total = *self.total.get_or_insert(hits.total.value);
        self.id = id;
        self.seen += hits.hits.len() as u64;
        if hits.hits.is_empty() && self.seen < total {
            return Err(unreadable(format!("it gave only {} of its {total} records", self.seen)));
        }
        for Hit { id, record } in hits.hits {
            let url = record.url.as_str().unwrap_or(&id);
            let is_sound = |text: &blake3::Hash| id == id_of(url) && record.digest == text.to_string();
            visit(url, record.text.filter(is_sound).map_or(WRONG, Into::into))?;
        }
        Ok(self.seen < total)
    }

    pub fn next(&self) -> Value {
        json!({"scroll": "5m", "scroll_id": self.id})
    }

    pub fn ending(&self) -> Value {
        json!({"scroll_id": [self.id]})
    }
}
