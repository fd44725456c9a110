//! What goes in and comes out: formats, headers, dead letters, and other clients.

use std::process::Command;

use docfold::codec::Format;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};

use crate::support::deployment::{Deployment, Keys, header};
use crate::support::kafka::SHARED;
use crate::support::process::{Finished, Running, Sandbox};
use crate::support::updates::{corpus, doc, generate};

fn headers(pairs: &[(&str, &str)]) -> OwnedHeaders {
    pairs.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
        headers.insert(Header { key, value: Some(*value) })
    })
}

#[test]
#[ignore = "needs DOCFOLD_TEST_CORPUS, a JSON Lines file of real updates"]
fn a_real_corpus_matches_the_rule_output_for_output() {
    let mut deployment = Deployment::new(4);
    let _daemons = [(); 2].map(|()| deployment.running(""));
    deployment.send(Keys::Java, &corpus());
    deployment.assert_exact();
}

#[test]
fn headers_say_what_changed_and_the_inputs_pass_through() {
    let mut deployment = Deployment::new(1);
    deployment.format = Format::Json;
    let _daemon = deployment.running("");
    for (time, text) in [(20, "a"), (30, "b"), (10, "x"), (40, "b")] {
        let sent = headers(&[("traceparent", &format!("trace {time}")), ("docfold-change", "forged")]);
        deployment.send_raw(Some(&deployment.encode(&doc("u", time, text))), sent);
    }
    let outputs = crate::support::eventually("all four are out", || {
        Some(deployment.read(&deployment.output)).filter(|all| all.len() == 4)
    });
    let seen = outputs.iter().map(|output| {
        ["docfold-change", "traceparent", "docfold-text-digest"].map(|key| header(output, key).unwrap())
    });
    let wanted = [("new", 20, "a"), ("text", 30, "b"), ("dates", 10, "b"), ("refetch", 40, "b")].map(
        |(change, time, text)| {
            [change.to_owned(), format!("trace {time}"), blake3::hash(text.as_bytes()).to_string()]
        },
    );
    assert_eq!(seen.collect::<Vec<_>>(), wanted);
}

#[test]
fn bad_and_oversized_records_become_dead_letters_and_touch_no_state() {
    let mut deployment = Deployment::new(1);
    let dead_letters = format!("{}-dead-letters", deployment.output);
    SHARED.create(&deployment.output, 1, &[("cleanup.policy", "compact"), ("max.message.bytes", "50000")]);
    SHARED.create(&dead_letters, 1, &[("max.message.bytes", "30000")]);
    let oversized = deployment.encode(&doc("u", 99, &generate(1, 1, 1, 100_000)[0].text));
    deployment.send_raw(Some(b"\xff not protobuf"), headers(&[("traceparent", "trace")]));
    deployment.send_raw(None, headers(&[]));
    deployment.send_raw(Some(&oversized), headers(&[]));
    deployment.send(Keys::Java, &[doc("u", 20, "fits"), doc("u", 10, "late")]);
    let mut daemon = deployment.running("");
    deployment.assert_exact();

    let letters = deployment.read(&dead_letters);
    assert_eq!(letters[0].payload(), Some(&b"\xff not protobuf"[..]));
    assert_eq!(header(&letters[0], "docfold-source"), Some(format!("{}/0/0", deployment.input)));
    assert_eq!(header(&letters[0], "traceparent").unwrap(), "trace");
    assert!(header(&letters[1], "docfold-reason").unwrap().contains("max.message.bytes"));
    assert_eq!(header(&letters[4], "docfold-part").unwrap(), "4/4");
    assert!(letters[1..].iter().flat_map(|letter| letter.payload().unwrap()).eq(&oversized));

    // A limit that falls while docfold runs is found out from the broker's refusal.
    SHARED.configure(&deployment.output, &[("cleanup.policy", "compact"), ("max.message.bytes", "5000")]);
    deployment
        .send_raw(Some(&deployment.encode(&doc("u", 98, &generate(1, 1, 1, 20_000)[0].text))), headers(&[]));
    deployment.send(Keys::Java, &[doc("u", 30, "fits too")]);
    deployment.assert_exact();
    daemon.stop();
    assert!(daemon.logs("stopped: ").ends_with("rejected 3, null 1"));
}

#[test]
fn every_compression_is_read_and_written() {
    let mut deployment = Deployment::new(1);
    for (seed, codec) in (0..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let mut daemon = deployment.running(&format!("--kafka compression.type={codec}"));
        let producer = deployment.producer(&[("compression.type", codec)]);
        deployment.send_with(
            &producer,
            Keys::Java,
            &[generate(seed, 50, 10, 100), generate(seed + 9, 1, 1, 2 << 20)].concat(),
        );
        deployment.assert_exact();
        daemon.stop();
    }
}

#[test]
fn javas_clients_write_the_input_and_read_the_output() {
    let (deployment, build) = (Deployment::new(7), Sandbox::new());
    let _daemon = deployment.running("");
    let classes = format!("{}/../lib/*:.", SHARED.directory.display());
    let tool = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(build.path(""));
        command
    };
    let [proto, source] = ["proto", "tests/kafka/java/Interop.java"]
        .map(|path| format!("{}/{path}", env!("CARGO_MANIFEST_DIR")));
    Finished::of(&mut tool("protoc", &["--java_out=.", "-I", &proto, "document.proto"])).ok();
    Finished::of(&mut tool(
        "javac",
        &["-encoding", "UTF-8", "-cp", &classes, "-d", ".", &source, "docfold/DocumentOuterClass.java"],
    ))
    .ok();
    let quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error";
    let arguments =
        [quiet, "-cp", &classes, "Interop", &SHARED.address(), &deployment.input, &deployment.output];
    assert_eq!(Running::start(&mut tool("java", &arguments)).exit_code(), Some(0));
}
