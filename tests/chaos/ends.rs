//! Follows the events through the faults, and checks them and the result topic against the jobs.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rdkafka::Message;
use serde_json::Value;

use crate::support::deployment::Deployment;
use crate::support::eventually;
use crate::support::load::Load;
use crate::support::web::Web;

/// A reader of one storage's events, which asks any of its nodes.
#[derive(Default)]
pub struct Follower {
    cursor: String,
    /// Each job's status, by its id.
    seen: HashMap<String, Value>,
}

impl Follower {
    pub fn follow(webs: &[Web], load: &Load) -> Self {
        let mut follower = Self::default();
        for web in webs.iter().cycle().take_while(|_| !load.stop.load(Relaxed)) {
            follower.step(web);
            std::thread::sleep(Duration::from_millis(100));
        }
        follower
    }

    /// Returns how many events it has got, if the node answered.
    fn step(&mut self, web: &Web) -> Option<usize> {
        let request = web.get("/v1/jobs/events").query(&[("cursor", &self.cursor)]);
        let answer = request.timeout(Duration::from_secs(3)).send().ok()?;
        assert_ne!(answer.status(), 409, "the cursor {} was refused", self.cursor);
        let page: Value = answer.error_for_status().ok()?.json().ok()?;
        let events = page["events"].as_array().unwrap();
        for event in events {
            let earlier = self.seen.insert(event["id"].as_str().unwrap().into(), event["status"].clone());
            assert_eq!(earlier, None, "{event} is a second end");
        }
        self.cursor = page["next"].as_str().unwrap().into();
        Some(events.len())
    }

    /// The events and `topic` both have the end of every job, and the topic has its result.
    pub fn assert_complete(mut self, web: &Web, deployment: &Deployment, topic: &str) {
        web.await_idle();
        // A page may yet be delivered again, so only the jobs that have ended by now are judged.
        let export = web.get("/v1/jobs/export").send().unwrap().text().unwrap();
        let jobs = export.lines().map(|line| line.parse::<Value>().unwrap());
        let jobs: Vec<Value> = jobs.filter(|job| !job["finished_at"].is_null()).collect();
        eventually("the events are read", || self.step(web).filter(|count| *count == 0));
        let records = eventually("the result topic has every end", || {
            let mut records = HashMap::new();
            for message in deployment.read(topic) {
                let record: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
                records.insert(record["id"].as_str().unwrap().to_owned(), record);
            }
            jobs.iter().all(|job| records.contains_key(job["id"].as_str().unwrap())).then_some(records)
        });
        for job in jobs {
            let id = job["id"].as_str().unwrap();
            assert_eq!((&self.seen[id], &records[id]["status"]), (&job["status"], &job["status"]));
            let has_result = records[id]["result"].is_string();
            assert!(job["status"] != "succeeded" || job["purged"] == true || has_result, "{}", records[id]);
        }
    }
}
