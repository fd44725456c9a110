//! Judges the instances while the faults go on: whether they make progress, and whether Ready is true.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::Value;

use crate::support::deployment::Deployment;
use crate::support::load::Load;
use crate::support::web::Web;

/// An instance may call itself ready for this long while it gets nowhere. The watchdog takes 15 s.
const LONGEST_FALSE_READY: Duration = Duration::from_secs(25);
/// So many updates are sure to have reached every partition.
const UPDATES_FOR_ALL: usize = 1000;

/// Watches for an instance that says that it is ready, and is not.
#[derive(Default)]
pub struct ReadyWatch {
    /// Since when every broker has been down.
    pub away_since: Mutex<Option<Instant>>,
    pub verdict: Mutex<Option<String>>,
}

/// An instance that has been ready at every look, and has committed nothing between them.
struct Standstill {
    committed: Vec<Value>,
    produced_before: usize,
    input_waiting_since: Option<Instant>,
}

impl ReadyWatch {
    pub fn run(&self, webs: &[Web], load: &Load) {
        let mut standstills: Vec<Option<Standstill>> = webs.iter().map(|_| None).collect();
        while !load.stop.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(500));
            for (index, (web, standstill)) in webs.iter().zip(&mut standstills).enumerate() {
                if let Err(why) = self.look(web, standstill, load.produced.load(Relaxed)) {
                    self.verdict
                        .lock()
                        .unwrap()
                        .get_or_insert(format!("instance {index} is falsely ready: {why}"));
                }
            }
        }
    }

    fn look(&self, web: &Web, standstill: &mut Option<Standstill>, produced: usize) -> Result<(), &str> {
        let is_long =
            |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > LONGEST_FALSE_READY);
        let long_away = is_long(*self.away_since.lock().unwrap());
        let Some(committed) = commits_if_ready(web) else {
            *standstill = None;
            return Ok(());
        };
        if long_away {
            return Err("every broker is down");
        }
        standstill.take_if(|standstill| standstill.committed != committed || committed.is_empty());
        let standstill = standstill.get_or_insert(Standstill {
            committed,
            produced_before: produced,
            input_waiting_since: None,
        });
        if produced > standstill.produced_before + UPDATES_FOR_ALL {
            standstill.input_waiting_since.get_or_insert_with(Instant::now);
        }
        if is_long(standstill.input_waiting_since) { Err("its input is waiting") } else { Ok(()) }
    }
}

fn commits_if_ready(web: &Web) -> Option<Vec<Value>> {
    let stats: Value = web.get("/v1/stats").timeout(Duration::from_secs(1)).send().ok()?.json().ok()?;
    let partitions = stats["kafka"]["partitions"].as_array().filter(|_| stats["ready"] == true)?;
    Some(partitions.iter().map(|partition| partition["committed"].clone()).collect())
}

/// Asks the brokers, and not the instances, how far the group has come.
pub struct GroupProgress {
    consumer: BaseConsumer,
    input: String,
}

impl GroupProgress {
    const TIMEOUT: Duration = Duration::from_secs(2);

    pub fn of(deployment: &Deployment) -> Self {
        Self { consumer: deployment.consumer("read_uncommitted"), input: deployment.input.clone() }
    }

    /// Where each partition of the input ends now.
    pub fn ends(&self) -> Option<Vec<i64>> {
        let metadata = self.consumer.fetch_metadata(Some(&self.input), Self::TIMEOUT).ok()?;
        let count = Some(metadata.topics()[0].partitions().len() as i32).filter(|count| *count > 0)?;
        let end = |partition| self.consumer.fetch_watermarks(&self.input, partition, Self::TIMEOUT).ok();
        (0..count).map(|partition| Some(end(partition)?.1)).collect()
    }

    pub fn has_reached(&self, ends: &[i64]) -> bool {
        let partitions = Deployment::partitions(&self.consumer, &self.input);
        let Ok(committed) = self.consumer.committed_offsets(partitions, Self::TIMEOUT) else { return false };
        let reached = |partition: usize| {
            let element = committed.find_partition(&self.input, partition as i32);
            element
                .and_then(|element| element.offset().to_raw())
                .is_some_and(|offset| offset >= ends[partition])
        };
        (0..ends.len()).all(reached)
    }
}
