//! Throughput, memory and start-up on one workload.

use std::time::{Duration, Instant};

use docfold::Document;
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use crate::contender::{CEILING, Contender, STREAMS};
use crate::report::{Better, Report};
use crate::support::PATIENCE;
use crate::topics::{self, Input, Outputs, PARTITIONS};
use crate::workload::{HOT, Size, Workload};
use crate::{Plan, common};

const RATE: &str = "updates/s";
const RATE_PER_CPU: &str = "updates per CPU-second";
const MEMORY: &str = "peak MB";
const WARM_START: &str = "seconds for a warm start";
const RESTORE: &str = "seconds for a restore from an empty disk";

/// How far a contender had come at some moment.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    updates: u64,
    cpu_seconds: f64,
}

/// The broker is a JVM too, and the first contender is not to pay for its compiler.
pub fn warm_the_broker() {
    let (mut workload, input) = (HOT, Input::new());
    workload.size.updates /= 3;
    let outputs = workload.load(&input.0).count;
    let mut contender = Contender::new(CEILING, &input.0, 0);
    contender.start_ceiling(outputs, workload.size.updates);
    rates(&mut contender, workload.size.updates);
}

pub fn compare(plan: &Plan, workload: &impl Workload, report: &mut Report) {
    let (name, Size { urls, updates, cache_bytes }) = (workload.name(), workload.size());
    let measure = |what: &str| format!("{name}: {what}");
    let mut contenders = plan.contenders.to_vec();
    if name == "hot" {
        contenders.insert(0, CEILING);
    }
    let mut loaded = None;
    for who in contenders.repeat(plan.runs) {
        let (input, expected) = loaded.get_or_insert_with(|| {
            let input = Input::new();
            let expected = workload.load(&input.0);
            (input, expected)
        });
        // Nobody is to wait for the disk to take what was written before them.
        rustix::fs::sync();
        let mut contender = Contender::new(who, &input.0, cache_bytes);
        if who == CEILING {
            contender.start_ceiling(expected.count, updates);
        } else {
            contender.start();
        }
        let (per_second, per_cpu_second) = rates(&mut contender, updates);
        report.sample(&measure(RATE), who, per_second);
        report.sample(&measure(RATE_PER_CPU), who, per_cpu_second);
        report.sample(&measure(MEMORY), who, common::peak_mb(contender.pid()).unwrap() as f64);
        contender.stop();
        let found = Outputs::read(&contender.output, urls, who != CEILING);
        assert!(found == *expected || (who == CEILING && found.count == expected.count), "{who} is wrong");
        if name == "cold" {
            report.sample(&measure(WARM_START), who, seconds_to_output(&mut contender, input, u64::MAX - 1));
            std::fs::remove_dir_all(contender.sandbox.path("data")).unwrap();
            report.sample(&measure(RESTORE), who, seconds_to_output(&mut contender, input, u64::MAX));
            // Those have added to the input, so the next contender gets a fresh copy.
            loaded = None;
        }
    }
    report.compare(&measure(RATE), STREAMS, Better::Higher);
    report.compare(&measure(RATE), CEILING, Better::Higher);
    report.compare(&measure(RATE_PER_CPU), STREAMS, Better::Higher);
    for what in [MEMORY, WARM_START, RESTORE] {
        report.compare(&measure(what), STREAMS, Better::Lower);
    }
}

/// Updates for each second, and for each second of the contender's processor time.
///
/// They go by the group's committed offsets, and leave out the first third, in which a JVM warms up.
fn rates(contender: &mut Contender, updates: u64) -> (f64, f64) {
    let mut await_updates = |count: u64| loop {
        let updates = contender.committed();
        if updates >= count {
            return Reading {
                at: Instant::now(),
                updates,
                cpu_seconds: common::cpu_seconds(contender.pid()),
            };
        }
        std::thread::sleep(Duration::from_millis(50));
    };
    let warm = await_updates(updates / 3);
    let done = await_updates(updates);
    let folded = (done.updates - warm.updates) as f64;
    (folded / (done.at - warm.at).as_secs_f64(), folded / (done.cpu_seconds - warm.cpu_seconds))
}

/// From the start of the process until it has answered an update of a known Url in every partition.
fn seconds_to_output(contender: &mut Contender, input: &Input, time: u64) -> f64 {
    const UPDATES: u64 = 16;
    let (producer, consumer) = (topics::producer(), topics::reader(&contender.output, Offset::End));
    for _ in 0..PARTITIONS {
        consumer.poll(PATIENCE);
    }
    for number in 0..UPDATES {
        topics::send(&producer, &input.0, &Document::new(common::url(number), time, "probe"));
    }
    producer.flush(PATIENCE).unwrap();
    rustix::fs::sync();
    let started = Instant::now();
    contender.start();
    for message in
        std::iter::repeat_with(|| consumer.poll(PATIENCE).unwrap()).flatten().take(UPDATES as usize)
    {
        let output = topics::decoder().decode(message.payload().unwrap()).unwrap();
        assert!(output.first_fetch_time() < u64::MAX - 1, "it has forgotten its state");
    }
    let seconds = started.elapsed().as_secs_f64();
    contender.stop();
    seconds
}
