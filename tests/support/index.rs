//! A search index behind a service that answers in parallel, and that a test makes misbehave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::process::{Finished, Sandbox};
use super::service::service_with_bodies;
use super::web::Web;

/// What the service does with one page.
#[derive(Clone, Copy)]
pub enum Conduct {
    /// It applies the page after this long, whether or not the caller is still there.
    Apply(Duration),
    Refuse(u16),
    /// It hangs up without a word, and may have applied the page.
    Die {
        has_applied: bool,
    },
}

pub const AT_ONCE: Conduct = Conduct::Apply(Duration::ZERO);

type Rule = Box<dyn FnMut(&Value) -> Conduct + Send>;

struct State {
    /// The texts, by Url.
    pages: BTreeMap<String, String>,
    calls: Vec<Value>,
    rule: Rule,
}

#[derive(Clone)]
pub struct Index {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Index {
    /// Its result is the payload. A payload that is no page is answered at once.
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State {
            pages: BTreeMap::new(),
            calls: Vec::new(),
            rule: Box::new(|_| AT_ONCE),
        }));
        let served = state.clone();
        let url = service_with_bodies(move |request| {
            let Some(page) = request.body.parse::<Value>().ok().filter(|page| page["Url"].is_string()) else {
                return Some(("200".into(), request.body));
            };
            let conduct = served.lock().unwrap().receive(&page);
            match conduct {
                Conduct::Apply(delay) => std::thread::sleep(delay),
                Conduct::Refuse(status) => return Some((status.to_string(), "the index says no".into())),
                Conduct::Die { has_applied: false } => return None,
                Conduct::Die { has_applied: true } => {}
            }
            served.lock().unwrap().apply(&page);
            matches!(conduct, Conduct::Apply(_)).then(|| ("200".into(), request.body))
        });
        Self { url, state }
    }

    /// The options of a daemon that feeds it.
    pub fn options(&self) -> String {
        format!("--change-jobs text --processor-url {}", self.url)
    }

    pub fn behave(&self, rule: impl FnMut(&Value) -> Conduct + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    pub fn pages(&self) -> BTreeMap<String, String> {
        self.state.lock().unwrap().pages.clone()
    }

    /// Each page as `URL=TEXT`, with spaces between them.
    pub fn summary(&self) -> String {
        self.pages().iter().map(|(url, text)| format!("{url}={text}")).collect::<Vec<_>>().join(" ")
    }

    pub fn calls(&self) -> Vec<Value> {
        self.state.lock().unwrap().calls.clone()
    }

    /// Changes a record behind docfold's back, or with `None` removes it.
    pub fn tamper(&self, url: &str, text: Option<&str>) {
        self.state.lock().unwrap().apply(&json!({"Url": url, "Text": text, "Deleted": text.is_none()}));
    }

    /// Runs `doc verify` on what it holds now, in a shuffled order.
    pub fn verify(&self, web: &Web, options: &str) -> Finished {
        let line = |(url, text): (String, String)| {
            format!("{}\n", json!({"Url": url, "Digest": blake3::hash(text.as_bytes()).to_string()}))
        };
        let mut lines: Vec<String> = self.pages().into_iter().map(line).collect();
        fastrand::shuffle(&mut lines);
        let sandbox = Sandbox::new();
        sandbox.write("indexed", lines.concat());
        sandbox.run(&format!("doc verify indexed --server {} {options}", web.base))
    }
}

impl State {
    fn receive(&mut self, page: &Value) -> Conduct {
        self.calls.push(page.clone());
        (self.rule)(page)
    }

    fn apply(&mut self, page: &Value) {
        let url = page["Url"].as_str().unwrap().to_owned();
        match page["Text"].as_str().filter(|_| page["Deleted"] != true) {
            Some(text) => self.pages.insert(url, text.to_owned()),
            None => self.pages.remove(&url),
        };
    }
}
