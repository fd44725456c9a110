//! How long a partition pauses when its owner is killed, and another instance has a standby of it.

use std::time::{Duration, Instant};

use docfold::Document;
use rdkafka::{Message, Offset};

use crate::Plan;
use crate::common::url;
use crate::contender::{Contender, STREAMS};
use crate::report::{Better, Report};
use crate::support::{PATIENCE, eventually};
use crate::topics::{self, Input, PARTITIONS};
use crate::workload::{Generated, Workload};

const MEASURE: &str = "cold: seconds of pause in a failover";
/// Updates come this often, so that the owner is likely to die with a transaction open.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
/// From the end of the load to the kill. The standbys catch up in this time.
const CALM: Duration = Duration::from_secs(15);
/// Above every fetch time of a workload.
const FIRST_PROBE: u64 = 1 << 40;

pub fn compare(plan: &Plan, workload: &Generated, report: &mut Report) {
    for who in plan.contenders.repeat(plan.runs) {
        let input = Input::new();
        let mut contender = Contender::new(who, &input.0, workload.size.cache_bytes);
        contender.start_with_standbys();
        eventually("the instances have shared the partitions", || contender.has_formed().then_some(()));
        workload.load(&input.0);
        eventually("all is folded", || (contender.committed() == workload.size.updates).then_some(()));
        report.sample(MEASURE, who, pause(&mut contender, &input, workload.size.urls).as_secs_f64());
    }
    report.compare(MEASURE, STREAMS, Better::Lower);
}

/// From the kill until each partition has answered an update that was sent after it.
fn pause(contender: &mut Contender, input: &Input, urls: u64) -> Duration {
    let (producer, consumer) = (topics::producer(), topics::reader(&contender.output, Offset::End));
    let started = Instant::now();
    let mut kill: Option<(Instant, u64)> = None;
    let mut answered = [false; PARTITIONS as usize];
    for time in FIRST_PROBE.. {
        if kill.is_none() && started.elapsed() > CALM {
            contender.processes.remove(0);
            kill = Some((Instant::now(), time));
        }
        topics::send(&producer, &input.0, &Document::new(url(time % urls), time, "probe"));
        std::thread::sleep(PROBE_INTERVAL);
        for message in std::iter::from_fn(|| consumer.poll(Duration::ZERO)).flatten() {
            let output = topics::decoder().decode(message.payload().unwrap()).unwrap();
            assert!(output.first_fetch_time() < FIRST_PROBE, "it has forgotten its state");
            answered[message.partition() as usize] |=
                kill.is_some_and(|(_, first)| output.fetch_time() >= first);
        }
        if !answered.contains(&false) {
            break;
        }
        assert!(started.elapsed() < PATIENCE, "nobody has taken over");
    }
    kill.unwrap().0.elapsed()
}
