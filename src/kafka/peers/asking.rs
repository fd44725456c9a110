//! Asks every instance about its own partitions, so that one of them can answer for all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use reqwest::{Client, StatusCode, Url};

use super::ownership;
use super::question::{self, Question, Reply, Subject};
use crate::documents::pages::catalogue::Catalogue;
use crate::kafka::Shared;
use crate::model::{Document, Scan, Scanned, StoredPage};
use crate::service::delivery::courier::Courier;
use crate::service::in_step::instances::{InputProgress, Instances, PartitionProgress};
use crate::support::error::{Error, Result, excerpt};
use crate::support::http_client::{client_for, describe};
use crate::support::peer_token;
use crate::support::runtime::blocking;

/// Where an instance takes questions, below its advertised URL.
const ROUTE: &str = "/v1/peers";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a question is repeated while the owners are not certain. They are surveyed every 2 s.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// All instances of a deployment, this one included.
#[derive(Clone)]
pub(crate) struct Peers {
    shared: Arc<Shared>,
    /// This instance's own, if it has queues.
    pub courier: Option<Arc<Courier>>,
    /// By advertised URL.
    clients: Arc<Mutex<HashMap<String, Client>>>,
}

impl Peers {
    pub fn new(shared: Arc<Shared>, courier: Option<Arc<Courier>>) -> Self {
        Self { shared, courier, clients: Arc::default() }
    }

    /// The whole document, from whichever instance owns `url`.
    pub async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        Ok(self.pages(Subject::Fetch { url: url.to_owned() }).await?.pages.pop().map(|page| page.document))
    }

    async fn pages(&self, subject: Subject) -> Result<Scanned> {
        let replies = self.ask_all(subject).await?;
        Ok(Scanned::merge(replies.into_iter().map(Reply::into_scanned).collect::<Result<_>>()?))
    }

    /// The replies cover every partition once. It works under any executor.
    async fn ask_all(&self, subject: Subject) -> Result<Vec<Reply>> {
        let peers = self.clone();
        self.shared.documents.runtime().attach(async move { peers.ask_patiently(&subject).await }).await
    }

    async fn ask_patiently(&self, subject: &Subject) -> Result<Vec<Reply>> {
        let started = Instant::now();
        loop {
            match self.ask_owners(subject).await {
                Err(Error::Unavailable(_)) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                Err(Error::Unavailable(reason)) => {
                    return Err(Error::Unavailable(format!("not every instance can answer now: {reason}")));
                }
                result => return result,
            }
        }
    }

    async fn ask_owners(&self, subject: &Subject) -> Result<Vec<Reply>> {
        let owners = ownership::owners(&self.shared)?;
        let has_own_jobs = self.courier.as_ref().is_some_and(|courier| !courier.backend().is_shared());
        if has_own_jobs && owners.len() > 1 && matches!(subject, Subject::SendAgain { .. }) {
            return Err(Error::Conflict("each instance keeps jobs of its own, which a purge could miss; give them all the same --jobs-database".into()));
        }
        self.clients.lock().retain(|url, _| owners.contains_key(&Some(url.clone())));
        let mut replies = Vec::new();
        for (owner, partitions) in owners {
            if let Some(share) = subject.share(&partitions, self.shared.changelog.partitions) {
                replies.push(self.ask(owner, Question { partitions, subject: share }));
            }
        }
        try_join_all(replies).await
    }

    async fn ask(&self, owner: Option<String>, question: Question) -> Result<Reply> {
        let Some(owner) = owner.as_deref() else {
            return question::answer(&self.shared, self.courier.as_ref(), question).await;
        };
        let about = |problem: &str| format!("the instance at {}: {problem}", excerpt(owner));
        let away = |error| Error::Unavailable(about(&describe(error)));
        let url = Url::parse(&format!("{}{ROUTE}", owner.trim_end_matches('/')))
            .map_err(|error| Error::Adapter(about(&error.to_string())))?;
        let client = self.client(owner, &url).map_err(away)?;
        let mut tokens = (self.shared.options.peer_tokens)().into_iter().peekable();
        // While tokens are being rotated, the other instance may take only some of ours.
        let response = loop {
            let mut request = client.post(url.clone()).json(&question);
            if let Some(token) = tokens.next() {
                request = request.bearer_auth(peer_token::for_instance(&token, owner));
            }
            let response = request.send().await.map_err(away)?;
            if response.status() != StatusCode::UNAUTHORIZED || tokens.peek().is_none() {
                break response;
            }
        };
        let (status, body) = (response.status(), response.bytes().await.map_err(away)?);
        if status.is_success() {
            return Reply::decode(&body).map_err(|error| Error::Adapter(about(&error.to_string())));
        }
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = about(problem["detail"].as_str().unwrap_or(status.as_str()));
        let may_pass = matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS);
        Err(if may_pass { Error::Unavailable(reason) } else { Error::Adapter(reason) })
    }

    fn client(&self, owner: &str, url: &Url) -> reqwest::Result<Client> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(owner) {
            return Ok(client.clone());
        }
        let builder = client_for(url).tls_built_in_root_certs(url.scheme() == "https");
        let client = builder.timeout(ANSWER_TIMEOUT).build()?;
        clients.insert(owner.to_owned(), client.clone());
        Ok(client)
    }
}

#[async_trait]
impl Catalogue for Peers {
    async fn scan(&self, scan: Scan) -> Result<Scanned> {
        self.pages(Subject::scan(scan)).await
    }

    async fn describe(&self, urls: &[String]) -> Result<Vec<StoredPage>> {
        Ok(self.pages(Subject::Describe { urls: urls.to_vec() }).await?.pages)
    }

    fn partitions(&self) -> u32 {
        self.shared.changelog.partitions.cast_unsigned()
    }
}

#[async_trait]
impl Instances for Peers {
    async fn send_again(&self, queue: &str, urls: Vec<String>, priority: i32) -> Result<u64> {
        let replies = self.ask_all(Subject::SendAgain { queue: queue.to_owned(), urls, priority }).await?;
        Ok(replies.iter().map(|reply| reply.queued).sum())
    }

    async fn log_progress(&self) -> Result<Vec<PartitionProgress>> {
        Ok(self.ask_all(Subject::LogProgress).await?.into_iter().flat_map(|reply| reply.logs).collect())
    }

    async fn input_progress(&self, routed: bool) -> Result<InputProgress> {
        let shared = self.shared.clone();
        let ask = move || {
            shared.group_progress(routed).map_err(|halt| Error::Unavailable(Error::from(halt).to_string()))
        };
        let lanes = self.shared.documents.runtime().attach(blocking(ask)).await?;
        let (folded, ends) =
            lanes.iter().map(|(_, left)| (left.start.cast_unsigned(), left.end.cast_unsigned())).unzip();
        Ok(InputProgress { ends, folded })
    }
}
