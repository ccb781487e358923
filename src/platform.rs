//! All that differs between operating systems. Linux and macOS are supported.

use std::fs::{self, File, Metadata};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;
pub use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

pub type Socket = std::os::unix::net::UnixStream;
pub type AsyncSocket = tokio::net::UnixStream;
pub type Listener = tokio::net::UnixListener;

/// Whether the usual file system takes names that differ only in case as one name.
pub const FOLDS_CASE: bool = cfg!(target_os = "macos");

/// `sun_path` holds 104 bytes on macOS and 108 on Linux.
const MAX_SOCKET_PATH: usize = 100;

pub fn connect(path: &Path) -> io::Result<Socket> {
    with_short_name(path, |name| Socket::connect(name))
}

pub fn listen(path: &Path) -> io::Result<Listener> {
    with_short_name(path, |name| Listener::bind(name))
}

/// A socket's name is limited, but not its place: a long path is reached through a brief link.
fn with_short_name<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > MAX_SOCKET_PATH => {
            let short = tempfile::TempDir::with_prefix_in("evokore-", "/tmp")?;
            let link = short.path().join("home");
            std::os::unix::fs::symlink(folder, &link)?;
            open(&link.join(name))
        }
        _ => open(path),
    }
}

/// Sends an open file, with one byte that is not part of the stream's frames.
pub fn send_file(socket: &Socket, file: &File) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let files = [file.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Receives what [`send_file`] sent, and says whether it is `expected`, open for writing.
pub async fn receive_writable(socket: &AsyncSocket, expected: &Path) -> io::Result<bool> {
    let received = socket.async_io(tokio::io::Interest::READABLE, || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let mut data = [IoSliceMut::new(&mut byte)];
        rustix::net::recvmsg(socket, &mut data, &mut control, RecvFlags::empty())?;
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        }))
    });
    let Some(file) = received.await? else { return Ok(false) };
    let access = rustix::fs::fcntl_getfl(&file)? & rustix::fs::OFlags::ACCMODE;
    let (sent, expected) = (file.metadata()?, fs::metadata(expected)?);
    let same_file = (sent.dev(), sent.ino()) == (expected.dev(), expected.ino());
    Ok(same_file && access == rustix::fs::OFlags::WRONLY)
}

/// What the peer has sent can still be read; what it sends from now on fails, so it knows that
/// nothing came of it.
pub fn refuse_further_input(socket: &AsyncSocket) {
    let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Read);
}

/// Whether this error from reading a socket proves that the peer closed it with some of our data
/// unread. Linux reports just that case as a reset.
pub fn left_data_unread(error: &io::Error) -> bool {
    cfg!(target_os = "linux") && error.kind() == io::ErrorKind::ConnectionReset
}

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

/// Where this program is installed, also after an upgrade has replaced the file.
pub fn own_executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    // Linux marks the old file's name so.
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), PathBuf::from))
}

/// Makes `command` start in a session of its own, as nobody's child, with no inherited files.
pub fn detach(command: &mut Command) {
    let open_files = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> =
        open_files.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let in_child = move || {
        rustix::process::setsid()?;
        // SAFETY: these calls are async-signal-safe, and touch no memory of ours.
        unsafe {
            for &file in inherited.iter().filter(|&&file| file > 2) {
                libc::fcntl(file, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: `in_child` does not allocate or take a lock.
    unsafe { command.pre_exec(in_child) };
}

/// On Linux, has `command` sent SIGTERM if this process dies first.
pub fn end_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: one async-signal-safe system call.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = command;
}

/// Whether keys typed at a terminal signal this process's group.
pub fn is_in_foreground() -> bool {
    let foreground =
        File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    foreground == Some(rustix::process::getpgrp())
}

/// A process group that cannot outlive this process. Its leader is a shell that waits for its stdin
/// to close, as it does even after `kill -9`, and then kills the group.
pub struct Group(tokio::process::Child);

impl Group {
    pub fn start() -> io::Result<Self> {
        let mut leader = tokio::process::Command::new("/bin/sh");
        leader
            .args(["-c", "trap '' TERM; read -r _; kill -TERM 0; /bin/sleep 1; kill -KILL 0"])
            .env_clear();
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        leader.process_group(0).spawn().map(Self)
    }

    pub fn admit(&self, command: &mut Command) {
        command.process_group(self.0.id().unwrap_or_default().cast_signed());
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self
            .0
            .id()
            .and_then(pid)
            .map(|leader| rustix::process::kill_process_group(leader, signal));
    }

    /// Leaves its members running.
    pub async fn disband(mut self) {
        let _ = self.0.kill().await;
    }

    pub async fn end(mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait().await;
    }
}

fn pid(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

/// A process that has gone already is no error.
pub fn signal_process(number: u32, signal: Signal) {
    let _ = pid(number).map(|pid| rustix::process::kill_process(pid, signal));
}

/// The status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}

/// The signals that ask a process to end.
pub struct EndSignals([tokio::signal::unix::Signal; 3]);

impl EndSignals {
    pub fn catch() -> io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hangup] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    pub async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        }
    }
}

/// Allows as many clients as the system does, and turns a file size limit into a failed write.
pub fn prepare_for_serving() -> io::Result<()> {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut files = getrlimit(Resource::Nofile);
    // macOS refuses a soft limit above this, whatever the hard limit is.
    files.current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(10_240)));
    setrlimit(Resource::Nofile, files)?;
    signal(SignalKind::from_raw(libc::SIGXFSZ)).map(drop)
}

