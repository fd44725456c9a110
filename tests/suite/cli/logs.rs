//! What a log collector can rely on.

use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::web::Web;

/// Waits for the line whose message starts with `start`.
fn line(daemon: &mut Daemon, start: &str) -> Value {
    daemon.logs(start);
    let log = daemon.log();
    serde_json::from_str(log.lines().find(|line| line.contains(start)).unwrap()).unwrap()
}

#[test]
fn a_json_log_has_named_fields_and_a_span_around_each_attempt() {
    let mut daemon = Daemon::started("--log-format json --log docfold=debug -- false");
    let listening = line(&mut daemon, "listening on");
    let base = listening["message"].as_str().unwrap().trim_start_matches("listening on ");
    let id = Web::new(base.into()).submit("", "payload");

    let failure = line(&mut daemon, "a job has failed");
    assert_eq!(failure["job"], id);
    assert_eq!(failure["attempts"], 1);
    let returned = line(&mut daemon, "the processor has returned");
    assert_eq!(returned["span"]["name"], "attempt");
    assert_eq!(returned["span"]["job"], id);
}
