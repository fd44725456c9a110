//! Nodes that die or freeze, and a database that restarts.

use std::time::Duration;

use docfold::Error;
use docfold::jobs::Scheduler;
use rustix::process::Signal;

use crate::support::daemon::Daemon;
use crate::support::eventually;
use crate::support::jobs::{Gate, echo, succeeded};
use crate::support::postgres::{Database, POSTGRES, Postgres, execute};

/// A node whose result is its own name, once its file `go` exists.
fn node(database: &Database, name: &str) -> Daemon {
    let script = format!("touch started; until [ -e go ]; do sleep 0.02; done; printf {name}; touch done");
    let mut daemon =
        Daemon::with_script(&format!("--jobs-database {} --job-lease 2s --threads 1", database.0), &script);
    daemon.start();
    daemon
}

fn await_file(daemon: &Daemon, name: &str) {
    eventually(name, || daemon.sandbox.path(name).exists().then_some(()));
}

#[test]
fn a_killed_nodes_job_finishes_elsewhere() {
    let database = POSTGRES.database();
    let mut doomed = node(&database, "doomed");
    let id = doomed.web().submit("", "");
    await_file(&doomed, "started");
    let mut survivor = node(&database, "survivor");
    survivor.sandbox.write("go", "");
    let web = survivor.web();
    doomed.kill();
    assert_eq!((web.result(&id), &web.job(&id)["attempts"]), ("survivor".into(), &2.into()));
}

#[test]
fn a_node_frozen_past_its_lease_can_neither_overwrite_nor_forestall_a_result() {
    for successor_finishes_first in [true, false] {
        let database = POSTGRES.database();
        let mut frozen = node(&database, "frozen");
        let id = frozen.web().submit("", "");
        await_file(&frozen, "started");
        frozen.process().signal(Signal::STOP);
        frozen.process().await_freeze();
        frozen.sandbox.write("go", "");
        await_file(&frozen, "done");

        let mut successor = node(&database, "successor");
        await_file(&successor, "started");
        if successor_finishes_first {
            successor.sandbox.write("go", "");
            successor.web().finished(&id);
        }
        frozen.process().signal(Signal::CONT);
        frozen.stop();
        successor.sandbox.write("go", "");
        assert_eq!(successor.web().result(&id), "successor");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_restart_loses_no_job_and_no_result_in_hand() {
    let (mut server, mut gate) = (Postgres::new(), Gate::new());
    let database = server.database();
    let holder = Scheduler::new(gate.processor(), 1, database.with_lease(4).await).await.unwrap();
    let in_hand = holder.queue("in hand").await.unwrap();
    let call = gate.next().await;
    let other = Scheduler::new(echo, 4, database.with_lease(4).await).await.unwrap();
    let submitter = other.clone();
    let load = tokio::spawn(async move {
        let mut acknowledged = Vec::new();
        loop {
            match submitter.queue("load").await {
                Ok(id) => acknowledged.push(id),
                Err(error) => return (acknowledged, error),
            }
        }
    });
    while other.stats().await.unwrap().succeeded < 50 {}
    server.crash();
    let (acknowledged, error) = load.await.unwrap();
    assert!(
        matches!(&error, Error::Storage(message) if message.contains("the jobs database failed") && !message.contains("secret"))
    );
    drop(call);
    tokio::spawn(async move {
        loop {
            gate.next().await;
        }
    });
    tokio::time::sleep(Duration::from_secs(5)).await;

    server.start();
    for id in acknowledged {
        assert_eq!(other.wait(id).await, succeeded("load"));
    }
    assert_eq!(other.wait(in_hand).await, succeeded("in hand"));
    assert_eq!(other.job(in_hand).await.unwrap().unwrap().attempts, 1);
    assert_eq!(holder.wait(other.queue("after").await.unwrap()).await, succeeded("after"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_waits_for_a_standby_costs_a_node_no_job() {
    let (server, mut gate) = (Postgres::new(), Gate::new());
    let database = server.database();
    let scheduler = Scheduler::new(gate.processor(), 1, database.with_lease(3).await).await.unwrap();
    let id = scheduler.queue("held").await.unwrap();
    let call = gate.next().await;
    for (standby, seconds) in [("absent", 5), ("", 3), ("absent", 5), ("", 3)] {
        execute(&database.0, &format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'")).unwrap();
        execute(&database.0, "SELECT pg_reload_conf()").unwrap();
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    assert!(!call.context.is_cancelled());
    drop(call);
    assert_eq!(scheduler.wait(id).await, succeeded("held"));
    assert_eq!(scheduler.job(id).await.unwrap().unwrap().attempts, 1);
}

#[test]
fn a_node_with_a_shorter_retention_warns_and_expires_no_job_early() {
    let options = format!("--jobs-database {}", POSTGRES.database().0);
    let mut patient = Daemon::started(&format!("{options} -- cat"));
    let web = patient.web();
    let id = web.submit("", "kept");
    web.result(&id);
    let mut hasty = Daemon::started(&format!("{options} --retention 1ms -- cat"));
    hasty.logs("longer retention");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(web.result(&id), "kept");
}
