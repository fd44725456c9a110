//! Steady clients that outlast any outage, and remember what was acknowledged to them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use actix_web::{App, HttpServer, web};
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use super::deployment::{Deployment, Keys};
use super::eventually;
use super::updates::{Doc, jsonl, stream};
use super::web::Web;

const BATCH: usize = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A job that was acknowledged, with its final state if that was seen.
pub struct Receipt {
    pub id: String,
    pub payload: String,
    pub finished: Option<Value>,
}

pub struct Load {
    pub seed: u64,
    pub urls: u64,
    pub stop: AtomicBool,
    /// While this is set, the clients send nothing.
    pub idle: AtomicBool,
    /// The updates that Kafka has acknowledged.
    pub produced: AtomicUsize,
    /// Between two requests of one client.
    pub pause: Duration,
}

/// The answer, unless the daemon is away, frozen, full or not serving.
fn answer(request: RequestBuilder) -> Option<String> {
    let response = request.timeout(Duration::from_secs(3)).send().ok()?;
    let (status, body) = (response.status(), response.text().ok()?);
    // A freeze can use up the time that the daemon allows for a request.
    assert!(status.is_success() || [503, 408, 429].contains(&status.as_u16()), "{status}: {body}");
    status.is_success().then_some(body)
}

impl Load {
    pub fn new(seed: u64, urls: u64) -> Self {
        Self { seed, urls, stop: false.into(), idle: false.into(), produced: 0.into(), pause: PAUSE }
    }

    pub fn ticks(&self) -> impl Iterator<Item = usize> {
        let ticks =
            (0..).inspect(|_| std::thread::sleep(self.pause)).take_while(|_| !self.stop.load(Relaxed));
        ticks.filter(|_| !self.idle.load(Relaxed))
    }

    fn batches(&self) -> impl Iterator<Item = Vec<Doc>> {
        let mut updates = stream(self.seed, self.urls, 1000);
        self.ticks().map(move |_| updates.by_ref().take(BATCH).collect())
    }

    pub fn produce(&self, deployment: &mut Deployment, keys: Keys) {
        let producer = deployment.producer(&[]);
        for batch in self.batches() {
            deployment.send_with(&producer, keys, &batch);
            self.produced.fetch_add(batch.len(), Relaxed);
        }
    }

    /// Posts each batch until it is acknowledged, and returns them all.
    pub fn post(&self, web: &Web) -> Vec<Doc> {
        let send = |batch: &Vec<Doc>| {
            let request = || web.post("/v1/documents/batch", jsonl(batch));
            eventually("a batch is taken", || answer(request()).filter(|lines| !lines.contains("\"error\"")));
        };
        self.batches().inspect(send).flatten().collect()
    }

    /// Submits jobs of several sizes to any of `webs`, and cancels or looks at some of them.
    pub fn submit(&self, webs: &[Web]) -> Vec<Receipt> {
        let (mut rng, mut receipts) = (fastrand::Rng::with_seed(self.seed), Vec::new());
        let parse = |body: String| serde_json::from_str::<Value>(&body).unwrap();
        for number in self.ticks() {
            let bytes = rng.choice([10, 10, 10, 3000, 30_000]).unwrap();
            let payload: String = std::iter::repeat_with(|| rng.alphanumeric()).take(bytes).collect();
            let mut web = || &webs[rng.usize(..webs.len())];
            let accepted = parse(eventually("a job is taken", || {
                answer(web().post("/v1/jobs?label=by=load", &*payload).header("idempotency-key", number))
            }));
            let id = accepted["id"].as_str().unwrap().to_owned();
            let look = match number % 10 {
                0 => Some(web().post(&format!("/v1/jobs/{id}/cancel"), "")),
                1..4 => Some(web().get(&format!("/v1/jobs/{id}?wait=0.1"))),
                _ => None,
            };
            let finished = look.and_then(answer).map(parse).filter(|job| !job["finished_at"].is_null());
            receipts.push(Receipt { id, payload, finished });
        }
        receipts
    }
}

/// Starts a processor that answers with the payload after 10 ms, and returns the option that names it.
/// A command for each job would take the cores that the daemons need.
pub fn echo_service() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let option = format!("--processor-url http://{}", listener.local_addr().unwrap());
    let echo = async |payload: web::Bytes| {
        tokio::time::sleep(Duration::from_millis(10)).await;
        payload
    };
    std::thread::spawn(move || {
        let server = HttpServer::new(move || App::new().default_service(web::to(echo))).workers(1);
        actix_rt::System::new().block_on(server.disable_signals().listen(listener).unwrap().run())
    });
    option
}
