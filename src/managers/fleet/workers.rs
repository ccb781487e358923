//! Workers: jobs that run a check of ours on the project, and whose results come with the next prompt.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::launch::{self, Draft, Spec};
use super::{jobs, view};
use crate::config::Environment;
use crate::managers::checks::{self, Kind, Suite};
use crate::managers::repository;
use crate::managers::sessions::clip;
use crate::managers::tool::{Asks, Call, Effect, Prepared, Tool, ToolError};
use crate::store::{Job, JobState, Purpose, Scope, SessionId, StoreError, Tx};
use crate::{platform, rpc};

/// Toolchains are found by these, besides the `PATH`.
const TOOLCHAIN_VARIABLES: [&str; 14] = [
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
    "GOROOT",
    "GOPATH",
    "GOCACHE",
    "GOMODCACHE",
    "GOFLAGS",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "PYENV_ROOT",
    "NODE_PATH",
];
const MAX_TOLD: usize = 5;
const MAX_SESSION_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WorkerType {
    TestRun,
    RepoAnalysis,
    SecurityScan,
    Benchmark,
}

impl WorkerType {
    fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().into()
    }

    fn suites(self) -> Option<Kind> {
        match self {
            Self::TestRun => Some(Kind::Tests),
            Self::Benchmark => Some(Kind::Benchmarks),
            Self::RepoAnalysis | Self::SecurityScan => None,
        }
    }
}

/// What `evokore worker` is given on stdin.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    kind: WorkerType,
    dir: PathBuf,
    suites: Vec<Suite>,
}

