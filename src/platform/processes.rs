//! Starting, signalling and ending processes, and setting up our own.

use std::fs::{self, File};
use std::io::{self};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Pid;
pub use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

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
        Self::holding(Stdio::null())
    }

    /// Its leader keeps `file` open to the end.
    pub fn holding(file: Stdio) -> io::Result<Self> {
        let mut leader = tokio::process::Command::new("/bin/sh");
        leader
            .args(["-c", "trap '' TERM; read -r _; kill -TERM 0; /bin/sleep 1; kill -KILL 0"])
            .env_clear();
        leader.stdin(Stdio::piped()).stdout(file).stderr(Stdio::null());
        leader.process_group(0).spawn().map(Self)
    }

    pub fn id(&self) -> u32 {
        self.0.id().unwrap_or_default()
    }

    /// A member can kill the leader.
    pub fn is_led(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    pub fn admit(&self, command: &mut Command) {
        command.process_group(self.id().cast_signed());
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
/// more in page faults than in parsing. Each arena keeps that much, so there are few.
pub fn reuse_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2);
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

/// The result of `work`, unless it takes longer than `patience`. Then it is left to itself.
pub fn within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || sender.send(work())).ok()?;
    receiver.recv_timeout(patience).ok()
}

/// Lets other work go before this thread's. Only Linux has a priority for each thread.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 5);
}
