//! The merge rule. It knows nothing of actors, clocks or disks.

use crate::model::{Action, Change, Digest, Head, Moment, TimeScale, UNBLOCKED_GENERATION};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Changed(Head, Change),
    Unchanged,
    Conflict,
    Blocked,
    /// A sighting has found no live page. It may have changed what a deleted page keeps and does not show.
    Unmatched(Option<Head>),
    /// The two fetch times are dates on different scales, so their order as numbers means nothing.
    MixedUnits {
        page: TimeScale,
        update: TimeScale,
    },
}

/// What is known of an arrival, beside its head.
#[derive(Clone, Copy, Default)]
pub(crate) struct Circumstances {
    pub action: Action,
    /// Whether it brings no version, and only says that the page was seen.
    pub is_sighting: bool,
    pub is_in_named_unit: bool,
    pub is_under_blocked_prefix: bool,
}

/// The state of a Url after `incoming` has arrived.
pub(crate) fn apply(known: Option<&Head>, incoming: &Head, circumstances: Circumstances) -> Merge {
    let next_generation = known.map_or(0, |known| known.generation).saturating_add(1);
    let fetch_time = known.map_or(0, |known| known.fetch_time);
    let is_shut_out = circumstances.is_under_blocked_prefix
        && incoming.generation < UNBLOCKED_GENERATION
        && !incoming.blocked;
    let is_blocked = known.map_or(is_shut_out, |known| known.blocked);
    match (circumstances.action, is_blocked) {
        (Action::Restore, _) if incoming.generation + 1 < next_generation => Merge::Unchanged,
        (Action::Update | Action::Import | Action::Restore | Action::Replace, true) => Merge::Blocked,
        (Action::Unblock, false) => Merge::Unchanged,
        (Action::Update | Action::Import | Action::Restore, false) => merge(known, incoming, circumstances),
        (Action::Replace, false) if circumstances.is_sighting => merge(known, incoming, circumstances),
        (Action::Replace, false) => {
            Merge::Changed(Head { generation: next_generation, ..*incoming }, Change::Replaced)
        }
        (Action::Purge, _) => Merge::Changed(purged(fetch_time, next_generation), Change::Deleted),
        (Action::Unblock, true) => {
            Merge::Changed(Head { blocked: false, ..purged(fetch_time, next_generation) }, Change::Unblocked)
        }
    }
}

/// Whether a page that was `known` has lost its text, by an update that `is_blank` and has left it as `head`.
pub(crate) fn erases_text(known: Option<&Head>, head: &Head, is_blank: bool) -> bool {
    let had_other_text = |known: &Head| known.digest != head.digest && known.digest != Digest::of("");
    is_blank && !head.deleted && known.is_some_and(had_other_text)
}

/// The reason for `Merge::MixedUnits`, for a person to read.
pub(crate) fn mixed_units(fetch_time: u64, page: TimeScale, update: TimeScale) -> String {
    format!(
        "FetchTime {fetch_time} is a date in {update}, and the page's own is in {page}; name the right unit with \
         --time-unit"
    )
}

/// The one state that two outputs of a Url stand for, whichever of them was written first.
#[cfg(any(feature = "kafka", test))]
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
        last_seen: 0,
        is_inherited: false,
    }
}

/// A higher generation wins outright. Generation 0 is what an update has, and joins the current one.
fn merge(known: Option<&Head>, incoming: &Head, circumstances: Circumstances) -> Merge {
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
        None if circumstances.is_sighting => Merge::Unmatched(None),
        None => whole(Change::New),
        Some(_) if incoming.generation > current && !circumstances.is_sighting => whole(Change::Replaced),
        Some(known) => match on_one_scale(known, incoming, circumstances) {
            Ok(known) if circumstances.is_sighting => merge_sighting(&known, incoming),
            Ok(known) => merge_in_generation(&known, incoming),
            Err(refusal) => refusal,
        },
    }
}

