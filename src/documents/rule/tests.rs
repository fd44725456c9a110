use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::Document;

fn update(time: u64, date: u64, text: &str) -> Head {
    Head::of(&Document::new("u", time, text).with_pub_date(date))
}

fn deletion(time: u64) -> Head {
    Head::of(&Document::deletion("u", time))
}

fn merged(known: Option<&Head>, incoming: &Head) -> Merge {
    apply(known, incoming, Circumstances::default())
}

fn is_gone(time: u64) -> bool {
    time % 4 == 1
}

/// The one version that belongs to `time`.
fn version(time: u64) -> Head {
    let live = Document::new("u", time, (time % 3).to_string()).with_pub_date(!time);
    let document = if is_gone(time) { Document::deletion("u", time) } else { live };
    Head::of(&document.with_meta("title", (time % 5).to_string()))
}

fn outputs(updates: impl IntoIterator<Item = Head>) -> Vec<(Head, Change)> {
    outputs_of(updates.into_iter().map(|update| (update, Action::Update)))
}

fn outputs_of(arrivals: impl IntoIterator<Item = (Head, Action)>) -> Vec<(Head, Change)> {
    let mut outputs: Vec<(Head, Change)> = Vec::new();
    for (incoming, action) in arrivals {
        let circumstances = Circumstances { action, ..Circumstances::default() };
        if let Merge::Changed(head, change) =
            apply(outputs.last().map(|(head, _)| head), &incoming, circumstances)
        {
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
        assert_eq!(merged(Some(&known), &differing), Merge::Conflict);
    }
    for harmless in [update(10, 1, "a"), update(30, 3, "c"), update(20, 9, "x")] {
        assert_eq!(merged(Some(&known), &harmless), Merge::Unchanged);
    }
}

#[test]
fn a_deletion_is_ordered_like_any_version_and_gives_no_dates() {
    let updates = [deletion(30), update(20, 2, "b"), deletion(5), update(30, 3, "c"), update(40, 4, "")];
    let seen = outputs(updates).into_iter();
    let seen = seen.map(|(h, change)| (h.fetch_time, h.pub_date, h.deleted, h.first_fetch_time, change));
    let expected = [
        (30, 0, true, 30, Change::Deleted),
        (30, 2, true, 20, Change::Dates),
        (40, 2, false, 20, Change::Text),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert_eq!(merged(Some(&deletion(30)), &update(30, 0, "")), Merge::Unchanged);
}

#[test]
fn a_sighting_erases_neither_the_text_nor_the_date() {
    let known = update(20, 2, "b");
    let sighted = |time, date| {
        apply(
            Some(&known),
            &update(time, date, ""),
            Circumstances { is_sighting: true, ..Circumstances::default() },
        )
    };
    assert_eq!(sighted(30, 3), Merge::Changed(Head { last_seen: 30, ..known }, Change::Seen));
    assert_eq!(sighted(10, 0), Merge::Unchanged);
    let corrected = Head { first_fetch_time: 10, pub_date: 1, first_text: None, ..known };
    assert_eq!(sighted(10, 1), Merge::Changed(corrected, Change::Dates));
}

#[test]
fn other_metadata_alone_is_a_change_of_its_own() {
    let titled = |time, title| Head::of(&Document::new("u", time, "text").with_meta("title", title));
    let changes =
        outputs([titled(1, "a"), titled(2, "a"), titled(3, "b")]).into_iter().map(|(_, change)| change);
    assert!(changes.eq([Change::New, Change::Refetch, Change::Meta]));
}

#[test]
fn a_block_drops_everything_until_it_is_lifted() {
    let [(_, _), (blocked, _), (lifted, _)] = outputs_of([
        (update(20, 2, "b"), Action::Update),
        (deletion(0), Action::Purge),
        (deletion(0), Action::Unblock),
        (deletion(0), Action::Unblock),
    ])[..] else {
        panic!("a repeated unblocking has an output")
    };
    assert_eq!((blocked, lifted), (purged(20, 1), Head { blocked: false, ..purged(20, 2) }));
    for action in [Action::Update, Action::Replace] {
        assert_eq!(
            apply(
                Some(&blocked),
                &Head { generation: 9, ..update(30, 3, "c") },
                Circumstances { action, ..Circumstances::default() }
            ),
            Merge::Blocked
        );
    }
    let revived = Head { generation: 2, ..update(30, 3, "c") };
    assert_eq!(merged(Some(&lifted), &update(30, 3, "c")), Merge::Changed(revived, Change::Text));
}

#[test]
fn between_whole_states_the_higher_generation_wins() {
    let state = |generation, time| Head { generation, ..update(time, 0, "") };
    assert_eq!(merged(Some(&state(2, 20)), &state(3, 5)), Merge::Changed(state(3, 5), Change::Replaced));
    assert_eq!(merged(Some(&state(2, 20)), &state(1, 99)), Merge::Unchanged);
    assert_eq!(merged(Some(&state(2, 20)), &purged(9, 1)), Merge::Unchanged);
    assert_eq!(merged(Some(&state(2, 20)), &purged(9, 2)), Merge::Changed(purged(20, 3), Change::Deleted));
    assert!(matches!(
        merged(Some(&state(2, 20)), &state(0, 30)),
        Merge::Changed(Head { generation: 2, .. }, _)
    ));
}

fn arrivals() -> impl Strategy<Value = Vec<(Head, Action)>> {
    let actions =
        [Action::Update, Action::Update, Action::Update, Action::Replace, Action::Purge, Action::Unblock];
    let arrival = (times(), 0..4u64, prop::sample::select(actions.to_vec()));
    let arrival =
        arrival.prop_map(|(times, generation, action)| (Head { generation, ..state(&times) }, action));
    prop::collection::vec(arrival, 1..30)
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
        let max = *times.iter().max().unwrap();
        let first_live = times.iter().copied().filter(|time| !is_gone(*time)).min();
        let (head, latest) = (state(&mixed), version(max));
        prop_assert_eq!(head, state(&times));
        prop_assert_eq!((head.first_fetch_time, head.pub_date), first_live.map_or((max, 0), |min| (min, !min)));
        prop_assert_eq!((head.fetch_time, head.digest), (max, latest.digest));
        prop_assert_eq!((head.meta, head.deleted), (latest.meta, latest.deleted));
    }

    #[test]
    fn outputs_are_strictly_ordered_across_generations(arrivals in arrivals()) {
        prop_assert!(outputs_of(arrivals).is_sorted_by(|(a, _), (b, _)| a.rank() < b.rank()));
    }

    #[test]
    fn a_urls_outputs_join_to_the_last_in_any_order(arrivals in arrivals(), seed: u64) {
        let mut states: Vec<Head> = outputs_of(arrivals).into_iter().map(|(head, _)| head).collect();
        let last = states.last().map(Head::rank);
        fastrand::Rng::with_seed(seed).shuffle(&mut states);
        prop_assert_eq!(states.into_iter().reduce(|a, b| join_states(&a, &b)).map(|head| head.rank()), last);
    }

    #[test]
    fn merging_two_histories_equals_folding_both(a in times(), b in times()) {
        prop_assert_eq!(outputs([state(&a), state(&b)]).last().unwrap().0, state(&[a, b].concat()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sightings_after_the_first_version_give_one_last_seen_in_any_order(
        times in times(),
        sightings in times(),
        seed: u64,
    ) {
        let mut later: Vec<(Head, bool)> = times[1..].iter().map(|time| (version(*time), false)).collect();
        later.extend(sightings.iter().map(|time| (update(*time, 0, ""), true)));
        fastrand::Rng::with_seed(seed).shuffle(&mut later);
        let mut head = version(times[0]);
        for (incoming, is_sighting) in later {
            let circumstances = Circumstances { is_sighting, ..Circumstances::default() };
            if let Merge::Changed(next, _) | Merge::Unmatched(Some(next)) = apply(Some(&head), &incoming, circumstances) {
                head = next;
            }
        }
        let latest = sightings.into_iter().max().filter(|time| *time > head.fetch_time);
        prop_assert_eq!(head.last_seen, latest.unwrap_or(0));
    }
}
