//! Reads sled's files without sled, and so without changing them.
//!
//! On a bad checksum in the part of its log that a start replays, sled skips to the next segment
//! without a word, and the database opens with a hole in it. In an older segment a read fails instead.
//! The newest are covered by the count of syncs. The layout below is that of sled 0.34.7, which
//! `Cargo.toml` pins.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::recovery::SYNCS_KEY;

const SEGMENT: usize = 512 << 10;
const SEGMENT_HEADER: usize = 20;
/// No message starts this near the end of a segment.
const MESSAGE_HEADER: usize = 32;
/// The kind of the message that fills the rest of a segment.
const CAP: u8 = 2;
const LAST_KIND: u8 = 11;

/// The file `db`, and what its segments' headers say.
struct Log {
    file: File,
    length: u64,
    /// The offset and the number of each segment, in the order of the file.
    segments: Vec<(u64, u64)>,
    /// The offsets of the segments without a header.
    blank: Vec<u64>,
    first_bad_header: Option<u64>,
    /// The number of the segment in which the last snapshot ends.
    snapshot: u64,
    /// The number of the first segment that no header calls whole.
    stable: u64,
}

impl Log {
    fn read(directory: &Path) -> io::Result<Self> {
        let file = File::open(directory.join("db"))?;
        let mut log = Self {
            length: file.metadata()?.len(),
            file,
            segments: Vec::new(),
            blank: Vec::new(),
            first_bad_header: None,
            snapshot: last_snapshot(directory)?.map_or(0, |(end, _)| end / SEGMENT as u64),
            stable: 0,
        };
        for offset in (0..log.length.saturating_sub(SEGMENT_HEADER as u64)).step_by(SEGMENT) {
            let mut start = [0; SEGMENT_HEADER];
            log.file.read_exact_at(&mut start, offset)?;
            match header(&start) {
                Some([number, stable_then]) => {
                    log.segments.push((offset, number));
                    log.stable = log.stable.max(stable_then);
                }
                None if start == [0; SEGMENT_HEADER] => log.blank.push(offset),
                None => log.first_bad_header = log.first_bad_header.or(Some(offset)),
            }
        }
        Ok(log)
    }

    /// Reads the segment at `offset` into `buffer`. What lies past the file's end reads as zeros.
    fn read_segment(&self, offset: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.resize((self.length - offset).min(SEGMENT as u64) as usize, 0);
        self.file.read_exact_at(buffer, offset)?;
        buffer.resize(SEGMENT, 0);
        Ok(())
    }

    /// The offset of some flaw in the segments whose numbers are `wanted`, looked for on several threads.
    fn find_flaw(&self, wanted: impl Fn(u64) -> bool) -> io::Result<Option<u64>> {
        let segments: Vec<_> = self.segments.iter().copied().filter(|(_, number)| wanted(*number)).collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let share = segments.len().div_ceil(threads).max(16);
        std::thread::scope(|scope| {
            let spawn = |part| std::thread::Builder::new().spawn_scoped(scope, move || self.first_flaw(part));
            let checks = segments.chunks(share).map(spawn).collect::<io::Result<Vec<_>>>()?;
            checks.into_iter().flat_map(|check| check.join()).find_map(Result::transpose).transpose()
        })
    }

    fn first_flaw(&self, segments: &[(u64, u64)]) -> io::Result<Option<u64>> {
        let mut segment = Vec::new();
        for &(offset, number) in segments {
            self.read_segment(offset, &mut segment)?;
            if let Some(at) = flaw(&segment, number) {
                return Ok(Some(offset + at as u64));
            }
        }
        Ok(None)
    }

