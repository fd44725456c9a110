//! `fold`, `export` and `import` on files.

use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{Doc, by_url, doc, expected, finals, generate, jsonl, parse};

fn with_input(updates: &[Doc]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in", jsonl(updates));
    sandbox
}

#[test]
fn the_sample_folds_as_the_readme_shows() {
    let finished =
        Sandbox::new().run(concat!("fold ", env!("CARGO_MANIFEST_DIR"), "/examples/updates.jsonl"));
    assert_eq!(finished.stdout.lines().count(), 3);
    assert!(include_str!("../../../README.md").contains(&(finished.stdout + &finished.stderr)));
}

#[test]
fn outputs_follow_the_rule_at_any_budget() {
    let updates = generate(1, 9000, 200, 3000);
    let sandbox = with_input(&updates);
    for options in ["", "--memory-budget 1", "--memory-budget 1 --shards 5 --data state"] {
        assert!(
            by_url(parse(&sandbox.run(&format!("fold in {options}")).ok())) == expected(&updates),
            "{options}"
        );
    }
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 2, "temporary state is left behind");
}

#[test]
fn two_runs_that_share_data_append_what_one_would_write() {
    let updates = generate(2, 2000, 50, 100);
    let sandbox = with_input(&updates[..1200]);
    sandbox.write("more", jsonl(&updates[800..]));
    sandbox.run("fold in --data state -o out").ok();
    sandbox.run("fold more --data state -o out").ok();
    assert!(by_url(parse(&sandbox.read("out"))) == expected(&updates));
}

#[test]
fn final_writes_only_this_runs_urls_even_if_they_did_not_change() {
    let sandbox = with_input(&[doc("a", 20, "new"), doc("b", 20, "other")]);
    sandbox.run("fold in --data state").ok();
    sandbox.write("more", jsonl(&[doc("a", 20, "new"), doc("a", 20, "new")]));
    let written = parse(&sandbox.run("fold more --data state --final").ok());
    assert_eq!(written, [Doc { first_fetch_time: 20, ..doc("a", 20, "new") }]);
}

#[test]
fn an_export_imports_and_merges_with_what_is_stored() {
    let updates = generate(3, 2000, 600, 100);
    let sandbox = with_input(&updates[..1000]);
    sandbox.write("more", jsonl(&updates[1000..]));
    sandbox.run("fold in --data old").ok();
    sandbox.run("fold more --data new").ok();
    sandbox.run("export --data old --output-format protobuf -o backup").ok();
    sandbox.run("import --data new --format protobuf --keep-zero-first-fetch-time backup").ok();
    assert!(parse(&sandbox.run("export --data new").ok()) == finals(&expected(&updates)));
    sandbox.run("export --data typo").refused(1, "typo holds no documents");
}

#[test]
fn a_record_at_the_size_limit_still_imports_from_its_export() {
    let sandbox = Sandbox::new();
    sandbox.write("in", r#"{"Url":"u","FetchTime":1,"Text":"0123456789"}"#);
    sandbox.run("fold in --data old --max-record-size 45 -o backup").ok();
    sandbox.run("import backup --data new --max-record-size 45").ok();
    assert_eq!(sandbox.run("export --data new").ok(), sandbox.read("backup"));
}

#[test]
fn broken_lines_are_named_and_kept_and_the_rest_folds() {
    let sandbox = Sandbox::new();
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    let long = jsonl(&[doc("long", 1, &"x".repeat(200_000))]);
    let broken: [&[u8]; 6] = [
        b"{\"Url\":\"a\",\"Fe",
        b"\x1b[31m\xff",
        b"{\"Url\":\"a\"}",
        deep.as_bytes(),
        long.trim().as_bytes(),
        b"{\"Url\":\"a\",\"FetchTime\":99}",
    ];
    let good = jsonl(&[doc("a", 1, "x"), doc("a", 1, "y")]);
    sandbox.write(
        "in",
        [good.as_bytes(), &broken.join(&b'\n'), b"\n", jsonl(&[doc("b", 1, "")]).as_bytes()].concat(),
    );

    let finished = sandbox.run("fold in --rejects rejects --max-record-size 150KB --max-fetch-time 50");
    assert_eq!((finished.code, finished.stdout.lines().count()), (Some(3), 2));
    assert!(
        finished.stderr.ends_with("read 9, emitted 2, unchanged 0, conflicts 1, rejected 6\n"),
        "{}",
        finished.stderr
    );
    assert!(!finished.stderr.contains('\x1b'));
    let rejects: Vec<Value> = sandbox.read("rejects").lines().map(|line| line.parse().unwrap()).collect();
    let reasons = [
        "ends too early",
        "not a JSON object",
        "FetchTime is missing",
        "nesting",
        "max-record-size",
        "window",
    ];
    for (index, reason) in reasons.into_iter().enumerate() {
        assert_eq!(rejects[index]["line"], index + 3);
        assert!(rejects[index]["reason"].as_str().unwrap().contains(reason), "{}", rejects[index]);
        assert!(finished.stderr.contains(&format!("in, line {}: ", index + 3)));
    }
    assert_eq!(
        (&rejects[0]["original"], &rejects[1]["original_base64"]),
        (&"{\"Url\":\"a\",\"Fe".into(), &"G1szMW3/".into())
    );
}

#[test]
fn an_unknown_key_is_warned_of_once() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "{\"Url\":\"a\",\"FetchTime\":1,\"Text\":\"t\",\"Lang\":1}\n".repeat(3));
    assert_eq!(sandbox.run("fold in in").stderr.matches("Lang").count(), 1);
}

