//! `evokore check`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use super::answer;
use super::context::Context;
use crate::managers::checks::{self, Benchmark, Kind, Options};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Find and run the tests, and count them
    Tests(Args),
    /// Find and run the benchmarks
    Benchmarks(Args),
    /// Look for secrets and risky code
    Security,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Take ARGS as the whole command, and look for no other
    #[arg(long, requires = "args")]
    command: bool,
    /// Appended to the runner's command
    #[arg(last = true)]
    args: Vec<String>,
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Tests(args) => suites(context, Kind::Tests, args),
        Command::Benchmarks(args) => suites(context, Kind::Benchmarks, args),
        Command::Security => security(context),
    }
}

fn dir(context: &Context) -> anyhow::Result<PathBuf> {
    Ok(context.project_dir()?.unwrap_or_else(|| context.dir.clone()))
}

fn suites(context: &Context, kind: Kind, Args { command, args }: Args) -> anyhow::Result<ExitCode> {
    let options = if command {
        Options { command: args, ..Options::default() }
    } else {
        Options { args, ..Options::default() }
    };
    let suites = checks::find(kind, &dir(context)?, context.env(), &options)?;
    let report = checks::run(kind, &suites, &mut io::stderr());
    context.output().only(&report, || {
        let figure = |Benchmark { name, value, unit }: &_| format!("{name}  {value} {unit}");
        let failures = report.failures.iter().map(|name| format!("FAILED {name}"));
        report.benchmarks.iter().map(figure).chain(failures).chain([report.summary()])
    })?;
    Ok(answer(report.ok))
}

fn security(context: &Context) -> anyhow::Result<ExitCode> {
    let scan = checks::scan(&dir(context)?)?;
    context.output().only(&scan, || {
        let more =
            scan.truncated.then(|| format!("… and {} more", scan.total - scan.findings.len()));
        scan.findings.iter().map(ToString::to_string).chain(more).chain([scan.summary()])
    })?;
    Ok(answer(scan.ok))
}
