//! An OpenSearch node, and a daemon that feeds one of its indexes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::process::Tethered;
use crate::support::web::Web;
use crate::support::{eventually, free_ports};

/// For the tests that leave the node itself alone.
pub static SHARED: LazyLock<Node> = LazyLock::new(Node::new);

pub struct Node {
    server: Option<Tethered>,
    directory: PathBuf,
    port: u16,
    client: Client,
}

impl Node {
    pub fn new() -> Self {
        let (directory, [port]) = (tempfile::tempdir().unwrap().keep(), free_ports());
        let mut node =
            Self { server: None, directory, port, client: Client::builder().no_proxy().build().unwrap() };
        node.start();
        node
    }

    pub fn start(&mut self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/opensearch/node.sh");
        let command = [script, self.directory.to_str().unwrap(), &self.port.to_string()];
        self.server = Some(Tethered::start("KILL", &command, &self.directory));
        eventually("OpenSearch answers", || {
            let health = self.client.get(self.url("_cluster/health?wait_for_status=yellow")).send();
            health.ok()?.error_for_status().ok()
        });
    }

    pub fn kill(&mut self) {
        self.server.take().unwrap().stop();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let mut request = self.client.request(method, self.url(path));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().unwrap();
        assert!(response.status().is_success(), "{}", response.text().unwrap());
        response.json().unwrap()
    }

    pub fn feeder(&self, index: &str, options: &str) -> (Daemon, Web) {
        let mut daemon = Daemon::started(&format!("--index-url {} {options}", self.url(index)));
        let web = daemon.web();
        (daemon, web)
    }

    /// The records that `query` finds, by their Urls.
    pub fn search(&self, index: &str, query: Value) -> BTreeMap<String, Value> {
        self.call(Method::POST, &format!("{index}/_refresh"), None);
        let body = json!({"size": 10_000, "query": query});
        let found = self.call(Method::POST, &format!("{index}/_search"), Some(body));
        let records = found["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"].clone());
        records.map(|record| (record["Url"].as_str().unwrap().to_owned(), record)).collect()
    }

    pub fn records(&self, index: &str) -> BTreeMap<String, Value> {
        self.search(index, json!({"match_all": {}}))
    }

    /// Checks the index against the daemon's export, and then that `doc verify` agrees. Returns the number of pages.
    #[track_caller]
    pub fn assert_equals_documents(&self, index: &str, web: &Web) -> usize {
        web.run("wait").ok();
        let (mut records, mut pages) = (self.records(index), 0);
        for page in web.run("export").ok().lines().map(|line| line.parse::<Value>().unwrap()) {
            let record = records.remove(page["Url"].as_str().unwrap());
            assert_eq!(record.is_none(), page["Deleted"] == true, "{}", page["Url"]);
            let Some(record) = record else { continue };
            for field in ["Text", "PubDate", "FirstFetchTime", "Meta"] {
                assert!(record[field] == page[field], "{field} of {}", page["Url"]);
            }
            assert_eq!(record["Digest"], blake3::hash(page["Text"].as_str().unwrap().as_bytes()).to_string());
            pages += 1;
        }
        assert!(records.is_empty());
        assert_eq!(web.run("doc verify").ok(), "");
        pages
    }
}
