//! How one instance's work is spread over its threads. The busiest one bounds it on a machine of any size.

use std::collections::BTreeMap;

use crate::support::deployment::Deployment;
use crate::support::kafka::{Broker, SHARED};
use crate::topics::producer_for;
use crate::workload::Generated;
use crate::{Plan, common};

const PARTITIONS: i32 = 8;

/// librdkafka compresses on one thread for each broker, so their number matters.
pub fn measure(plan: &Plan, workload: &Generated) {
    measure_on(&SHARED, "one broker", plan, workload);
    measure_on(&Broker::cluster("threads", ""), "three brokers", plan, workload);
}

fn measure_on(broker: &Broker, setting: &str, plan: &Plan, workload: &Generated) {
    let mut busiest = BTreeMap::<String, Vec<f64>>::new();
    for run in 0..plan.runs {
        let deployment = Deployment::on(broker, &format!("threads{run}"), PARTITIONS);
        workload.send_to(producer_for(broker), &deployment.input);
        let budget = workload.size.cache_bytes;
        let mut daemon =
            deployment.patient_instance(&format!("--shards {PARTITIONS} --memory-budget {budget}"));
        daemon.start();
        daemon.logs("folding");
        deployment.drained();

        let (pid, mut shares) = (daemon.process().0.id(), BTreeMap::<String, f64>::new());
        for task in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            let task = task.unwrap().path();
            let Ok(name) = std::fs::read_to_string(task.join("comm")) else { continue };
            let share = 100.0 * common::cpu_seconds_of(&task) / common::cpu_seconds(pid);
            let largest = shares.entry(name.trim().to_owned()).or_default();
            *largest = largest.max(share);
        }
        for (name, share) in shares.into_iter().filter(|(_, share)| *share >= 2.0) {
            busiest.entry(name).or_default().push(share);
        }
    }
    for (name, mut shares) in busiest {
        shares.sort_by(f64::total_cmp);
        println!(
            "{} on {setting}: the busiest thread named {name} has {:.0}% of the CPU time",
            workload.name,
            shares[shares.len() / 2]
        );
    }
}
