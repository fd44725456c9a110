//! A processor that posts each job or batch to a service.

use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};

use super::terms::{Terms, stopped};
use super::wire;
use crate::jobs::{Batch, BatchProcessor, JobContext, JobOutcome, ProcessError, Processor};
use crate::model::TRACEPARENT;
use crate::support::error::{Error, Result};
use crate::support::http_client::{CONNECT_TIMEOUT, client_for, describe};
use crate::support::runtime::Runtime;

/// Beside what is not ASCII, these are percent-encoded in a key.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// Servers refuse requests whose headers pass 8 KiB, which would fail the job. A longer key is left out.
const LONGEST_KEY: usize = 4096;
pub(super) const USUAL_SILENCE: Duration = Duration::from_secs(600);
const ERROR_BYTES: usize = 2048;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Posts the payload to a URL, and takes the answer's body as the result.
///
/// | The service | The job |
/// |---|---|
/// | answers 2xx | succeeds |
/// | answers 401, 403, 404, 405 or 407 | fails if other jobs succeed, and otherwise waits |
/// | answers another 4xx than those, 408 and 429 | fails, with the start of the body |
/// | answers 3xx, 408, 429, 502, 503 or 504, or cannot be reached | waits, as the processor is unavailable |
/// | answers another 5xx, drops the connection, or stays [silent](Self::silence) | waits and runs again, up to the limit on attempts |
///
/// Requests carry `Docfold-Job-Id`, `Docfold-Job-Attempt` and `Docfold-Job-Queue`, and `Docfold-Job-Key`,
/// percent-encoded, and `traceparent` if the job has those. A change job is posted as `application/json`.
///
/// `Retry-After` is honoured for up to an hour, and redirects are not followed. The proxy variables apply,
/// except to a service on this machine.
///
/// A service may finish a request whose connection has been dropped. So when a job with a key is cancelled,
/// purged or timed out, its call goes on until the answer, and the key's next job cannot overtake it.
///
/// As a [`BatchProcessor`], it posts a batch and reads its answer as JSON, which `docs/batches.md` describes.
pub struct HttpProcessor {
    pub(super) url: Url,
    headers: HeaderMap,
    client: Client,
    pub(super) silence: Duration,
    pub(super) runtime: Runtime,
}

impl HttpProcessor {
    /// Credentials in `url` are sent as basic authentication, and appear in no message.
    pub async fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Invalid("the processor's URL must start with http:// or https://".into())
        })?;
        let client = client_for(&url).build();
        let client = client.map_err(|error| Error::Invalid(describe(error)))?;
        let (runtime, ()) = Runtime::start("http-processor", async |_| Ok(())).await?;
        Ok(Self { url, headers: HeaderMap::new(), client, silence: USUAL_SILENCE, runtime })
    }

    /// How long the service may say nothing, for a job that has no timeout or is past it. The attempt is then a
    /// transient failure. The default is 10 minutes.
    #[must_use]
    pub fn silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Sends this header with each request, as for the service's credentials. Its value appears in no message.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let invalid = |part| {
            Error::Invalid(format!("the {part} of a processor's header has a character that HTTP forbids"))
        };
        let name = HeaderName::try_from(name).map_err(|_| invalid("name"))?;
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid("value"))?;
        value.set_sensitive(true);
        self.headers.append(name, value);
        Ok(self)
    }

    /// Checks that the service answers at all, with an `OPTIONS` request.
    pub async fn check(&self) -> Result<()> {
        self.status_of(self.request(Method::OPTIONS, self.url.clone())).await.map(drop)
    }

    pub(super) async fn status_of(&self, request: RequestBuilder) -> Result<StatusCode> {
        let unreachable = |error| Error::Adapter(format!("cannot reach the processor: {}", describe(error)));
        let ask =
            async move { Ok(request.timeout(CONNECT_TIMEOUT).send().await.map_err(unreachable)?.status()) };
        self.runtime.detach(ask).await
    }

    pub(super) fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).headers(self.headers.clone())
    }

    /// It blocks.
    pub(super) fn call(&self, request: RequestBuilder, terms: Terms) -> Result<Answer, ProcessError> {
        let call = Call { terms, silence: self.silence };
        block_on(self.runtime.detach(async move { Ok(call.make(request).await) }))
            .map_err(ProcessError::unavailable)?
    }
}

