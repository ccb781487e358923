//! From what a caller asks for to a queued job: checks, the guard, its environment and its worktree.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::keeper::Program;
use super::{queue, trust};
use crate::config::{self, AGENT_VARIABLE, Environment, HOLDER_VARIABLE, SESSION_VARIABLE};
use crate::managers::projects::{self, Place};
use crate::managers::sessions::clip;
use crate::managers::tool::{Call, Prepared, ToolError};
use crate::managers::{Services, claims, git, when};
use crate::platform;
use crate::policy::guard::{Finding, Guard, Level, fits};
use crate::policy::redact::Redactor;
use crate::rpc;
use crate::store::{
    Actor, EventKind, HolderId, Job, JobId, JobState, Purpose, Resource, Seal, SessionId, TenantId,
    Tx, Worktree, generate_secret,
};

const MAX_QUEUED: usize = 2000;
const MAX_SPEC_BYTES: usize = 4 << 20;
const MAX_LABEL_BYTES: usize = 64;
const MAX_RETRIES: u32 = 100;
const MAX_DEPENDENCIES: usize = 50;
const DEFAULT_TIME_LIMIT_MS: u64 = 24 * 3_600_000;
const MAX_TIME_LIMIT_MS: u64 = 365 * DEFAULT_TIME_LIMIT_MS;
const GIT_TIME_LIMIT_MS: u64 = 600_000;
/// The guard asks about a text that is too long for it, so longer input is shown to it only for these.
const MAX_JUDGED_INPUT_BYTES: usize = 64 << 10;
const INTERPRETERS: &str = "probe python* node perl ruby psql mysql sqlite3 xargs";
/// A job is bound by the policy of whoever launched it.
const POLICY_VARIABLES: [&str; 4] =
    ["EVOKORE_ROLE", "EVOKORE_STEERING_MODE", "EVOKORE_SECURITY_DEFAULT_DENY", "EVOKORE_ENFORCE"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The program. It is not run through a shell
    pub command: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// A path, glob or scheme:name that it holds while it runs. It waits for its turn
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// Or several
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// A name for it
    #[serde(alias = "label", alias = "name", skip_serializing_if = "Option::is_none")]
    pub agent_label: Option<String>,
    /// Where it runs, if not in the caller's folder
    #[serde(alias = "cwd", skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    /// Its stdin. {{NAME}} stands for the result of a job that it depends on
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Its variables besides the base ones. ${VAR} takes a value from the client's environment
    #[serde(default, skip_serializing_if = "Environment::is_empty")]
    pub env: Environment,
    /// The time limit of each attempt; by default a day
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// Or the same as text, such as 10m
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// How often it is run again after a failure
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// What must succeed first: labels in a run, and otherwise ids of jobs
    #[serde(default, alias = "depends_on", alias = "after", skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Give it a git worktree and a branch of its own
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worktree: bool,
    /// Has no effect: a job's claim lasts as long as the job
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<f64>,
}

/// What a job needs in order to run, which is sealed with it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Charge {
    pub program: Program,
    pub retries: u32,
}

/// A job that lacks only its place in the store.
#[derive(Clone)]
pub(super) struct Draft {
    pub spec: Spec,
    pub charge: Charge,
    pub resources: Vec<Resource>,
    place: Arc<Place>,
    holder: HolderId,
    launcher: HolderId,
    slots: usize,
}

impl Spec {
    fn words(&self) -> Vec<String> {
        [std::slice::from_ref(&self.command), &self.args].concat()
    }

