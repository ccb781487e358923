//! The command line: a file for each command. Only this module reads the environment or prints.

mod approvals;
mod archive;
mod blame;
mod call;
mod checks;
mod claim;
mod claim_run;
mod context;
mod degraded;
mod demo;
mod doctor;
mod drift;
mod examine;
mod fleet;
mod guard;
mod hook;
mod import;
mod input;
mod keeper;
mod keeping;
pub mod link;
mod log;
pub mod manual;
mod memory;
mod memory_import;
mod model;
mod output;
mod proxy;
mod relay;
mod remote;
mod repo;
mod runner;
mod script;
mod serve;
mod servers;
mod sessions;
mod setup;
mod skills;
mod sql;
mod status;
mod statusline;
mod stop;
mod summarize;
mod tasks;
mod tokens;
mod variables;
mod verify;
mod voice;
mod wiki;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::context::Context;
use crate::managers::tool::ToolError;
use crate::server::operator::Decide;
use crate::store::Verdict;

/// A state server for coding agents: memory across runs, claims on files, a gateway to other MCP
/// servers, and a record of it all.
///
/// With no command it speaks MCP on stdio, which is how an agent host starts it.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    /// The same as `serve --http`
    #[arg(long)]
    http: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Answer one event of an agent host, which runs this for you
