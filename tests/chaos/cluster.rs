//! Three instances on Kafka and PostgreSQL and one on sled alone, their faults, and their supervisor.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::index::{self, Mood};
use crate::support::daemon::Daemon;
use crate::support::deployment::Deployment;
use crate::support::index::Index;
use crate::support::kafka::Broker;
use crate::support::load::Load;
use crate::support::postgres::Postgres;
use crate::support::web::Web;
use crate::support::{eventually, free_ports};
use crate::watch::{GroupProgress, ReadyWatch};

/// The index of the instance on sled alone.
pub const SOLO: usize = 3;

/// Once all that docfold needs is well, the group must have caught up within this long. It covers a dead
/// instance's session, its transaction's timeout and the broker's round of aborts, on a busy machine.
const STALL: Duration = Duration::from_secs(60);
/// Past the session timeout, the transaction timeout, and the time in which Ready must fall.
const LONG_OUTAGE: Duration = Duration::from_secs(27);

/// Little memory and frequent checkpoints, so that the stores are written all the time.
const OPTIONS: &str = "--memory-budget 400KiB --threads 4 --max-crashes 1000";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillSolo,
    KillWhileStarting,
    /// A kill between two steps of a transaction, where one at random seldom lands.
    KillAtStep,
    Freeze,
    Terminate,
    WipeDocuments,
    /// A broker at random, which comes back at once or after its partitions have new leaders.
    KillBroker,
    KillGroupCoordinator,
    KillTransactionCoordinator,
    /// All three brokers, for longer than any timeout.
    KillCluster,
    RestartDatabase,
    /// Both indexes misbehave for a while.
    Afflict(Mood),
    /// A daemon runs for a while with less free disk than it needs.
    FillDisk,
    /// The daemon on sled loses its documents, and gets them from a new backup and from an old one.
    Restore,
    RetryOldJobs,
}

use Fault::*;

pub const FAULTS: [Fault; 22] = [
    Afflict(Mood::Slow),
    Afflict(Mood::Refuses),
    Afflict(Mood::Hangs),
    Afflict(Mood::Dies),
    FillDisk,
    Restore,
    RetryOldJobs,
    Kill,
    KillSolo,
    KillSolo,
    KillWhileStarting,
    KillAtStep,
    Freeze,
    Freeze,
    Terminate,
    WipeDocuments,
    KillBroker,
    KillGroupCoordinator,
    KillTransactionCoordinator,
    KillCluster,
    RestartDatabase,
    RestartDatabase,
];

/// That of the three instances, and that of the one on sled.
pub fn result_topics(deployment: &Deployment) -> [String; 2] {
    ["results", "solo-results"].map(|suffix| format!("{}-{suffix}", deployment.output))
}

