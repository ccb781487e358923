//! Processes and moments in a form that can be stored, and judged after a restart.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AsyncSocket;

/// One process, told apart from any that reuses its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    boot: u64,
    pub pid: u32,
    started: u64,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { boot: *BOOT, pid, started: os::start_and_parent(pid)?.0 })
    }

    /// Every process, with its parent's number.
    pub(super) fn all() -> impl Iterator<Item = (Self, u32)> {
        os::pids().into_iter().filter_map(|pid| {
            os::start_and_parent(pid)
                .map(|(started, parent)| (Self { boot: *BOOT, pid, started }, parent))
        })
    }

    pub fn parent(self) -> Option<Self> {
        Self::find(os::start_and_parent(self.pid)?.1).filter(|parent| parent.pid > 1)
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

    pub fn pids() -> Vec<u32> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Fields 3, 4 and 22 of proc_pid_stat(5). The name before them may hold any byte.
    pub fn start_and_parent(pid: u32) -> Option<(u64, u32)> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        let parent = fields.next()?.parse().ok()?;
        Some((fields.nth(17)?.parse().ok()?, parent))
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

    pub fn start_and_parent(pid: u32) -> Option<(u64, u32)> {
        let size = size_of::<libc::proc_bsdinfo>() as i32;
        // SAFETY: the struct is plain integers, and the call writes at most `size` bytes to it.
        let (written, info) = unsafe {
            let mut info: libc::proc_bsdinfo = std::mem::zeroed();
            let out = (&raw mut info).cast();
            (libc::proc_pidinfo(pid.try_into().ok()?, libc::PROC_PIDTBSDINFO, 0, out, size), info)
        };
        let running = written == size && info.pbi_status != libc::SZOMB;
        running.then(|| (info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec, info.pbi_ppid))
    }

    pub fn pids() -> Vec<u32> {
        // The system has no more process numbers than this.
        let mut pids = vec![0_u32; 100_000];
        // SAFETY: the call writes at most that many bytes.
        let count = unsafe {
            libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32)
        };
        pids.truncate(count.max(0) as usize);
        pids
    }

    pub fn awake_time() -> libc::timespec {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result.
        unsafe { libc::clock_gettime(libc::CLOCK_UPTIME_RAW, &mut time) };
        time
    }
}

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
