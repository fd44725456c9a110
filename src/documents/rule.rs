//! The merge rule. It knows nothing of actors, clocks or disks.

use crate::model::{Action, Change, Digest, Head};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Changed(Head, Change),
    Unchanged,
    Conflict,
    Blocked,
}

/// The state of a Url after `incoming` has arrived, with `action`.
pub(crate) fn apply(known: Option<&Head>, incoming: &Head, action: Action) -> Merge {
    let next_generation = known.map_or(0, |known| known.generation).saturating_add(1);
    let fetch_time = known.map_or(0, |known| known.fetch_time);
    let is_blocked = known.is_some_and(|known| known.blocked);
    match (action, is_blocked) {
        (Action::Merge | Action::Replace, true) => Merge::Blocked,
        (Action::Unblock, false) => Merge::Unchanged,
        (Action::Merge, false) => merge(known, incoming),
        (Action::Replace, false) => {
            Merge::Changed(Head { generation: next_generation, ..*incoming }, Change::Replaced)
        }
        (Action::Purge, _) => Merge::Changed(purged(fetch_time, next_generation), Change::Deleted),
        (Action::Unblock, true) => {
            Merge::Changed(Head { blocked: false, ..purged(fetch_time, next_generation) }, Change::Unblocked)
        }
    }
}

/// The one state that two outputs of a Url stand for, whichever of them was written first.
pub(crate) fn join_states(a: &Head, b: &Head) -> Head {
    if a.generation != b.generation {
        return if a.generation > b.generation { *a } else { *b };
    }
    match merge_in_generation(a, b) {
        Merge::Changed(joined, _) if !a.blocked && !b.blocked => joined,
        _ if b.blocked => *b,
        _ => *a,
    }
}

fn purged(fetch_time: u64, generation: u64) -> Head {
    Head {
        first_fetch_time: fetch_time,
        pub_date: 0,
        fetch_time,
        digest: Digest::of(""),
        first_text: None,
        latest_pub_date: None,
        meta: None,
        deleted: true,
        generation,
        blocked: true,
    }
}

/// A higher generation wins outright. Generation 0 is what an update has, and joins the current one.
fn merge(known: Option<&Head>, incoming: &Head) -> Merge {
    let whole = |change| Merge::Changed(*incoming, if incoming.deleted { Change::Deleted } else { change });
    let current = known.map_or(0, |known| known.generation);
    if (1..current).contains(&incoming.generation) {
        return Merge::Unchanged;
    }
    if incoming.blocked && incoming.generation <= current {
        // It was purged in another store, whose generations may have been counted differently.
        let fetch_time = known.map_or(0, |known| known.fetch_time).max(incoming.fetch_time);
        return Merge::Changed(purged(fetch_time, current.saturating_add(1)), Change::Deleted);
    }
    match known {
        None => whole(Change::New),
        Some(_) if incoming.generation > current => whole(Change::Replaced),
        Some(known) => merge_in_generation(known, incoming),
    }
}

/// The greatest fetch time decides the content, and the smallest of a live version the publication date.
/// On a tie the first arrival stays.
fn merge_in_generation(known: &Head, incoming: &Head) -> Merge {
    let later = incoming.fetch_time > known.fetch_time;
    let earlier = match (incoming.first_live_time(), known.first_live_time()) {
        (Some(time), Some(first)) => time < first,
        // A live version at the very time of the deletion is a tie.
        (Some(time), None) => later || time < known.fetch_time,
        (None, _) => false,
    };
    if !earlier && !later {
        return if contradicts(known, incoming) { Merge::Conflict } else { Merge::Unchanged };
    }
    let latest = if later { incoming } else { known };
    let first = match (earlier, known.first_live_time()) {
        (false, Some(_)) => known,
        _ => incoming,
    };
    let merged = Head {
        first_fetch_time: first.first_fetch_time,
        pub_date: first.pub_date,
        first_text: first.first_text,
        generation: known.generation,
        ..*latest
    };
    let change = if later && incoming.deleted {
        Change::Deleted
    } else if merged.digest != known.digest || merged.deleted != known.deleted {
        Change::Text
    } else if earlier {
        Change::Dates
    } else if merged.meta != known.meta {
        Change::Meta
    } else {
        Change::Refetch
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
        && (known.digest != incoming.digest
            || known.meta != incoming.meta
            || known.deleted != incoming.deleted
            || differ(known.latest_pub_date, incoming.latest_pub_date));
    on_first || on_latest
}

#[cfg(test)]
mod tests;
