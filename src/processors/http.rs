//! A processor that posts each job to a service.

use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Url};

use crate::error::{Error, Result};
use crate::http_client::{CONNECT_TIMEOUT, client_for, describe};
use crate::jobs::{JobContext, ProcessError, Processor};
use crate::model::TRACEPARENT;
use crate::runtime::Runtime;

/// Beside what is not ASCII, these are percent-encoded in a key.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// Servers refuse requests whose headers pass 8 KiB, which would fail the job. A longer key is left out.
const LONGEST_KEY: usize = 4096;
const ERROR_BYTES: usize = 2048;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Posts the payload to a URL, and takes the answer's body as the result.
///
/// | The service | The job |
/// |---|---|
/// | answers 2xx | succeeds |
/// | answers 4xx, other than 408 and 429 | fails, with the start of the body |
/// | answers 3xx, 408, 429, 502, 503 or 504, or cannot be reached | waits, as the processor is unavailable |
/// | answers another 5xx, or drops the connection | waits and runs again, up to the limit on attempts |
///
/// Requests carry `Docfold-Job-Id`, `Docfold-Job-Attempt` and `Docfold-Job-Queue`, and `Docfold-Job-Key`,
/// percent-encoded, and `traceparent` if the job has those. A change job is posted as `application/json`.
///
/// `Retry-After` is honoured for up to an hour,
/// and redirects are not followed. A service may take as long as the job's timeout allows. The
/// proxy variables apply, except to a service on this machine.
pub struct HttpProcessor {
    url: Url,
    headers: HeaderMap,
    client: Client,
    runtime: Runtime,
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
        Ok(Self { url, headers: HeaderMap::new(), client, runtime })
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
        let request =
            self.client.request(reqwest::Method::OPTIONS, self.url.clone()).timeout(CONNECT_TIMEOUT);
        let request = request.headers(self.headers.clone());
        let unreachable =
            move |error| Error::Adapter(format!("cannot reach the processor: {}", describe(error)));
        self.runtime.detach(async move { request.send().await.map(drop).map_err(unreachable) }).await
    }
}

impl Processor for HttpProcessor {
    fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError> {
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, context.content_type());
        let mut request = request
            .headers(self.headers.clone())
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
        let (request, context) = (request.body(payload.to_vec()), context.clone());
        let answer = self.runtime.detach(async move {
            Ok(tokio::select! {
                answer = call(request, &context) => answer,
                () = context.cancelled() => Err("it was stopped".into()),
            })
        });
        block_on(answer).map_err(ProcessError::unavailable)?
    }
}

async fn call(request: RequestBuilder, context: &JobContext) -> Result<Vec<u8>, ProcessError> {
    let mut response = request.send().await.map_err(broken_off)?;
    let (status, mut body) = (response.status(), Vec::new());
    let limit = if status.is_success() { context.max_result_bytes } else { ERROR_BYTES };
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await.map_err(broken_off)?
    {
        body.extend_from_slice(&chunk);
    }
    if status.is_success() {
        return if body.len() > limit { Err(context.result_too_large()) } else { Ok(body) };
    }
    body.truncate(limit);
    let reason = format!("HTTP {status}: {}", String::from_utf8_lossy(&body).trim());
    let reason = reason.trim_end_matches([':', ' ']);
    let delay = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(retry_after)
        .unwrap_or_default()
        .min(LONGEST_RETRY_AFTER);
    Err(match status.as_u16() {
        ..400 | 408 | 429 | 502..=504 => ProcessError::unavailable_for(reason, delay),
        400..500 => reason.into(),
        500.. => ProcessError::transient_for(reason, delay),
    })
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
