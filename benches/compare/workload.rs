//! The updates that every contender gets.

use docfold::Document;
use rdkafka::producer::{BaseProducer, Producer};

use crate::Plan;
use crate::common::{Prose, url};
use crate::support::PATIENCE;
use crate::topics::{Outputs, producer, send};

pub const CACHE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub struct Size {
    pub urls: u64,
    pub updates: u64,
    pub cache_bytes: u64,
}

pub trait Workload {
    fn name(&self) -> &'static str;

    fn size(&self) -> Size;

    /// Fills `topic`, and returns the outputs that the rule gives.
    fn load(&self, topic: &str) -> Outputs;
}

#[derive(Clone, Copy)]
pub struct Generated {
    pub name: &'static str,
    pub size: Size,
    pub text_bytes: usize,
    /// The share of newer versions that have the text of the one before.
    unchanged: f64,
}

const fn size(urls: u64, updates: u64) -> Size {
    Size { urls, updates, cache_bytes: CACHE_BYTES }
}

pub const HOT: Generated =
    Generated { name: "hot", size: size(10_000, 750_000), text_bytes: 2048, unchanged: 0.0 };
pub const COLD: Generated = Generated { name: "cold", size: size(330_000, 550_000), ..HOT };

pub const WORKLOADS: [Generated; 4] = [
    HOT,
    COLD,
    Generated { name: "small", size: size(5_000_000, 6_000_000), text_bytes: 256, ..HOT },
    Generated { name: "pages", size: size(3000, 100_000), text_bytes: 16_384, unchanged: 0.5 },
];

/// A Url's range of fetch times, and the seed of its text.
#[derive(Clone, Copy)]
struct Known {
    first: u64,
    latest: u64,
    text: u64,
}

impl Generated {
    pub fn scaled(self, plan: &Plan) -> Self {
        let by = match (plan.quick, self.name) {
            (false, _) => 1,
            (true, "small") => 10,
            (true, _) => 4,
        };
        let Size { urls, updates, cache_bytes } = self.size;
        Self {
            size: Size { urls: urls / by, updates: updates / by, cache_bytes: cache_bytes / by.min(4) },
            ..self
        }
    }
}

impl Workload for Generated {
    fn name(&self) -> &'static str {
        self.name
    }

    fn size(&self) -> Size {
        self.size
    }

    fn load(&self, topic: &str) -> Outputs {
        self.send_to(producer(), topic)
    }
}

impl Generated {
    /// First visits are spread evenly over the run. Of the others, a tenth are late and a tenth repeat the
    /// latest version.
    pub fn send_to(&self, producer: BaseProducer, topic: &str) -> Outputs {
        let Size { urls, updates, .. } = self.size;
        let prose = Prose::new();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut outputs = Outputs::default();
        let mut known: Vec<Known> = Vec::new();
        // A state that fits the cache is built first, so that the measured part only overwrites it.
        let building = if urls * 10 < updates { urls } else { updates };
        for index in 0..updates {
            let now = updates + index;
            let first_visit = (known.len() as u64) < ((index + 1) * urls / building).clamp(1, urls);
            if first_visit {
                known.push(Known { first: u64::MAX, latest: 0, text: now });
            }
            let number = if first_visit { known.len() - 1 } else { rng.usize(..known.len()) };
            let state = &mut known[number];
            let (time, text) = match if first_visit { 9 } else { rng.u8(..10) } {
                0 => (rng.u64(..state.latest), now),
                1 => (state.latest, state.text),
                _ => (now, if rng.f64() < self.unchanged { state.text } else { now }),
            };
            let url = url(number as u64);
            let update =
                Document::new(&*url, time, prose.text(text, self.text_bytes)).with_pub_date(time / 2);
            send(&producer, topic, &update);
            if time < state.first || time > state.latest {
                *state = Known {
                    first: state.first.min(time),
                    latest: state.latest.max(time),
                    text: if time > state.latest { text } else { state.text },
                };
                let times = [state.first / 2, state.latest, state.first];
                outputs.add(&url, times, prose.text(state.text, self.text_bytes));
            }
        }
        producer.flush(PATIENCE).unwrap();
        outputs
    }
}