    /// Checks it, and makes its folder absolute, so that an approval shows and fixes that.
    pub(super) fn settle(&mut self, call: &Call) -> Result<(), ToolError> {
        let refuse = |field, problem: String| Err(ToolError::argument(field, problem));
        let dir = projects::directory(
            "dir",
            self.dir.as_deref().unwrap_or("."),
            &call.place.dir,
            call.caller.user_home.as_deref(),
        )?;
        self.dir = Some(dir.to_string_lossy().into_owned());
        self.resource.take_if(|resource| resource.is_empty());
        self.agent_label.take_if(|label| label.trim().is_empty());
        if let Some(text) = self.timeout.take() {
            self.timeout_ms = Some(when::parse_ms(&text).map_err(|problem| {
                ToolError::argument("timeout", format!("is not valid: {problem}"))
            })?);
        }
        let is_ours = |name: &str| {
            name.starts_with("EVOKORE_") || name.is_empty() || name.contains(['=', '\0'])
        };
        if let Some(name) = self.env.keys().find(|name| is_ours(name)) {
            return refuse("env", format!("may not set `{}`", clip(name, 60)));
        } else if self.words().iter().chain(self.env.values()).any(|word| word.contains('\0')) {
            return refuse("args", "or a variable holds a NUL".into());
        } else if rpc::raw(self).get().len() > MAX_SPEC_BYTES {
            return refuse(
                "input",
                format!("and the rest may have at most {} MiB", MAX_SPEC_BYTES >> 20),
            );
        } else if self.agent_label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
            return refuse("agentLabel", format!("is over {MAX_LABEL_BYTES} bytes; shorten it"));
        } else if self.timeout_ms.is_some_and(|ms| !(1..=MAX_TIME_LIMIT_MS).contains(&ms)) {
            return refuse("timeoutMs", "must be from a millisecond to a year".into());
        } else if self.retries > Some(MAX_RETRIES) {
            return refuse("retries", format!("may be at most {MAX_RETRIES}"));
        } else if self.depends_on.len() > MAX_DEPENDENCIES {
            return refuse("dependsOn", format!("may have at most {MAX_DEPENDENCIES} items"));
        } else if self.worktree
            && git::worktree_of(&dir, call.caller.user_home.as_deref()).is_none()
        {
            return refuse(
                "worktree",
                format!("needs a git repository, and {} is in none", dir.display()),
            );
        }
        Ok(())
    }

    fn folder(&self) -> &Path {
        Path::new(self.dir.as_deref().unwrap_or("/"))
    }

    /// Its whole environment, and the variables of the client's that it names.
    fn environment(&self, client: &Environment) -> Result<(Environment, Environment), ToolError> {
        let (mut env, mut named) = (config::base_environment(client), Environment::new());
        for (name, value) in &self.env {
            let value = config::expand(value, client, &mut named).map_err(|problem| {
                ToolError::argument("env", format!("is not valid: {problem}"))
            })?;
            env.insert(name.clone(), value);
        }
        Ok((env, named))
    }

    fn check_program(&self, env: &Environment) -> Result<(), ToolError> {
        let (is_path, search) =
            (self.command.contains('/'), env.get("PATH").map_or("/usr/bin:/bin", String::as_str));
        let folders: Vec<_> =
            if is_path { vec![PathBuf::new()] } else { std::env::split_paths(search).collect() };
        let runs = |folder: &PathBuf| {
            self.folder()
                .join(folder)
                .join(&self.command)
                .metadata()
                .is_ok_and(|file| file.is_file() && platform::is_executable(&file))
        };
        // An earlier job may be what builds it.
        if folders.iter().any(runs) || is_path && !self.depends_on.is_empty() {
            return Ok(());
        }
        let hint = if self.command.contains(' ') { "; its arguments go in `args`" } else { "" };
        let place = if is_path {
            format!("from {}", self.folder().display())
        } else {
            "on the PATH".into()
        };
        Err(ToolError::argument(
            "command",
            format!("`{}` was not found as a program {place}{hint}", clip(&self.command, 200)),
        ))
    }

    /// The same thing as a shell would be told it, for the guard.
    fn as_shell(&self, guard: &Guard) -> String {
        let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let variables = self.env.iter().map(|(name, value)| quoted(&format!("{name}={value}")));
        let words = (!self.env.is_empty())
            .then(|| "env".into())
            .into_iter()
            .chain(variables)
            .chain(self.words().into_iter().map(|word| quoted(&word)));
        let (line, end) = (words.collect::<Vec<_>>().join(" "), generate_secret());
        let fed = |input: &str| format!("{line} <<'{end}'\n{input}\n{end}\n");
        // A shell that reads its input would run the probe.
        let runs_input = |program: &str| INTERPRETERS.split(' ').any(|known| fits(known, program));
        let is_code = || {
            guard.analyse(&fed("probe")).commands.iter().any(|command| runs_input(&command.program))
        };
        self.input
            .as_deref()
            .filter(|input| input.len() <= MAX_JUDGED_INPUT_BYTES || is_code())
            .map_or(line.clone(), fed)
    }
}

/// Has a launch judged by `arguments`, and by what the guard and the callers' trust say of `specs`.
pub(super) async fn prepare(
    call: &Call,
    arguments: &impl Serialize,
    specs: &[Spec],
) -> Result<Option<Prepared>, ToolError> {
    let (surroundings, mut findings) = (call.toolbox.surroundings(), Vec::new());
    for spec in specs {
        let (env, _) = spec.environment(&surroundings.env)?;
        let post = call.post(spec.folder());
        let guard = post.guard(spec.folder(), &env);
        let source = spec.as_shell(&guard);
        let found = guard.judge_script(&source, &guard.analyse(&source)).findings;
        if found.iter().all(|finding| finding.verdict != Level::Deny) {
            spec.check_program(&env)?;
            resources(call, spec).await?;
        }
        findings.extend(found);
    }
    if call.toolbox.settings().untrusted_asks {
        let names: Vec<_> = specs
            .iter()
            .filter_map(|spec| spec.agent_label.clone())
            .chain([call.caller.agent.clone()])
            .collect();
        findings.extend(trust::first_untrusted(call, names).await?.map(|subject| Finding {
            rule: "untrusted".into(),
            verdict: Level::Ask,
            reason: "That agent is Untrusted.".into(),
            instead: String::new(),
            subject,
        }));
    }
    Ok(Some(Prepared {
        arguments: rpc::raw(arguments),
        finding: findings.into_iter().rev().max_by_key(|finding| finding.verdict),
    }))
}

