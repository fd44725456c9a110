//! The merge rule. It knows nothing of actors, clocks or disks.

use crate::model::{Change, Head};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Changed(Head, Change),
    Unchanged,
    Conflict,
}

/// Merges what is `incoming` into what is `known`: the greatest fetch time decides the text, and the
/// smallest the publication date. On a tie the first arrival stays.
pub(crate) fn merge(known: Option<&Head>, incoming: &Head) -> Merge {
    let Some(known) = known else {
        return Merge::Changed(*incoming, Change::New);
    };
    let earlier = incoming.first_fetch_time < known.first_fetch_time;
    let later = incoming.fetch_time > known.fetch_time;
    if !earlier && !later {
        return if contradicts(known, incoming) { Merge::Conflict } else { Merge::Unchanged };
    }
    let first = if earlier { incoming } else { known };
    let latest = if later { incoming } else { known };
    let merged = Head {
        first_fetch_time: first.first_fetch_time,
        pub_date: first.pub_date,
        first_text: first.first_text,
        ..*latest
    };
    let change = match (merged.digest != known.digest, earlier) {
        (true, _) => Change::Text,
        (false, true) => Change::Dates,
        (false, false) => Change::Refetch,
    };
    Merge::Changed(merged, change)
}

fn contradicts(known: &Head, incoming: &Head) -> bool {
    fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
        a.zip(b).is_some_and(|(a, b)| a != b)
    }
    let on_first = known.first_fetch_time == incoming.first_fetch_time
        && (known.pub_date != incoming.pub_date || differ(known.first_text, incoming.first_text));
    let on_latest = known.fetch_time == incoming.fetch_time
        && (known.digest != incoming.digest || differ(known.latest_pub_date, incoming.latest_pub_date));
    on_first || on_latest
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::{Digest, Document};

    fn update(time: u64, date: u64, text: &str) -> Head {
        Head::of(&Document::new("u", time, text).with_pub_date(date))
    }

    /// The one version that belongs to `time`.
    fn version(time: u64) -> Head {
        update(time, !time, &(time % 3).to_string())
    }

    fn outputs(updates: impl IntoIterator<Item = Head>) -> Vec<(Head, Change)> {
        let mut outputs: Vec<(Head, Change)> = Vec::new();
        for update in updates {
            if let Merge::Changed(head, change) = merge(outputs.last().map(|(head, _)| head), &update) {
                outputs.push((head, change));
            }
        }
        outputs
    }

    fn state(times: &[u64]) -> Head {
        outputs(times.iter().copied().map(version)).last().unwrap().0
    }

    #[test]
    fn each_output_has_the_newest_text_and_the_oldest_date() {
        let updates = [(20, 2, "b"), (30, 3, "c"), (10, 1, "a"), (25, 9, "x"), (30, 3, "c"), (40, 4, "c")];
        let seen = outputs(updates.map(|(time, date, text)| update(time, date, text)));
        let seen =
            seen.iter().map(|(h, change)| (h.fetch_time, h.pub_date, h.digest, h.first_fetch_time, *change));
        let (b, c) = (Digest::of("b"), Digest::of("c"));
        let expected = [
            (20, 2, b, 20, Change::New),
            (30, 2, c, 20, Change::Text),
            (30, 1, c, 10, Change::Dates),
            (40, 1, c, 10, Change::Refetch),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn only_a_differing_repeat_of_the_first_or_latest_version_is_a_conflict() {
        let known = outputs([update(10, 1, "a"), update(30, 3, "c")])[1].0;
        for differing in [update(10, 1, "x"), update(10, 9, "a"), update(30, 3, "x"), update(30, 9, "c")] {
            assert_eq!(merge(Some(&known), &differing), Merge::Conflict);
        }
        for harmless in [update(10, 1, "a"), update(30, 3, "c"), update(20, 9, "x")] {
            assert_eq!(merge(Some(&known), &harmless), Merge::Unchanged);
        }
    }

    fn times() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec(prop_oneof![Just(0), Just(u64::MAX), 0..8u64, any::<u64>()], 1..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_order_and_any_repeats_give_the_same_document(times in times(), seed: u64) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut mixed: Vec<u64> = times.iter().flat_map(|&time| vec![time; rng.usize(1..4)]).collect();
            rng.shuffle(&mut mixed);
            let (min, max) = (*times.iter().min().unwrap(), *times.iter().max().unwrap());
            let head = state(&mixed);
            prop_assert_eq!(head, state(&times));
            prop_assert_eq!((head.first_fetch_time, head.pub_date), (min, !min));
            prop_assert_eq!((head.fetch_time, head.digest), (max, version(max).digest));
        }

        #[test]
        fn outputs_are_strictly_ordered(times in times()) {
            let outputs = outputs(times.into_iter().map(version));
            let ranks: Vec<_> = outputs.iter().map(|(h, _)| (h.fetch_time, Reverse(h.first_fetch_time))).collect();
            prop_assert!(ranks.is_sorted_by(|a, b| a < b));
        }

        #[test]
        fn merging_two_histories_equals_folding_both(a in times(), b in times()) {
            prop_assert_eq!(outputs([state(&a), state(&b)]).last().unwrap().0, state(&[a, b].concat()));
        }
    }
}
