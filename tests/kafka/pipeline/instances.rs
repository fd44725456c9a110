//! Several instances in one group.

use rustix::process::Signal;

use crate::support::deployment::{Deployment, Keys};
use crate::support::kafka::SHARED;
use crate::support::updates::generate;

#[test]
fn instances_join_and_leave_under_load_and_return_with_stale_directories() {
    let mut deployment = Deployment::new(6);
    let updates = generate(1, 27_000, 300, 300);
    let mut parts = updates.chunks(3000);
    let mut load = |deployment: &mut Deployment| deployment.send(Keys::Java, parts.next().unwrap());
    let mut daemons = [(); 3].map(|()| deployment.instance("--checkpoint-interval 200ms"));
    for daemon in &mut daemons {
        daemon.start();
        load(&mut deployment);
        daemon.logs("folding");
    }
    for (index, daemon) in daemons.iter_mut().enumerate() {
        load(&mut deployment);
        if index == 1 {
            daemon.kill()
        } else {
            daemon.stop()
        }
        deployment.drained();
        daemon.start();
        load(&mut deployment);
        daemon.logs("folding");
    }
    deployment.assert_exact();
    assert!(
        deployment.read(&format!("{}-routing", deployment.output)).is_empty(),
        "keyed input was forwarded"
    );
}

#[test]
fn an_instance_frozen_past_its_session_is_fenced() {
    let mut deployment = Deployment::new(4);
    let updates = generate(2, 12_000, 200, 300);
    let _survivor = deployment.running("");
    for (step, part) in ["staged", "produced", "offsets_sent"].iter().zip(updates.chunks(4000)) {
        let mut frozen = deployment.instance("");
        // An assignment's first transaction holds no input, so the freeze is put off to the second.
        let skipped = usize::from(*step != "staged");
        frozen.start_with(&[("FAILPOINTS", &format!("kafka::{step}={skipped}*off->1*return(freeze)"))]);
        frozen.logs("folding");
        deployment.send(Keys::Java, &part[..3000]);
        frozen.process().await_freeze();
        deployment.drained();
        frozen.process().signal(Signal::CONT);
        deployment.send(Keys::Java, &part[3000..]);
        deployment.assert_exact();
        frozen.stop();
    }
}

#[test]
fn any_keying_is_right_and_so_is_an_input_topic_that_grows() {
    let mut deployment = Deployment::new(4);
    let _daemons = [(); 2].map(|()| deployment.running("--checkpoint-interval 1s"));
    let updates = generate(3, 12_000, 200, 300);
    for (keys, part) in [Keys::None, Keys::Crc32].into_iter().zip(updates.chunks(3000)) {
        deployment.send(keys, part);
        deployment.assert_right();
    }
    SHARED.grow(&deployment.input, 8);
    deployment.send(Keys::Java, &updates[6000..]);
    deployment.assert_right();
    let routing = format!("{}-routing", deployment.output);
    crate::support::eventually("the routing topic is trimmed", || {
        deployment.read(&routing).is_empty().then_some(())
    });
}
