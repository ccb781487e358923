//! `evokore voice`: EVOKORE's voice sidecar, a process of its own beside the server.

mod announce;
mod error;
mod personas;
mod playback;
mod settings;
mod socket;
mod speech;
mod transcription;

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::playback::Queue;
use self::settings::Settings;
use super::context::Context;
use crate::platform;
use crate::store::generate_secret;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Say when a run ends, a session stops or an approval waits
    #[arg(long)]
    announce: bool,
    /// Admit any program on this machine, as EVOKORE's clients send no token
    #[arg(long)]
    no_token: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let settings = Settings::read(context)?;
    personas::voice(&settings.voices, None)?;
    platform::create_private_dir(context.home.path())?;
    let runtime = crate::cli::runtime()?;
    // Dropping the runtime ends the player and removes its files.
    runtime.block_on(serve(context, args, settings)).map(|()| ExitCode::SUCCESS)
}

async fn serve(context: &Context, args: &Args, settings: Settings) -> anyhow::Result<()> {
    let file = context.home.path().join("voice.token");
    let (token, token_file) = match settings.token {
        _ if args.no_token => (None, None),
        Some(token) => (Some(token), None),
        None => (Some(kept_token(&file).with_context(|| file.display().to_string())?), Some(file)),
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).await;
    let listener = listener.with_context(|| {
        format!("port {} cannot be used; VOICE_SIDECAR_PORT names another", settings.port)
    })?;
    let speaks_with = settings.speaker.name();
    let queue = Queue::start(settings.voices, settings.speaker, settings.playback);
    let announcer = args.announce.then(|| announce::start(context, &queue, settings.persona));
    let announcer = announcer.transpose()?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

    let url = format!("ws://{}", listener.local_addr()?);
    let admission = match (&token, &token_file) {
        (_, Some(file)) => format!("The token is in {}.", file.display()),
        (Some(_), _) => "The token is VOICE_SIDECAR_TOKEN.".into(),
        _ => "No token is needed: any program on this machine can use your speech services.".into(),
    };
    context.output().only(&json!({"url": url, "tokenFile": token_file}), || {
        [format!("Listening on {url}, and speaking with {speaks_with}."), admission]
    })?;
    let sidecar = socket::Sidecar {
        token,
        max_connections: settings.max_connections,
        speaks_with,
        transcriber: settings.transcriber,
        queue,
        started: std::time::Instant::now(),
    };
    tokio::select! {
        () = sidecar.serve(listener) => Ok(()),
        Some(Ok(error)) = futures_util::future::OptionFuture::from(announcer) => Err(error),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Made at the first start, so that clients can keep it.
fn kept_token(path: &Path) -> std::io::Result<String> {
    let mut file = platform::open_private(path)?;
    file.lock()?;
    let mut token = crate::config::without_bom(&std::fs::read_to_string(path)?).trim().to_owned();
    if token.is_empty() {
        token = generate_secret();
        writeln!(file, "{token}")?;
    }
    Ok(token)
}
