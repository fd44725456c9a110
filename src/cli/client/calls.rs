//! Calls to a running daemon.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use reqwest::header::LOCATION;
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use crate::cli::Usage;
use crate::cli::settings::access::read_tokens;
use crate::cli::terminal::stderr::harmless;
use crate::support::http_client::{client_for, describe};
use crate::support::peer_token;

const DEFAULT_SERVER: &str = "http://127.0.0.1:7070";
/// Above the longest wait that a command asks for.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 3;

#[derive(Args)]
#[command(next_help_heading = "Client")]
pub(crate) struct ClientSettings {
    /// The daemon's URL; `doc`, `job` and `status` default to http://127.0.0.1:7070
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// The daemon's bearer token; other users can see a flag, so prefer the variable
    #[arg(long, global = true, value_name = "TOKEN")]
    token: Option<String>,
    /// A file whose first token is given, unless there is a --token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ClientSettings {
    pub fn connect(&self) -> anyhow::Result<Client> {
        let server = self.server.as_deref().unwrap_or(DEFAULT_SERVER).trim_end_matches('/');
        let base = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let url = Url::parse(&base).map_err(|error| Usage(format!("--server: {error}")))?;
        let token = match (&self.token, &self.token_file) {
            (None, Some(path)) => read_tokens(path)?.into_iter().next(),
            (token, _) => token.clone(),
        };
        Ok(Client { http: http_client(&url)?, base, token })
    }
}

fn http_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    client_for(url).tls_built_in_root_certs(url.scheme() == "https").read_timeout(READ_TIMEOUT).build()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Full(String);

/// The daemon cannot be reached or cannot serve now, as during a restart.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Away {
    reason: String,
    pub has_answered: bool,
}

pub(crate) struct Client {
    http: reqwest::Client,
    base: String,
    token: Option<String>,
}

impl Client {
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.authorize(self.http.get(format!("{}{path}", self.base)))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.authorize(self.http.post(format!("{}{path}", self.base)))
    }

    /// As `post`, for an answer that may be silent for any time.
    pub fn post_untimed(&self, path: &str) -> anyhow::Result<RequestBuilder> {
        let url = Url::parse(&format!("{}{path}", self.base))?;
        Ok(self
            .authorize(client_for(&url).tls_built_in_root_certs(url.scheme() == "https").build()?.post(url)))
    }

    fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn redirected(&self, location: &str) -> anyhow::Result<RequestBuilder> {
        let url = Url::parse(location).context("the owner's address is no URL")?;
        let request = http_client(&url)?.get(url);
        Ok(match (&self.token, location.rsplit_once("/v1/documents")) {
            (Some(token), Some((owner, _))) => request.bearer_auth(peer_token::for_instance(token, owner)),
            _ => request,
        })
    }

    /// Sends `request`, and turns a problem into an error. A redirect to a Url's owner is followed
    /// with a token that holds only there.
    pub async fn send(&self, mut request: RequestBuilder) -> anyhow::Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let unreachable = |error| Away {
                reason: format!("cannot reach docfold at {}: {}", self.base, describe(error)),
                has_answered: false,
            };
            let response = request.send().await.map_err(unreachable)?;
            let (status, location) =
                (response.status(), response.headers().get(LOCATION).and_then(|to| to.to_str().ok()));
            match location {
                _ if status.is_success() => return Ok(response),
                Some(location) if status == StatusCode::TEMPORARY_REDIRECT => {
                    request = self.redirected(location)?
                }
                _ => {
                    let problem: Value = response.json().await.unwrap_or_default();
                    let detail = problem["detail"]
                        .as_str()
                        .map_or_else(|| format!("{} answered {status}", self.base), harmless);
                    return Err(match status {
                        StatusCode::TOO_MANY_REQUESTS => Full(detail).into(),
                        StatusCode::SERVICE_UNAVAILABLE => Away { reason: detail, has_answered: true }.into(),
                        _ => anyhow!(detail),
                    });
                }
            }
        }
        Err(anyhow!("the instances do not agree yet on which of them owns it; try again"))
    }

    /// As `send`, for a request that is safe to repeat: a full daemon slows it, and does not end it.
    pub async fn send_patiently(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let mut told = false;
        loop {
            match self.send(request.try_clone().context("the request cannot be repeated")?).await {
                Err(error) if error.is::<Full>() => {
                    if !told {
                        tracing::warn!(reason = %error, "waiting for the daemon");
                    }
                    told = true;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                result => return result,
            }
        }
    }

    pub async fn json<T: serde::de::DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.send(request)
            .await?
            .json()
            .await
            .with_context(|| format!("{} did not answer as docfold does", self.base))
    }
}
