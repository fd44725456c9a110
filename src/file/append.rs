//! Reopens an output file after a crash.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::codec::{Format, whole_records};

const RECORD_START: &[u8] = br#"{"Url":""#;

/// Opens `path` for appending, with a torn last record trimmed.
pub(super) fn open_to_append(path: &Path, format: Format) -> io::Result<File> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return File::options().write(true).open(path);
    }
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
        return Err(io::Error::other("another docfold is writing to it"));
    }
    let whole = match format {
        Format::Json => whole_lines(&mut file)?,
        Format::Protobuf => whole_records(BufReader::new(&file))?,
    };
    file.set_len(whole.ok_or_else(|| io::Error::other("it is not docfold's output in this format"))?)?;
    // A new file's outputs are no safer than its directory entry.
    path.canonicalize()?.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
    Ok(file)
}

/// The length of the file without a torn last line, or `None` if it is something else.
fn whole_lines(file: &mut File) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let last_line = last_line_start(file, length)?;
    let mut starts = [Vec::new(), Vec::new()];
    for (start, offset) in starts.iter_mut().zip([0, last_line]) {
        file.seek(SeekFrom::Start(offset))?;
        (&*file).take(RECORD_START.len() as u64).read_to_end(start)?;
    }
    let [first, last] = starts;
    if !matches!(first.first(), None | Some(b'{' | 0)) {
        return Ok(None);
    }
    file.seek(SeekFrom::Start(last_line))?;
    if serde_json::from_reader::<_, serde::de::IgnoredAny>(BufReader::new(&*file)).is_ok() {
        return file.write_all(b"\n").map(|()| Some(length + 1));
    }
    // After a power failure, a file can end in blocks of zeros.
    let torn = last.iter().zip(RECORD_START).all(|(found, expected)| found == expected || *found == 0);
    Ok(torn.then_some(last_line))
}

fn last_line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = vec![0; 64 << 10];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Document;

    fn reopened(content: &[u8], format: Format) -> io::Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        open_to_append(file.path(), format).and_then(|_| std::fs::read(&file))
    }

    #[test]
    fn a_record_torn_anywhere_is_trimmed() {
        for format in [Format::Json, Format::Protobuf] {
            let mut record = Vec::new();
            format.encode_framed(&Document::new("u", 1, "x".repeat(130)), &mut record);
            for cut in (0..12).chain([record.len() - 2]) {
                assert_eq!(reopened(&[&record, &record[..cut]].concat(), format).unwrap(), record);
            }
            assert_eq!(reopened(&[&record[..], &[0; 99]].concat(), format).unwrap(), record);
        }
    }

    #[test]
    fn a_whole_record_without_its_line_end_is_kept() {
        assert_eq!(reopened(b"{}\n{\"a\": 1}", Format::Json).unwrap(), b"{}\n{\"a\": 1}\n");
    }

    #[test]
    fn other_files_are_refused() {
        assert!(reopened(b"{\n  \"a\": 1\n}\n", Format::Protobuf).is_err());
        assert!(reopened(b"my notes\n", Format::Json).is_err());
        assert!(reopened(b"{}\nmy notes", Format::Json).is_err());
        assert!(reopened(b"{\"Url\":\"u\"}\n", Format::Protobuf).is_err());
    }
}