    /// Whether the part of the log that sled will keep holds a count of at least `syncs`.
    ///
    /// From the segment `stable` on, sled keeps messages up to the first that is missing or torn. If
    /// that segment is missing, it keeps nothing that came after the snapshot.
    fn keeps_sync(&self, syncs: u64) -> io::Result<bool> {
        let offsets: BTreeMap<u64, u64> =
            self.segments.iter().map(|(offset, number)| (*number, *offset)).collect();
        let mut segment = Vec::new();
        let mut last = self.stable.max(self.snapshot);
        loop {
            let Some(&offset) = offsets.get(&last) else { return Ok(false) };
            self.read_segment(offset, &mut segment)?;
            if !is_full(&segment, whole_part(&segment, last)) || !offsets.contains_key(&(last + 1)) {
                break;
            }
            last += 1;
        }
        for (&number, &offset) in offsets.range(..=last).rev() {
            self.read_segment(offset, &mut segment)?;
            if messages(&segment, number).any(|message| count_of_syncs(message.bytes) >= Some(syncs)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The offset of some damage in the part of the log that a start replays, if there is any.
pub(super) fn find_damage(directory: &Path) -> io::Result<Option<u64>> {
    let log = Log::read(directory)?;
    if log.first_bad_header.is_some() {
        return Ok(log.first_bad_header);
    }
    let replayed = log.snapshot..log.stable;
    // One without a header is free, unless it holds messages. At the file's end, a crash can leave some.
    let last_with_header = log.segments.last().map_or(0, |(offset, _)| *offset);
    let mut segment = Vec::new();
    for &offset in log.blank.iter().filter(|offset| **offset < last_with_header) {
        log.read_segment(offset, &mut segment)?;
        if holds(&segment, |number| replayed.contains(&number)) {
            return Ok(Some(offset));
        }
    }
    let last_replayed = log.segments.iter().rfind(|(_, number)| replayed.contains(number));
    if last_replayed.is_some_and(|(offset, _)| offset + SEGMENT as u64 > log.length) {
        return Ok(Some(log.length));
    }
    log.find_flaw(|number| replayed.contains(&number))
}

/// Whether sled will start on these files, and find at least `syncs` syncs in them. `false` is no
/// proof of damage: a flaw may lie in data that has since been replaced.
pub(super) fn is_sure_to_open(directory: &Path, syncs: u64) -> io::Result<bool> {
    let log = Log::read(directory)?;
    Ok(has_sound_settings_and_snapshot(directory)?
        && log.keeps_sync(syncs)?
        && log.find_flaw(|number| number < log.snapshot)?.is_none())
}

/// Both files end in a checksum. Before it, the snapshot has a length that the checksum leaves out.
fn has_sound_settings_and_snapshot(directory: &Path) -> io::Result<bool> {
    let is_sound = |name: &str, left_out: usize| {
        let bytes = fs::read(directory.join(name)).unwrap_or_default();
        let Some((rest, checksum)) = bytes.split_last_chunk() else { return false };
        rest.len() > left_out
            && crc32fast::hash(&rest[..rest.len() - left_out]) == u32::from_le_bytes(*checksum)
    };
    Ok(is_sound("conf", 0)
        && last_snapshot(directory)?.is_none_or(|(_, name)| is_sound(&name, size_of::<u64>())))
}

/// Where in the log the last snapshot ends, and its file's name.
fn last_snapshot(directory: &Path) -> io::Result<Option<(u64, String)>> {
    let names = fs::read_dir(directory)?.flatten().flat_map(|entry| entry.file_name().into_string());
    Ok(names
        .filter_map(|name| Some((u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok()?, name)))
        .max())
}

/// A segment's number, and that of the first segment that was not yet whole on disk when it began.
fn header(segment: &[u8]) -> Option<[u64; 2]> {
    let (checksum, fields) = segment.get(..SEGMENT_HEADER)?.split_first_chunk()?;
    let number = |field: &[u8; 8]| (i64::from_le_bytes(*field) ^ i64::MAX).max(0) as u64 / SEGMENT as u64;
    (!u32::from_le_bytes(*checksum) == crc32fast::hash(fields))
        .then_some([number(fields.first_chunk()?), number(fields.last_chunk()?)])
}

/// The messages of the segment `number`, up to its cap or the first that is not whole.
fn messages(segment: &[u8], number: u64) -> impl Iterator<Item = Message<'_>> {
    let mut at = SEGMENT_HEADER;
    std::iter::from_fn(move || {
        if is_full(segment, at) {
            return None;
        }
        let mut message = Message::read(&segment[at..], |found| found == number)?;
        if message.kind == CAP {
            message.bytes = &segment[at..];
        }
        at += message.bytes.len();
        Some(message)
    })
}

/// How many bytes the header and the whole messages of the segment `number` take.
fn whole_part(segment: &[u8], number: u64) -> usize {
    SEGMENT_HEADER + messages(segment, number).map(|message| message.bytes.len()).sum::<usize>()
}

fn is_full(segment: &[u8], used: usize) -> bool {
    used + MESSAGE_HEADER >= segment.len()
}

pub(crate) fn flaw(segment: &[u8], number: u64) -> Option<usize> {
    let at = whole_part(segment, number);
    // A crash can catch a free segment whose end has been written over before its start.
    let is_sound = is_full(segment, at) || holds(&segment[at..], |found| found > number);
    (!is_sound).then_some(at)
}

/// The count of syncs, if `message` holds it. Its key sorts first, so its value is the first after the
/// key: a length of 8, and then a number whose upper bytes are zero.
fn count_of_syncs(message: &[u8]) -> Option<u64> {
    let key = message.windows(SYNCS_KEY.len()).position(|bytes| bytes == SYNCS_KEY)?;
    let value = message[key..].windows(9).find(|bytes| bytes.starts_with(&[8, 0, 0, 0]))?;
    value.last_chunk().copied().map(u64::from_be_bytes)
}

/// Whether a whole message of a `wanted` segment starts anywhere in `bytes`.
fn holds(bytes: &[u8], wanted: impl Fn(u64) -> bool) -> bool {
    (0..bytes.len()).any(|at| Message::read(&bytes[at..], &wanted).is_some())
}

struct Message<'a> {
    kind: u8,
    bytes: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message that `bytes` start with, if it is whole and its segment's number is `wanted`.
    fn read(bytes: &'a [u8], wanted: impl Fn(u64) -> bool) -> Option<Self> {
        let (checksum, fields) = bytes.split_first_chunk()?;
        let (&kind, mut rest) = fields.split_first().filter(|(kind, _)| (1..=LAST_KIND).contains(kind))?;
        let (length, number, _page) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        let body = rest.get(..usize::try_from(length).ok()?).filter(|_| wanted(number))?;
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(body);
        hasher.update(&fields[..fields.len() - rest.len()]);
        let size = bytes.len() - rest.len() + body.len();
        (!u32::from_le_bytes(*checksum) == hasher.finalize()).then_some(Self { kind, bytes: &bytes[..size] })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = u64::from(*bytes.split_off_first()?);
    let mut next = || bytes.split_off_first().copied().map(u64::from);
    match first {
        0..=240 => Some(first),
        241..=248 => Some(240 + 256 * (first - 241) + next()?),
        249 => Some(2288 + 256 * next()? + next()?),
        _ => (0..first - 247).try_fold(0, |value, index| Some(value | next()? << (8 * index))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::kv::Kv;
    use crate::storage::sled::syncs_file::Known;
    use crate::storage::{Database, DatabaseOptions};

    #[test]
    fn a_sound_database_needs_no_rehearsal_and_one_that_lacks_a_sync_does() {
        let directory = tempfile::tempdir().unwrap();
        for _ in 0..12 {
            let database = Database::open(directory.path(), &DatabaseOptions::default()).unwrap();
            for key in 0..200u32 {
                database.set(&key.to_be_bytes(), Some(vec![1; 4000].into())).unwrap();
            }
            database.sync().unwrap();
            drop(database);
            let syncs = Known::read(directory.path()).syncs;
            assert!(is_sure_to_open(directory.path(), syncs).unwrap());
            assert!(!is_sure_to_open(directory.path(), syncs + 1).unwrap());
        }
    }

    #[test]
    fn a_segment_that_was_being_reused_is_no_damage_and_anything_else_is() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(directory.path(), &DatabaseOptions::default()).unwrap();
        for key in 0..3000u32 {
            database.set(&key.to_be_bytes(), Some(vec![1; key as usize].into())).unwrap();
        }
        drop(database);
        assert_eq!(find_damage(directory.path()).unwrap(), None);

        let log = fs::read(directory.path().join("db")).unwrap();
        let mut segments: Vec<_> =
            log.chunks(SEGMENT).filter_map(|bytes| Some((header(bytes)?[0], bytes))).collect();
        segments.sort_unstable();
        let [(number, old), (_, newer), ..] = segments[..] else { panic!("the log is too short") };
        let half = SEGMENT / 2;
        assert_eq!(flaw(old, number), None);
        assert_eq!(flaw(&[&old[..half], &newer[half..]].concat(), number), None);
        assert!(flaw(&[&old[..half], &[0; 9], &old[half + 9..]].concat(), number).is_some());

        let file = File::options().write(true).open(directory.path().join("db")).unwrap();
        file.write_all_at(&[0; 4096], 0).unwrap();
        assert_eq!(find_damage(directory.path()).unwrap(), Some(0));
    }
}
