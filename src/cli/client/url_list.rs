//! A file with one Url a line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::cli::fold::input::{name_of, open};
use crate::codec::stream::lines::Lines;
use crate::codec::{Format, decompress};

/// Far above the longest Url that a daemon takes by default.
const LONGEST_LINE: usize = 1 << 20;

/// White space around a Url and blank lines are left out.
pub(super) fn read(path: &Path) -> anyhow::Result<BTreeSet<String>> {
    let name = name_of(path);
    let unreadable = || format!("cannot read {name}");
    let mut lines = Lines::new(decompress(open(path)?, Format::Json).with_context(unreadable)?, LONGEST_LINE);
    let mut urls = BTreeSet::new();
    while let Some(line) = lines.next().with_context(unreadable)? {
        let place = format!("{name}, line {}", lines.number);
        ensure!(line.len() <= LONGEST_LINE, "{place}: it is over the limit of {LONGEST_LINE} bytes");
        let line = str::from_utf8(&line).ok().filter(|line| !line.contains('\0'));
        let line = line.with_context(|| format!("{place}: it is not UTF-8; save the file as UTF-8"))?;
        // Files that have been joined have a byte-order mark at the start of each.
        let url = line.trim_start_matches('\u{feff}').trim();
        if !url.is_empty() {
            urls.insert(url.to_owned());
        }
    }
    ensure!(!urls.is_empty(), "{name} has no Urls");
    Ok(urls)
}
