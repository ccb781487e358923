//! `evokore fleet`, and `evokore worker`, which is what a worker's job runs.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use clap::Subcommand;
use serde_json::json;

use super::context::Context;
use super::input::stdin_text;
use super::link::{self, Link};
use super::output::warn;
use super::{Misuse, answer};
use crate::config;
use crate::managers::fleet::{
    Assignment, FleetRelease, FleetSpawn, FleetStatus, JobArgs, JobView, OrchestrationStart,
    OrchestrationStatus, OrchestrationStop, Plan, RunArgs, RunStatusArgs, RunView, Spec,
    StatusArgs,
};
use crate::managers::sessions::clip;
use crate::managers::tool::Tool;
use crate::managers::when;
use crate::policy::redact::printable;
use crate::rpc::CallError;
use crate::server::greeting::{Greeting, Role};
use crate::store::JobState;

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start a program as a job, or a plan from a YAML file
    Run(Box<RunOptions>),
    /// List the project's jobs
    List {
        /// List its runs instead
        #[arg(long)]
        runs: bool,
        /// Only the latest, this many
        #[arg(long, short = 'n', default_value = "50")]
        limit: usize,
    },
    /// Print a job's output
    Logs {
        id: String,
        /// Go on until it ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Wait for a job or a run. It exits with the job's code, and 124 if the time runs out
    Wait {
        id: String,
        #[arg(long, value_name = "DURATION", value_parser = when::parse_ms::<u32>)]
        timeout: Option<u32>,
    },
    /// Stop a job or a run
    Stop { id: String },
}

#[derive(clap::Args)]
pub(super) struct RunOptions {
    /// A plan
    #[arg(value_name = "FILE", required_unless_present_any = ["command", "resume"], conflicts_with = "Single")]
    plan: Option<PathBuf>,
    /// Run again those agents of a run that have not succeeded
    #[arg(long, value_name = "RUN", conflicts_with = "Single")]
    resume: Option<String>,
    /// Wait for the end, and show a job's output meanwhile
    #[arg(long, short)]
    wait: bool,
    #[command(flatten)]
    single: Single,
}

#[derive(clap::Args)]
struct Single {
    #[arg(long, visible_alias = "name")]
    label: Option<String>,
    /// A path, glob or scheme:name that it holds while it runs
    #[arg(long, short, value_name = "RESOURCE")]
    resource: Vec<String>,
    /// Where it runs [default: here]
    #[arg(long)]
    dir: Option<String>,
    /// Its stdin; - reads that from ours
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    input: Option<String>,
    /// NAME=VALUE, or NAME to pass on yours
    #[arg(long, short, value_name = "VARIABLE")]
    env: Vec<String>,
    /// The time limit of each attempt [default: 1d]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// How often it is run again after a failure
    #[arg(long)]
    retries: Option<u32>,
    /// Jobs that must succeed first
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<String>,
    /// Give it a git worktree and a branch of its own
    #[arg(long)]
    worktree: bool,
    #[arg(last = true)]
    command: Vec<String>,
}

impl Single {
    fn spec(mut self) -> anyhow::Result<Spec> {
        let variable = |text: &String| {
            text.split_once('=').map_or((text.clone(), format!("${{{text}}}")), |(name, value)| {
                (name.into(), value.into())
            })
        };
        Ok(Spec {
            args: self.command.split_off(1),
            command: self.command.concat(),
            resources: self.resource,
            agent_label: self.label,
            dir: self.dir,
            input: if self.input.as_deref() == Some("-") {
                Some(stdin_text()?)
            } else {
                self.input
            },
            env: self.env.iter().map(variable).collect(),
            timeout: self.timeout,
            retries: self.retries,
            depends_on: self.after,
            worktree: self.worktree,
            ..Spec::default()
        })
    }
}

