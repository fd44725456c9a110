//! A client of a daemon's HTTP API.

use std::io::Write;
use std::net::TcpStream;

use reqwest::blocking::{Client, RequestBuilder, Response};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use super::daemon::Daemon;
use super::process::{Finished, Sandbox};
use super::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Web {
    pub base: String,
    client: Client,
}

impl Daemon {
    /// Waits until it listens.
    pub fn web(&mut self) -> Web {
        Web::new(self.logs("listening on "))
    }

    /// A daemon whose processor is the shell script `script`, which runs in the sandbox.
    pub fn with_script(options: &str, script: &str) -> Self {
        let daemon = Self::new(&format!("{options} -- sh script"));
        daemon.sandbox.write("script", script);
        daemon
    }
}

#[track_caller]
pub fn json(request: RequestBuilder, status: u16) -> Value {
    let response = request.send().unwrap();
    let found = response.status();
    assert_eq!(response.headers()["content-type"] == "application/problem+json", status >= 400, "{found}");
    let body = response.json().unwrap();
    assert_eq!(found, status, "{body}");
    body
}

impl Web {
    pub fn new(base: String) -> Self {
        let client = Client::builder().timeout(PATIENCE).no_proxy().tls_built_in_root_certs(false);
        Self { base, client: client.redirect(reqwest::redirect::Policy::none()).build().unwrap() }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.base))
    }

    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.base)).body(body.into())
    }

    /// A connection on which `request` has been sent as it is.
    pub fn raw(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.base.trim_start_matches("http://")).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn waiting_clients(&self, id: &str, count: usize) -> Vec<TcpStream> {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.current.max(Some(4000)), ..limit }).unwrap();
        let request = format!("GET /v1/jobs/{id}/result?wait=99 HTTP/1.1\r\nHost: localhost\r\n\r\n");
        (0..count).map(|_| self.raw(&request)).collect()
    }

    pub fn lookup(&self, route: &str, url: &str) -> Response {
        self.get(route).query(&[("url", url)]).send().unwrap()
    }

    #[track_caller]
    pub fn submit(&self, query: &str, payload: impl Into<Vec<u8>>) -> String {
        json(self.post(&format!("/v1/jobs?{query}"), payload), 202)["id"].as_str().unwrap().to_owned()
    }

    /// The id, if the daemon lived to give one.
    pub fn try_submit(&self, payload: impl Into<Vec<u8>>) -> Option<String> {
        let answer: Value = self.post("/v1/jobs", payload).send().ok()?.json().ok()?;
        answer["id"].as_str().map(str::to_owned)
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        json(self.get(&format!("/v1/jobs/{id}")), 200)
    }

    #[track_caller]
    pub fn finished(&self, id: &str) -> Value {
        json(self.get(&format!("/v1/jobs/{id}?wait=100")), 200)
    }

    #[track_caller]
    pub fn result(&self, id: &str) -> String {
        let response = self.get(&format!("/v1/jobs/{id}/result?wait=100")).send().unwrap();
        assert_eq!(response.status(), 200, "{}", self.job(id));
        response.text().unwrap()
    }

    /// Waits until `path` answers 503 with `reason`.
    #[track_caller]
    pub fn await_refusal(&self, path: &str, reason: &str) {
        eventually(&format!("{path} says {reason:?}"), || {
            let answer = self.get(path).send().unwrap();
            (answer.status() == 503 && answer.text().unwrap().contains(reason)).then_some(())
        });
    }

    /// Runs a command of the client against this daemon.
    pub fn run(&self, arguments: &str) -> Finished {
        Sandbox::new().run(&format!("{arguments} --server {}", self.base))
    }

    /// Sends one version of a page, or with `None` its deletion.
    #[track_caller]
    pub fn put(&self, url: &str, time: u64, text: Option<&str>) {
        let update =
            serde_json::json!({"Url": url, "FetchTime": time, "Text": text, "Deleted": text.is_none()});
        self.post("/v1/documents", update.to_string()).send().unwrap().error_for_status().unwrap();
    }

    /// How `url` stands in `queue`.
    #[track_caller]
    pub fn standing(&self, url: &str, queue: &str) -> Value {
        json(self.get("/v1/documents/explain").query(&[("url", url)]), 200)["queues"][queue].take()
    }

    pub fn is_ready(&self) -> bool {
        self.get("/readyz").send().is_ok_and(|answer| answer.status() == 200)
    }

    pub fn stats(&self) -> Value {
        json(self.get("/v1/stats"), 200)
    }

    #[track_caller]
    pub fn await_jobs(&self, field: &str, count: u64) {
        eventually(&format!("{field} is {count}"), || {
            (self.stats()["queues"]["default"][field] == count).then_some(())
        });
    }

    /// Waits until no job is queued or running.
    pub fn await_idle(&self) {
        eventually("all jobs have ended", || {
            Some(self.stats()["queues"]["default"].take())
                .filter(|jobs| jobs["queued"] == 0 && jobs["running"] == 0)
        });
    }

    /// The result of the latest job for `url`.
    #[track_caller]
    pub fn latest_result(&self, url: &str) -> String {
        self.result(self.lookup("/v1/documents/job", url).json::<Value>().unwrap()["id"].as_str().unwrap())
    }
}