// Parsed alone, since it runs before every tool call.
#[derive(Parser)]
#[command(bin_name = "evokore hook")]
struct HookCli {
    #[command(flatten)]
    args: hook::Args,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// Where all state is kept [default: $EVOKORE_HOME, else ~/.evokore]
    #[arg(long, global = true, value_name = "DIR")]
    home: Option<PathBuf>,
    /// A directory in the project [default: the current one]
    #[arg(long, global = true, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<String>,
    /// The file that names other MCP servers [default: $EVOKORE_MCP_CONFIG_PATH, else
    /// mcp.config.json in the home]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Act in this tenant of the server's, with its config file
    #[arg(long, global = true, value_name = "NAME", visible_alias = "workspace")]
    tenant: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

// Deferred, since it would otherwise build every command's flags at each launch.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Register evokore with your agent hosts; with --project, for this project only
    Setup(setup::Args),
    /// Check the installation, with a real call and a real hook
    Doctor,
    /// Store, find and move notes
    #[command(subcommand)]
    Memory(memory::Command),
    /// Take, release and list claims on files
    #[command(subcommand)]
    Claim(claim::Command),
    /// Start, follow and stop background jobs and plans
    #[command(subcommand)]
    Fleet(fleet::Command),
    #[command(hide = true)]
    Keeper { group: u32 },
    #[command(hide = true)]
    Worker,
    /// Find and install skills, and check them for drift
    #[command(subcommand)]
    Skills(skills::Command),
    /// Install the model that lets searches match meanings as well as words
    #[command(subcommand)]
    Model(model::Command),
    /// Run the project's tests or benchmarks, or scan it for secrets and risky code
    #[command(subcommand)]
    Check(checks::Command),
    /// List and change the project's tasks
    Tasks(tasks::Args),
    /// Audit the git repository, and remove stale worktrees
    #[command(subcommand)]
    Repo(repo::Command),
    /// Show what happened, oldest first. It needs no server
    Log(log::Args),
    /// List runs, with their purpose and outcome
    Sessions(sessions::Args),
    /// Tell one session as a timeline
    Replay {
        /// Its id, or the start or end of that [default: the latest]
        session: Option<String>,
    },
    /// Show who edited, claimed or deleted a path, and for what
    Blame(blame::Args),
    /// Query the log in SQL
    Sql(sql::Args),
    /// Set what agents declared beside what was observed and what they reported
    Summarize(summarize::Args),
    /// Check that the log, or an export, is as it was written
    Verify(verify::Args),
    /// Print a signed head of the log, to keep elsewhere for `verify --against`
    Checkpoint,
    /// Print the log as JSON lines that `verify FILE` can check
    Export(verify::ExportArgs),
    /// Bring in EVOKORE's data and Claude Code's transcripts
    Import(import::Args),
    /// Copy the store and its keys into a new folder, also beside a running server
    Backup { folder: Option<PathBuf> },
    /// Check a backup and put it in place. The store that is there is kept aside
    Restore { backup: PathBuf },
    /// Remove the bodies of chosen events. The log still verifies
    Erase(keeping::EraseArgs),
    /// Rewrite the store and the index without erased or forgotten text
    Compact,
    /// Seal credentials, jobs and scripts under a new key
    RotateKey,
    /// Stand before one MCP server, and record its calls under declared operations
    Proxy(proxy::Args),
    /// Configure the MCP servers behind evokore
    #[command(subcommand)]
    Servers(servers::Command),
    /// Show the calls that wait for approval, with their arguments
    Approvals {
        /// Also those that are approved or denied
        #[arg(long)]
        all: bool,
    },
    /// Let a waiting call run, once
    Approve {
        id: String,
        /// Also let its tool run from now on, until the tool changes
        #[arg(long)]
        always: bool,
        /// Also let its script go on calling that tool
        #[arg(long)]
        run: bool,
    },
    /// Refuse a waiting call, so that it cannot ask again for a day
    Deny { id: String },
    /// Refuse all that agents do but reading, until `resume`
    Halt {
        /// Shown to the agents
        #[arg(long)]
        reason: Option<String>,
        /// Only this token's name, or this agent
        #[arg(long, value_name = "NAME")]
        caller: Option<String>,
    },
    /// Lift a halt
    Resume {
        /// The one that named this caller
        #[arg(long, value_name = "NAME")]
        caller: Option<String>,
    },
    /// Make, list and revoke the tokens of callers over HTTP
    #[command(subcommand)]
    Token(tokens::Command),
    /// Print and open a link that signs you in to the dashboard
    Dashboard {
        /// Only print it
        #[arg(long)]
        no_open: bool,
    },
    /// Explain the guard's verdict on a shell command
    Guard(guard::Args),
    /// Answer one event of an agent host, which runs this for you
    Hook(hook::Args),
    /// Print one line on a session, for Claude Code's status line
    Statusline,
    /// Run a TypeScript file that calls tools, and print what it returns
    Run {
        /// - reads it from stdin
        file: PathBuf,
        /// Do not stay when it pauses for approval or takes long
        #[arg(long)]
        detach: bool,
    },
    /// Print the declarations that scripts are written against
    Types {
        /// Tools or namespaces [default: all]
        names: Vec<String>,
    },
    #[command(hide = true)]
    Runner,
    /// Speak and transcribe for clients of EVOKORE's voice sidecar
    Voice(voice::Args),
    /// Write a static, searchable site of the skills, tools and settings
    Wiki {
        /// A new or empty folder, or one that this command made
        #[arg(default_value = "wiki")]
        dir: PathBuf,
    },
    /// Call any tool
    Call(call::Args),
    /// Say whether the server is running. It starts nothing
    Status,
    /// Run the server in the foreground
    Serve(serve::Args),
    /// End the server, and wait until it has gone
    Stop,
    /// Show memory, claims and the log with real clients, in a scratch home
    Demo,
    /// Print a script that completes evokore's commands in your shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for every command into a folder
    Man { dir: PathBuf },
}