#[test]
fn an_unreadable_input_gets_one_message() {
    let sandbox = Sandbox::new();
    sandbox.write("csv", "Url,FetchTime,Text\n".to_owned() + &"https://example.com,1,text\n".repeat(5000));
    sandbox.run("fold csv").refused(1, r#"is not JSON objects in UTF-8: it starts "Url,FetchTime,Text""#);
    sandbox.run("fold missing").refused(1, "cannot read missing");

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(jsonl(&generate(4, 500, 500, 100)).as_bytes()).unwrap();
    sandbox.write("gz", &gzip.finish().unwrap()[..20_000]);
    sandbox.run("fold gz -o out").refused(1, "the gzip stream is truncated");
    assert!(parse(&sandbox.read("out")).len() > 50, "what came before the cut is folded");
}

#[tokio::test]
async fn an_unusable_data_directory_gets_one_message() {
    let sandbox = with_input(&[doc("a", 1, "")]);
    let holder = docfold::Documents::builder().open(sandbox.path("state")).await.unwrap();
    sandbox.run("fold in --data state").refused(1, "is locked");
    holder.close().await.unwrap();
    sandbox.write("state/documents/FORMAT", "docfold format 99\n");
    sandbox.run("fold in --data state").refused(1, "upgrade docfold");
}

#[test]
fn an_output_never_destroys_an_input() {
    let sandbox = with_input(&[doc("a", 1, "")]);
    std::fs::hard_link(sandbox.path("in"), sandbox.path("link")).unwrap();
    for arguments in
        ["fold in -o ./in", "fold in -o link --final", "fold in --rejects in", "fold in -o in --data state"]
    {
        sandbox.run(arguments).refused(2, "both an input and an output");
    }
    let redirected =
        Finished::of(sandbox.command("fold -o in").stdin(File::open(sandbox.path("in")).unwrap()));
    redirected.refused(2, "both an input and an output");
    sandbox.run("fold missing -o in").refused(1, "missing");
    assert_eq!(sandbox.read("in"), jsonl(&[doc("a", 1, "")]));
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let sandbox = with_input(&[doc("a", 1, ""), doc("b", 2, ""), doc("c", 3, ""), doc("d", 4, "")]);
    sandbox.write("toml", "max_fetch_time = 1");
    let emitted = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&format!("fold in --config toml {flags}"));
        Finished::of(command.envs(variables.to_vec())).stdout.lines().count()
    };
    let variable = [("DOCFOLD_MAX_FETCH_TIME", "2")];
    assert_eq!(
        [emitted("", &[]), emitted("", &variable), emitted("--max-fetch-time 3", &variable)],
        [1, 2, 3]
    );

    sandbox.write("toml", "memory_budgit = 1");
    sandbox.run("fold in --config toml").refused(2, "unknown key `memory_budgit`");
    sandbox.write("toml", "memory-budget = 'lots'");
    sandbox.run("fold in --config toml").refused(2, "`memory-budget`: give a size");
}
