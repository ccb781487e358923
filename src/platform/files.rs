//! Files: who may open them, and how they are told apart.

use std::fs::{self, File, Metadata};
use std::io::{self};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, poll};

/// Whether the usual file system takes names that differ only in case as one name.
pub const FOLDS_CASE: bool = cfg!(target_os = "macos");

/// The program that shows a URL in the browser.
pub const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for appending, creating it for its owner alone.
pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

pub fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(out, offset)
}

/// Differs after any write to the file, and for any copy of it.
pub fn change_stamp(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// Stays the same when a file is renamed. Inode numbers are reused, so it needs the birth time.
pub fn file_identity(file: &Metadata) -> Option<String> {
    let born = file.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{}@{}", file.ino(), born.as_nanos()))
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))
}

pub fn is_executable(file: &Metadata) -> bool {
    file.mode() & 0o111 != 0
}

pub fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

/// What a pipe holds.
pub const INPUT_CHUNK: usize = 64 << 10;

/// Adds what stdin has to `bytes`. Returns 0 at its end, or if nothing comes within `patience`.
pub fn read_input(bytes: &mut Vec<u8>, patience: Duration) -> io::Result<usize> {
    let (input, patience) = (io::stdin(), patience.try_into().ok());
    if poll(&mut [PollFd::new(&input, PollFlags::IN)], patience.as_ref())? == 0 {
        return Ok(0);
    }
    bytes.reserve(INPUT_CHUNK);
    Ok(rustix::io::read(&input, rustix::buffer::spare_capacity(bytes))?)
}

/// Each program of that name in the absolute folders of `search`, which is like `PATH`.
pub fn find_programs(search: &str, name: &str) -> impl Iterator<Item = std::path::PathBuf> {
    let files = std::env::split_paths(search)
        .filter(|folder| folder.is_absolute())
        .map(move |folder| folder.join(name));
    files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && is_executable(&file)))
}
