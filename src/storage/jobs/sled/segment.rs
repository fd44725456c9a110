//! The layout of one segment of the log of sled 0.34.7, which `Cargo.toml` pins.

use std::collections::HashSet;
use std::ops::RangeInclusive;

pub(super) const SEGMENT: usize = 512 << 10;
pub(super) const SEGMENT_HEADER: usize = 20;
/// No message starts this near the end of a segment.
const MESSAGE_HEADER: usize = 32;
const CHECKSUM: usize = size_of::<u32>();
/// The least that a disk writes as a whole.
const SECTOR: usize = 512;

const KINDS: RangeInclusive<u8> = 1..=11;
/// The kind of the message that fills the rest of a segment.
const CAP: u8 = 2;
const KINDS_OF_A_PAGE: RangeInclusive<u8> = 4..=11;
/// The other kinds of a page only add to it.
const KINDS_THAT_REPLACE: RangeInclusive<u8> = 4..=9;

/// A segment's number, and that of the first segment that was not yet whole on disk when it began.
pub(super) fn header(segment: &[u8]) -> Option<[u64; 2]> {
    let (checksum, fields) = segment.get(..SEGMENT_HEADER)?.split_first_chunk()?;
    let number = |field: &[u8; 8]| (i64::from_le_bytes(*field) ^ i64::MAX).max(0) as u64 / SEGMENT as u64;
    (!u32::from_le_bytes(*checksum) == crc32fast::hash(fields))
        .then_some([number(fields.first_chunk()?), number(fields.last_chunk()?)])
}

/// The messages of the segment `number`, up to its cap or the first that is not whole.
pub(super) fn messages(segment: &[u8], number: u64) -> impl Iterator<Item = Message<'_>> {
    let mut at = SEGMENT_HEADER;
    std::iter::from_fn(move || {
        if is_full(segment, at) {
            return None;
        }
        let mut message = Message::whole(&segment[at..], |found| found == number)?;
        if message.kind == CAP {
            message.bytes = &segment[at..];
        }
        at += message.bytes.len();
        Some(message)
    })
}

/// How many bytes the header and the whole messages of the segment `number` take.
pub(super) fn whole_part(segment: &[u8], number: u64) -> usize {
    SEGMENT_HEADER + messages(segment, number).map(|message| message.bytes.len()).sum::<usize>()
}

pub(super) fn is_full(segment: &[u8], used: usize) -> bool {
    used + MESSAGE_HEADER >= segment.len()
}

pub(crate) fn flaw(segment: &[u8], number: u64) -> Option<usize> {
    let at = whole_part(segment, number);
    // A crash can catch a free segment whose end has been written over before its start.
    let is_sound = is_full(segment, at) || holds(&segment[at..], |found| found > number);
    (!is_sound).then_some(at)
}

/// The pages that the segment `number` still names, if some of its sectors may hold other data.
/// `None` if its first flaw has another cause: foreign sectors spare the start of the first message
/// that they hit.
pub(crate) fn pages_of_torn(segment: &[u8], number: u64) -> Option<HashSet<u64>> {
    let is_own = |found| found == number;
    let first_flaw = whole_part(segment, number);
    let first_torn = Message::unchecked(segment.get(first_flaw..)?, is_own)?;
    if first_flaw % SECTOR + first_torn.bytes.len() <= SECTOR {
        return None;
    }

    let mut pages = HashSet::new();
    let mut at = SEGMENT_HEADER;
    while !is_full(segment, at) {
        match Message::unchecked(&segment[at..], is_own) {
            Some(message) if message.kind == CAP => break,
            Some(message) => {
                if KINDS_OF_A_PAGE.contains(&message.kind) {
                    pages.insert(message.page);
                }
                at += message.bytes.len();
            }
            None => match find_message(&segment[at..], is_own) {
                Some(distance) => at += distance,
                None => break,
            },
        }
    }
    Some(pages)
}

/// Whether a whole message of a `wanted` segment starts anywhere in `bytes`.
pub(super) fn holds(bytes: &[u8], wanted: impl Fn(u64) -> bool) -> bool {
    find_message(bytes, wanted).is_some()
}

fn find_message(bytes: &[u8], wanted: impl Fn(u64) -> bool) -> Option<usize> {
    (0..bytes.len()).find(|at| Message::whole(&bytes[*at..], &wanted).is_some())
}

pub(super) struct Message<'a> {
    kind: u8,
    pub page: u64,
    /// All of it: the checksum, the other fields and the body.
    pub bytes: &'a [u8],
    body_at: usize,
}

impl<'a> Message<'a> {
    /// The message that `bytes` start with, if its segment's number is `wanted`.
    fn unchecked(bytes: &'a [u8], wanted: impl Fn(u64) -> bool) -> Option<Self> {
        let (&kind, mut rest) = bytes.get(CHECKSUM..)?.split_first()?;
        let (length, number, page) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        if !KINDS.contains(&kind) || !wanted(number) {
            return None;
        }
        let body_at = bytes.len() - rest.len();
        let end = body_at.checked_add(usize::try_from(length).ok()?)?;
        Some(Self { kind, page, bytes: bytes.get(..end)?, body_at })
    }

    /// The same, if its checksum is right too.
    fn whole(bytes: &'a [u8], wanted: impl Fn(u64) -> bool) -> Option<Self> {
        let message = Self::unchecked(bytes, wanted)?;
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.bytes[message.body_at..]);
        hasher.update(&message.bytes[CHECKSUM..message.body_at]);
        (!u32::from_le_bytes(*bytes.first_chunk()?) == hasher.finalize()).then_some(message)
    }

    pub fn replaces_its_page(&self) -> bool {
        KINDS_THAT_REPLACE.contains(&self.kind)
    }
}

pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = u64::from(*bytes.split_off_first()?);
    let mut next = || bytes.split_off_first().copied().map(u64::from);
    match first {
        0..=240 => Some(first),
        241..=248 => Some(240 + 256 * (first - 241) + next()?),
        249 => Some(2288 + 256 * next()? + next()?),
        _ => (0..first - 247).try_fold(0, |value, index| Some(value | next()? << (8 * index))),
    }
}
