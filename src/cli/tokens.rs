//! `evokore token` and `evokore dashboard`: handing out ways in.

use std::io::IsTerminal;
use std::process::{ExitCode, Stdio};

use clap::Subcommand;
use serde_json::json;

use super::context::Context;
use super::output::{local_text, warn};
use crate::managers::access::{Listed, Request};
use crate::managers::when;
use crate::server::operator::{DASHBOARD, TOKEN_CREATE, TOKEN_LIST, TOKEN_REVOKE};
use crate::store::LOCAL_TENANT;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a token, and with --tenant that tenant if it is new. It is shown once
    Create {
        /// Whose it is. That name becomes a member of the tenant
        #[arg(default_value = "agent")]
        name: String,
        /// readonly, developer, admin, or one in the tenant's permissions.yml
        #[arg(long, default_value = "developer")]
        role: String,
        /// For a person, who may approve; never give it to an agent
        #[arg(long)]
        person: bool,
        /// Such as 90d [default: never]
        #[arg(long, value_name = "DURATION", value_parser = when::parse_ms::<u64>)]
        expires: Option<u64>,
    },
    /// List the tokens and sign-ins of all tenants
    List,
    /// End a token, and the sessions that use it
    Revoke { id: String },
}

fn describe(grant: &Listed) -> String {
    let Listed { id, name, tenant, role, kind, .. } = grant;
    format!(
        "{id}  {kind:<6}  {name}, {role} in {tenant}{}",
        grant
            .expires_at
            .as_ref()
            .map_or(String::new(), |time| format!(", until {}", local_text(time)))
    )
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    let mut client = context.in_no_tenant().link()?.client;
    match command {
        Command::Create { name, role, person, expires } => {
            let tenant = context.tenant.clone().unwrap_or(LOCAL_TENANT.into());
            let made: Listed = client.call(
                TOKEN_CREATE,
                &Request { name, tenant, role, is_person: person, life_ms: expires },
            )?;
            warn(&describe(&made));
            context.output().only(&made, || &made.token)?;
        }
        Command::List => {
            let (grants, mut output): (Vec<Listed>, _) =
                (client.call(TOKEN_LIST, &json!({}))?, context.output());
            let mut own = grants.iter().filter(|grant| {
                context.tenant.as_ref().is_none_or(|tenant| *tenant == grant.tenant)
            });
            own.try_for_each(|grant| output.item(grant, || [describe(grant)]))?;
        }
        Command::Revoke { id } => {
            let revoked: Listed = client.call(TOKEN_REVOKE, &[id])?;
            context.output().only(&revoked, || [format!("Revoked {}", describe(&revoked))])?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn dashboard(context: &Context, opens: bool) -> anyhow::Result<ExitCode> {
    let url: String = match context.remote() {
        Some(remote) => format!("{}/login", remote.url),
        None => context.link()?.client.call(DASHBOARD, &json!({}))?,
    };
    context.output().only(&json!({"url": url}), || [&url])?;
    if opens && std::io::stdout().is_terminal() {
        // With no browser here, the printed link serves.
        let _ = std::process::Command::new(crate::platform::OPENER)
            .arg(&url)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
    Ok(ExitCode::SUCCESS)
}
