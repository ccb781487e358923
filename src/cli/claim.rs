//! `evokore claim`.

use std::process::ExitCode;

use clap::Subcommand;
use serde_json::json;

use super::context::Context;
use super::output::{local_text, warn};
use super::{answer, claim_run};
use crate::managers::claims::{
    AcquireArgs, ClaimAcquire, ClaimList, ClaimRelease, ClaimView, ListArgs, ReleaseArgs, Released,
};
use crate::managers::projects::Site;
use crate::policy::paths;
use crate::server::hook::Commit;
use crate::server::operator::{CHECK_COMMIT, FORCE_RELEASE};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Take a claim that outlives this command. It ends by time, or by the handle that is printed
    Acquire(AcquireArgs),
    /// Release a claim, with its handle or by force
    Release {
        #[command(flatten)]
        args: ReleaseArgs,
        /// Release it whoever holds it
        #[arg(long)]
        force: bool,
    },
    /// Show who holds what
    List(ListArgs),
    /// Exit 1 if others hold any of these files, as a pre-commit hook needs
    Check {
        #[arg(required_unless_present = "staged")]
        files: Vec<String>,
        /// The files that git would commit
        #[arg(long)]
        staged: bool,
    },
    /// Hold a claim while a command runs, and exit as the command does
    Run(claim_run::Args),
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Acquire(args) => {
            let (acquired, json) = context.link()?.tool::<ClaimAcquire>(&args)?;
            let handle =
                acquired.handle.map(|handle| format!("To renew or release: --handle {handle}"));
            context.output().only(&json, || acquired.claims.iter().map(describe).chain(handle))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Release { args, force } => {
            let mut link = context.link()?;
            let outcome: Released = match force {
                true => link.client.call(FORCE_RELEASE, &args)?,
                false => link.tool::<ClaimRelease>(&args)?.0,
            };
            context.output().only(&outcome, || [outcome.note.as_deref().unwrap_or("Released.")])?;
            Ok(answer(outcome.released))
        }
        Command::List(args) => {
            let mut output = context.output();
            let (found, _) = context.link()?.tool::<ClaimList>(&args)?;
            found.note.inspect(|note| super::output::warn(note));
            for listed in found.claims {
                let stale = if listed.expired || listed.process_dead { "  (stale)" } else { "" };
                output.item(&listed, || [describe(&listed.claim) + stale])?;
            }
            output.flush()?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Run(args) => claim_run::run(context, args),
        Command::Check { files, staged } => check(context, &files, staged),
    }
}

fn check(context: &Context, named: &[String], staged: bool) -> anyhow::Result<ExitCode> {
    let (dir, user_home) = (context.base_dir(), context.user_home.as_deref());
    let listed = staged
        .then(|| {
            context.git(&["diff", "--cached", "--name-only", "--no-renames", "--no-relative", "-z"])
        })
        .transpose()?
        .unwrap_or_default();
    let root = Site::of(&dir, user_home).root;
    let files = named
        .iter()
        .map(|file| paths::resolve(file, &dir, user_home))
        .chain(listed.split_terminator('\0').map(|file| root.join(file)));
    let commit = Commit { files: files.collect() };
    let held: Option<String> = match context.link() {
        Ok(mut link) => link.client.call(CHECK_COMMIT, &commit)?,
        // As with a hook, a broken server stops no work.
        Err(error) => {
            warn(&format!("claims were not checked: {error:#}"));
            None
        }
    };
    let said = held.iter().map(|held| {
        format!("evokore: {held} Leave those files out, or wait until they are released.")
    });
    context.output().only(&json!({"free": held.is_none(), "held": held}), || said)?;
    Ok(answer(held.is_none()))
}

fn describe(claim: &ClaimView) -> String {
    let how = if claim.shared { "shared by" } else { "held by" };
    let reason = claim.reason.as_ref().map_or(String::new(), |reason| format!("  {reason}"));
    let until = local_text(&claim.expires_at);
    format!(
        "{}  {how} {}  token {}  until {until}{reason}",
        claim.resource, claim.agent_id, claim.token
    )
}
