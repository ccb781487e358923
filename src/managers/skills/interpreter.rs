//! Running a block's interpreter, confined and within limits.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::refusal;
use crate::config::{Environment, SandboxMode, SandboxSettings};
use crate::managers::tool::{Call, ToolError};
use crate::platform::{self, Confinement};

const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// V8 reserves this for compiled code as it starts. It stays unused, but counts against the limit.
const NODE_RESERVE_MB: u64 = 512;
const SYSTEM_BINS: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub(super) struct Language {
    pub labels: &'static [&'static str],
    program: &'static str,
    pub file: &'static str,
    image: &'static str,
}

pub(super) const LANGUAGES: [Language; 4] = [
    Language {
        labels: &["bash", "sh", "shell"],
        program: "bash",
        file: ".step.sh",
        image: "bash:5",
    },
    Language {
        labels: &["python", "py", "python3"],
        program: "python3",
        file: ".step.py",
        image: "python:3-slim",
    },
    Language {
        labels: &["javascript", "js"],
        program: "node",
        file: ".step.js",
        image: "node:26-slim",
    },
    Language {
        labels: &["typescript", "ts"],
        program: "node",
        file: ".step.ts",
        image: "node:26-slim",
    },
];

pub(super) struct Job<'a> {
    pub settings: &'a SandboxSettings,
    pub language: &'a Language,
    pub scratch: &'a Path,
    pub env: Environment,
    /// Folders that the block must not see.
    pub private: Vec<PathBuf>,
    /// Of its container.
    pub name: String,
}

