//! Connecting to the home's server, and starting it when there is none.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Misuse;
use super::output::warn;
use super::remote::{Remote, from_afar};
use crate::config::{Home, is_base_variable};
use crate::managers::tool::Tool;
use crate::platform::{self, Socket};
use crate::rpc::{self, CallError, Client, Raw};
use crate::server::greeting::{Greeting, HELLO, Welcome, is_newer};

/// What a server that was started for a client prints when it can be reached.
pub(super) const READY: &str = "ready";
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// How often a server may vanish between starting and answering before the client gives up.
const MAX_STARTS: usize = 20;
const MAX_SERVER_LOG_BYTES: u64 = 4 << 20;

pub struct Link {
    pub client: Client<Socket, Socket>,
    pub server: Welcome,
}

/// `None` if no server is running. `patience` bounds each reply.
pub fn connect(
    home: &Home,
    greeting: &Greeting,
    patience: Duration,
) -> anyhow::Result<Option<Link>> {
    use io::ErrorKind::{ConnectionRefused, NotFound, TimedOut, WouldBlock};
    if let Some(remote) = Remote::named(home, &greeting.env) {
        let socket = remote.connect()?;
        socket.set_read_timeout(Some(patience))?;
        let mut client = Client::new(socket.try_clone()?, socket, warn);
        return Ok(Some(Link { server: client.call(HELLO, &from_afar(greeting))?, client }));
    }
    let socket = match platform::connect(&home.socket()) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
        socket => socket.map_err(|error| denied(home, &error))?,
    };
    let proof = platform::open_private(&home.start_lock()).map_err(|error| denied(home, &error))?;
    socket.set_read_timeout(Some(patience))?;
    if platform::send_file(&socket, &proof).is_err() {
        return Ok(None);
    }
    let mut client = Client::new(socket.try_clone()?, socket, warn);
    match client.call(HELLO, greeting) {
        Ok(server) => Ok(Some(Link { client, server })),
        Err(CallError::Io(error)) if matches!(error.kind(), TimedOut | WouldBlock) => {
            bail!("the server of {} does not answer", home.path().display())
        }
        Err(CallError::Io(_) | CallError::NoReply) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Leaves a request with a running server, and waits for nothing.
pub(super) fn post(
    home: &Home,
    greeting: &Greeting,
    method: &str,
    params: &impl Serialize,
) -> io::Result<()> {
    let mut socket = platform::connect_without_waiting(&home.socket())?;
    platform::send_file(&socket, &platform::open_private(&home.start_lock())?)?;
    socket.write_all(
        (rpc::request(1, HELLO, &rpc::raw(greeting)) + &rpc::request(2, method, &rpc::raw(params)))
            .as_bytes(),
    )
}

pub fn connect_or_start(home: &Home, greeting: &Greeting) -> anyhow::Result<Link> {
    // Taken only once there is no server, so that twenty clients at once still start one.
    let mut start_lock = None;
    for _ in 0..MAX_STARTS {
        match connect(home, greeting, PATIENCE)? {
            Some(link) if link.server.handing_over => std::thread::sleep(Duration::from_millis(10)),
            Some(link) => return Ok(link.client.output.set_read_timeout(None).map(|()| link)?),
            None if start_lock.is_none() => start_lock = Some(lock_starting(home)?),
            None => start_server(home)?,
        }
    }
    bail!("the server keeps ending as it starts; see {}", home.server_log().display())
}

pub(super) fn lock_starting(home: &Home) -> anyhow::Result<File> {
    let lock = platform::create_private_dir(home.path())
        .and_then(|()| platform::open_private(&home.start_lock()));
    lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(|error| denied(home, &error))
}

fn denied(home: &Home, error: &io::Error) -> anyhow::Error {
    let (folder, socket) = (home.path().display(), home.socket());
    let rule = match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            format!(
                ". In a sandbox, allow writing to {folder} and connecting to the socket {}",
                socket.display()
            )
        }
        _ => String::new(),
    };
    anyhow!("the home {folder} cannot be used: {error}{rule}")
}

fn start_server(home: &Home) -> anyhow::Result<()> {
    if fs::metadata(home.server_log()).is_ok_and(|log| log.len() > MAX_SERVER_LOG_BYTES) {
        fs::rename(home.server_log(), home.server_log().with_extension("log.old"))?;
    }
    let executable = newest_executable(home)?;
    let mut command = Command::new(&executable);
    command.args(["serve", "--for-client", "--home"]).arg(home.path()).current_dir("/");
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_base_variable)));
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(platform::open_private(&home.server_log())?);
    platform::detach(&mut command);
    let mut starter =
        command.spawn().with_context(|| format!("{} cannot be started", executable.display()))?;
    starter.wait()?;
    let mut said = String::new();
    BufReader::new(starter.stdout.context("its output was piped")?).read_line(&mut said)?;
    // With nothing said it was killed, and the caller tries again.
    if matches!(said.trim(), READY | "") {
        Ok(())
    } else {
        bail!("the server cannot start: {}", said.trim())
    }
}

#[derive(Serialize, Deserialize)]
struct Executable {
    version: String,
    path: PathBuf,
}

fn recorded_executable(home: &Home) -> Option<Executable> {
    let recorded: Executable =
        serde_json::from_slice(&fs::read(home.executable_record()).ok()?).ok()?;
    recorded.path.is_file().then_some(recorded)
}

fn newest_executable(home: &Home) -> io::Result<PathBuf> {
    let newer = recorded_executable(home).filter(|recorded| is_newer(&recorded.version));
    newer.map_or_else(platform::own_executable, |recorded| Ok(recorded.path))
}

/// So that a relay left running from before an upgrade starts the new server.
pub(super) fn record_executable(home: &Home) -> io::Result<()> {
    if recorded_executable(home).is_some_and(|recorded| is_newer(&recorded.version)) {
        return Ok(());
    }
    let own = Executable { version: crate::VERSION.into(), path: platform::own_executable()? };
    fs::write(home.executable_record(), serde_json::to_vec(&own)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NativeResult {
    structured_content: Raw,
    #[serde(default)]
    is_error: bool,
}

/// A tool's negative answer, with its structured form.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0["error"].as_str().unwrap_or_default())]
pub(super) struct Refusal(pub Value);

impl Link {
    /// Calls a native tool. The answer is also given as it came, for `--json`.
    pub(super) fn tool<T>(&mut self, args: &T::Args) -> anyhow::Result<(T::Output, Raw)>
    where
        T: Tool<Args: Serialize, Output: DeserializeOwned>,
    {
        let result: NativeResult =
            self.client.call("tools/call", &json!({"name": T::NAME, "arguments": args}))?;
        let json = result.structured_content;
        if !result.is_error {
            return Ok((serde_json::from_str(json.get())?, json));
        }
        let refusal = Refusal(serde_json::from_str(json.get())?);
        Err(if refusal.0.get("field").is_some() {
            Misuse(refusal.to_string()).into()
        } else {
            refusal.into()
        })
    }
}