impl BatchProcessor for HttpProcessor {
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let request = self.request(Method::POST, self.url.clone()).header(CONTENT_TYPE, "application/json");
        let request = request.header("Docfold-Job-Queue", batch.queue()).body(wire::encode(batch));
        wire::decode(&self.call(request, Terms::of_batch(batch))?.into_body()?, batch.jobs().len())
    }
}

impl Processor for HttpProcessor {
    fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError> {
        let mut request = self
            .request(Method::POST, self.url.clone())
            .header(CONTENT_TYPE, context.content_type())
            .header("Docfold-Job-Id", context.id().to_string())
            .header("Docfold-Job-Attempt", context.attempt())
            .header("Docfold-Job-Queue", context.queue());
        let key = context.key().map(|key| utf8_percent_encode(key, ENCODED).to_string());
        if let Some(key) = key.filter(|key| key.len() <= LONGEST_KEY) {
            request = request.header("Docfold-Job-Key", key);
        }
        if let Some(trace) = context.traceparent() {
            request = request.header(TRACEPARENT, trace);
        }
        self.call(request.body(payload.to_vec()), Terms::of_job(context))?.into_body()
    }
}

/// One request.
struct Call {
    terms: Terms,
    silence: Duration,
}

pub(super) struct Answer {
    pub status: StatusCode,
    retry_after: Option<Duration>,
    /// Only its start, unless the status is a success.
    pub body: Vec<u8>,
}

impl Call {
    async fn make(&self, request: RequestBuilder) -> Result<Answer, ProcessError> {
        self.terms.check(0)?;
        let mut response = self.hear(request.send()).await?;
        let (status, mut body) = (response.status(), Vec::new());
        let limit = if status.is_success() { self.terms.answer_bytes } else { ERROR_BYTES };
        while body.len() <= limit
            && let Some(chunk) = self.hear(response.chunk()).await?
        {
            body.extend_from_slice(&chunk);
        }
        if status.is_success() {
            self.terms.check_size(body.len())?;
        }
        body.truncate(limit);
        Ok(Answer { status, retry_after: response.headers().get(RETRY_AFTER).and_then(retry_after), body })
    }

    /// Waits for the service's next word, for as long as the terms allow.
    async fn hear<T>(&self, word: impl Future<Output = reqwest::Result<T>>) -> Result<T, ProcessError> {
        let Self { terms, silence } = self;
        let patience = async {
            if terms.has_timeout {
                terms.cancellation.cancelled().await;
            }
            tokio::time::sleep(*silence).await;
        };
        tokio::select! {
            heard = word => heard.map_err(broken_off),
            () = terms.cancellation.cancelled(), if !terms.has_key => Err(stopped()),
            () = patience => Err(ProcessError::transient(format!("the service said nothing for {silence:?} (processor-silence)"))),
        }
    }
}

impl Answer {
    pub fn into_body(self) -> Result<Vec<u8>, ProcessError> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let reason = format!("HTTP {}: {}", self.status, String::from_utf8_lossy(&self.body).trim());
        let delay = self.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        Err(failure(self.status.as_u16(), reason.trim_end_matches([':', ' ']), delay))
    }
}

/// What a status that is no success means.
pub(super) fn failure(status: u16, reason: &str, delay: Duration) -> ProcessError {
    match status {
        401 | 403..=405 | 407 => ProcessError::refused(reason),
        ..400 | 408 | 429 | 502..=504 => ProcessError::unavailable_for(reason, delay),
        400..500 => reason.into(),
        500.. => ProcessError::transient_for(reason, delay),
    }
}

/// The header is a number of seconds, or a date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// A service that takes the connection and then drops it may have died of this very payload.
fn broken_off(error: reqwest::Error) -> ProcessError {
    if error.is_connect() {
        ProcessError::unavailable(describe(error))
    } else {
        ProcessError::transient(describe(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |text: &str| retry_after(&text.parse().unwrap()).map(|delay| delay.as_secs());
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(delay(&in_an_hour).is_some_and(|seconds| (3000..=3600).contains(&seconds)));
        assert_eq!(["7", "Sun, 06 Nov 1994 08:49:37 GMT", "soon"].map(delay), [Some(7), None, None]);
    }
}
