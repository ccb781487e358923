//! `evokore repo`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;

use super::answer;
use super::context::Context;
use super::output::warn;
use crate::managers::projects::Place;
use crate::managers::repository::{self, Audit, Cleanup, Stale};
use crate::managers::{claims, when};
use crate::store::{Claim, JobState, Reader};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Report on branches, worktrees and uncommitted changes. It changes nothing
    Audit,
    /// List stale worktrees, with why each can go or is kept
    Clean {
        /// Remove those that hold no work and are not in use. Branches stay
        #[arg(long)]
        apply: bool,
        /// How long a worktree may lie untouched: a number of days, or a duration such as 12h
        #[arg(long, value_name = "AGE", default_value = "7", value_parser = parse_age)]
        max_age: Duration,
    },
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let days =
        text.parse().ok().and_then(|days: f64| Duration::try_from_secs_f64(days * 86_400.0).ok());
    days.or_else(|| when::parse_ms(text).ok().map(Duration::from_millis))
        .ok_or_else(|| "give a number of days, or a duration such as 12h".into())
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    let dir = context.project_dir()?.unwrap_or_else(|| context.dir.clone());
    match command {
        Command::Audit => {
            let audit = repository::audit(&dir, context.env())?;
            context.output().only(&audit, || describe_audit(&audit))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Clean { apply, max_age } => {
            let is_in_use = &|worktree: &Path| is_in_use(context, worktree);
            let cleanup = Cleanup {
                env: context.env(),
                max_age,
                apply,
                current_dir: &context.dir,
                is_in_use,
            };
            let (found, mut output) = (cleanup.run(&dir)?, context.output());
            for stale in &found {
                output.item(stale, || describe_stale(stale))?;
            }
            output.flush()?;
            if found.is_empty() && !context.json {
                warn("no worktree is stale");
            }
            Ok(answer(found.iter().all(|stale| stale.error.is_none())))
        }
    }
}

/// Whether anything lives in a worktree, given by its real path. A store that cannot say means yes.
fn is_in_use(context: &Context, worktree: &Path) -> bool {
    has_claim_or_job(context, worktree).unwrap_or_else(|error| {
        warn(&format!("claims cannot be checked, so {} is kept: {error:#}", worktree.display()));
        true
    })
}

fn has_claim_or_job(context: &Context, worktree: &Path) -> anyhow::Result<bool> {
    let reader = context.home.path().try_exists()?.then(|| context.reader(Reader::open));
    let Some(mut reader) = reader.transpose()?.flatten() else { return Ok(false) };
    let is_on_it = |claim: &Claim| {
        let overlaps = |path: &Path| path.starts_with(worktree) || worktree.starts_with(path);
        Path::new(&claim.actor.root).starts_with(worktree)
            || claim.path.as_deref().map(Path::new).is_some_and(overlaps)
    };
    reader.read(|view| {
        let scope = context.project_at(view, &context.base_dir())?;
        let (dir, root) = (worktree.into(), worktree.into());
        let place = Place { scope, dir, root, in_git: true, is_personal: false };
        let jobs = view
            .unfinished_jobs(JobState::Running)?
            .chain(view.unfinished_jobs(JobState::Queued)?)
            .collect::<Result<Vec<_>, _>>()?;
        let has_job = jobs.iter().any(|job| Path::new(&job.dir).starts_with(worktree));
        anyhow::Ok(has_job || claims::standing_in(view, &place)?.iter().any(is_on_it))
    })
}

fn describe_audit(audit: &Audit) -> Vec<String> {
    let (apart, requests) = (audit.divergence_from_main, &audit.open_pull_requests);
    let position = audit.main_ref_name.as_ref().map_or(String::new(), |main| {
        format!(" ({} ahead of and {} behind {main})", apart.ahead, apart.behind)
    });
    let requests =
        if requests.available { requests.items.len().to_string() } else { "unknown".into() };
    let mut lines = vec![
        format!("Repository     {}", audit.repo_root),
        format!("Branch         {}{position}", audit.current_branch),
        format!("Changes        {}", audit.status_entries.len()),
        format!("Worktrees      {}", audit.worktrees.len()),
        format!("Pull requests  {requests}"),
    ];
    lines.extend(audit.stale_local_branches.iter().map(|branch| {
        let why = if branch.merged_into_main { "merged" } else { "upstream gone" };
        format!("Stale branch   {} ({why})", branch.name)
    }));
    lines.extend(
        audit.stale_remote_branches.iter().map(|name| format!("Stale branch   {name} (merged)")),
    );
    lines.extend(audit.warnings.iter().map(|warning| format!("Warning        {warning}")));
    lines
}

fn describe_stale(stale: &Stale) -> [String; 2] {
    let fate = match &stale.error {
        Some(error) => format!("not removed: {error}"),
        None if stale.removed => "removed".into(),
        None if stale.kept_because.is_empty() => "can go; --apply removes it".into(),
        None => format!("kept: {}", stale.kept_because.join("; ")),
    };
    let branch = if stale.branch.is_empty() { "detached" } else { &stale.branch };
    [format!("{} ({branch}): {}", stale.path, stale.stale_because.join(", ")), format!("  {fate}")]
}