async fn resources(call: &Call, spec: &Spec) -> Result<(Arc<Place>, Vec<Resource>), ToolError> {
    let there = call.at(spec.folder()).await?;
    let has_any = spec.resource.is_some() || !spec.resources.is_empty();
    let resources = if has_any {
        claims::resolve_all(&there, spec.resource.clone(), spec.resources.clone()).await?
    } else {
        Vec::new()
    };
    Ok((there.place, resources))
}

impl Draft {
    /// `spec` has been settled.
    pub async fn new(call: &Call, spec: Spec) -> Result<Self, ToolError> {
        let (surroundings, secret) = (call.toolbox.surroundings(), generate_secret());
        let (mut env, secrets) = spec.environment(&surroundings.env)?;
        env.extend(
            POLICY_VARIABLES
                .iter()
                .filter_map(|&name| Some((name.into(), surroundings.env.get(name)?.clone()))),
        );
        let text = |path: &Path| path.to_string_lossy().into_owned();
        env.extend(
            (surroundings.config != call.services.home.config())
                .then(|| ("EVOKORE_MCP_CONFIG_PATH".into(), text(&surroundings.config))),
        );
        let holder = HolderId::of_secret(&secret);
        let own = [
            ("EVOKORE_HOME", text(call.services.home.path())),
            (SESSION_VARIABLE, SessionId::generate().0),
            (HOLDER_VARIABLE, secret.clone()),
        ];
        env.extend(own.map(|(name, value)| (name.into(), value)));
        let program = Program {
            command: spec.words(),
            dir: text(spec.folder()),
            input: spec.input.clone().unwrap_or_default(),
            secrets: secrets.into_iter().chain([(HOLDER_VARIABLE.into(), secret)]).collect(),
            time_limit_ms: spec.timeout_ms.unwrap_or(DEFAULT_TIME_LIMIT_MS),
            reports: false,
            env,
        };
        let (place, resources) = resources(call, &spec).await?;
        let charge = Charge { program, retries: spec.retries.unwrap_or(0) };
        Ok(Self {
            spec,
            charge,
            resources,
            place,
            holder,
            launcher: call.caller.holder.id,
            slots: call.toolbox.settings().slots,
        })
    }

    fn redactor(&self) -> Redactor {
        Redactor::knowing(&self.charge.program.env).and(&self.charge.program.secrets)
    }

    pub fn shown_spec(&self) -> String {
        self.redactor().value(&json!(self.spec)).to_string()
    }

    /// `name` is for its branch and its folder, which lies beside the repository.
    fn worktree(&self, name: &str) -> Worktree {
        let name = name.to_lowercase().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
        let path =
            format!("{}.worktrees/{name}", git::Repository::at(&self.place.root).folder.display());
        Worktree {
            source: self.place.root.to_string_lossy().into_owned(),
            path,
            branch: format!("evokore/{name}"),
        }
    }

    pub fn enqueue(
        &self,
        tx: &mut Tx,
        services: &Services,
        order: Enqueue,
    ) -> Result<Job, ToolError> {
        let Enqueue { id, actor, purpose, after, name } = order;
        let (mut charge, mut resources) = (self.charge.clone(), self.resources.clone());
        let worktree = self.spec.worktree.then(|| self.worktree(&name));
        if let Some(Worktree { path, .. }) = &worktree {
            let inside = self.place.dir.strip_prefix(&self.place.root).unwrap_or(Path::new(""));
            charge.program.dir =
                Path::new(path).join(inside).components().as_path().to_string_lossy().into_owned();
            resources = resources
                .into_iter()
                .map(|resource| resource.moved(&self.place.root, Path::new(path)))
                .collect();
        }
        charge.program.env.insert(AGENT_VARIABLE.into(), id.to_string());
        let redactor = self.redactor();
        let words =
            self.spec.words().into_iter().map(|word| redactor.text(&word)).collect::<Vec<_>>();
        let job = Job {
            id,
            actor,
            purpose,
            label: self.spec.agent_label.as_deref().map(|label| redactor.text(label)),
            command: redactor
                .text(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()),
            spec: self.shown_spec(),
            dir: charge.program.dir.clone(),
            worktree,
            resources,
            has_claimed: false,
            after,
            holder: self.holder,
            // A job that launches another would otherwise wait for its own claims.
            parent: tx
                .unfinished_jobs(JobState::Running)?
                .flatten()
                .map(|job| job.holder)
                .find(|&holder| holder == self.launcher),
            slots: self.slots,
            state: JobState::Queued,
            cause: None,
            attempts: 0,
            pid: None,
            exit_code: None,
            result: String::new(),
            queued_at: tx.now(),
            started_at: None,
            ended_at: None,
        };
        services.sealer.put(tx, Seal::Job(job.tenant(), id), &charge)?;
        tx.put_job(&job, job.state)?;
        let after: Vec<_> = job.after.iter().map(JobId::to_string).collect();
        queue::log(
            tx,
            EventKind::JobQueue,
            &job,
            json!({"command": job.command, "by": job.actor.agent, "after": after}),
        )?;
        Ok(job)
    }
}

