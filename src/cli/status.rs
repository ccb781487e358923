//! `evokore status`.

use std::process::ExitCode;

use serde_json::json;

use super::context::Context;
use super::link::PATIENCE;
use crate::server::operator::{STATUS, Status};

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let home = context.home.path();
    let Some(mut link) =
        context.link_if_running(PATIENCE)?.filter(|link| !link.server.handing_over)
    else {
        let said =
            format!("No server is running for {}. The next client starts one.", home.display());
        context.output().only(&json!({"running": false, "pid": null, "home": home}), || [said])?;
        return Ok(ExitCode::FAILURE);
    };
    let status: Status = link.client.call(STATUS, &json!({}))?;
    let mut json = json!(status);
    json["running"] = true.into();
    let index = if status.index.complete { "complete" } else { "being rebuilt" };
    context.output().only(&json, || {
        [
            format!(
                "server   pid {}, evokore {}, up for {} s",
                status.pid,
                status.version,
                status.uptime_ms / 1000
            ),
            format!("home     {}", home.display()),
            format!("clients  {}", status.clients),
            format!("events   {}", status.events),
            format!("index    {index}, {} pending", status.index.pending),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}
