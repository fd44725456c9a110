//! An operator who takes pages through their whole lives, and the judge of what that must leave.

use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::{Value, json};

use super::web::{Web, json};
use super::{PATIENCE, eventually};

const PREFIX: &str = "life:";
const UPDATE: &str = "/v1/documents/batch";
const REPLACE: &str = "/v1/documents/import?replace=true";
const PURGE: &str = "/v1/documents/purge";
pub const STAGES: usize = 11;

/// One page, and how far through the stages it has been taken.
pub struct Life {
    url: String,
    stages: usize,
    /// How often a repair or a purge was sent again. Each one that arrives starts a generation.
    repeats: usize,
}

pub fn is_of_a_life(output: &OwnedMessage) -> bool {
    output.key().is_some_and(|key| key.starts_with(PREFIX.as_bytes()))
}

/// Each stage's route, its body, and the output that it gives.
fn stages(url: &str) -> [(&'static str, Value, Option<Value>); STAGES] {
    let meta = json!({"title": "a title"});
    let update = |time: u64, text: &str| json!({"Url": url, "FetchTime": time, "PubDate": time / 10, "Text": text, "Meta": meta});
    let output = |change: &str, time: u64, first: u64, text: &str| {
        let mut output = update(time, text);
        (output["FirstFetchTime"], output["PubDate"]) = (first.into(), (first / 10).into());
        output["change"] = change.into();
        output
    };
    let deleted = |mut state: Value| {
        state["Deleted"] = true.into();
        state
    };
    let lifted = json!({"Url": url, "FetchTime": 45, "PubDate": 0, "Text": "", "FirstFetchTime": 45, "Deleted": true, "change": "unblocked"});
    let mut purged = lifted.clone();
    (purged["Blocked"], purged["change"]) = (true.into(), "deleted".into());
    let named = json!({"urls": [url]});
    [
        (UPDATE, update(20, "secret 1"), Some(output("new", 20, 20, "secret 1"))),
        (UPDATE, deleted(update(30, "not found")), Some(deleted(output("deleted", 30, 20, "")))),
        (UPDATE, update(10, "older"), Some(deleted(output("dates", 30, 10, "")))),
        (UPDATE, update(40, "secret 2"), Some(output("text", 40, 10, "secret 2"))),
        (UPDATE, update(41_000, "secret 3"), Some(output("text", 41_000, 10, "secret 3"))),
        (REPLACE, update(45, "secret 4"), Some(output("replaced", 45, 45, "secret 4"))),
        ("/v1/documents/reprocess", named.clone(), None),
        (PURGE, named, Some(purged)),
        (UPDATE, update(50, "dropped"), None),
        ("/v1/documents/unblock", json!({"prefix": url}), Some(lifted)),
        (UPDATE, update(60, "back"), Some(output("text", 60, 60, "back"))),
    ]
}

/// Takes one stage for each of `ticks`, at any of `webs`, and more if no life is whole by then. The lives
/// end at different stages.
///
/// Each request is repeated until it is acknowledged. None is given up while its daemon lives, since that
/// could carry it out after a later one. Some need every instance at once, so there is no deadline for as
/// long as `faults_go_on`.
pub fn lead(
    webs: &[Web],
    mut ticks: impl Iterator<Item = usize>,
    faults_go_on: impl Fn() -> bool,
) -> Vec<Life> {
    let (mut rng, mut lives) = (fastrand::Rng::with_seed(1), Vec::<Life>::new());
    while ticks.next().is_some() || lives.len() < 2 {
        let length = STAGES - lives.len().saturating_sub(1) % STAGES;
        if lives.last().is_none_or(|life| life.stages == length) {
            lives.push(Life { url: format!("{PREFIX}{:06}", lives.len()), stages: 0, repeats: 0 });
        }
        let life = lives.last_mut().unwrap();
        let (route, body, _) = &stages(&life.url)[life.stages];
        let mut calm_since = Instant::now();
        while let Err(problem) = send(&webs[rng.usize(..webs.len())], route, body) {
            life.repeats += usize::from([REPLACE, PURGE].contains(route));
            if faults_go_on() {
                calm_since = Instant::now();
            }
            assert!(calm_since.elapsed() < PATIENCE, "{route} is not acknowledged: {problem}");
            std::thread::sleep(Duration::from_millis(50));
        }
        life.stages += 1;
    }
    lives
}

fn send(web: &Web, route: &str, body: &Value) -> Result<(), String> {
    let response = web.post(route, body.to_string()).send().map_err(|error| error.to_string())?;
    let (status, answer) = (response.status(), response.text().map_err(|error| error.to_string())?);
    assert!(status.is_success() || [503, 408, 429].contains(&status.as_u16()), "{status}: {answer}");
    if status.is_success() && !answer.contains("\"error\"") { Ok(()) } else { Err(answer) }
}

fn without(mut state: Value, key: &str) -> Value {
    state.as_object_mut().unwrap().remove(key);
    state
}

impl Life {
    fn outputs(&self) -> Vec<Value> {
        stages(&self.url).into_iter().take(self.stages).filter_map(|(_, _, output)| output).collect()
    }

    /// Checks this page's outputs among `states`: each is there once, or at most as often as it was sent.
    pub fn assert_outputs(&self, states: &[Value]) {
        let found: Vec<Value> = states.iter().filter(|state| state["Url"] == *self.url).cloned().collect();
        let mut generation = 0;
        for state in &found {
            let overrules =
                state["change"] == "replaced" || state["change"] == "unblocked" || state["Blocked"] == true;
            generation += u64::from(overrules);
            assert_eq!(state["Generation"].as_u64().unwrap_or(0), generation, "{found:?}");
        }
        let mut found: Vec<Value> = found.into_iter().map(|state| without(state, "Generation")).collect();
        assert!(found.len() <= self.outputs().len() + self.repeats, "{found:?}");
        found.dedup_by(|next, state| {
            next == state && (state["change"] == "replaced" || state["Blocked"] == true)
        });
        assert_eq!(found, self.outputs());
    }

    /// Checks the page's last job, and that a purge has left no text in the earlier ones.
    fn assert_jobs(&self, web: &Web, state: &Value) {
        let last: Value = web.latest_result(&self.url).parse().unwrap();
        assert_eq!((&last["Text"], &last["Deleted"]), (&state["Text"], &state["Deleted"]), "{}", self.url);
        if !stages(&self.url)[..self.stages].iter().any(|(route, ..)| *route == PURGE) {
            return;
        }
        for job in json(web.get(&format!("/v1/jobs?where=key={}", self.url)), 200)["jobs"].as_array().unwrap()
        {
            for part in ["payload", "result"] {
                let content =
                    web.get(&format!("/v1/jobs/{}/{part}", job["id"].as_str().unwrap())).send().unwrap();
                assert!(!content.text().unwrap().contains("secret"), "{job}");
            }
        }
    }
}

/// Checks the pages as `web` exports them, and their jobs, whose processor must echo. All must be folded.
pub fn assert_final_states(lives: &[Life], web: &Web) {
    let exported = eventually("every instance answers", || {
        web.get(&format!("/v1/documents/export?prefix={PREFIX}"))
            .send()
            .ok()?
            .error_for_status()
            .ok()?
            .text()
            .ok()
    });
    assert_eq!(exported.lines().count(), lives.len());
    web.await_idle();
    for (life, line) in lives.iter().zip(exported.lines()) {
        let state = without(line.parse().unwrap(), "Generation");
        assert_eq!(state, without(life.outputs().pop().unwrap(), "change"));
        life.assert_jobs(web, &state);
    }
}