pub(super) struct Enqueue {
    pub id: JobId,
    pub actor: Actor,
    pub purpose: Purpose,
    pub after: Vec<JobId>,
    /// For its worktree.
    pub name: String,
}

/// The ids for `count` new jobs, if the queue has room for them.
pub(super) fn reserve(tx: &Tx, tenant: TenantId, count: usize) -> Result<Vec<JobId>, ToolError> {
    if tx.count_jobs(JobState::Queued)? + count > MAX_QUEUED {
        return Err(ToolError::refusal(format!(
            "The queue holds at most {MAX_QUEUED} jobs. Wait for some to end."
        )));
    }
    Ok(tx.free_job_ids(tenant)?.take(count).collect())
}

/// The git commands that make a job's worktree, with the commits of the jobs that it depends on.
pub(super) fn worktree_steps(
    own: &Program,
    worktree: &Worktree,
    is_there: bool,
    before: &[Job],
) -> Vec<Program> {
    let git = |dir: &str, args: &[&str]| Program {
        command: ["git"].iter().chain(args).map(|&word| word.into()).collect(),
        dir: dir.into(),
        input: String::new(),
        time_limit_ms: GIT_TIME_LIMIT_MS,
        ..own.clone()
    };
    let Worktree { source, path, branch } = worktree;
    let has_branch = || {
        std::process::Command::new("git")
            .args(["show-ref", "--quiet", &format!("refs/heads/{branch}")])
            .env_clear()
            .envs(&own.env)
            .current_dir(source)
            .status()
    };
    let add = (!is_there).then(|| match has_branch() {
        Ok(status) if status.success() => {
            git(source, &["worktree", "add", "--quiet", "--force", path, branch])
        }
        _ => git(source, &["worktree", "add", "--quiet", "-b", branch, path]),
    });
    let others = before
        .iter()
        .filter_map(|job| job.worktree.as_ref())
        .filter(|other| other.source == *source);
    let merges = others.clone().map(|other| {
        git(
            path,
            &[
                "-c",
                "user.name=evokore",
                "-c",
                "user.email=evokore@localhost",
                "merge",
                "--ff",
                "--no-edit",
                &other.branch,
            ],
        )
    });
    let warn = r#"[ -z "$(git -C "$0" status --porcelain 2>/dev/null)" ] || echo "evokore: $0 has uncommitted changes, which are not merged""#;
    let warnings = others.map(|other| Program {
        command: ["sh", "-c", warn, &other.path].map(String::from).into(),
        ..git(path, &[])
    });
    add.into_iter().chain(merges).chain(warnings).collect()
}

/// Gives a program the results of the jobs that it depends on: in variables, and in its input.
pub(super) fn with_results(mut program: Program, job: &Job, before: &[Job]) -> Program {
    let mut results = indexmap::IndexMap::new();
    for other in before.iter().filter(|other| job.after.contains(&other.id)) {
        let name = other
            .label
            .clone()
            .filter(|_| job.purpose != Purpose::Plain)
            .unwrap_or_else(|| other.id.to_string());
        let variable = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let result = other.result.trim_end_matches(['\n', '\r']);
        program.env.insert(format!("EVOKORE_RESULT_{variable}"), result.replace('\0', ""));
        results.insert(name, result);
    }
    // One pass, so that a result is never searched for placeholders.
    let mut pieces = program.input.split("{{");
    let start = pieces.next().unwrap_or_default().to_owned();
    let filled = pieces.fold(start, |text, piece| {
        match piece
            .split_once("}}")
            .and_then(|(name, rest)| Some((results.get(name.trim())?, rest)))
        {
            Some((result, rest)) => text + result + rest,
            None => text + "{{" + piece,
        }
    });
    program.input = if program.input.is_empty() && !before.is_empty() {
        format!("{}\n", json!(results))
    } else {
        filled
    };
    program
}
