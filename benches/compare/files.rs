//! Files: `fold --final` beside DuckDB, and the store beside the build that `DOCFOLD_BASELINE` names.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::contender::DOCFOLD;
use crate::report::{Better, Report};
use crate::support::process::{Finished, Sandbox, docfold};
use crate::{Plan, common};

const DUCKDB: &str = "DuckDB";
const BASELINE: &str = "the baseline";
const QUERY: &str = "SET threads = 2; COPY (
    SELECT Url, arg_min(PubDate, FetchTime) AS PubDate, max(FetchTime) AS FetchTime, arg_max(Text, FetchTime) AS Text,
        min(FetchTime) AS FirstFetchTime
    FROM read_json('in', format = 'newline_delimited',
        columns = {Url: 'VARCHAR', PubDate: 'UBIGINT', FetchTime: 'UBIGINT', Text: 'VARCHAR'})
    GROUP BY Url ORDER BY Url
) TO 'theirs' (FORMAT json)";

/// Writes `updates` over `urls` to the file `in`. Every Url has one, and the rest are spread at random.
fn generate(sandbox: &Sandbox, updates: u64, urls: u64, text_bytes: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut numbers: Vec<u64> =
        (0..updates).map(|index| if index < urls { index } else { rng.u64(..urls) }).collect();
    rng.shuffle(&mut numbers);
    let mut file = BufWriter::new(File::create(sandbox.path("in")).unwrap());
    common::write_updates(&mut file, numbers.into_iter(), text_bytes);
}

/// Runs `command` in `sandbox`, with its standard output in the file `output`. It returns the seconds and the peak MB.
fn measure(sandbox: &Sandbox, command: &mut Command, output: &str) -> (f64, f64) {
    command.current_dir(sandbox.path("")).env("TMPDIR", sandbox.path("")).stderr(Stdio::null());
    command.stdout(File::create(sandbox.path(output)).unwrap());
    rustix::fs::sync();
    let (started, mut child, mut peak_mb) = (Instant::now(), command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak_mb = common::peak_mb(child.id()).unwrap_or(peak_mb);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{command:?}");
    (started.elapsed().as_secs_f64(), peak_mb as f64)
}

fn documents(file: &Path) -> impl Iterator<Item = Value> + use<> {
    BufReader::new(File::open(file).unwrap()).lines().map(|line| line.unwrap().parse().unwrap())
}

/// The two are independent, so each checks the other.
fn assert_alike(sandbox: &Sandbox, urls: Option<u64>) {
    let mut count = 0;
    let ours = documents(&sandbox.path("ours")).inspect(|_| count += 1);
    assert!(ours.eq(documents(&sandbox.path("theirs"))), "the outputs differ");
    assert!(count > 0 && urls.is_none_or(|urls| count == urls), "there are {count} documents");
}

fn beside_duckdb(plan: &Plan, name: &str, sandbox: &Sandbox, urls: Option<u64>, report: &mut Report) {
    let duckdb = Finished::of(&mut crate::peer(&["duckdb"])).ok();
    let [seconds, memory] = ["seconds", "peak MB"].map(|unit| format!("`fold --final` of {name}: {unit}"));
    for _ in 0..plan.runs {
        let ours = measure(sandbox, Command::new(docfold()).args(["fold", "--final", "in"]), "ours");
        let theirs = measure(sandbox, Command::new(duckdb.trim()).args(["-c", QUERY]), "log");
        assert_alike(sandbox, urls);
        for (who, (took, peak_mb)) in [(DOCFOLD, ours), (DUCKDB, theirs)] {
            report.sample(&seconds, who, took);
            report.sample(&memory, who, peak_mb);
        }
    }
    report.compare(&seconds, DUCKDB, Better::Lower);
    report.compare(&memory, DUCKDB, Better::Lower);
}

/// Runs `arguments` with both builds, each on a store of its own, and checks that they write the same.
fn beside_baseline(plan: &Plan, what: &str, sandbox: &Sandbox, arguments: &str, report: &mut Report) {
    let (what, baseline) = (format!("{what}: seconds"), std::env::var("DOCFOLD_BASELINE").ok());
    let builds = [(DOCFOLD, Some(docfold()), "ours"), (BASELINE, baseline.clone(), "theirs")];
    for run in 0..plan.runs {
        for (who, binary, name) in
            builds.iter().filter_map(|(who, binary, name)| Some((*who, binary.as_ref()?, name)))
        {
            let data = format!("{name}-data");
            let mut command = Command::new(binary);
            if arguments.starts_with("fold") {
                let _ = std::fs::remove_dir_all(sandbox.path(&data));
            } else if run == 0 {
                measure(sandbox, Command::new(binary).args(["import", "in", "--data", &data]), "log");
            }
            report.sample(
                &what,
                who,
                measure(sandbox, command.args(arguments.split(' ')).args(["--data", &data]), name).0,
            );
        }
        if baseline.is_some() {
            sandbox.shell("test -s ours && cmp ours theirs").ok();
        }
    }
    report.compare(&what, BASELINE, Better::Lower);
}

pub fn compare(plan: &Plan, report: &mut Report) {
    let scaled = |count: u64| if plan.quick { count / 10 } else { count };
    if let Some(corpus) = std::env::var_os("DOCFOLD_TEST_CORPUS") {
        let sandbox = Sandbox::new();
        std::fs::copy(corpus, sandbox.path("in")).unwrap();
        beside_duckdb(plan, "the corpus", &sandbox, None, report);
    }
    let sandbox = Sandbox::new();
    for (name, updates, urls, text_bytes) in
        [("2 KiB", 250_000, 100_000, 2048), ("256 B", 1_500_000, 1_000_000, 256)]
    {
        generate(&sandbox, scaled(updates), scaled(urls), text_bytes);
        beside_duckdb(plan, name, &sandbox, Some(scaled(urls)), report);
    }
    beside_baseline(plan, "`fold --data` of 256 B", &sandbox, "fold in", report);

    let (sandbox, urls) = (Sandbox::new(), scaled(5_000_000));
    generate(&sandbox, urls, urls, 256);
    beside_baseline(plan, &format!("`export` of {urls} documents"), &sandbox, "export", report);
}
