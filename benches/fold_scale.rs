//! Shows that `fold` and `export` take memory by the budget, and time and disk in step with the documents.
//!
//! `cargo bench --bench fold_scale [-- [URLS] [PART...]]`; the parts are growth, memory and disk.

mod common;

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use common::write_updates;

const PARTS: [&str; 3] = ["growth", "memory", "disk"];

struct Measured {
    seconds: f64,
    peak_mb: u64,
    peak_disk_mb: u64,
}

/// Runs docfold on what `feed` writes, and checks that it writes `outputs` lines.
fn measure(
    directory: &Path,
    arguments: &str,
    outputs: u64,
    feed: impl FnOnce(&mut dyn Write) + Send,
) -> Measured {
    rustix::fs::sync();
    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_docfold"));
    command.args(arguments.split(' ')).current_dir(directory).stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = BufWriter::with_capacity(1 << 16, child.stdin.take().unwrap());
    let mut output = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
    let (mut lines, mut peak_mb, mut peak_disk_mb) = (0, 0, 0);
    std::thread::scope(|scope| {
        scope.spawn(move || feed(&mut input));
        while output.skip_until(b'\n').unwrap() > 0 {
            lines += 1;
            if lines % (outputs / 200) == 0 {
                peak_mb = common::peak_mb(child.id()).unwrap_or(peak_mb);
                peak_disk_mb = peak_disk_mb.max(common::disk_mb(directory));
            }
        }
    });
    assert!(child.wait().unwrap().success());
    assert_eq!(lines, outputs);
    Measured { seconds: started.elapsed().as_secs_f64(), peak_mb, peak_disk_mb }
}

fn growth(large: u64) {
    println!("| Command | Urls | Seconds | Peak MB |\n|---|--:|--:|--:|");
    let seconds = [large / 10, large].map(|urls| {
        let directory = tempfile::tempdir().unwrap();
        write_updates(&mut BufWriter::new(File::create(directory.path().join("in")).unwrap()), 0..urls, 256);
        ["fold in --data state", "export --data state", "fold in --final"].map(|arguments| {
            let Measured { seconds, peak_mb, .. } = measure(directory.path(), arguments, urls, |_| {});
            println!("| `{arguments}` | {urls} | {seconds:.1} | {peak_mb} |");
            seconds
        })
    });
    let [fold, export, last] = [0, 1, 2].map(|index| seconds[1][index] / seconds[0][index]);
    println!("\nTen times the input took: fold {fold:.1}x, export {export:.1}x, --final {last:.1}x");
}

fn memory(urls: u64) {
    let directory = tempfile::tempdir().unwrap();
    let Measured { seconds, peak_mb, .. } =
        measure(directory.path(), "fold --data state", urls, |input| write_updates(input, 0..urls, 256));
    println!("{urls} Urls took {seconds:.0} s, and {peak_mb} MB of memory at most");
}

/// Overwrites a state of five times the budget 50 times, in no order.
fn disk() {
    const TEXT_BYTES: usize = 2048;
    const URLS: u64 = 5 * (16 << 20) / TEXT_BYTES as u64;
    const UPDATES: u64 = 51 * URLS;
    let directory = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let numbers = (0..UPDATES).map(move |index| if index < URLS { index } else { rng.u64(..URLS) });
    let measured = measure(directory.path(), "fold --data state --memory-budget 16MiB", UPDATES, |input| {
        write_updates(input, numbers, TEXT_BYTES)
    });
    let live_mb = URLS * TEXT_BYTES as u64 / 1_000_000;
    let (peak_mb, end_mb) = (measured.peak_disk_mb, common::disk_mb(directory.path()));
    println!("{live_mb} MB of live text took {peak_mb} MB of disk at most, and {end_mb} MB at the end");
}

fn main() {
    let given = |word: &str| std::env::args().any(|argument| argument == word);
    let wanted = |part: &str| given(part) || !PARTS.into_iter().any(given);
    let urls = common::size_argument().unwrap_or(5_000_000);
    if wanted("growth") {
        growth(urls);
    }
    if wanted("memory") {
        memory(4 * urls);
    }
    if wanted("disk") {
        disk();
    }
}
