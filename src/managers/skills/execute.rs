//! `execute_skill`: one block of a skill, in a sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use indexmap::IndexSet;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::install::widened;
use super::library::Listed;
use super::resolve::next_steps;
use super::skill::digest;
use super::{SkillError, fault, refusal, with_library};
use crate::config::{Environment, SandboxMode, SandboxSettings};
use crate::managers::tool::{Asks, Call, Effect, Prepared, Prose, Tool, ToolError};
use crate::platform::{self, Confinement};
use crate::rpc::{self, Object};
use crate::store::generate_secret;

const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// V8 reserves this for compiled code as it starts. It stays unused, but counts against the limit.
const NODE_RESERVE_MB: u64 = 512;
const SYSTEM_BINS: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const FIXED_VARIABLES: [&str; 8] =
    ["PATH", "HOME", "TMPDIR", "NODE_OPTIONS", "PYTHONPATH", "BASH_ENV", "SYSTEMROOT", "COMSPEC"];

struct Language {
    labels: &'static [&'static str],
    program: &'static str,
    file: &'static str,
    image: &'static str,
}

const LANGUAGES: [Language; 4] = [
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

/// Each fenced block's language and text.
fn blocks(body: &str) -> Vec<(String, String)> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in Parser::new(body) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) => {
                open = Some((
                    label.split_whitespace().next().unwrap_or("text").to_lowercase(),
                    String::new(),
                ))
            }
            Event::Text(text) => open.iter_mut().for_each(|(_, code)| *code += &text),
            Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

#[derive(serde::Serialize, Deserialize, JsonSchema)]
pub struct ExecuteArgs {
    /// Its exact name
    skill_name: String,
    /// The block to run, from 0. Without it, the blocks are listed
    step: Option<usize>,
    /// Variables for the block
    #[serde(default)]
    env: BTreeMap<String, serde_json::Value>,
    /// From [`ExecuteSkill::pin`].
    #[schemars(skip)]
    digest: Option<String>,
}

pub struct ExecuteSkill;

impl Tool for ExecuteSkill {
    const NAME: &str = "execute_skill";
    const USES_HOST: bool = true;
    const TITLE: &str = "Execute Skill Steps";
    const DESCRIPTION: &str = "List a skill's code blocks, or run one in a sandbox that has a copy of the skill's files, but no network and none of yours.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;
    const ASKS: Asks = Asks::With("step");

    type Args = ExecuteArgs;
    type Output = Prose;

    /// Adds the block and the skill's digest, so that a person sees what they approve, and approves no later version.
    async fn prepare(call: &Call, args: ExecuteArgs) -> Result<Option<Prepared>, ToolError> {
        let Some(step) = args.step else { return Ok(None) };
        let library = with_library(call, |_, library| Ok(library)).await?;
        let skill = library.named(&args.skill_name).next();
        let block = skill
            .and_then(|skill| blocks(&skill.page.body).into_iter().nth(step))
            .map(|(_, code)| code);
        let digest = skill.map(|skill| digest(&skill.stored)).unwrap_or_default();
        let arguments =
            Object::of(Some(&rpc::raw(&args))).with("block", &block).with("digest", &digest);
        Ok(Some(Prepared { arguments: rpc::raw(&arguments), finding: None }))
    }

