//! Asks every instance about its own partitions, so that one of them can answer for all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use reqwest::{Client, StatusCode, Url};

use super::ownership;
use super::question::{self, Question, Reply, Subject};
use super::status::Shared;
use crate::adapters::reprocess::Queues;
use crate::documents::catalogue::Catalogue;
use crate::error::{Error, Result, excerpt};
use crate::http_client::{client_for, describe};
use crate::model::{Document, Listing, Scan};

/// Where an instance takes questions, below its advertised URL.
const ROUTE: &str = "/v1/peers";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a question is repeated while the owners are not certain. They are surveyed every 2 s.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// All instances of a deployment, this one included.
#[derive(Clone)]
pub(super) struct Peers {
    shared: Arc<Shared>,
    /// By advertised URL.
    clients: Arc<Mutex<HashMap<String, Client>>>,
}

impl Peers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, clients: Arc::default() }
    }

    /// The whole document, from whichever instance owns `url`.
    pub async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        let replies = self.ask_all(Subject::Fetch { url: url.to_owned() }).await?;
        Ok(replies.into_iter().flat_map(|reply| reply.documents).next())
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
                Err(Error::Overloaded(_)) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                Err(Error::Overloaded(reason)) => {
                    return Err(Error::Adapter(format!("not every instance can answer now: {reason}")));
                }
                result => return result,
            }
        }
    }

    async fn ask_owners(&self, subject: &Subject) -> Result<Vec<Reply>> {
        let owners = ownership::owners(&self.shared)?;
        self.clients.lock().retain(|url, _| owners.contains_key(&Some(url.clone())));
        let mut replies = Vec::new();
        for (owner, partitions) in owners {
            if let Some(share) = subject.share(&partitions, self.shared.changelog.partitions) {
                replies.push(self.ask(owner, partitions, share));
            }
        }
        try_join_all(replies).await
    }

    async fn ask(&self, owner: Option<String>, partitions: BTreeSet<i32>, subject: Subject) -> Result<Reply> {
        let question = Question { partitions, subject };
        match owner {
            Some(owner) => self.call(&owner, &question).await,
            None => question::answer(&self.shared, question).await,
        }
    }

    async fn call(&self, owner: &str, question: &Question) -> Result<Reply> {
        let about = |problem: &str| format!("the instance at {}: {problem}", excerpt(owner));
        let away = |error| Error::Overloaded(about(&describe(error)));
        let url = Url::parse(&format!("{}{ROUTE}", owner.trim_end_matches('/')))
            .map_err(|error| Error::Adapter(about(&error.to_string())))?;
        let client = self.client(owner, &url).map_err(away)?;
        let mut tokens = (self.shared.options.peer_tokens)().into_iter().peekable();
        // While tokens are being rotated, the other instance may take only some of ours.
        let response = loop {
            let mut request = client.post(url.clone()).json(question);
            if let Some(token) = tokens.next() {
                request = request.bearer_auth(token);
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
        Err(if may_pass { Error::Overloaded(reason) } else { Error::Adapter(reason) })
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
    async fn scan(&self, scan: Scan) -> Result<Listing> {
        let replies = self.ask_all(Subject::scan(scan)).await?;
        Ok(Listing::merge(replies.into_iter().map(Reply::into_listing).collect()))
    }

    async fn describe(&self, urls: &[String]) -> Result<Vec<Document>> {
        let replies = self.ask_all(Subject::Describe { urls: urls.to_vec() }).await?;
        Ok(replies.into_iter().flat_map(|reply| reply.documents).collect())
    }
}

/// The queue of one name, on each of the instances.
pub(super) struct PeerQueues<'a> {
    pub peers: &'a Peers,
    pub name: String,
}

#[async_trait]
impl Queues for PeerQueues<'_> {
    async fn spare_room(&self) -> Result<u64> {
        let replies = self.peers.ask_all(Subject::SpareRoom { queue: self.name.clone() }).await?;
        Ok(replies.iter().map(|reply| reply.room).min().unwrap_or(0))
    }

    async fn queue_again(&self, urls: Vec<String>, priority: i32) -> Result<()> {
        self.peers.ask_all(Subject::Reprocess { queue: self.name.clone(), urls, priority }).await.map(drop)
    }
}