/// `known` with times that compare with those of `incoming`, or else what becomes of `incoming`.
///
/// A page in another unit than the named one is converted by a newer update. That may lower its fetch time,
/// so it starts a generation.
#[allow(clippy::result_large_err, reason = "a head is as large")]
fn on_one_scale(known: &Head, incoming: &Head, circumstances: Circumstances) -> Result<Head, Merge> {
    let moments = Moment::of(known.fetch_time).zip(Moment::of(incoming.fetch_time));
    let Some((page, update)) = moments.filter(|(page, update)| page.scale != update.scale) else {
        return Ok(*known);
    };
    if !circumstances.is_in_named_unit {
        return Err(Merge::MixedUnits { page: page.scale, update: update.scale });
    }
    if update.nanoseconds <= page.nanoseconds {
        return Err(Merge::Unchanged);
    }
    let unit = update.scale;
    let fetch_time = unit.convert(known.fetch_time);
    Ok(Head {
        first_fetch_time: unit.convert(known.first_fetch_time).min(fetch_time),
        pub_date: unit.convert(known.pub_date),
        fetch_time,
        last_seen: unit.convert(known.last_seen),
        generation: known.generation.saturating_add(1),
        ..*known
    })
}

/// A sighting from before the first version corrects the dates, if it states one. No sighting erases anything.
fn merge_sighting(known: &Head, sighting: &Head) -> Merge {
    let Head { fetch_time, pub_date, .. } = *sighting;
    if !known.deleted && pub_date != 0 && fetch_time < known.first_fetch_time {
        return Merge::Changed(
            Head { first_fetch_time: fetch_time, pub_date, first_text: None, ..*known },
            Change::Dates,
        );
    }
    see(known, fetch_time)
}

fn see(known: &Head, time: u64) -> Merge {
    let seen = (time > known.fetch_time.max(known.last_seen)).then_some(Head { last_seen: time, ..*known });
    match seen {
        _ if known.deleted => Merge::Unmatched(seen),
        Some(seen) => Merge::Changed(seen, Change::Seen),
        None => Merge::Unchanged,
    }
}

/// The greatest fetch time decides the content, and the smallest of a live version the publication date.
/// On a tie a deletion wins, and otherwise the first arrival stays.
fn merge_in_generation(known: &Head, incoming: &Head) -> Merge {
    let later = (incoming.fetch_time, incoming.deleted) > (known.fetch_time, known.deleted);
    let earlier = match (incoming.first_live_time(), known.first_live_time()) {
        (Some(time), Some(first)) => time < first,
        // A live version at the very time of the deletion has only its publication date to add.
        (Some(time), None) => time != known.fetch_time || incoming.pub_date != 0,
        (None, _) => false,
    };
    if !earlier && !later {
        return match see(known, incoming.last_seen) {
            seen @ Merge::Changed(..) => seen,
            _ if contradicts(known, incoming) => Merge::Conflict,
            _ => Merge::Unchanged,
        };
    }
    let latest = if later { incoming } else { known };
    let first = match (earlier, known.first_live_time()) {
        (false, Some(_)) => known,
        _ => incoming,
    };
    let last_seen = known.last_seen.max(incoming.last_seen);
    let merged = Head {
        last_seen: if last_seen <= latest.fetch_time { 0 } else { last_seen },
        first_fetch_time: first.first_fetch_time,
        pub_date: first.pub_date,
        first_text: first.first_text,
        generation: known.generation,
        is_inherited: known.is_inherited && (latest.digest, latest.deleted) == (known.digest, known.deleted),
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
    let on_first = known.first_live_time().is_some()
        && known.first_live_time() == incoming.first_live_time()
        && (known.pub_date != incoming.pub_date || differ(known.first_text, incoming.first_text));
    let on_latest = (known.fetch_time, known.deleted) == (incoming.fetch_time, incoming.deleted)
        && (known.digest != incoming.digest
            || known.meta != incoming.meta
            || differ(known.latest_pub_date, incoming.latest_pub_date));
    on_first || on_latest
}

#[cfg(test)]
mod tests;
