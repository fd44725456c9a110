//! Input of other shapes, schema-registry framing, and what `check` says of the input.

use docfold::codec::Format;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};

use serde_json::{Value, json};

use crate::support::deployment::{Deployment, Keys, header};
use crate::support::eventually;
use crate::support::process::Sandbox;
use crate::support::updates::doc;
use crate::support::web::json;

#[test]
fn framed_outputs_lose_the_inputs_schema_header_and_are_restored_from() {
    for (format, framing) in
        [(Format::Json, &b"\0\0\0\x01\x02{"[..]), (Format::Protobuf, b"\0\0\0\x01\x02\0\x0a")]
    {
        let mut deployment = Deployment::new(1);
        deployment.format = format;
        let mut daemon = deployment.running("--output-schema-id 258");
        let mut headers = OwnedHeaders::new();
        for key in ["__value_schema_id", "__key_schema_id", "crawl"] {
            headers = headers.insert(Header { key, value: Some("7") });
        }
        deployment.send_raw(Some(&deployment.encode(&doc("u", 20, "newer"))), headers);
        deployment.drained();
        let output = &deployment.read(&deployment.output)[0];
        assert!(output.payload().unwrap().starts_with(framing));
        let kept = ["__value_schema_id", "__key_schema_id", "crawl"].map(|key| header(output, key).is_some());
        assert_eq!(kept, [false, false, true]);

        daemon.stop();
        daemon.wipe("data");
        daemon.start();
        deployment.send(Keys::Java, &[doc("u", 10, "older")]);
        deployment.drained();
        let last = deployment.outputs()["u"].last().cloned().unwrap();
        assert_eq!((last.text.as_str(), last.first_fetch_time), ("newer", 10));
    }
}