/// The command was not given correctly: exit 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misuse(String);

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Exit 0 for yes, and 1 for a negative answer.
fn answer(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn main() -> ExitCode {
    crate::platform::reuse_large_buffers();
    crate::store::silence_damage();
    let cli = match std::env::args_os().nth(1) {
        Some(first) if first == "hook" => {
            match HookCli::try_parse_from(std::env::args_os().skip(1)) {
                Ok(HookCli { args, options }) => {
                    Cli { options, http: false, command: Some(Command::Hook(args)) }
                }
                // To a host, exit 2 would mean that its tool call is refused.
                Err(error) => return answer(error.print().is_ok() && !error.use_stderr()),
            }
        }
        _ => Cli::parse(),
    };
    let json = cli.options.json;
    run(cli).unwrap_or_else(|error| {
        // A reader that has seen enough, as in `evokore log | head`, is no failure.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        output::warn(&format!("{error:#}"));
        if json {
            let refusal = error.downcast_ref().map(|link::Refusal(refusal)| refusal.clone());
            let refusal =
                refusal.unwrap_or_else(|| serde_json::json!({"error": format!("{error:#}")}));
            let _ = output::Output::new(true).only(&refusal, || [""]);
        }
        let is_misuse = error.is::<Misuse>()
            || matches!(error.downcast_ref(), Some(ToolError::Argument { .. }));
        ExitCode::from(if is_misuse { 2 } else { 1 })
    })
}

pub fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let context = Context::new(cli.options, matches!(cli.command, Some(Command::Hook(_))))?;
    match cli.command {
        None if cli.http || crate::config::is_yes(context.env().get("EVOKORE_HTTP_MODE")) => {
            serve::run(&context, &serve::Args::http())
        }
        None if io::stdin().is_terminal() => {
            Ok(Cli::command().print_help().map(|()| ExitCode::SUCCESS)?)
        }
        None => relay::run(&context),
        Some(Command::Memory(command)) => memory::run(&context, command),
        Some(Command::Claim(command)) => claim::run(&context, command),
        Some(Command::Fleet(command)) => fleet::run(&context, command),
        Some(Command::Keeper { group }) => keeper::run(group),
        Some(Command::Run { file, detach }) => script::run(&context, &file, detach),
        Some(Command::Types { names }) => script::types(&context, names),
        Some(Command::Runner) => runner::run(),
        Some(Command::Worker) => fleet::work(&context),
        Some(Command::Model(command)) => model::run(&context, command),
        Some(Command::Skills(command)) => skills::run(&context, command),
        Some(Command::Log(args)) => log::run(&context, args),
        Some(Command::Setup(args)) => setup::run(&context, args),
        Some(Command::Check(command)) => checks::run(&context, command),
        Some(Command::Doctor) => doctor::run(&context),
        Some(Command::Tasks(args)) => tasks::run(&context, args),
        Some(Command::Repo(command)) => repo::run(&context, command),
        Some(Command::Guard(args)) => guard::run(&context, args),
        Some(Command::Hook(args)) => hook::run(&context, args),
        Some(Command::Statusline) => statusline::run(&context),
        Some(Command::Sessions(args)) => sessions::list(&context, args),
        Some(Command::Replay { session }) => sessions::replay(&context, session),
        Some(Command::Blame(args)) => blame::run(&context, args),
        Some(Command::Sql(args)) => sql::run(&context, args),
        Some(Command::Summarize(args)) => summarize::run(&context, args),
        Some(Command::Verify(args)) => verify::run(&context, args),
        Some(Command::Checkpoint) => verify::checkpoint(&context),
        Some(Command::Export(args)) => verify::export(&context, args),
        Some(Command::Import(args)) => import::run(&context, args),
        Some(Command::Backup { folder }) => keeping::backup(&context, folder),
        Some(Command::Restore { backup }) => keeping::restore(&context, &backup),
        Some(Command::Erase(args)) => keeping::erase(&context, args),
        Some(Command::Compact) => keeping::compact(&context),
        Some(Command::RotateKey) => servers::rotate_key(&context),
        Some(Command::Proxy(args)) => proxy::run(&context, args),
        Some(Command::Call(args)) => call::run(&context, args),
        Some(Command::Servers(command)) => servers::run(&context, command),
        Some(Command::Approvals { all }) => approvals::list(&context, all),
        Some(Command::Approve { id, always, run }) => approvals::decide(
            &context,
            Decide { id, verdict: Verdict::Approved, always, for_run: run },
        ),
        Some(Command::Deny { id }) => approvals::decide(
            &context,
            Decide { id, verdict: Verdict::Denied, always: false, for_run: false },
        ),
        Some(Command::Halt { reason, caller }) => approvals::halt(&context, reason, caller),
        Some(Command::Token(command)) => tokens::run(&context, command),
        Some(Command::Dashboard { no_open }) => tokens::dashboard(&context, !no_open),
        Some(Command::Resume { caller }) => approvals::resume(&context, caller),
        Some(Command::Voice(args)) => voice::run(&context, &args),
        Some(Command::Wiki { dir }) => wiki::run(&context, &dir),
        Some(Command::Status) => status::run(&context),
        Some(Command::Serve(args)) => serve::run(&context, &args),
        Some(Command::Stop) => stop::run(&context.local()),
        Some(Command::Demo) => demo::run(&context),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man { dir }) => manual::man(&context, &dir),
    }
}
