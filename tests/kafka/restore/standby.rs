//! Taking over from an instance that has died.

use crate::support::daemon::Daemon;
use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::updates::generate;

/// Waits until `daemon` follows two partitions, and has all of them.
fn await_no_lag(daemon: &mut Daemon) {
    let web = daemon.web();
    eventually("the standby has caught up", || {
        let metrics = web.get("/metrics").send().unwrap().text().unwrap();
        let lags: Vec<_> = metrics.lines().filter(|line| line.contains("standby_lag{")).collect();
        (lags.len() == 2 && lags.iter().all(|line| line.ends_with(" 0.0"))).then_some(())
    });
}

#[test]
fn a_standby_takes_over_without_a_restore() {
    let mut deployment = Deployment::new(4);
    let updates = generate(1, 9000, 2000, 300);
    let mut owner = deployment.running("");
    deployment.send(Keys::Java, &updates[..3000]);
    deployment.drained();
    let mut standby = deployment.running("--standby --memory-budget 1MiB");
    deployment.send(Keys::Java, &updates[3000..6000]);
    deployment.drained();
    // The lag is measured against the end that was last surveyed, so one more survey has to pass.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    await_no_lag(&mut standby);
    let before = standby.log().len();

    owner.kill();
    deployment.send(Keys::Java, &updates[6000..]);
    deployment.assert_exact();
    let log = standby.log();
    assert!(log[before..].contains("restored 0 records"), "{}", &log[before..]);
}

#[test]
fn partitions_move_between_standbys_under_load() {
    let mut deployment = Deployment::new(4);
    let options = "--standby --memory-budget 1MiB --checkpoint-interval 200ms";
    let mut daemons = [(); 2].map(|()| deployment.running(options));
    for (round, updates) in generate(2, 16_000, 300, 300).chunks(4000).enumerate() {
        let daemon = &mut daemons[round % 2];
        deployment.send(Keys::Java, &updates[..2000]);
        if round < 2 {
            daemon.stop()
        } else {
            daemon.kill()
        }
        deployment.send(Keys::Java, &updates[2000..]);
        deployment.drained();
        daemon.start();
        daemon.logs("following as a standby");
    }
    deployment.assert_exact();
}

#[test]
fn a_dead_owners_open_transaction_is_ended_before_it_times_out() {
    let mut deployment = Deployment::new(1);
    let mut owner = deployment.instance("--kafka transaction.timeout.ms=900000");
    owner.start_with(&[("FAILPOINTS", "kafka::offsets_sent=1*off->return(kill)")]);
    owner.logs("folding");
    deployment.send(Keys::Java, &generate(3, 100, 20, 10));
    assert_eq!(owner.process().exit_code(), None);
    let mut successor = deployment.running("");
    successor.logs("ending the open transaction of a former owner");
    deployment.assert_exact();
}
