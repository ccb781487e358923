//! `evokore serve`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail};
use tracing_subscriber::prelude::*;

use super::context::Context;
use super::link::{self, READY};
use super::stop;
use crate::config::{self, HttpSettings};
use crate::managers::when;
use crate::server::{self, Options, ServeError};

/// Starting again takes milliseconds, so an unused server need not stay long.
const IDLE_EXIT: Duration = Duration::from_secs(120);
/// Searches run on these threads, each of which keeps some memory.
const MAX_READING_THREADS: usize = 6;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Exit after this long with no client, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = when::parse_ms::<u64>)]
    idle_exit: Option<u64>,
    /// Also serve MCP and the dashboard over HTTP; see docs/team.md for its variables
    #[arg(long)]
    http: bool,
    /// Started by a client, which holds the start lock and reads one line from stdout
    #[arg(long, hide = true)]
    for_client: bool,
}

impl Args {
    pub fn http() -> Self {
        Self { idle_exit: None, http: true, for_client: false }
    }
}

/// One that a client has started opens no listener, whatever the home's `.env` says.
fn http_settings(context: &Context, args: &Args) -> Result<Option<HttpSettings>, String> {
    if args.for_client {
        return Ok(None);
    }
    let mut env = config::parse_dotenv(
        &config::read_file(&context.home.config().with_file_name(".env"))?.unwrap_or_default(),
    );
    env.extend(context.env().clone());
    HttpSettings::from_environment(&env)
        .map(|settings| (args.http || settings.is_on).then_some(settings))
}

pub(super) fn run(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let context = &context.local();
    let http = http_settings(context, args).map_err(super::Misuse)?;
    let filter =
        tracing_subscriber::filter::Targets::new().with_target("evokore", tracing::Level::INFO);
    let to_stderr =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(to_stderr).with(filter).init();

    let start_lock = (!args.for_client).then(|| take_over(context)).transpose()?;
    let idle_exit =
        args.idle_exit.map(Duration::from_millis).or(args.for_client.then_some(IDLE_EXIT));
    let tell_client = |line: &str| drop(args.for_client.then(|| writeln!(io::stdout(), "{line}")));
    let ready = || {
        tell_client(READY);
        drop(start_lock);
        if let Err(error) = link::record_executable(&context.home) {
            tracing::warn!("this executable could not be recorded: {error}");
        }
    };
    // One thread serves all sockets, which spares each call a hand-over between threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_READING_THREADS)
        .build()?;
    let options = Options {
        started_itself: args.for_client,
        idle_exit,
        model_cache: super::model::cache(context),
        user_home: context.user_home.clone(),
        env: context.env().clone(),
        dir: context.dir.clone(),
        http,
    };
    let served = runtime.block_on(server::serve(context.home.clone(), options, ready));
    runtime.shutdown_background();
    match served {
        Err(ServeError::AlreadyServed) if args.for_client => tell_client(READY),
        served => served
            .with_context(|| context.home.path().display().to_string())
            .inspect_err(|error| tell_client(&format!("{error:#}")))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Stops a server that started itself. The lock keeps its clients from starting another.
fn take_over(context: &Context) -> anyhow::Result<std::fs::File> {
    let start_lock = link::lock_starting(&context.home)?;
    if let Some(link) = context.link_if_running(link::PATIENCE)? {
        if !link.server.started_itself && !link.server.handing_over {
            bail!(
                "`evokore serve` is running for this home already (pid {}); stop it first",
                link.server.pid
            );
        }
        stop::stop(link)?;
    }
    Ok(start_lock)
}
