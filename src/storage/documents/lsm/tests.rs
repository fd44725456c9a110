use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::storage::directory::{Directory, Role};
use crate::storage::documents::records::Records;
use crate::support::error::Result;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(path: &Path, journaled: bool) -> Result<LsmDatabase> {
    let directory = Arc::new(Directory::open(path, &Role::OnlyCopy, 2)?);
    if !path.join("store").exists() {
        LsmDatabase::create(&directory, &path.join("store"))?;
    }
    let options = LsmOptions {
        journaled,
        run_bytes: 64 << 10,
        cache_bytes: 64 << 10,
        min_free_bytes: 0,
        erase_within: std::time::Duration::ZERO,
        is_draft: false,
    };
    LsmDatabase::open(directory, &path.join("store"), options)
}

fn write(database: &LsmDatabase, model: &mut Model, rng: &mut fastrand::Rng, count: usize) {
    for _ in 0..count {
        let key = format!("k{}", rng.u32(..1500)).into_bytes();
        assert_eq!(database.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice));
        let value = vec![rng.u8(..); rng.usize(1..600)];
        database.put(&key, &value).unwrap();
        model.insert(key, value);
    }
}

fn contents(database: &LsmDatabase) -> Model {
    let (mut found, mut after) = (Model::new(), b"k".to_vec());
    loop {
        let entries = database.scan(&after, 37).unwrap();
        let Some((last, _)) = entries.last() else { return found };
        after = last.to_vec();
        found.extend(entries.iter().map(|(key, value)| (key.to_vec(), value.to_vec())));
    }
}

#[test]
fn it_reads_as_a_map_through_runs_compactions_and_restarts() {
    for journaled in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let (mut model, mut rng) = (Model::new(), fastrand::Rng::with_seed(1));
        for round in 0..8 {
            let database = open(directory.path(), journaled).unwrap();
            assert!(contents(&database) == model);
            write(&database, &mut model, &mut rng, round * 500);
            assert!(contents(&database) == model);
            database.sync().unwrap();
        }
        let mut scavenged = Vec::new();
        scavenge(&directory.path().join("store"), |key, value| {
            scavenged.push((key.to_vec(), value.to_vec()));
            Ok(())
        })
        .unwrap();
        assert!(scavenged.len() < 9000, "overwritten values are never freed");
        assert!(model.into_iter().all(|entry| scavenged.contains(&entry)));
    }
}

/// A database whose journal has synced writes, and after them some that are not.
fn with_an_unsynced_tail() -> (tempfile::TempDir, Model, usize) {
    let directory = tempfile::tempdir().unwrap();
    let (mut model, mut rng) = (Model::new(), fastrand::Rng::with_seed(1));
    let database = open(directory.path(), true).unwrap();
    write(&database, &mut model, &mut rng, 9);
    database.sync().unwrap();
    let synced = fs::read(directory.path().join("store/journal-1")).unwrap().len();
    database.put(b"unsynced", &[7; 99]).unwrap();
    (directory, model, synced)
}

#[test]
fn a_journal_that_is_torn_after_its_last_fsync_opens_and_goes_on() {
    let (directory, mut model, synced) = with_an_unsynced_tail();
    let journal = directory.path().join("store/journal-1");
    let bytes = fs::read(&journal).unwrap();
    fs::write(&journal, &bytes[..synced + 50]).unwrap();
    let database = open(directory.path(), true).unwrap();
    write(&database, &mut model, &mut fastrand::Rng::with_seed(2), 9);
    database.sync().unwrap();
    drop(database);
    assert!(contents(&open(directory.path(), true).unwrap()) == model);
}

#[test]
fn a_journal_that_has_lost_a_synced_write_is_refused_and_left_as_it_is() {
    let (directory, _, synced) = with_an_unsynced_tail();
    let journal = directory.path().join("store/journal-1");
    let whole = fs::read(&journal).unwrap();
    let first_frame = journal::frame(&whole).unwrap().size;
    let mut flipped = whole.clone();
    flipped[synced - 1] ^= 1;
    for damaged in [&[], &whole[..first_frame], &whole[..synced - 1], &flipped] {
        fs::write(&journal, damaged).unwrap();
        let message = open(directory.path(), true).err().expect("it opened").to_string();
        assert!(message.contains("is damaged: journal-1 breaks off"), "{message}");
        assert!(fs::read(&journal).unwrap() == damaged);
    }
}