fn read_plan(path: &std::path::Path) -> anyhow::Result<Plan> {
    let text = config::read_file(path).map_err(|error| anyhow!(error))?.with_context(|| {
        format!("{} does not exist; for a program, put -- before it", path.display())
    })?;
    let explain = |error: serde_saphyr::Error| {
        error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
    };
    let plan: Plan = serde_saphyr::from_str(&text)
        .map_err(|error| Misuse(format!("{}: {}", path.display(), explain(error))))?;
    Ok(Plan {
        name: plan.name.or(path.file_stem().map(|stem| stem.to_string_lossy().into_owned())),
        ..plan
    })
}

fn describe_job(job: &JobView) -> String {
    let exit = job.exit_code.filter(|&code| code != 0).map(|code| format!("exit {code}"));
    let notes: Vec<_> = [exit, job.why.clone(), job.flag.clone(), job.branch.clone()]
        .into_iter()
        .flatten()
        .collect();
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join("; ")) };
    format!(
        "{}  {:<9}  {}{notes}",
        job.agent_id,
        job.state,
        clip(job.label.as_ref().unwrap_or(&job.command), 80)
    )
}

fn describe_run(run: &RunView) -> Vec<String> {
    let agents = run.agents.iter().map(|agent| format!("  {}", describe_job(&agent.job)));
    [format!("{}  {}  {}", run.run_id, run.status, run.name)].into_iter().chain(agents).collect()
}

fn is_run(id: &str) -> bool {
    id.trim().to_uppercase().starts_with("ORCH")
}