#[test]
fn wrapped_records_fold_on_two_instances_beside_updates_over_http() {
    let mut deployment = Deployment::new(4);
    deployment.format = Format::Json;
    let flags = "--field Url=after.url,FetchTime=ts_ms,Text=after.body --missing-text skip";
    let mut daemons = [(); 2].map(|()| deployment.running(flags));
    for page in 0..8 {
        for (time, body) in [(1, r#""words""#), (2, "null")] {
            let record = format!(r#"{{"ts_ms":{time},"after":{{"url":"{page}","body":{body}}}}}"#);
            deployment.send_raw(Some(record.as_bytes()), OwnedHeaders::new());
        }
    }
    let web = daemons[0].web();
    json(web.post("/v1/documents", r#"{"ts_ms":3,"after":{"url":"0","body":""}}"#), 202);
    assert_eq!(json(web.post("/v1/documents", r#"{"ts_ms":3,"after":{"url":"1"}}"#), 202)["skipped"], true);
    deployment.drained();
    let texts: Vec<String> =
        deployment.outputs().values().map(|all| all.last().unwrap().text.clone()).collect();
    assert_eq!(texts, [vec![""], vec!["words"; 7]].concat());
}

#[test]
fn in_protobuf_an_empty_text_over_http_is_not_a_missing_one_and_an_unknown_field_is_named_once() {
    let deployment = Deployment::new(1);
    let mut daemon = deployment.running("--missing-text skip");
    for update in [doc("skipped", 1, "words"), doc("emptied", 1, "words"), doc("skipped", 2, "")] {
        let with_field_9 = [&deployment.encode(&update)[..], b"\x4a\x01x"].concat();
        deployment.send_raw(Some(&with_field_9), OwnedHeaders::new());
    }
    json(daemon.web().post("/v1/documents", r#"{"Url":"emptied","FetchTime":2,"Text":""}"#), 202);
    deployment.drained();
    let outputs = deployment.outputs();
    assert_eq!((outputs["skipped"].len(), outputs["emptied"].len()), (1, 2));
    assert_eq!(daemon.log().matches("unknown protobuf field 9").count(), 1);
}

#[test]
fn check_tries_the_newest_input_and_names_the_right_format() {
    for (written, given, name) in
        [(Format::Json, Format::Protobuf, "json"), (Format::Protobuf, Format::Json, "protobuf")]
    {
        let mut deployment = Deployment::new(2);
        let check = |deployment: &Deployment| {
            Sandbox::new().run(&format!("check --listen 127.0.0.1:0 {}", deployment.options()))
        };
        deployment.format = written;
        deployment.send(Keys::Java, &[doc("a", 1, "text"), doc("b", 1, "text")]);
        assert!(check(&deployment).ok().contains("can be read (2 tried)"));
        deployment.format = given;
        let wrong = check(&deployment);
        assert!(
            wrong.code == Some(1) && wrong.stdout.contains(&format!("give --kafka-format {name}")),
            "{wrong:?}"
        );
        deployment.format = written;
        deployment.send_raw(Some(b"\xff"), OwnedHeaders::new());
        assert!(check(&deployment).ok().contains("WARN 1 of 3 recent records"));
    }
}

#[test]
fn envelopes_statuses_and_missing_times_are_read_on_two_instances_and_a_sweep_covers_both() {
    let mut deployment = Deployment::new(4);
    deployment.format = Format::Json;
    let flags = "--records data --fetch-time now --time-unit ms --missing-text empty";
    let mut daemons = [(); 2].map(|()| deployment.running(flags));
    let web = daemons[0].web();
    let mut first: Vec<_> =
        (0..8).map(|page| json!({"Url": page.to_string(), "FetchTime": 1, "Text": "t"})).collect();
    first.push(json!({"Text": "no Url"}));
    deployment.send_raw(Some(json!({"data": first}).to_string().as_bytes()), OwnedHeaders::new());
    deployment.drained();
    let letters = deployment.read(&format!("{}-dead-letters", deployment.output));
    assert!(letters.len() == 1 && letters[0].payload() == Some(br#"{"Text":"no Url"}"#));

    for record in
        [json!({"Url": "0", "status": 404}), json!({"data": [{"Url": "1", "status": 503, "Text": "Oops"}]})]
    {
        deployment.send_raw(Some(record.to_string().as_bytes()), OwnedHeaders::new());
    }
    json(web.post("/v1/documents", r#"{"Url":"2","status":304}"#), 202);
    let sweep = json!({"prefix": "", "not_seen_since": 2, "max_share": 0.8}).to_string();
    let swept = eventually("both instances answer", || {
        web.post("/v1/documents/sweep", sweep.clone())
            .send()
            .ok()?
            .error_for_status()
            .ok()?
            .json::<Value>()
            .ok()
    });
    assert_eq!(swept, json!({"matched": 5, "live": 7, "over_max_share": false}));
    let live = web.run("export").ok();
    let live: Vec<&str> = live.lines().filter(|line| !line.contains("Deleted")).collect();
    assert!(
        live.len() == 2
            && live.iter().all(|line| line.contains(r#""Text":"t""#) && line.contains("LastSeen"))
    );
}

#[test]
fn in_protobuf_a_status_is_read_from_its_field_and_counted() {
    let deployment = Deployment::new(1);
    let mut daemon = deployment.running("--field Status=6");
    for (update, status) in [(doc("u", 1, "words"), b"\x30\xc8\x01"), (doc("u", 2, "Oops"), b"\x30\xf7\x03")]
    {
        deployment.send_raw(Some(&[&deployment.encode(&update)[..], status].concat()), OwnedHeaders::new());
    }
    let web = daemon.web();
    json(web.post("/v1/documents", r#"{"Url":"u","FetchTime":3}"#), 202);
    deployment.drained();
    let last = deployment.states().pop().unwrap();
    assert_eq!((&last["Text"], &last["LastSeen"]), (&json!("words"), &json!(3)));
    assert_eq!(web.stats()["documents"]["statuses"], json!({"5xx": 1}));
}
