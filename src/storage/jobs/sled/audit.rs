//! Reads sled's files without sled, and so without changing them.
//!
//! On a bad checksum in the part of its log that a start replays, sled skips to the next segment
//! without a word, and the database opens with a hole in it. In an older segment a read fails instead.
//! The newest are covered by the count of syncs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::segment::{self, SEGMENT, SEGMENT_HEADER, flaw, header, holds, is_full, messages, whole_part};
use super::syncs_file::{Expected, SYNCS_KEY};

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
    /// Whether a crash may have caught writes on their way to the disk.
    crashed: bool,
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
            crashed: Expected::read(directory).length == 0,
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
            let Some(at) = flaw(&segment, number) else { continue };
            if !(self.crashed && self.was_free(&segment, number)?) {
                return Ok(Some(offset + at as u64));
            }
        }
        Ok(None)
    }

    /// Whether later segments replace every page of this flawed one.
    ///
    /// sled writes new segments over such free ones. A disk may store the blocks of a write in any
    /// order, so a power failure can leave the old header in front of pieces of the new data.
    fn was_free(&self, flawed: &[u8], number: u64) -> io::Result<bool> {
        let Some(mut pages) = segment::pages_of_torn(flawed, number) else { return Ok(false) };
        let mut segment = Vec::new();
        for &(offset, later) in self.segments.iter().filter(|(_, other)| *other > number) {
            if pages.is_empty() {
                break;
            }
            self.read_segment(offset, &mut segment)?;
            for message in messages(&segment, later).filter(|message| message.replaces_its_page()) {
                pages.remove(&message.page);
            }
        }
        Ok(pages.is_empty())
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
    // Only a segment that is being written for the first time can be short.
    if let Some(&(offset, number)) = log.segments.last()
        && offset + SEGMENT as u64 > log.length
    {
        log.read_segment(offset, &mut segment)?;
        let rest = &segment[whole_part(&segment, number)..];
        if replayed.contains(&number) || holds(rest, |older| older < number) {
            return Ok(Some(log.length));
        }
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

/// The count of syncs, if `message` holds it. A page has its keys and then its values, each after its length.
/// This key sorts first, so its value is the first field of 8 bytes whose upper ones are zero.
fn count_of_syncs(message: &[u8]) -> Option<u64> {
    let key = message.windows(SYNCS_KEY.len()).position(|bytes| bytes == SYNCS_KEY)?;
    let mut rest = &message[key + SYNCS_KEY.len()..];
    loop {
        let length = usize::try_from(segment::varint(&mut rest)?).ok()?;
        if let Ok(count @ [0, 0, 0, ..]) = <[u8; 8]>::try_from(rest.split_off(..length)?) {
            return Some(u64::from_be_bytes(count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::jobs::kv::Kv;
    use crate::storage::jobs::sled::syncs_file::SyncsFile;
    use crate::storage::{DatabaseOptions, SledDatabase};

    #[test]
    fn a_sound_database_needs_no_rehearsal_and_one_that_lacks_a_sync_does() {
        let directory = tempfile::tempdir().unwrap();
        for _ in 0..12 {
            let database = SledDatabase::open(directory.path(), &DatabaseOptions::default()).unwrap();
            for key in 0..200u32 {
                database.set(&key.to_be_bytes(), Some(vec![1; 4000].into())).unwrap();
            }
            database.sync().unwrap();
            drop(database);
            let syncs = Expected::read(directory.path()).syncs;
            assert!(is_sure_to_open(directory.path(), syncs).unwrap());
            assert!(!is_sure_to_open(directory.path(), syncs + 1).unwrap());
        }
    }

    #[test]
    fn the_key_of_a_chunk_is_not_taken_for_the_count_of_syncs() {
        let chunk = [&b"W"[..], &8u64.to_be_bytes(), &[0; 5]].concat();
        let fields = [SYNCS_KEY, &chunk, &chunk, &5u64.to_be_bytes()];
        let page = fields.map(|field| [&[field.len() as u8], field].concat()).concat();
        assert_eq!(count_of_syncs(&page), Some(5));
    }

    #[test]
    fn a_segment_that_was_being_reused_is_no_damage_and_anything_else_is() {
        let directory = tempfile::tempdir().unwrap();
        let database = SledDatabase::open(directory.path(), &DatabaseOptions::default()).unwrap();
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
        let log = Log::read(directory.path()).unwrap();
        let (replayed, _) = *log.segments.iter().find(|(_, number)| *number < log.stable).unwrap();
        file.write_all_at(&[0; 4096], replayed).unwrap();
        assert_eq!(find_damage(directory.path()).unwrap(), Some(replayed));
    }

    const NODE: u8 = 8;
    const LINK: u8 = 10;

    /// A segment that calls all before it whole, with a message of 10,000 bytes for each kind and page.
    fn segment_with(number: u8, contents: &[(u8, u8)]) -> Vec<u8> {
        let position = ((i64::from(number) * SEGMENT as i64) ^ i64::MAX).to_le_bytes();
        let fields = [position, position].concat();
        let mut segment = [&(!crc32fast::hash(&fields)).to_le_bytes(), &fields[..]].concat();
        let cap = (2, 0);
        for &(kind, page) in contents.iter().chain([&cap]) {
            let (fields, body) = ([kind, 249, 30, 32, number, page], [1; 10_000]);
            segment.extend((!crc32fast::hash(&[&body[..], &fields].concat())).to_le_bytes());
            segment.extend(fields.iter().chain(&body));
        }
        segment.resize(SEGMENT, 0);
        segment
    }

    #[test]
    fn foreign_blocks_are_no_damage_in_a_free_segment_after_a_crash_and_are_anywhere_else() {
        let is_damaged = |later: &[(u8, u8)], foreign: std::ops::Range<usize>, crashed: bool| {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("db");
            let mut log =
                [segment_with(0, &[(NODE, 5), (LINK, 6), (LINK, 7)]), segment_with(1, later)].concat();
            log[foreign].fill(99);
            fs::write(&path, log).unwrap();
            let syncs_file = SyncsFile::open(directory.path()).unwrap();
            if !crashed {
                syncs_file.stopped(&File::open(path).unwrap()).unwrap();
            }
            find_damage(directory.path()).unwrap().is_some()
        };
        let all_replaced = [(NODE, 5), (NODE, 6), (NODE, 7)];
        assert!(!is_damaged(&[], 0..0, false));
        assert!(!is_damaged(&all_replaced, 4096..8192, true));
        assert!(!is_damaged(&all_replaced, 4096..12288, true));
        assert!(is_damaged(&all_replaced, 4096..8192, false));
        assert!(is_damaged(&all_replaced, 24..25, true));
        assert!(is_damaged(&[(NODE, 5), (LINK, 6), (NODE, 7)], 4096..8192, true));
        assert!(is_damaged(&[(NODE, 5), (NODE, 6)], 4096..12288, true));
    }

    #[test]
    fn a_cut_in_a_reused_segment_is_damage_although_it_is_the_newest() {
        let directory = tempfile::tempdir().unwrap();
        let (old, new) = (segment_with(0, &[(NODE, 5); 9]), segment_with(1, &[(NODE, 5)]));
        let first_message = SEGMENT_HEADER + 10_010;
        for (rest, damage) in
            [(&new[first_message..15_000], None), (&old[first_message..50_000], Some(50_000))]
        {
            fs::write(directory.path().join("db"), [&new[..first_message], rest].concat()).unwrap();
            assert_eq!(find_damage(directory.path()).unwrap(), damage);
        }
    }
}