struct Shell<'a> {
    context: &'a Context,
    link: Link,
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    let greeting = Greeting {
        is_person: matches!(command, Command::Run(_)),
        ..context.greeting(Role::Command)?
    };
    let mut shell = Shell { context, link: link::connect_or_start(&context.home, &greeting)? };
    match command {
        Command::Run(options) => return shell.launch(*options),
        Command::List { runs: true, .. } => {
            let (runs, mut output) = (
                shell.ask::<OrchestrationStatus>(&RunStatusArgs::default())?.runs,
                context.output(),
            );
            runs.iter().flatten().try_for_each(|run| output.item(run, || describe_run(run)))?;
        }
        Command::List { limit, .. } => {
            let (jobs, mut output) = (
                shell
                    .ask::<FleetStatus>(&StatusArgs {
                        limit: Some(limit),
                        ..StatusArgs::default()
                    })?
                    .agents,
                context.output(),
            );
            jobs.iter().flatten().try_for_each(|job| output.item(job, || [describe_job(job)]))?;
        }
        Command::Logs { id, follow } => drop(shell.logs(&id, follow)?),
        Command::Wait { id, timeout } => {
            return shell
                .wait(&id, timeout.map(|ms| Instant::now() + Duration::from_millis(ms.into())));
        }
        Command::Stop { id: run_id } if is_run(&run_id) => {
            show_run(context, &shell.ask::<OrchestrationStop>(&RunArgs { run_id })?)?
        }
        Command::Stop { id: agent_id } => {
            show_job(context, &shell.ask::<FleetRelease>(&JobArgs { agent_id })?)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show_job(context: &Context, job: &JobView) -> io::Result<()> {
    context.output().only(job, || [describe_job(job)])
}

fn show_run(context: &Context, run: &RunView) -> io::Result<()> {
    context.output().only(run, || describe_run(run))
}

fn exit_of(job: &JobView) -> ExitCode {
    job.exit_code
        .filter(|&code| code != 0)
        .map_or(answer(job.state == JobState::Succeeded), ExitCode::from)
}

impl Shell<'_> {
    /// For a call that is safe to repeat: it goes on with the next server if this one ends.
    fn ask<T: Tool<Args: serde::Serialize, Output: serde::de::DeserializeOwned>>(
        &mut self,
        args: &T::Args,
    ) -> anyhow::Result<T::Output> {
        loop {
            match self.link.tool::<T>(args) {
                Err(error)
                    if matches!(
                        error.downcast_ref(),
                        Some(CallError::NoReply | CallError::Io(_))
                    ) =>
                {
                    self.link = self.context.link()?
                }
                answered => return Ok(answered?.0),
            }
        }
    }

    fn launch(
        &mut self,
        RunOptions { plan, resume, wait, single }: RunOptions,
    ) -> anyhow::Result<ExitCode> {
        if !single.command.is_empty() {
            let (job, _) = self.link.tool::<FleetSpawn>(&single.spec()?)?;
            return match (wait, self.context.json) {
                (false, _) => Ok(show_job(self.context, &job).map(|()| ExitCode::SUCCESS)?),
                (true, true) => self.wait(&job.agent_id, None),
                (true, false) => {
                    let job = self.logs(&job.agent_id, true)?;
                    warn(&describe_job(&job));
                    Ok(exit_of(&job))
                }
            };
        }
        let plan =
            Plan { resume, ..plan.as_deref().map(read_plan).transpose()?.unwrap_or_default() };
        let (run, _) = self.link.tool::<OrchestrationStart>(&plan)?;
        if wait {
            warn(&format!("{} has started", run.run_id));
            return self.wait(&run.run_id, None);
        }
        Ok(show_run(self.context, &run).map(|()| ExitCode::SUCCESS)?)
    }

    fn job(
        &mut self,
        id: &str,
        wait: Duration,
        output_from: Option<u64>,
    ) -> anyhow::Result<JobView> {
        let args = StatusArgs {
            agent_id: Some(id.into()),
            wait_ms: Some(wait.as_millis() as u64),
            output_from,
            limit: None,
        };
        self.ask::<FleetStatus>(&args)?
            .job
            .ok_or_else(|| Misuse("give the id of a job".into()).into())
    }

    fn logs(&mut self, id: &str, follow: bool) -> anyhow::Result<JobView> {
        let mut from = 0;
        loop {
            let job =
                self.job(id, if follow { LONGEST_WAIT } else { Duration::ZERO }, Some(from))?;
            if self.context.json {
                self.context.output().only(
                    &json!({"agentId": job.agent_id, "state": job.state, "output": job.output}),
                    || [""],
                )?;
            } else if io::stdout().is_terminal() {
                job.output.lines().try_for_each(|line| {
                    writeln!(io::stdout(), "{}", printable(&line.replace('\t', "    ")))
                })?;
            } else {
                io::stdout()
                    .write_all(job.output.as_bytes())
                    .and_then(|()| io::stdout().flush())?;
            }
            if !follow || job.state.has_ended() {
                return Ok(job);
            }
            from = job.output_end;
        }
    }

    fn wait(&mut self, id: &str, deadline: Option<Instant>) -> anyhow::Result<ExitCode> {
        // As `timeout` does.
        let timed_out = ExitCode::from(124);
        loop {
            let left = deadline.map_or(LONGEST_WAIT, |deadline| {
                deadline.saturating_duration_since(Instant::now()).min(LONGEST_WAIT)
            });
            if is_run(id) {
                let args = RunStatusArgs {
                    run_id: Some(id.into()),
                    wait_ms: Some(left.as_millis() as u64),
                };
                let run = self
                    .ask::<OrchestrationStatus>(&args)?
                    .run
                    .context("the server named no run")?;
                if run.stopped_at.is_some() || left.is_zero() {
                    show_run(self.context, &run)?;
                    return Ok(run
                        .stopped_at
                        .map_or(timed_out, |_| answer(run.status == "succeeded")));
                }
            } else if let job = self.job(id, left, None)?
                && (job.state.has_ended() || left.is_zero())
            {
                show_job(self.context, &job)?;
                return Ok(if job.state.has_ended() { exit_of(&job) } else { timed_out });
            }
        }
    }
}

/// Its report, or its error, is one JSON object on stdout.
pub(super) fn work(context: &Context) -> anyhow::Result<ExitCode> {
    let assignment: Assignment = serde_json::from_reader(io::stdin())?;
    let report = assignment
        .perform(context.env(), &mut io::stderr())
        .unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
    writeln!(io::stdout(), "{report}")?;
    Ok(answer(
        report["summary"].is_string()
            && (report["ok"] != false || report.get("findings").is_some()),
    ))
}
