//! `evokore status`.

use std::process::ExitCode;

use serde_json::json;

use super::context::Context;
use super::link::PATIENCE;
use super::output::local_text;
use crate::managers::webhooks::Backlog;
use crate::server::operator::STATUS;
use crate::server::status::Status;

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
    let index = if status.index.complete { "ready" } else { "being rebuilt" };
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
            format!(
                "model    {}",
                status.index.model.as_ref().map_or("none; see `evokore model`".into(), |folder| {
                    folder.display().to_string()
                })
            ),
        ]
        .into_iter()
        .chain(status.webhooks.iter().map(webhook_line))
        .chain(gateway_lines(&status))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn webhook_line(backlog: &Backlog) -> String {
    let state = match backlog.behind {
        0 => backlog.last_error.is_none().then(|| "up to date".into()),
        behind => Some(format!("{behind} events behind")),
    };
    let next_try = backlog.next_try.as_ref().map(|time| format!("next try {}", local_text(time)));
    let parts = [Some(backlog.name.clone()), backlog.origin.clone(), state, next_try];
    let error = backlog.last_error.as_ref().map_or(String::new(), |error| format!(": {error}"));
    format!("sending  {}{error}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn gateway_lines(status: &Status) -> Vec<String> {
    let mut lines: Vec<_> = status
        .halted
        .iter()
        .map(|since| format!("halted   since {}", local_text(since)))
        .chain(status.halts.iter().map(|command| format!("halt     until `{command}`")))
        .collect();
    lines.extend(
        (status.pending_approvals > 0).then(|| {
            format!("waiting  {} calls; see `evokore approvals`", status.pending_approvals)
        }),
    );
    for child in &status.servers {
        let remark = child
            .error
            .as_ref()
            .or(child.warning.as_ref())
            .map_or(String::new(), |remark| format!(": {remark}"));
        lines.push(format!(
            "child    {}, {} tools, {}{remark}",
            child.id, child.registered_tool_count, child.status
        ));
        lines.extend(
            child
                .stderr
                .iter()
                .filter(|_| child.error.is_some())
                .map(|line| format!("           {line}")),
        );
    }
    let changed = status.changed_tools.iter().map(|(tool, fields)| {
        format!("changed  {tool}: {}; see `evokore log --kind tool`", fields.join(", "))
    });
    lines
        .extend(changed.chain(status.problems.iter().map(|problem| format!("problem  {problem}"))));
    lines
}
