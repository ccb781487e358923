//! A disk that fails when it is told to, under the store's real file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

static DISKS: Mutex<BTreeMap<PathBuf, Weak<Mutex<Disk>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// How many writes, resizes and syncs succeed first.
    pub after: u32,
    /// Only syncs count and fail, as where space is found late.
    pub only_syncs: bool,
    pub kind: ErrorKind,
    pub lasts: bool,
}

#[derive(Debug)]
pub struct Disk {
    pub fault: Option<Fault>,
    file: File,
    /// Since the last sync: each write's offset, and the bytes before and after it.
    unsynced: Vec<(u64, Vec<u8>, Vec<u8>)>,
    random: StdRng,
}

impl Disk {
    /// From now on, the store at `path` is opened on this disk.
    pub fn under(path: &Path, seed: u64) -> Arc<Mutex<Self>> {
        let (file, random) = (open(path), StdRng::seed_from_u64(seed));
        let disk = Arc::new(Mutex::new(Self { fault: None, file, unsynced: Vec::new(), random }));
        DISKS.lock().insert(path.into(), Arc::downgrade(&disk));
        disk
    }

    fn attempt(&mut self, is_sync: bool) -> io::Result<()> {
        let Some(fault) = self.fault.as_mut().filter(|fault| is_sync || !fault.only_syncs) else {
            return Ok(());
        };
        if fault.after > 0 {
            fault.after -= 1;
            return Ok(());
        }
        let kind = fault.kind;
        self.fault.take_if(|fault| !fault.lasts);
        Err(kind.into())
    }

    /// Any of the writes since the last sync may be lost, in any order.
    pub fn lose_unsynced(&mut self) {
        let (len, writes) =
            (self.file.metadata().unwrap().len(), std::mem::take(&mut self.unsynced));
        let kept = writes.iter().filter(|_| self.random.random()).map(|(at, _, after)| (at, after));
        for (&at, bytes) in writes.iter().rev().map(|(at, before, _)| (at, before)).chain(kept) {
            self.file.write_all_at(bytes, at).unwrap();
        }
        self.file.set_len(len).unwrap();
    }
}

fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

#[derive(Debug)]
struct Backend(FileBackend, Arc<Mutex<Disk>>);

/// `None` for the files of other tests.
pub(in crate::store) fn backend(path: &Path) -> Option<impl StorageBackend + use<>> {
    let disk = DISKS.lock().get(path)?.upgrade()?;
    Some(Backend(FileBackend::new(open(path)), disk))
}

macro_rules! pass_on_locks {
    ($($name:ident -> $result:ty),*) => {$(
        fn $name(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$result, BackendError> {
            self.0.$name(start, end)
        }
    )*};
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.1.lock().attempt(false)?;
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut disk = self.1.lock();
        let synced = disk.attempt(true);
        if synced.is_ok() {
            disk.unsynced.clear();
        } else if disk.random.random() {
            disk.lose_unsynced();
        }
        Ok(synced?)
    }

    /// One that fails may have written its first sectors.
    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut disk = self.1.lock();
        let written = disk.attempt(false);
        let len = if written.is_ok() {
            data.len()
        } else {
            disk.random.random_range(0..=data.len() / 512) * 512
        };
        let mut before = vec![0; len];
        self.0.read(offset, &mut before)?;
        self.0.write(offset, &data[..len])?;
        disk.unsynced.push((offset, before, data[..len].to_vec()));
        Ok(written?)
    }

    fn close(&self) -> Result<(), BackendError> {
        self.0.close()
    }

    pass_on_locks! {
        try_lock_range -> bool, try_lock_shared_range -> bool, query_lock_range -> bool,
        lock_range -> (), lock_shared_range -> (), unlock_range -> ()
    }
}
