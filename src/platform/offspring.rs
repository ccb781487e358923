//! All that a process has started, wherever it has moved since.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use rustix::process::{WaitOptions, wait};

use super::{Process, Signal, signal_process};

/// This very program, also after an upgrade has replaced its file.
pub fn running_executable() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { super::own_executable() }
}

/// The descendants of this process, and the members of a group that it starts them in.
pub struct Offspring {
    group: u32,
}

impl Offspring {
    /// On Linux, orphans come back to this process, so that not even a daemon gets away.
    pub fn watch(group: u32) -> std::io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self { group })
    }

    pub fn admit(&self, command: &mut std::process::Command) {
        std::os::unix::process::CommandExt::process_group(command, self.group.cast_signed());
    }

    /// Collects those that have ended. Returns whether any is left.
    pub fn reap(&self, mut ended: impl FnMut(u32, ExitStatus)) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    ended(pid.as_raw_pid().cast_unsigned(), ExitStatus::from_raw(status.as_raw()))
                }
                Ok(None) => return true,
                Err(_) => return !cfg!(target_os = "linux") && !self.find().is_empty(),
            }
        }
    }

    fn find(&self) -> Vec<Process> {
        let (mut children, mut found) = (HashMap::<u32, Vec<Process>>::new(), Vec::new());
        for (process, parent) in Process::all() {
            // SAFETY: it has no preconditions. rustix's form cannot take a kernel thread's group 0.
            let group = unsafe { libc::getpgid(process.pid.cast_signed()) }.cast_unsigned();
            if group == self.group && process.pid != self.group {
                found.push(process);
            } else {
                children.entry(parent).or_default().push(process);
            }
        }
        found.extend(children.remove(&std::process::id()).unwrap_or_default());
        let mut at = 0;
        while let Some(&Process { pid, .. }) = found.get(at) {
            found.extend(children.remove(&pid).unwrap_or_default());
            at += 1;
        }
        found
    }

    pub fn signal(&self, signal: Signal) {
        // A number may have been reused since it was found.
        self.find()
            .iter()
            .filter(|process| process.is_alive())
            .for_each(|process| signal_process(process.pid, signal));
    }
}

/// Kills the processes that were started with a chosen value of this variable. Only Linux shows those.
pub fn kill_carriers(variable: &str, is_chosen: impl Fn(&str) -> bool) {
    for (process, _) in Process::all() {
        let environment =
            std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        let environment = String::from_utf8_lossy(&environment);
        if environment
            .split('\0')
            .filter_map(|entry| entry.strip_prefix(variable)?.strip_prefix('='))
            .any(&is_chosen)
            && process.is_alive()
        {
            signal_process(process.pid, Signal::KILL);
        }
    }
}
