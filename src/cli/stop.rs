//! `evokore stop`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;

use super::context::Context;
use super::link::{Link, PATIENCE};
use crate::platform::Process;
use crate::server::operator::STOP;

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let pid = context.link_if_running(PATIENCE)?.map(stop).transpose()?;
    let said = pid.map_or("No server is running on this machine.".into(), |pid| {
        format!("Stopped the server (pid {pid}).")
    });
    context.output().only(&json!({"stopped": pid.is_some(), "pid": pid}), || [said])?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the server's pid once it has gone.
pub(super) fn stop(mut link: Link) -> anyhow::Result<u32> {
    let (pid, deadline) = (link.server.pid, Instant::now() + PATIENCE);
    let process = Process::find(pid);
    // A server that is leaving already does not reply.
    let _ = link.client.call::<()>(STOP, &json!({}));
    drop(link);
    while process.is_some_and(|process| process.is_alive()) {
        if Instant::now() > deadline {
            bail!("the server (pid {pid}) has not stopped");
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(pid)
}
