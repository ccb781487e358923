//! What the chaos and soak tests share: their size, their binary, and a look at Linux's processes.

use std::fs;
use std::path::PathBuf;

use crate::harness::BINARY;

/// The number in `EVOKORE_TEST_<name>`.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("EVOKORE_TEST_{name}")).map_or(default, |text| text.parse().unwrap())
}

/// A long run can name a release build.
pub fn binary() -> PathBuf {
    let named = std::env::var_os("EVOKORE_TEST_BINARY");
    fs::canonicalize(named.unwrap_or(BINARY.into())).unwrap()
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A number in the process's `status` file.
pub fn status_of(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

/// With spaces between the arguments; empty if the process has ended.
pub fn command_line(pid: u32) -> String {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.replace('\0', " ").trim_end().into()
}

/// Zombies too, since one that nobody collects is a leak.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let parents: Vec<_> = all_pids().map(|pid| (pid, status_of(pid, "PPid"))).collect();
    let (mut found, mut at) = (vec![ancestor], 0);
    while let Some(&next) = found.get(at) {
        let children = parents.iter().filter(|(_, parent)| *parent == Some(next.into()));
        found.extend(children.map(|(pid, _)| pid));
        at += 1;
    }
    found.split_off(1)
}