/// Fills `bytes` until the stream ends. Fails once it is past the limit.
async fn gather(stream: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> Result<(), String> {
    let Some(mut stream) = stream else { return Ok(()) };
    while let Ok(1..) = stream.read_buf(bytes).await {
        if bytes.len() > MAX_OUTPUT_BYTES {
            bytes.truncate(MAX_OUTPUT_BYTES);
            return Err(format!("its output passed {} MiB", MAX_OUTPUT_BYTES >> 20));
        }
    }
    Ok(())
}

impl Job<'_> {
    fn find(&self, program: &str) -> Option<PathBuf> {
        // A version manager's stub would need the user's home.
        let search = format!("{}:/usr/bin:/bin", self.settings.path);
        platform::find_programs(&search, program)
            .find(|file| !file.with_file_name("").ends_with("shims"))
    }

    fn engine(&self) -> Option<Command> {
        let mut engine = Command::new(self.find("docker").or_else(|| self.find("podman"))?);
        engine.envs(&self.settings.engine_env);
        Some(engine)
    }

    fn in_container(&self) -> Result<Command, String> {
        let (mut command, scratch) = (
            self.engine().ok_or(
                "EVOKORE_SANDBOX_MODE is container, but neither docker nor podman is installed",
            )?,
            self.scratch.display(),
        );
        command.args("run --rm --network=none --read-only --cap-drop=ALL --security-opt=no-new-privileges --pids-limit=100 --cpus=1 --tmpfs=/tmp:size=64m --workdir=/work --env=HOME=/work".split(' '));
        command.args([
            format!("--name={}", self.name),
            format!("--memory={}m", self.settings.memory_mb),
            format!("--user={}", platform::user_id()),
            format!("--volume={scratch}:/work"),
        ]);
        command
            .args(self.env.iter().map(|(name, value)| format!("--env={name}={value}")))
            .arg(self.language.image)
            .arg(self.language.program)
            .arg(self.language.file);
        Ok(command)
    }

    fn as_process(&self) -> Result<Command, String> {
        let name = self.language.program;
        let installed = |name| self.find(name)?.canonicalize().ok();
        let program = installed(name).ok_or(format!("{name} is not installed"))?;
        let scratch = self.scratch.canonicalize().map_err(|error| error.to_string())?;
        // A block may start any interpreter, and gets the one that the user's PATH picks.
        let others = LANGUAGES.iter().filter_map(|language| installed(language.program));
        let interpreters: IndexSet<_> = [program.clone()].into_iter().chain(others).collect();
        let bins = interpreters.iter().filter_map(|program| program.parent());
        // Their installations, as far as those hold nothing of the user's.
        let is_open = |folder: &PathBuf| {
            folder.parent().is_some()
                && !self.private.iter().any(|private| private.starts_with(folder))
        };
        let own = bins
            .clone()
            .flat_map(|bin| [bin.into(), bin.with_file_name("lib")])
            .filter(is_open)
            .chain(interpreters.clone());
        let system = SYSTEM_BINS.map(Path::new);
        let search = std::env::join_paths(bins.filter(|bin| !system.contains(bin)).chain(system))
            .map_err(|error| error.to_string())?;
        let confinement = Confinement {
            scratch: &scratch,
            readable: own.collect(),
            hidden: &self.private,
            memory_bytes: (self.settings.memory_mb
                + if name == "node" { NODE_RESERVE_MB } else { 0 })
                << 20,
        };
        let mut command = match self.settings.mode {
            SandboxMode::None => Command::new(&program),
            _ => confinement.command(&program).map_err(|cause| format!("there is no sandbox here ({cause}). A person can set EVOKORE_SANDBOX_MODE to `container`, or to `none` to run blocks with all the user's rights"))?,
        };
        command.arg(self.language.file).current_dir(&scratch).env_clear().envs(&self.env);
        command
            .envs(["HOME", "TMPDIR", "EVOKORE_SANDBOX_DIR"].map(|name| (name, &scratch)))
            .env("LANG", "C.UTF-8")
            .env("PATH", search);
        Ok(command)
    }

    pub async fn run(&self, call: &Call) -> Result<(String, u8), ToolError> {
        let not_run = |cause: String| refusal(format!("The block was not run: {cause}."));
        let (kind, command) = match self.settings.mode {
            SandboxMode::Container => ("container", self.in_container()),
            SandboxMode::Process => ("process", self.as_process()),
            SandboxMode::None => ("none", self.as_process()),
        };
        let (mut command, group) = (
            command.map_err(not_run)?,
            platform::Group::start().map_err(|error| not_run(error.to_string()))?,
        );
        group.admit(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut process = tokio::process::Command::from(command)
            .spawn()
            .map_err(|error| not_run(error.to_string()))?;
        let (mut stdout, mut stderr, streams) =
            (Vec::new(), Vec::new(), (process.stdout.take(), process.stderr.take()));
        let exit = async {
            let _ = process.wait().await;
            // What it left running would hold its output open.
            group.signal(platform::Signal::KILL);
            Ok(())
        };
        let working = async {
            tokio::try_join!(exit, gather(streams.0, &mut stdout), gather(streams.1, &mut stderr))
        };
        let stopped = match call
            .cancelled
            .run_until_cancelled(tokio::time::timeout(self.settings.time_limit, working))
            .await
        {
            Some(Ok(done)) => done.err(),
            Some(Err(_)) => Some(format!("it timed out after {:?}", self.settings.time_limit)),
            None => Some("the call was cancelled".into()),
        };
        group.end().await;
        if let Some(engine) = self.engine().filter(|_| kind == "container" && stopped.is_some()) {
            let _ = tokio::time::timeout(
                Duration::from_secs(10),
                tokio::process::Command::from(engine).args(["kill", &self.name]).output(),
            )
            .await;
        }
        let code =
            process.wait().await.map_or(1, platform::exit_code).max(stopped.is_some().into());
        let (stopped, [stdout, stderr]) = (
            stopped.map_or(String::new(), |why| format!("\nIt was stopped: {why}.")),
            [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes)),
        );
        Ok((
            format!(
                "[sandbox: {kind}]\nExit code: {code}{stopped}\n--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}"
            ),
            code,
        ))
    }
}
