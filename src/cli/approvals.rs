//! `evokore approvals`, `approve`, `deny`, `halt` and `resume`: a person's say over calls.

use std::process::ExitCode;

use serde_json::json;

use super::context::Context;
use super::output::{local_text, warn};
use crate::managers::approvals::Request;
use crate::managers::halt::publish_halt;
use crate::platform;
use crate::server::halting::{Order, Outcome};
use crate::server::operator::{APPROVALS, DECIDE, Decide, HALT, RESUME};
use crate::store::{Halt, LOCAL_TENANT, Time, Verdict};

/// The arguments are shown as the very text that would be sent.
fn describe(request: &Request) -> [String; 3] {
    let Request { id, tool, agent, dir, rule, .. } = request;
    let tenant = if ["", LOCAL_TENANT].contains(&request.tenant.as_str()) {
        String::new()
    } else {
        format!(" of {}", request.tenant)
    };
    let status = format!("{:?}", request.status).to_lowercase();
    [
        format!("{id}  {tool}  {status} until {}", local_text(&request.expires_at)),
        format!("    from {agent}{tenant} in {dir} ({rule})"),
        format!("    {}", request.arguments),
    ]
}

pub(super) fn list(context: &Context, all: bool) -> anyhow::Result<ExitCode> {
    let (requests, mut output): (Vec<Request>, _) =
        (context.link()?.client.call(APPROVALS, &json!({}))?, context.output());
    for request in requests.iter().filter(|request| all || request.status == Verdict::Pending) {
        output.item(request, || describe(request))?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn decide(context: &Context, decision: Decide) -> anyhow::Result<ExitCode> {
    let request: Request = context.link()?.client.call(DECIDE, &decision)?;
    let for_good = decision.always.then(|| {
        format!("{} needs no more approval until it changes; see permissions.yml.", request.tool)
    });
    context.output().only(&request, || describe(&request).into_iter().chain(for_good))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn halt(
    context: &Context,
    reason: Option<String>,
    caller: Option<String>,
) -> anyhow::Result<ExitCode> {
    // Hooks obey at once, even if no server can start.
    if caller.is_none()
        && context.tenant.is_none()
        && context.remote().is_none()
        && !context.home.halt().exists()
    {
        platform::create_private_dir(context.home.path())?;
        publish_halt(&context.home, Some(&Halt { since: Time::now(), reason: reason.clone() }))?;
    }
    let order = Order { reason, caller };
    let outcome: Outcome = context.link()?.client.call(HALT, &order)?;
    if !outcome.is_known {
        warn("no token or agent has had that name so far");
    }
    let whom = order.caller.as_deref().or(context.tenant.as_deref()).unwrap_or("all work");
    report(context, true, &outcome, &format!("Halted {whom}; only reading is left."))
}

pub(super) fn resume(context: &Context, caller: Option<String>) -> anyhow::Result<ExitCode> {
    let outcome: Outcome = context.link()?.client.call(RESUME, &Order { reason: None, caller })?;
    report(
        context,
        false,
        &outcome,
        if outcome.changed { "Resumed." } else { "There was no such halt." },
    )
}

fn report(
    context: &Context,
    halted: bool,
    outcome: &Outcome,
    said: &str,
) -> anyhow::Result<ExitCode> {
    let Outcome { changed, standing, .. } = outcome;
    let lines = standing.iter().map(|command| format!("A halt stands until `{command}`."));
    context
        .output()
        .only(&json!({"halted": halted, "changed": changed, "halts": standing}), || {
            [said.to_owned()].into_iter().chain(lines)
        })?;
    Ok(ExitCode::SUCCESS)
}
