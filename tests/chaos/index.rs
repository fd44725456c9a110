//! The moods of the indexes that the daemons feed, and the check that each ends up equal to its documents.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::support::index::{Conduct, Index};
use crate::support::web::Web;

/// The daemons give a call up after this long.
pub const SILENCE: Duration = Duration::from_secs(3);
const LONGEST_HANG_MS: u64 = 9000;
/// It covers a page's second healing, and the third delivery after a call that got no answer.
const SETTLING: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mood {
    Slow,
    /// It has a final error for some pages, and has lost its credentials for others.
    Refuses,
    /// It applies some pages long after their callers have given up.
    Hangs,
    Dies,
}

/// Puts `index` in `mood` for some seconds, so that the mood meets the next faults too.
pub fn afflict(index: &Index, mood: Mood, rng: &mut Rng) {
    let (until, mut rng, mut refusals) =
        (Instant::now() + Duration::from_secs(rng.u64(3..9)), rng.fork(), HashMap::new());
    index.behave(move |page| match mood {
        _ if Instant::now() > until => Conduct::Apply(Duration::from_millis(rng.u64(..10))),
        Mood::Slow => Conduct::Apply(Duration::from_millis(rng.u64(..400))),
        Mood::Refuses
            if *refusals.entry(page["Url"].to_string()).and_modify(|count| *count += 1).or_insert(1) == 1 =>
        {
            Conduct::Refuse(rng.choice([422, 422, 401]).unwrap())
        }
        Mood::Hangs if rng.u8(..8) == 0 => Conduct::Apply(Duration::from_millis(rng.u64(..LONGEST_HANG_MS))),
        Mood::Dies => Conduct::Die { has_applied: rng.bool() },
        Mood::Refuses | Mood::Hangs => Conduct::Apply(Duration::ZERO),
    });
}

/// Has `index` refuse pages once more as the load ends, where no later update can make up for that.
pub fn refuse_the_last_pages(index: &Index) {
    let mut left = 20;
    index.behave(move |_| {
        left -= 1;
        if left >= 0 { Conduct::Refuse(422) } else { Conduct::Apply(Duration::ZERO) }
    });
}

fn live_texts(web: &Web) -> Option<BTreeMap<String, String>> {
    let exported = web.get("/v1/documents/export").send().ok()?.error_for_status().ok()?.text().ok()?;
    let pages =
        exported.lines().map(|line| line.parse::<Value>().unwrap()).filter(|page| page["Deleted"] != true);
    Some(
        pages
            .map(|page| (page["Url"].as_str().unwrap().into(), page["Text"].as_str().unwrap().into()))
            .collect(),
    )
}

/// With nothing sent again, the index comes to equal the documents, and `doc verify` says so. It returns the
/// number of pages.
pub fn assert_in_step(index: &Index, web: &Web) -> usize {
    // Every call that hangs has landed by then.
    std::thread::sleep(Duration::from_millis(LONGEST_HANG_MS));
    let started = Instant::now();
    while web.run("wait --timeout 60s").code != Some(0) || live_texts(web) != Some(index.pages()) {
        assert!(
            started.elapsed() < SETTLING,
            "the index differs from the documents: {:?}",
            index.verify(web, "")
        );
        std::thread::sleep(Duration::from_secs(1));
    }
    assert_eq!(index.verify(web, "").ok(), "");

    let (url, text) = index.pages().pop_first().unwrap();
    web.run("job pause").ok();
    web.await_jobs("running", 0);
    index.tamper(&url, Some("tampered"));
    assert!(index.verify(web, "").stdout.contains("stale"), "`doc verify` misses a wrong text");
    index.tamper(&url, Some(&text));
    web.run("job resume").ok();
    index.pages().len()
}