pub struct Cluster {
    daemons: Vec<Daemon>,
    pub webs: Vec<Web>,
    /// The frozen daemons, with when each is to go on.
    frozen: Vec<(usize, Instant)>,
    /// The daemon that is to kill itself.
    doomed: Option<usize>,
    pub broker: Broker,
    postgres: Postgres,
    /// That of the three instances, and that of the one on sled.
    pub indexes: [Index; 2],
    group: Option<(String, GroupProgress)>,
    pub watch: Arc<ReadyWatch>,
    /// The longest that the group has taken to catch up after a fault of the brokers.
    pub slowest_recovery: Duration,
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            daemons: Vec::new(),
            webs: Vec::new(),
            frozen: Vec::new(),
            doomed: None,
            broker: Broker::cluster(&format!("chaos-{}", std::process::id()), ""),
            postgres: Postgres::new(),
            indexes: [(); 2].map(|()| Index::start()),
            group: None,
            watch: Arc::default(),
            slowest_recovery: Duration::ZERO,
        }
    }

    /// Starts new daemons, on a new database. Each instance is in a rack, and fetches from the broker there.
    /// All but the first are standbys too, so that both ways of taking a partition over are tried.
    pub fn deploy(&mut self, deployment: &Deployment) {
        let (database, ports) = (self.postgres.database().0, free_ports::<4>());
        let (results, brokers) = (result_topics(deployment), self.broker.address());
        results.iter().for_each(|topic| self.broker.create(topic, 3, &[]));
        self.indexes = [(); 2].map(|()| Index::start());
        let daemon = |(index, port)| {
            let own = format!(
                "--listen 127.0.0.1:{port} {OPTIONS} {} --processor-silence {}s --result-topic {}",
                self.indexes[usize::from(index == SOLO)].options(),
                index::SILENCE.as_secs(),
                results[usize::from(index == SOLO)]
            );
            let shared = format!(
                "--jobs-database {database} --job-lease 3s --checkpoint-interval 1s --kafka client.rack=rack-{index} \
                 --standby={}",
                index > 0
            );
            if index == SOLO {
                Daemon::new(&format!("--brokers {brokers} {own}"))
            } else {
                deployment.patient_instance(&format!("{shared} {own}"))
            }
        };
        self.daemons = ports.into_iter().enumerate().map(daemon).collect();
        self.group = Some((deployment.group(), GroupProgress::of(deployment)));
        self.webs = ports.map(|port| Web::new(format!("http://127.0.0.1:{port}"))).into();
        self.daemons.iter_mut().for_each(Daemon::start);
        self.heal();
    }

    pub fn inject(&mut self, fault: Fault, load: &Load, rng: &mut Rng) {
        let (any, instance) = (rng.usize(..=SOLO), rng.usize(..SOLO));
        let pause = |rng: &mut Rng, most| Duration::from_millis(rng.u64(..most));
        match fault {
            Kill => self.restart(instance),
            KillSolo => self.restart(SOLO),
            KillWhileStarting => {
                self.restart(any);
                std::thread::sleep(pause(rng, 100));
                self.restart(any);
            }
            KillAtStep => {
                let steps = ["staged", "produced", "offsets_sent", "committed", "stored", "checkpointing"];
                let step = rng.choice(steps).unwrap();
                let failpoint = format!("kafka::{step}={}*off->return(kill)", rng.u8(1..6));
                self.heal();
                self.daemons[instance].start_with(&[("FAILPOINTS", &failpoint)]);
                self.doomed = Some(instance);
                eventually("it reaches the step", || {
                    self.supervise();
                    self.doomed.is_none().then_some(())
                });
            }
            Freeze => {
                self.supervise();
                self.daemons[any].process().signal(Signal::STOP);
                self.frozen.push((any, Instant::now() + pause(rng, 14_000)));
            }
            Terminate => {
                self.heal();
                self.daemons[any].stop();
                self.restart(any);
            }
            WipeDocuments => {
                self.daemons[instance].kill();
                let _ = std::fs::remove_dir_all(self.daemons[instance].sandbox.path("data/documents"));
                self.restart(instance);
            }
            KillBroker | KillGroupCoordinator | KillTransactionCoordinator | KillCluster => {
                return self.strike_brokers(fault, instance, load, rng);
            }
            RestartDatabase => {
                self.postgres.crash();
                self.run_for(pause(rng, 2000));
                self.postgres.start();
            }
            Afflict(mood) => {
                self.indexes.iter().for_each(|index| index::afflict(index, mood, rng));
                self.run_for(Duration::from_secs(1));
            }
            FillDisk => {
                let usual = self.daemons[any].arguments.clone();
                self.daemons[any].arguments += " --min-free-disk 1000TiB";
                self.restart(any);
                self.run_for(pause(rng, 4000));
                self.daemons[any].arguments = usual;
                self.restart(any);
            }
            Restore => self.restore_solo(rng),
            RetryOldJobs => [0, SOLO].into_iter().for_each(|node| retry_old_jobs(&self.webs[node])),
        }
        // Some faults strike a cluster that is still recovering, and the others one that is at work.
        if rng.bool() {
            self.heal();
        }
        self.run_for(pause(rng, 1500));
    }

    fn restore_solo(&mut self, rng: &mut Rng) {
        let daemon = &mut self.daemons[SOLO];
        daemon.kill();
        daemon.sandbox.run("backup --data data -o new").ok();
        daemon.wipe("data/documents");
        let mut files = vec!["new"];
        files.extend(daemon.sandbox.path("old").exists().then_some("old"));
        rng.shuffle(&mut files);
        daemon.sandbox.run(&format!("restore --data data {}", files.join(" "))).ok();
        std::fs::rename(daemon.sandbox.path("new"), daemon.sandbox.path("old")).unwrap();
        self.restart(SOLO);
    }

    /// Half of these strike while nothing is sent, and the load returns only once the brokers are well.
    fn strike_brokers(&mut self, fault: Fault, instance: usize, load: &Load, rng: &mut Rng) {
        if fault == KillTransactionCoordinator {
            self.heal();
        }
        if rng.bool() {
            load.idle.store(true, Relaxed);
            self.run_for(Duration::from_secs(3));
        }
        match fault {
            KillGroupCoordinator => {
                let (group, _) = self.group.as_ref().unwrap();
                self.broker.kill_node(self.broker.coordinator("__consumer_offsets", group));
            }
            KillTransactionCoordinator => {
                let id = self.daemons[instance].logs("transactional_id=").replace('"', "");
                self.broker.kill_node(self.broker.coordinator("__transaction_state", &id));
            }
            KillCluster => self.broker.kill(),
            _ => self.broker.kill_node(rng.usize(..3)),
        }
        if fault == KillCluster {
            *self.watch.away_since.lock().unwrap() = Some(Instant::now());
            self.run_for(LONG_OUTAGE);
            *self.watch.away_since.lock().unwrap() = None;
        } else {
            self.run_for(Duration::from_millis(rng.u64(..12_000)));
        }
        self.mend_brokers();
        let well_since = Instant::now();
        if load.idle.swap(false, Relaxed) {
            self.run_for(Duration::from_secs(1));
        }
        self.heal();
        self.slowest_recovery = self.slowest_recovery.max(well_since.elapsed());
    }

    pub fn mend_brokers(&mut self) {
        self.broker.launch();
        let admin = self.broker.admin();
        eventually("the brokers are well", || {
            self.run_for(Duration::from_millis(250));
            self.broker.is_well(&admin).then_some(())
        });
    }

    fn restart(&mut self, index: usize) {
        assert!(!self.daemons[index].log().contains("panicked"));
        self.frozen.retain(|(frozen, _)| *frozen != index);
        self.doomed.take_if(|doomed| *doomed == index);
        self.daemons[index].start();
    }

    /// Only a start may fail by itself, since it needs the broker and the database.
    fn supervise(&mut self) {
        assert_eq!(*self.watch.verdict.lock().unwrap(), None);
        for (index, _) in self.frozen.extract_if(.., |(_, until)| *until <= Instant::now()) {
            self.daemons[index].process().signal(Signal::CONT);
        }
        for index in 0..self.daemons.len() {
            let daemon = &mut self.daemons[index];
            if daemon.process().has_ended() {
                let (code, log) = (daemon.process().exit_code(), daemon.log());
                let start_failed = code == Some(1) && index != SOLO && !log.contains("listening on");
                let killed = code.is_none() && self.doomed == Some(index);
                assert!(
                    killed || (start_failed && !log.contains("damaged")),
                    "daemon {index} ended with {code:?}"
                );
                self.restart(index);
            }
        }
    }

    fn run_for(&mut self, time: Duration) {
        let started = Instant::now();
        eventually("the pause is over", || {
            self.supervise();
            (started.elapsed() >= time).then_some(())
        });
    }

    /// Waits until every daemon is ready, and the group has folded all the input that there is by then.
    pub fn heal(&mut self) {
        eventually("none is frozen", || {
            self.supervise();
            self.frozen.is_empty().then_some(())
        });
        let (started, mut ends) = (Instant::now(), None);
        loop {
            self.run_for(Duration::from_millis(100));
            let (_, progress) = self.group.as_ref().unwrap();
            ends = ends.or_else(|| progress.ends());
            let ready: Vec<bool> = self.webs.iter().map(Web::is_ready).collect();
            if !ready.contains(&false) && ends.as_ref().is_some_and(|ends| progress.has_reached(ends)) {
                return;
            }
            assert!(started.elapsed() < STALL, "the group has stalled short of {ends:?}; ready: {ready:?}");
        }
    }

    pub fn stop(&mut self) {
        self.daemons.iter_mut().for_each(Daemon::stop);
        assert!(self.daemons.iter().all(|daemon| !daemon.log().contains("panicked")));
    }
}

/// Retries change jobs that have ended, whether or not their pages have moved on. A daemon may be away.
fn retry_old_jobs(web: &Web) {
    let patience = Duration::from_secs(3);
    for status in ["succeeded", "failed", "cancelled"] {
        let criteria =
            [("where", format!("status = {status}")), ("where", "key >= h".into()), ("limit", "200".into())];
        let listed = web.get("/v1/jobs").query(&criteria).timeout(patience).send();
        let Ok(page) = listed.and_then(|answer| answer.error_for_status()?.json::<serde_json::Value>())
        else {
            return;
        };
        for job in page["jobs"].as_array().unwrap().iter().step_by(10) {
            let route = format!("/v1/jobs/{}/retry", job["id"].as_str().unwrap());
            if web.post(&route, "").timeout(patience).send().is_err() {
                return;
            }
        }
    }
}
