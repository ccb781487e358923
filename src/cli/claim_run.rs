//! `evokore claim run`.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use serde_json::json;

use super::context::Context;
use super::link::{self, Link};
use super::output::warn;
use crate::config::{AGENT_VARIABLE, HOLDER_VARIABLE, SESSION_VARIABLE};
use crate::managers::claims::{AcquireArgs, ClaimAcquire};
use crate::managers::when;
use crate::platform::{self, EndSignals, Group, Signal};
use crate::server::greeting::{Greeting, Role};
use crate::server::operator::ACTIVE;

const RENEW_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Paths, directories, globs or scheme:name, granted all or none
    #[arg(required = true, value_name = "RESOURCE")]
    resources: Vec<String>,
    /// Your name, as others see it
    #[arg(long, visible_alias = "agent-id", value_name = "NAME")]
    agent: Option<String>,
    /// Wait this long for your turn, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = when::parse_ms::<u64>)]
    wait: Option<u64>,
    /// Let other shared claims overlap it
    #[arg(long)]
    shared: bool,
    /// What you are doing [default: the program's name]
    #[arg(long)]
    reason: Option<String>,
    /// It gets the fencing token as EVOKORE_CLAIM_TOKEN, and acts as the claim's holder
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let program = &args.command[0];
    let mut greeting = context.greeting(Role::Run)?;
    greeting.agent = args.agent.or(greeting.agent);
    let mut link = link::connect_or_start(&context.home, &greeting)?;
    let (acquired, _) = link.tool::<ClaimAcquire>(&AcquireArgs {
        resources: args.resources,
        wait_ms: args.wait,
        shared: Some(args.shared),
        reason: args.reason.or_else(|| Some(format!("running {}", program.display()))),
        ..AcquireArgs::default()
    })?;

    let mut command = Command::new(program);
    command.args(&args.command[1..]).env("EVOKORE_HOME", context.home.path());
    command
        .env(HOLDER_VARIABLE, greeting.holders.join(","))
        .env(SESSION_VARIABLE, &greeting.session.0);
    command
        .env(AGENT_VARIABLE, acquired.claim.agent_id)
        .env("EVOKORE_CLAIM_TOKEN", acquired.claim.token.to_string());
    let mut hold = Hold { context, greeting, link };
    let runtime = crate::cli::runtime()?;
    let status = runtime.block_on(supervise(command, &mut hold));
    hold.release();
    Ok(ExitCode::from(status.map(platform::exit_code).unwrap_or_else(|error| {
        warn(&format!("{} cannot be run: {error}", program.display()));
        // As a shell does.
        if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    })))
}

/// The claim ends with this process, so the command's own children must not go on without it. They
/// get a process group that ends with us, except at a terminal, which serves only one group.
async fn supervise(mut command: Command, hold: &mut Hold<'_>) -> io::Result<ExitStatus> {
    let mut signals = EndSignals::catch()?;
    let group = (!platform::is_in_foreground()).then(Group::start).transpose()?;
    group.as_ref().inspect(|group| group.admit(&mut command));
    platform::end_with_parent(&mut command);
    let mut child = tokio::process::Command::from(command).spawn()?;
    let (pid, mut interrupted) = (child.id().unwrap_or_default(), false);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status,
            signal = signals.next() => {
                interrupted = true;
                match &group {
                    Some(group) => group.signal(signal),
                    // The terminal has sent Ctrl-C to the command as well.
                    None if signal == Signal::INT => {}
                    None => platform::signal_process(pid, signal),
                }
            }
            () = tokio::time::sleep(RENEW_INTERVAL) => hold.renew(),
        }
    };
    match group {
        Some(group) if interrupted => group.end().await,
        // A build may mean to leave a daemon behind.
        Some(group) => group.disband().await,
        None => {}
    }
    status
}

struct Hold<'a> {
    context: &'a Context,
    greeting: Greeting,
    link: Link,
}

impl Hold<'_> {
    /// Connects again if the server has been restarted.
    fn renew(&mut self) {
        let renew = |link: &mut Link| link.client.call::<()>(ACTIVE, &json!({}));
        if renew(&mut self.link).is_ok() {
            return;
        }
        let reconnected = link::connect_or_start(&self.context.home, &self.greeting);
        let renewed =
            reconnected.map(|link| self.link = link).and_then(|()| Ok(renew(&mut self.link)?));
        if let Err(error) = renewed {
            warn(&format!("the claim could not be renewed: {error:#}"));
        }
    }

    /// The server releases the claim when we leave, and then closes the connection.
    fn release(mut self) {
        self.renew();
        let _ = self.link.client.output.shutdown(Shutdown::Write);
        while let Ok(Some(_)) = self.link.client.input.blocking_next() {}
    }
}