    async fn run(call: &Call, args: ExecuteArgs) -> Result<Prose, ToolError> {
        let library = with_library(call, |_, library| Ok(library)).await?;
        let skill = library.get(&args.skill_name).map_err(refusal)?;
        let blocks = blocks(&skill.page.body);
        let Some(step) = args.step else {
            let line = |(at, (language, code)): (usize, &(String, String))| {
                format!(
                    "\n- step {at}: {language}, {} lines: {}",
                    code.lines().count(),
                    crate::managers::sessions::clip(code.lines().next().unwrap_or_default(), 100)
                )
            };
            return Ok(format!(
                "{} has {} blocks.{}",
                skill.handle,
                blocks.len(),
                blocks.iter().enumerate().map(line).collect::<String>()
            )
            .into());
        };
        if args.digest != Some(digest(&skill.stored)) {
            return Err(refusal("The skill has just changed; call again."));
        }
        let (label, code) = blocks
            .get(step)
            .ok_or_else(|| {
                ToolError::argument(
                    "step",
                    format!("must be below {}, the number of its blocks", blocks.len()),
                )
            })?
            .clone();
        let language = LANGUAGES.iter().find(|language| language.labels.contains(&label.as_str()));
        let language = language.ok_or_else(|| {
            ToolError::argument(
                "step",
                format!("is a block of {label}; only bash, python, javascript and typescript run"),
            )
        })?;
        let (setting, tenant) = (call.toolbox.skill_setting(), call.caller.tenant);
        let mut env = variables(args.env)?;
        env.extend(
            [
                ("SANDBOX", "true"),
                ("SESSION_ID", &call.caller.session.0),
                ("SESSION_ROLE", setting.role.as_deref().unwrap_or_default()),
            ]
            .map(|(name, value)| (format!("EVOKORE_{name}"), value.into())),
        );
        let (own, uri) = (std::sync::Arc::clone(&library), skill.uri.clone());
        let scratch = call.in_background(move |services| {
            let skill = own.get(&uri).map_err(refusal)?;
            match widened(&services.store, tenant, skill)?.first() {
                Some(change) => Err(refusal(format!("{} has changed since it was installed ({}). A person can accept that with `evokore skills accept`.", skill.handle, change.message))),
                None => Ok(furnish(skill, language, &code)?),
            }
        }).await?;
        let private = [call.services.home.path(), &call.place.root]
            .into_iter()
            .chain(call.caller.user_home.as_deref())
            .filter(|folder| folder.parent().is_some())
            .map(PathBuf::from)
            .collect();
        let job = Job {
            settings: &setting.sandbox,
            language,
            scratch: scratch.path(),
            env,
            private,
            name: format!("evokore-{}", generate_secret()),
        };
        let (text, exit_code) = job.run(call).await?;
        let next: Vec<_> = next_steps(&library, skill).iter().map(|next| json!({"skill": next.handle, "reason": format!("{} refers to it", skill.handle)})).collect();
        match exit_code {
            0 => Ok(Prose::from(text).with("nextSteps", next.into())),
            _ => Err(ToolError::Refused { message: text, details: json!({"exitCode": exit_code}) }),
        }
    }
}

fn variables(given: BTreeMap<String, serde_json::Value>) -> Result<Environment, ToolError> {
    let checked = |(name, value): (String, serde_json::Value)| {
        let (upper, value) =
            (name.to_uppercase(), value.as_str().map_or(value.to_string(), str::to_owned));
        let is_fixed = FIXED_VARIABLES.contains(&upper.as_str())
            || ["LD_", "DYLD_", "EVOKORE_"].iter().any(|start| upper.starts_with(start));
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name && !is_fixed && !value.contains('\0') {
            Ok((name, value))
        } else {
            Err(ToolError::argument("env", format!("may not set {name:?}")))
        }
    };
    given.into_iter().map(checked).collect()
}

/// A scratch folder with the skill's files and the block.
fn furnish(
    skill: &Listed,
    language: &Language,
    code: &str,
) -> Result<tempfile::TempDir, SkillError> {
    let scratch = tempfile::Builder::new()
        .prefix("evokore-")
        .tempdir()
        .map_err(|error| SkillError::Other(format!("there is no scratch folder: {error}")))?;
    platform::make_private(scratch.path()).map_err(fault(scratch.path()))?;
    let sides = skill
        .stored
        .files
        .iter()
        .filter_map(|file| Some((file.path.as_str(), skill.read(&file.path)?)));
    for (name, bytes) in sides.chain([(language.file, Ok(code.into()))]) {
        let (path, bytes) = (scratch.path().join(name), bytes?);
        path.parent()
            .map(fs::create_dir_all)
            .transpose()
            .and_then(|_| fs::write(&path, bytes))
            .and_then(|()| platform::make_executable(&path))
            .map_err(fault(&path))?;
    }
    Ok(scratch)
}

struct Job<'a> {
    settings: &'a SandboxSettings,
    language: &'a Language,
    scratch: &'a Path,
    env: Environment,
    /// Folders that the block must not see.
    private: Vec<PathBuf>,
    /// Of its container.
    name: String,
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

    async fn run(&self, call: &Call) -> Result<(String, u8), ToolError> {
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
