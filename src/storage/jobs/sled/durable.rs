//! Makes sled's writes reach the device before sled relies on them.
//!
//! On Linux, sled 0.34 counts a write as stable after `sync_file_range`, which is no fsync. The header
//! of a later segment can then reach the disk first, and vouch for a segment that never does. After a
//! power failure, sled's next start erases all that came after its last snapshot. An fsync of ours
//! afterwards is too late, so the call itself is replaced: this crate defines the symbol, and the
//! linker prefers that to the C library's. For every file but our logs, it is the plain system call.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

/// The logs of the databases that are open in this process.
static LOGS: RwLock<Vec<Arc<Registration>>> = RwLock::new(Vec::new());

struct Registration {
    device: u64,
    inode: u64,
    intercepted: AtomicBool,
}

/// While this lives, each of sled's writes to the log is followed by `fdatasync`.
pub(super) struct DurableLog(Arc<Registration>);

impl DurableLog {
    pub fn register(log: &File) -> io::Result<Self> {
        let metadata = log.metadata()?;
        let registration = Arc::new(Registration {
            device: metadata.dev(),
            inode: metadata.ino(),
            intercepted: AtomicBool::new(false),
        });
        LOGS.write().push(registration.clone());
        Ok(Self(registration))
    }

    /// Whether sled's calls are seen to come here. They may not in a library that is loaded at run time.
    pub fn is_intercepted(&self) -> bool {
        self.0.intercepted.load(Relaxed)
    }
}

impl Drop for DurableLog {
    fn drop(&mut self) {
        LOGS.write().retain(|registration| !Arc::ptr_eq(registration, &self.0));
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod replacement {
    use std::ffi::{c_int, c_uint};
    use std::mem::MaybeUninit;

    use super::{LOGS, Relaxed};

    /// Whether `descriptor` is one of our logs, which is then marked as intercepted.
    fn claim(descriptor: c_int) -> bool {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `fstat` takes any number for a descriptor, and has filled `status` if it returns 0.
        let status = unsafe {
            if libc::fstat(descriptor, status.as_mut_ptr()) != 0 {
                return false;
            }
            status.assume_init()
        };
        let mut ours = false;
        for log in LOGS.read().iter().filter(|log| log.device == status.st_dev && log.inode == status.st_ino)
        {
            log.intercepted.store(true, Relaxed);
            ours = true;
        }
        ours
    }

    // SAFETY: it has the signature of the function that it replaces, and promises at least as much.
    #[unsafe(no_mangle)]
    extern "C" fn sync_file_range(descriptor: c_int, offset: i64, bytes: i64, flags: c_uint) -> c_int {
        // SAFETY: neither call takes a pointer. A 32-bit system passes these numbers in another way, so
        // there every file gets the stronger call.
        unsafe {
            if claim(descriptor) || cfg!(target_pointer_width = "32") {
                libc::fdatasync(descriptor)
            } else {
                libc::syscall(libc::SYS_sync_file_range, descriptor, offset, bytes, flags) as c_int
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn sleds_writes_are_intercepted_for_a_registered_log_and_no_other() {
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let log = DurableLog::register(&File::create(directories[0].path().join("db")).unwrap()).unwrap();
        for (directory, registered) in [(&directories[1], false), (&directories[0], true)] {
            let db = sled::open(directory).unwrap();
            db.insert("key", "value").unwrap();
            db.flush().unwrap();
            assert_eq!(log.is_intercepted(), registered);
        }
    }
}
