//! The size of the data directory, which is too slow to measure for each request.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Mutex;
use utoipa::ToSchema;

use crate::support::runtime::blocking;

const FRESH_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize, ToSchema)]
pub(crate) struct DiskStats {
    /// It may be up to 10 s old.
    pub used_bytes: u64,
    pub free_bytes: u64,
}

pub(crate) struct DataDirectory {
    pub path: PathBuf,
    /// The bytes in use, and when they were counted.
    used: Mutex<Option<(u64, Instant)>>,
}

impl DataDirectory {
    pub fn new(path: PathBuf) -> Self {
        Self { path, used: Mutex::default() }
    }

    pub async fn stats(&self) -> Option<DiskStats> {
        let mut used = self.used.lock().await;
        if used.is_none_or(|(_, time)| time.elapsed() > FRESH_FOR) {
            let parts = ["documents", "jobs"].map(|name| self.path.join(name));
            let bytes =
                blocking(move || Ok(parts.iter().map(|part| bytes_on_disk(part)).sum())).await.ok()?;
            *used = Some((bytes, Instant::now()));
        }
        let disk = rustix::fs::statvfs(&self.path).ok()?;
        Some(DiskStats { used_bytes: (*used)?.0, free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize) })
    }
}

fn bytes_on_disk(directory: &Path) -> u64 {
    const BLOCK: u64 = 512;
    let mut bytes = 0;
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => bytes += bytes_on_disk(&entry.path()),
            Ok(metadata) => bytes += metadata.blocks() * BLOCK,
            Err(_) => {}
        }
    }
    bytes
}
