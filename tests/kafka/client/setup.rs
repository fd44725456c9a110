//! `docfold check`, start-up, and secured connections.

use crate::support::deployment::{Deployment, Keys};
use crate::support::free_ports;
use crate::support::kafka::SHARED;
use crate::support::process::Sandbox;
use crate::support::updates::doc;

#[track_caller]
fn both_refuse(options: &str, message: &str) {
    std::thread::scope(|scope| {
        for command in ["check", "serve"] {
            scope.spawn(move || {
                let finished = Sandbox::new().run(&format!("{command} --listen 127.0.0.1:0 {options}"));
                assert!(
                    finished.code == Some(1)
                        && (finished.stdout.clone() + &finished.stderr).contains(message),
                    "{finished:?}"
                );
            });
        }
    });
}

#[test]
fn check_and_start_up_name_the_fix() {
    let deployment = Deployment::new(2);
    Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {}", deployment.options())).ok();
    assert_eq!(SHARED.partitions(&deployment.output), 0, "check created a topic");
    both_refuse(
        &format!("{} --input-topic typo", deployment.options()),
        "the input topic typo does not exist",
    );

    SHARED.create(&deployment.output, 2, &[("cleanup.policy", "compact,delete")]);
    both_refuse(&deployment.options(), "set cleanup.policy=compact");
    SHARED.configure(&deployment.output, &[("cleanup.policy", "compact")]);
    deployment.running("").stop();
    SHARED.grow(&deployment.output, 3);
    both_refuse(&deployment.options(), "has 3 partitions");
}

#[test]
fn an_unreachable_broker_is_named() {
    let [port] = free_ports();
    both_refuse(
        &format!("--brokers 127.0.0.1:{port} --input-topic a --output-topic b"),
        "Connection refused",
    );
}

#[test]
fn tls_and_scram_work_and_the_secret_stays_out_of_the_log() {
    let mut deployment = Deployment::new(1);
    let mut daemon = deployment.instance("");
    daemon.arguments =
        format!("{} --brokers {} --config toml --log trace", deployment.options(), SHARED.tls_address());
    let settings = |password: &str| {
        format!(
            "[kafka]\nsecurity.protocol = 'sasl_ssl'\n'ssl.ca.location' = '{}/ca.pem'\ndebug = 'conf,security'\n\
             sasl = {{ mechanism = 'SCRAM-SHA-256', username = 'docfold', password = '{password}' }}",
            SHARED.directory.display()
        )
    };
    daemon.sandbox.write("toml", settings("wrong-secret"));
    daemon.start();
    daemon.fails_with("SASL authentication error");
    assert!(!daemon.log().contains("wrong-secret"));

    daemon.sandbox.write("toml", settings("test-secret"));
    daemon.start();
    daemon.logs("folding");
    deployment.send(Keys::Java, &[doc("u", 1, "over TLS")]);
    deployment.assert_exact();
    assert!(!daemon.log().contains("test-secret"));
}