impl Assignment {
    /// The result, with a `summary`. What the project's own programs print goes to `echo`.
    pub fn perform(
        &self,
        env: &Environment,
        echo: &mut dyn std::io::Write,
    ) -> anyhow::Result<Value> {
        let (mut result, summary) = match (self.kind.suites(), self.kind) {
            (Some(kind), _) => {
                let report = checks::run(kind, &self.suites, echo);
                let names: Vec<_> =
                    report.failures.iter().take(MAX_TOLD).map(String::as_str).collect();
                let failing = if names.is_empty() {
                    String::new()
                } else {
                    format!("; failing: {}", names.join(", "))
                };
                (json!(report), report.summary() + &failing)
            }
            (None, WorkerType::SecurityScan) => {
                checks::scan(&self.dir).map(|scan| (json!(scan), scan.summary()))?
            }
            (None, _) => {
                repository::analysis(&self.dir, env).map(|state| (json!(state), state.summary()))?
            }
        };
        result["summary"] = summary.into();
        Ok(result)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    /// For the test or benchmark runner
    #[serde(skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    /// The command to run, in place of the one that would be found
    #[serde(skip_serializing_if = "Vec::is_empty")]
    command: Vec<String>,
    /// As for fleet_spawn
    #[serde(skip_serializing_if = "Environment::is_empty")]
    env: Environment,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DispatchArgs {
    worker_type: WorkerType,
    /// A session that is to hear of the result, besides yours
    session_id: Option<String>,
    #[serde(default)]
    options: Options,
    /// What will run, for the person who approves it.
    #[schemars(skip)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    suites: Vec<Suite>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dispatched {
    /// It is a job, so `fleet_status` shows its output and `fleet_release` stops it.
    worker_id: String,
    worker_type: WorkerType,
    session_id: String,
    status: &'static str,
    hint: &'static str,
}

impl DispatchArgs {
    fn spec(&self, call: &Call, command: &[String], dir: PathBuf) -> Result<Spec, ToolError> {
        let mut env = call.toolbox.surroundings().env;
        env.retain(|name, _| TOOLCHAIN_VARIABLES.contains(&name.as_str()));
        env.extend(self.options.env.clone());
        let (command, args) = command.split_first().ok_or(ToolError::Internal)?;
        let (dir, agent_label) =
            (Some(dir.to_string_lossy().into_owned()), Some(self.worker_type.name()));
        let mut spec = Spec {
            command: command.clone(),
            args: args.into(),
            dir,
            agent_label,
            env,
            timeout_ms: self.options.timeout_ms,
            ..Spec::default()
        };
        spec.settle(call).map(|()| spec)
    }
}

pub struct WorkerDispatch;

impl Tool for WorkerDispatch {
    const NAME: &str = "worker_dispatch";
    const USES_HOST: bool = true;
    const TITLE: &str = "Dispatch Background Worker";
    const DESCRIPTION: &str = "In the background, run the project's tests or benchmarks, report the repository's state, or scan for secrets and risky code. The result comes with the next prompt, or from worker_context.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;
    const ASKS: Asks = Asks::With("suites");

    type Args = DispatchArgs;
    type Output = Dispatched;

    async fn prepare(call: &Call, mut args: DispatchArgs) -> Result<Option<Prepared>, ToolError> {
        if call.place.is_personal {
            return Err(ToolError::argument("cwd", "is needed: no project directory is known"));
        } else if args
            .session_id
            .as_ref()
            .is_some_and(|id| id.len() > MAX_SESSION_BYTES || id.contains('\0'))
        {
            return Err(ToolError::argument(
                "session_id",
                format!("must be a name of at most {MAX_SESSION_BYTES} bytes"),
            ));
        }
        if let Some(kind) = args.worker_type.suites() {
            let (options, env) = (
                checks::Options {
                    args: args.options.args.clone(),
                    command: args.options.command.clone(),
                },
                call.toolbox.surroundings().env,
            );
            let found = checks::find(kind, &call.place.dir, &env, &options)
                .or_else(|_| checks::find(kind, &call.place.root, &env, &options));
            args.suites = found.map_err(|error| ToolError::refusal(error.to_string()))?;
        } else if !args.options.args.is_empty() || !args.options.command.is_empty() {
            return Err(ToolError::argument(
                "options",
                "has `args` and `command` only for test_run and benchmark",
            ));
        } else if !args.options.env.is_empty() {
            // With nobody asked, a variable such as LD_PRELOAD would run any code.
            return Err(ToolError::argument(
                "options",
                "has `env` only for test_run and benchmark",
            ));
        }
        let specs: Vec<_> = args
            .suites
            .iter()
            .map(|suite| args.spec(call, &suite.command, suite.dir.clone()))
            .collect::<Result<_, _>>()?;
        launch::prepare(call, &args, &specs).await
    }

    async fn run(call: &Call, args: DispatchArgs) -> Result<Dispatched, ToolError> {
        let own =
            platform::own_executable().map_err(StoreError::from)?.to_string_lossy().into_owned();
        let mut draft =
            Draft::new(call, args.spec(call, &[own, "worker".into()], call.place.dir.clone())?)
                .await?;
        let session = args
            .session_id
            .filter(|id| !id.is_empty())
            .map_or(call.caller.session.clone(), SessionId);
        let assignment = Assignment {
            kind: args.worker_type,
            dir: call.place.root.clone(),
            suites: args.suites,
        };
        (draft.charge.program.input, draft.charge.program.reports) =
            (rpc::raw(&assignment).get().into(), true);
        let job = jobs::submit(
            call,
            draft,
            Purpose::Worker { kind: args.worker_type.name(), session: session.clone() },
        )
        .await?;
        Ok(Dispatched {
            worker_id: job.id.to_string(),
            worker_type: args.worker_type,
            session_id: session.0,
            status: "pending",
            hint: "The result comes with the next prompt. worker_context with waitMs waits for it.",
        })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ContextArgs {
    worker_id: String,
    /// Not needed
    #[serde(rename = "session_id")]
    _session_id: Option<String>,
    /// Wait this long for its end
    #[serde(rename = "waitMs")]
    #[schemars(range(max = 86_400_000))]
    wait_ms: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    worker_id: String,
    /// Its type.
    worker_script: String,
    /// `pending`, `running`, `error`, or `complete`, also when tests have failed.
    status: &'static str,
    started_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    completed_at: Option<String>,
    /// Its fields depend on the type; `summary` is one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Worker {
    fn new(job: &Job) -> Option<Self> {
        let Purpose::Worker { kind, .. } = &job.purpose else { return None };
        let said: Value = serde_json::from_str(&job.result).unwrap_or_default();
        let (status, result, error) = match job.state {
            JobState::Queued => ("pending", None, None),
            JobState::Running => ("running", None, None),
            _ if said["summary"].is_string() && job.cause.is_none() => {
                ("complete", Some(said), None)
            }
            state => (
                "error",
                None,
                Some(
                    job.cause
                        .clone()
                        .or(said["error"].as_str().map(str::to_owned))
                        .unwrap_or(format!("it ended as {state}")),
                ),
            ),
        };
        let (started_at, completed_at) = (
            job.started_at.unwrap_or(job.queued_at).to_string(),
            job.ended_at.map(|time| time.to_string()),
        );
        Some(Self {
            worker_id: job.id.to_string(),
            worker_script: kind.clone(),
            status,
            started_at,
            completed_at,
            result,
            error,
        })
    }
}

pub struct WorkerContext;

impl Tool for WorkerContext {
    const NAME: &str = "worker_context";
    const USES_HOST: bool = true;
    const TITLE: &str = "Get Worker Context";
    const DESCRIPTION: &str = "Get a background worker's state and result.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const PRIVATE: bool = true;

    type Args = ContextArgs;
    type Output = Worker;

    async fn run(
        call: &Call,
        ContextArgs { worker_id, wait_ms, .. }: ContextArgs,
    ) -> Result<Worker, ToolError> {
        let patience = Duration::from_millis(wait_ms.unwrap_or(0));
        view::wait(call, patience, |view| {
            Ok(view::find(call, view, "worker_id", &worker_id)?.state.has_ended())
        })
        .await;
        let job =
            call.services.store.read(|view| view::find(call, view, "worker_id", &worker_id))?;
        Worker::new(&job).ok_or_else(|| {
            ToolError::argument("worker_id", "names a job that is no worker; use fleet_status")
        })
    }
}

/// What a session has not yet heard of its workers in this project.
pub fn take_news(
    tx: &mut Tx,
    scope: Scope,
    session: &SessionId,
) -> Result<Option<String>, StoreError> {
    let mut lines = Vec::new();
    for id in tx.take_news(scope.tenant, session)? {
        let Some(job) = tx.job(scope.tenant, id)? else { continue };
        match Worker::new(&job).filter(|_| job.actor.scope == scope && lines.len() < MAX_TOLD) {
            Some(Worker { worker_script, result, error, .. }) => {
                let said = result
                    .and_then(|result| result["summary"].as_str().map(str::to_owned))
                    .or(error);
                lines.push(format!(
                    "- {id} {worker_script}: {}",
                    clip(&said.unwrap_or_default(), 500)
                ));
            }
            None => tx.put_news(session, &job)?,
        }
    }
    Ok((!lines.is_empty()).then(|| {
        format!(
            "evokore workers have finished (worker_context has the whole result):\n{}",
            lines.join("\n")
        )
    }))
}
