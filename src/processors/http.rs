//! A processor that posts each job to a service.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use futures::executor::block_on;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, RequestBuilder, Url};

use crate::error::{Error, Result};
use crate::jobs::{JobContext, ProcessError, Processor};
use crate::runtime::Runtime;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BYTES: usize = 2048;
const LONGEST_RETRY_AFTER: u64 = 3600;

/// Posts the payload to a URL, and takes the answer's body as the result.
///
/// | The service | The job |
/// |---|---|
/// | answers 2xx | succeeds |
/// | answers 4xx, other than 408 and 429 | fails, with the start of the body |
/// | answers 3xx, 408, 429, 502, 503 or 504, or cannot be reached | waits, as the processor is unavailable |
/// | answers another 5xx, or drops the connection | waits and runs again, up to the limit on attempts |
///
/// Requests carry `Docfold-Job-Id` and `Docfold-Job-Attempt`. `Retry-After` in seconds is honoured,
/// and redirects are not followed. A service may take as long as the job's timeout allows. The
/// proxy variables apply, except to a service on this machine.
pub struct HttpProcessor {
    url: Url,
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
        Ok(Self { url, client, runtime })
    }

    /// Checks that the service answers at all, with an `OPTIONS` request.
    pub async fn check(&self) -> Result<()> {
        let request =
            self.client.request(reqwest::Method::OPTIONS, self.url.clone()).timeout(CONNECT_TIMEOUT);
        let unreachable =
            move |error| Error::Adapter(format!("cannot reach the processor: {}", describe(error)));
        self.runtime.detach(async move { request.send().await.map(drop).map_err(unreachable) }).await
    }
}

impl Processor for HttpProcessor {
    fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError> {
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/octet-stream");
        let request = request
            .header("Docfold-Job-Id", context.id().to_string())
            .header("Docfold-Job-Attempt", context.attempt());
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
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let delay = Duration::from_secs(retry_after.unwrap_or(0).min(LONGEST_RETRY_AFTER));
    Err(match status.as_u16() {
        ..400 | 408 | 429 | 502..=504 => ProcessError::unavailable_for(reason, delay),
        400..500 => reason.into(),
        500.. => ProcessError::transient_for(reason, delay),
    })
}

/// A service that takes the connection and then drops it may have died of this very payload.
fn broken_off(error: reqwest::Error) -> ProcessError {
    if error.is_connect() {
        ProcessError::unavailable(describe(error))
    } else {
        ProcessError::transient(describe(error))
    }
}

/// A client for calls to `url`, which follows no redirect. A call to this machine never goes through a
/// proxy, which would see its payload and its token, and would take the address for its own.
pub(crate) fn client_for(url: &Url) -> ClientBuilder {
    let builder =
        Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    if is_this_machine(url.host_str().unwrap_or_default()) { builder.no_proxy() } else { builder }
}

fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// The innermost cause, which says the most, and never the URL, which may hold a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |cause| (*cause).source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_bypasses_the_proxy() {
        let is_local =
            |host| is_this_machine(Url::parse(&format!("http://{host}/")).unwrap().host_str().unwrap());
        for host in
            ["127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LOCALHOST.", "a.localhost"]
        {
            assert!(is_local(host), "{host}");
        }
        for host in ["192.0.2.1", "localhost.example.com", "notlocalhost"] {
            assert!(!is_local(host), "{host}");
        }
    }
}
