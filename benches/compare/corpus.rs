//! Real updates as a workload, from the JSON Lines file that `DOCFOLD_TEST_CORPUS` names.

use std::collections::HashMap;

use docfold::Document;
use rdkafka::producer::Producer;

use crate::Plan;
use crate::support::PATIENCE;
use crate::support::updates::{self, Doc};
use crate::topics::{Outputs, producer, send};
use crate::workload::{CACHE_BYTES, Size, Workload};

/// The file is sent again under other Urls until this much has been sent, so that a JVM can warm up.
const BYTES: usize = 1800 << 20;

pub struct Corpus {
    updates: Vec<Doc>,
    numbers: HashMap<String, usize>,
    copies: usize,
}

impl Corpus {
    pub fn read(plan: &Plan) -> Option<Self> {
        std::env::var_os("DOCFOLD_TEST_CORPUS")?;
        let updates = updates::corpus();
        let mut numbers = HashMap::new();
        for update in &updates {
            let next = numbers.len();
            numbers.entry(update.url.clone()).or_insert(next);
        }
        let bytes: usize = updates.iter().map(|update| update.text.len()).sum();
        let copies = if plan.quick { 1 } else { BYTES.div_ceil(bytes) };
        Some(Self { updates, numbers, copies })
    }

    fn url(&self, doc: &Doc, copy: usize) -> String {
        format!("{}/{}", doc.url, copy * self.numbers.len() + self.numbers[&doc.url])
    }
}

impl Workload for Corpus {
    fn name(&self) -> &'static str {
        "corpus"
    }

    fn size(&self) -> Size {
        let [urls, updates] =
            [self.numbers.len(), self.updates.len()].map(|count| (count * self.copies) as u64);
        Size { urls, updates, cache_bytes: CACHE_BYTES }
    }

    fn load(&self, topic: &str) -> Outputs {
        let (producer, expected) = (producer(), updates::expected(&self.updates));
        let mut outputs = Outputs::default();
        for copy in 0..self.copies {
            for update in &self.updates {
                let document = Document::new(self.url(update, copy), update.fetch_time, &*update.text);
                send(&producer, topic, &document.with_pub_date(update.pub_date));
            }
            for output in expected.values().flatten() {
                let times = [output.pub_date, output.fetch_time, output.first_fetch_time];
                outputs.add(&self.url(output, copy), times, &output.text);
            }
        }
        producer.flush(PATIENCE).unwrap();
        outputs
    }
}
