//! What the benchmarks share. Each uses only a part.
#![allow(dead_code)]

use std::io::Write;
use std::path::Path;

/// Text that compresses like prose: words of a fixed vocabulary, the common ones far more often.
pub struct Prose(String);

impl Prose {
    pub fn new() -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let words: Vec<String> =
            (0..20_000).map(|_| (0..rng.usize(2..10)).map(|_| rng.lowercase()).collect()).collect();
        let zipf = |rng: &mut fastrand::Rng| (words.len() as f64).powf(rng.f64()) as usize - 1;
        Self((0..2_000_000).flat_map(|_| [words[zipf(&mut rng)].as_str(), " "]).collect())
    }

    /// The same `seed` gives the same text.
    pub fn text(&self, seed: u64, bytes: usize) -> &str {
        let start = fastrand::Rng::with_seed(seed).usize(..self.0.len() - bytes);
        &self.0[start..start + bytes]
    }
}

/// A Url whose place in key order has nothing to do with `number`.
pub fn url(number: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(number);
    format!("https://site{}.example.com/articles/{:x}/{number}", rng.u32(..5000), rng.u32(..))
}

/// Writes one update of each of `numbers`' Urls, each newer than the last.
pub fn write_updates(input: &mut dyn Write, numbers: impl Iterator<Item = u64>, text_bytes: usize) {
    let prose = Prose::new();
    for (time, number) in (1..).zip(numbers) {
        let (url, text) = (url(number), prose.text(time, text_bytes));
        writeln!(input, r#"{{"Url":"{url}","PubDate":1,"FetchTime":{time},"Text":"{text}"}}"#).unwrap();
    }
    input.flush().unwrap();
}

/// The peak resident memory of a live process in MB, on Linux.
pub fn peak_mb(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<u64>().ok()? * 1024 / 1_000_000)
}

/// What a directory takes on disk, in MB.
pub fn disk_mb(path: &Path) -> u64 {
    let output = std::process::Command::new("du").arg("-sk").arg(path).output().unwrap();
    let kib =
        String::from_utf8_lossy(&output.stdout).split_whitespace().next().unwrap().parse::<u64>().unwrap();
    kib * 1024 / 1_000_000
}

/// The first argument that is a number.
pub fn size_argument() -> Option<u64> {
    std::env::args().find_map(|argument| argument.parse().ok())
}

/// The processor time that a live process has used, on Linux.
pub fn cpu_seconds(pid: u32) -> f64 {
    cpu_seconds_of(Path::new(&format!("/proc/{pid}")))
}

/// As `cpu_seconds`, for the directory of a process or a thread.
pub fn cpu_seconds_of(directory: &Path) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(directory.join("stat")).unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_A_SECOND).sum()
}
