//! A setting that is given takes effect, and one that would be ignored is named.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::support::daemon::Daemon;
use crate::support::load::echo_service;
use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{doc, jsonl, parse};

#[test]
fn kafka_properties_merge_by_key() {
    let sandbox = Sandbox::new();
    let check = |file: &str, variable: &str, flag: &str| {
        sandbox.write("toml", format!("[kafka]\n{file}"));
        let options =
            "--listen 127.0.0.1:0 --brokers 127.0.0.1:1 --input-topic a --output-topic b --config toml";
        let mut command = sandbox.command(&format!("check {options} --kafka {flag}"));
        Finished::of(command.env("DOCFOLD_KAFKA", variable)).stdout
    };
    // A property that is refused shows which layer has had the last word on it.
    let refused = "the Kafka property acks cannot be changed";
    assert!(check("acks = 1", "client.id=variable", "client.id=flag").contains(refused));
    assert!(check("client.id = 'file'", "acks=1", "client.id=flag").contains(refused));
    assert!(check("acks = 1", "acks=all", "no.such=flag").contains("no.such"));
    assert!(check("no.such = 'file'", "acks=1", "acks=all").contains("no.such"));
}

#[test]
fn a_place_that_a_higher_layer_names_beats_every_other_kind_of_place() {
    let mut daemon = Daemon::started("-- cat");
    let (web, sandbox) = (daemon.web(), Sandbox::new());
    sandbox.write("in", jsonl(&[doc("u", 1, "text")]));
    let run = |arguments: &str, variables: &[(&str, &str)]| {
        Finished::of(sandbox.command(arguments).envs(variables.to_vec()))
    };
    let server = [("DOCFOLD_SERVER", web.base.as_str())];
    run("import --data scratch in", &server).ok();
    assert_eq!(web.lookup("/v1/documents", "u").status(), 404);

    sandbox.write("toml", format!("server = '{}'\nbrokers = '127.0.0.1:1'\noutput-topic = 'out'", web.base));
    let kafka = [("DOCFOLD_BROKERS", "127.0.0.1:1"), ("DOCFOLD_OUTPUT_TOPIC", "out")];
    assert_eq!(parse(&run("export --data scratch", &kafka).ok()).len(), 1);
    assert_eq!(parse(&run("export --config toml", &[("DOCFOLD_DATA", "scratch")]).ok()).len(), 1);
    run("export --config toml --output-topic other --kafka acks=1", &[])
        .refused(1, "the Kafka property acks");

    let database = [("DOCFOLD_JOBS_DATABASE", "postgres://127.0.0.1:1/jobs")];
    run("export --jobs --data scratch", &database).refused(1, "holds no jobs database");
    run("export --jobs --jobs-database postgres://127.0.0.1:1/jobs", &server)
        .refused(1, "the jobs database failed");
    run("check --listen 127.0.0.1:0 -- cat", &[("DOCFOLD_PROCESSOR_URL", "http://127.0.0.1:1")]).ok();
}

#[test]
fn a_proxy_gets_no_call_to_this_machine() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    let variables = [("http_proxy", &*address), ("HTTP_PROXY", &address), ("no_proxy", ""), ("NO_PROXY", "")];
    let mut daemon = Daemon::new(&format!("--job-timeout 20s {}", echo_service()));
    daemon.start_with(&variables);
    daemon.sandbox.write("payload", "private");
    let server = daemon.web().base;
    let mut submit = daemon.sandbox.command(&format!("job submit payload --wait --server {server}"));
    assert_eq!(Finished::of(submit.envs(variables)).ok(), "private");
    proxy.set_nonblocking(true).unwrap();
    assert_eq!(proxy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_variable_that_nearly_names_a_setting_gets_a_warning_without_its_value() {
    let run = Finished::of(Sandbox::new().command("fold").env("DOCFOLD_TOKN", "hunter2"));
    assert!(
        run.stderr.contains("DOCFOLD_TOKN") && run.stderr.contains("did you mean DOCFOLD_TOKEN"),
        "{run:?}"
    );
    assert!(run.code == Some(0) && !run.stderr.contains("hunter2"));
}
