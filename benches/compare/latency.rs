//! The time from an update's sending until a `read_committed` consumer has its output.

use std::time::{Duration, Instant};

use docfold::Document;
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use crate::Plan;
use crate::common::{Prose, url};
use crate::contender::{Contender, STREAMS};
use crate::report::{Better, Report};
use crate::support::PATIENCE;
use crate::topics::{self, Input};
use crate::workload::Generated;

/// Updates a second. It is low enough for every contender, beside the sender and the reader.
const RATE: u64 = 5000;
const MEASURED_SECONDS: u64 = 8;
/// A contender whose median is above this has a backlog, and its figures would be that backlog's.
const FALLEN_BEHIND: Duration = Duration::from_secs(1);

pub fn compare(plan: &Plan, workload: &Generated, report: &mut Report) {
    let measure = |percentile| format!("hot: p{percentile} ms at {RATE} updates/s");
    for who in plan.contenders.repeat(plan.runs) {
        let input = Input::new();
        let mut contender = Contender::new(who, &input.0, workload.size.cache_bytes);
        contender.start();
        // Only a JVM needs to warm up, and to catch up with what came meanwhile.
        let warm_up_seconds = if who == STREAMS { 25 } else { 3 };
        let latencies = sorted_latencies(&contender, workload, &input, warm_up_seconds * RATE);
        assert!(latencies[latencies.len() / 2] < FALLEN_BEHIND, "{who} does not sustain the rate");
        for percentile in [50, 99] {
            let latency = latencies[latencies.len() * percentile / 100];
            report.sample(&measure(percentile), who, latency.as_secs_f64() * 1000.0);
        }
    }
    for percentile in [50, 99] {
        report.compare(&measure(percentile), STREAMS, Better::Lower);
    }
}

/// Each update is newer than the last, and is timed from when it was due, so that a sender that
/// falls behind hides nothing.
fn sorted_latencies(
    contender: &Contender,
    workload: &Generated,
    input: &Input,
    unmeasured: u64,
) -> Vec<Duration> {
    let total = unmeasured + MEASURED_SECONDS * RATE;
    let (consumer, decoder) = (topics::reader(&contender.output, Offset::Beginning), topics::decoder());
    let prose = Prose::new();
    let started = Instant::now();
    let due = move |index: u64| started + Duration::from_secs_f64(index as f64 / RATE as f64);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let producer = topics::producer();
            for index in 0..total {
                if due(index) > Instant::now() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                let text = prose.text(index, workload.text_bytes);
                topics::send(
                    &producer,
                    &input.0,
                    &Document::new(url(index % workload.size.urls), index, text),
                );
            }
            producer.flush(PATIENCE).unwrap();
        });
        let outputs =
            std::iter::repeat_with(|| consumer.poll(PATIENCE).unwrap()).flatten().take(total as usize);
        let indexes = outputs.map(|message| decoder.decode(message.payload().unwrap()).unwrap().fetch_time());
        let mut latencies: Vec<Duration> =
            indexes.filter(|index| *index >= unmeasured).map(|index| due(index).elapsed()).collect();
        assert_eq!(latencies.len() as u64, total - unmeasured);
        latencies.sort_unstable();
        latencies
    })
}