/// By default glibc returns each large buffer to the system at once, and a large frame then costs
/// more in page faults than in parsing.
pub fn reuse_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// glibc keeps what a burst of work has freed, unless it is asked to give it back.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// One process, told apart from any that reuses its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    boot: u64,
    pub pid: u32,
    started: u64,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { boot: *BOOT, pid, started: os::start_time(pid)? })
    }

    /// The process at the other end, by its number in our own namespace.
    pub fn of_peer(socket: &AsyncSocket) -> Option<Self> {
        Self::find(socket.peer_cred().ok()?.pid()?.try_into().ok()?)
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid) == Some(*self)
    }
}

static BOOT: LazyLock<u64> = LazyLock::new(|| {
    let mut id = [0; 8];
    blake3::Hasher::new().update(&os::boot_id()).finalize_xof().fill(&mut id);
    u64::from_le_bytes(id)
});

/// A point in time, both by the calendar and by a clock that stops while the machine sleeps.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub unix_ms: i64,
    boot: u64,
    awake_ms: i64,
}

impl Moment {
    pub fn now() -> Self {
        let awake = os::awake_time();
        let awake_ms = awake.tv_sec * 1000 + awake.tv_nsec / 1_000_000;
        Self { unix_ms: jiff::Timestamp::now().as_millisecond(), boot: *BOOT, awake_ms }
    }

    /// Waking time since `earlier`; calendar time if the machine has restarted in between.
    pub fn awake_since(&self, earlier: &Self) -> Duration {
        let same_boot = self.boot == earlier.boot;
        let ms = if same_boot {
            self.awake_ms - earlier.awake_ms
        } else {
            self.unix_ms - earlier.unix_ms
        };
        Duration::from_millis(ms.max(0).unsigned_abs())
    }

    /// How far the calendar has run ahead of waking time, by sleep or by being set. Less than a
    /// second is only the two clocks being read apart.
    pub fn asleep_ms_since(&self, earlier: &Self) -> i64 {
        let ms = self.unix_ms - earlier.unix_ms - self.awake_since(earlier).as_millis() as i64;
        if ms.abs() < 1000 { 0 } else { ms }
    }

    #[cfg(test)]
    pub fn later(self, awake: Duration, asleep: Duration) -> Self {
        let (awake, asleep) = (awake.as_millis() as i64, asleep.as_millis() as i64);
        Self { unix_ms: self.unix_ms + awake + asleep, awake_ms: self.awake_ms + awake, ..self }
    }
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::time::{ClockId, Timespec, clock_gettime};

    pub fn boot_id() -> Vec<u8> {
        std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    }

    /// Fields 3 and 22 of proc_pid_stat(5). The name before them may hold any byte.
    pub fn start_time(pid: u32) -> Option<u64> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        fields.nth(18)?.parse().ok()
    }

    pub fn awake_time() -> Timespec {
        clock_gettime(ClockId::Monotonic)
    }
}

#[cfg(target_os = "macos")]
mod os {
    pub fn boot_id() -> Vec<u8> {
        let mut id = vec![0; 64];
        let mut len = id.len();
        let name = c"kern.bootsessionuuid".as_ptr();
        // SAFETY: `id` has room for `len` bytes.
        unsafe {
            libc::sysctlbyname(name, id.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0)
        };
        id
    }

    pub fn start_time(pid: u32) -> Option<u64> {
        let size = size_of::<libc::proc_bsdinfo>() as i32;
        // SAFETY: the struct is plain integers, and the call writes at most `size` bytes to it.
        let (written, info) = unsafe {
            let mut info: libc::proc_bsdinfo = std::mem::zeroed();
            let out = (&raw mut info).cast();
            (libc::proc_pidinfo(pid.try_into().ok()?, libc::PROC_PIDTBSDINFO, 0, out, size), info)
        };
        let running = written == size && info.pbi_status != libc::SZOMB;
        running.then(|| info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec)
    }

    pub fn awake_time() -> libc::timespec {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result.
        unsafe { libc::clock_gettime(libc::CLOCK_UPTIME_RAW, &mut time) };
        time
    }
}
