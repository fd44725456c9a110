//! Seeded faults on whole daemons under load: `just chaos [SEEDS [FAULTS]]`.
//!
//! A seed fixes the load and the order of the faults. Where each one lands is up to the machine.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod cluster;
mod ends;
mod index;
mod scenarios;
mod watch;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cluster::{Cluster, FAULTS, SOLO, result_topics};
use ends::Follower;
use support::deployment::{Deployment, Keys};
use support::lives;
use support::load::Load;

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.into())
}

#[test]
fn no_fault_loses_a_record_or_repeats_a_committed_output() {
    let (seeds, faults) =
        (setting("CHAOS_SEEDS", "1"), setting("CHAOS_FAULTS", &FAULTS.len().to_string()).parse().unwrap());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let (mut cluster, mut tally) = (Cluster::new(), BTreeMap::new());
    for seed in first.parse::<u64>().unwrap()..=last.parse().unwrap() {
        let mut deployment = Deployment::on(&cluster.broker, &format!("chaos{seed}"), 6);
        // Only keyed input has one right sequence of outputs. Unkeyed input tries the routing.
        let keys = if seed % 3 == 0 { Keys::None } else { Keys::Java };
        cluster.deploy(&deployment);
        let load = Load { pause: Duration::from_millis(150), ..Load::new(seed, 1000) };
        let (webs, watch) = (cluster.webs.clone(), cluster.watch.clone());
        let (posted, [shared_jobs, solo_jobs], [shared_lives, solo_lives], followers) =
            std::thread::scope(|scope| {
                scope.spawn(|| load.produce(&mut deployment, keys));
                scope.spawn(|| watch.run(&webs[..SOLO], &load));
                let posted = scope.spawn(|| load.post(&webs[SOLO]));
                let groups = [&webs[..SOLO], &webs[SOLO..]];
                let jobs = groups.map(|webs| scope.spawn(|| load.submit(webs)));
                let lives = groups
                    .map(|webs| scope.spawn(|| lives::lead(webs, load.ticks(), || !load.stop.load(Relaxed))));
                let followers = groups.map(|webs| scope.spawn(|| Follower::follow(webs, &load)));
                let stop = Stop(&load);
                let (mut rng, mut order) = (fastrand::Rng::with_seed(seed), Vec::new());
                for _ in 0..faults {
                    if order.is_empty() {
                        order = FAULTS.to_vec();
                        rng.shuffle(&mut order);
                    }
                    let fault = order.pop().unwrap();
                    let started = Instant::now();
                    cluster.inject(fault, &load, &mut rng);
                    println!("{fault:?} took {:.0?}", started.elapsed());
                    *tally.entry(fault).or_insert(0) += 1;
                }
                cluster.heal();
                cluster.indexes.iter().for_each(index::refuse_the_last_pages);
                std::thread::sleep(Duration::from_secs(1));
                drop(stop);
                (
                    posted.join().unwrap(),
                    jobs.map(|jobs| jobs.join().unwrap()),
                    lives.map(|lives| lives.join().unwrap()),
                    followers.map(|follower| follower.join().unwrap()),
                )
            });
        let pages = std::thread::scope(|scope| {
            let shared = scope.spawn(|| index::assert_in_step(&cluster.indexes[0], &webs[0]));
            index::assert_in_step(&cluster.indexes[1], &webs[SOLO]) + shared.join().unwrap()
        });
        let outputs = check::kafka(&deployment, keys);
        check::embedded(&posted, &webs[SOLO]);
        check::lives_on_kafka(&shared_lives, &deployment, &webs[0]);
        lives::assert_final_states(&solo_lives, &webs[SOLO]);
        check::jobs(&shared_jobs, &webs[0]);
        check::jobs(&solo_jobs, &webs[SOLO]);
        for ((follower, topic), node) in followers.into_iter().zip(result_topics(&deployment)).zip([0, SOLO])
        {
            follower.assert_complete(&webs[node], &deployment, &topic);
        }
        cluster.stop();
        let (updates, jobs) = (deployment.sent.len() + posted.len(), shared_jobs.len() + solo_jobs.len());
        let lives = shared_lives.len() + solo_lives.len();
        println!(
            "seed {seed} is right: {faults} faults, {updates} updates, {outputs} Kafka outputs, {jobs} jobs, {lives} lives, \
             {pages} indexed pages"
        );
    }
    println!("{} faults: {tally:?}", tally.values().sum::<u32>());
    println!("the slowest recovery from a fault of the brokers took {:.1?}", cluster.slowest_recovery);
}

/// Ends the load, even on a panic.
struct Stop<'a>(&'a Load);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}
