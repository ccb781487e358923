//! Runs: several jobs under one plan and one approval.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::launch::{self, Draft, Enqueue, Spec};
use super::queue;
use super::supervisor::{END_PATIENCE, transact};
use super::view::{self, JobView, Part};
use crate::config::nearest;
use crate::managers::Services;
use crate::managers::sessions::clip;
use crate::managers::tool::{Asks, Call, Effect, Prepared, Tool, ToolError};
use crate::policy::redact::Redactor;
use crate::store::{
    Actor, EventKind, Job, JobState, NewEvent, Orchestration, Purpose, RunId, Seal, StoreError, Tx,
    View, generate_secret,
};

const MAX_AGENTS: usize = 200;
const MAX_LISTED: usize = 20;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// What the run is for
    pub name: Option<String>,
    /// Its jobs. Each starts when those that it depends on have succeeded
    #[serde(default)]
    pub agents: Vec<Spec>,
    /// A run that failed or was stopped: its agents that have not succeeded run again. `agents` may mend its plan
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
}

/// For each agent, the places of those that it depends on.
fn dependencies(agents: &[Spec]) -> Result<Vec<Vec<usize>>, ToolError> {
    let refuse = |problem: String| ToolError::argument("agents", problem);
    let labels = || agents.iter().filter_map(|agent| agent.agent_label.as_deref());
    let mut seen = HashSet::new();
    // Labels become names of branches and variables, which keep only letters and digits.
    if let Some(twin) = labels().find(|label| {
        !seen.insert(label.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-"))
    }) {
        return Err(refuse(format!("has the label '{twin}', or one much like it, twice")));
    }
    let place = |label: &String| {
        agents.iter().position(|agent| agent.agent_label.as_ref() == Some(label)).ok_or_else(|| {
            let guess = nearest(label, labels())
                .map_or(String::new(), |meant| format!("; did you mean '{meant}'?"));
            refuse(format!("has no agentLabel '{}' to depend on{guess}", clip(label, 64)))
        })
    };
    let before: Vec<Vec<_>> = agents
        .iter()
        .map(|agent| agent.depends_on.iter().map(place).collect())
        .collect::<Result<_, _>>()?;
    let mut left: Vec<_> = (0..agents.len()).collect();
    while let Some(free) =
        left.iter().position(|&at| before[at].iter().all(|other| !left.contains(other)))
    {
        left.remove(free);
    }
    let mut path = Vec::from_iter(left.first().copied());
    while let Some(&next) =
        path.last().and_then(|&at| before[at].iter().find(|other| left.contains(other)))
    {
        if let Some(start) = path.iter().position(|&at| at == next) {
            let names: Vec<_> = path[start..]
                .iter()
                .chain([&next])
                .filter_map(|&at| agents[at].agent_label.as_deref())
                .collect();
            return Err(refuse(format!("has a cycle of dependencies: {}", names.join(" → "))));
        }
        path.push(next);
    }
    Ok(before)
}

fn find(call: &Call, view: &View, field: &str, id: &str) -> Result<Orchestration, ToolError> {
    let run =
        id.parse().ok().map(|id| view.orchestration(call.caller.tenant, id)).transpose()?.flatten();
    let unknown = || {
        ToolError::argument(
            field,
            format!(
                "names no run: '{}' is not found in this project; orchestration_status lists them",
                clip(id, 60)
            ),
        )
    };
    run.filter(|run| call.may_see(&run.actor)).ok_or_else(unknown)
}

fn jobs_of(view: &View, run: &Orchestration) -> Result<Vec<Job>, StoreError> {
    run.jobs.iter().filter_map(|&id| view.job(run.actor.scope.tenant, id).transpose()).collect()
}

fn check_resumable(run: &Orchestration) -> Result<(), ToolError> {
    match run.state {
        JobState::Failed | JobState::Stopped => Ok(()),
        state => {
            Err(ToolError::refusal(format!("{} cannot be resumed: its state is {state}.", run.id)))
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    pub run_id: String,
    pub name: String,
    /// `running`, `degraded` with a reason, `stopping`; at its end `succeeded`, `failed` or `stopped`.
    pub status: String,
    pub started_at: String,
    pub stopped_at: Option<String>,
    /// The session whose `replay` tells of it.
    pub session: String,
    pub agents: Vec<RunAgent>,
    /// Which agents are silent, repeat their calls, or have failed.
    pub degraded_reasons: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunAgent {
    /// What was asked for, redacted.
    pub spec: serde_json::Value,
    pub claimed_resource: Option<String>,
    /// `alive`, `dead`, or `unknown` before it starts.
    pub liveness: String,
    #[serde(flatten)]
    pub job: JobView,
}

impl RunView {
    fn new(call: &Call, view: &View, run: Orchestration) -> Result<Self, StoreError> {
        let agent = |stored: &Job| {
            let job = JobView::new(call, view, stored, Part::LISTED)?;
            let liveness = if job.alive {
                "alive"
            } else if job.state.has_ended() {
                "dead"
            } else {
                "unknown"
            };
            let (spec, claimed_resource) = (
                serde_json::from_str(&stored.spec).unwrap_or_default(),
                job.resource.clone().filter(|_| job.alive),
            );
            Ok(RunAgent { spec, claimed_resource, liveness: liveness.into(), job })
        };
        let agents: Vec<_> =
            jobs_of(view, &run)?.iter().map(agent).collect::<Result<_, StoreError>>()?;
        let reason = |RunAgent { job, .. }: &RunAgent| {
            let failure = matches!(job.state, JobState::Failed | JobState::Lost)
                .then(|| format!("it ended as {}", job.state));
            Some(format!("{}: {}", job.agent_id, job.flag.clone().or(failure)?))
        };
        let degraded_reasons: Vec<_> = agents.iter().filter_map(reason).collect();
        Ok(Self {
            run_id: run.id.to_string(),
            name: run.name,
            status: match run.state {
                JobState::Running if run.is_stopping => "stopping".into(),
                JobState::Running if !degraded_reasons.is_empty() => "degraded".into(),
                state => state.to_string(),
            },
            started_at: run.started_at.to_string(),
            stopped_at: run.ended_at.map(|time| time.to_string()),
            session: run.actor.session.0,
            agents,
            degraded_reasons,
        })
    }
}

fn show(call: &Call, id: &str) -> Result<RunView, ToolError> {
    call.services.store.read(|view| Ok(RunView::new(call, view, find(call, view, "runId", id)?)?))
}

/// A plan that is ready to be stored.
struct Start {
    services: Arc<Services>,
    actor: Actor,
    name: String,
    resumed: Option<RunId>,
    drafts: Vec<Draft>,
    before: Vec<Vec<usize>>,
}

impl Start {
    fn store(&self, tx: &mut Tx) -> Result<(RunId, Vec<Job>), ToolError> {
        let tenant = self.actor.scope.tenant;
        let earlier = self.resumed.map(|id| tx.orchestration(tenant, id)).transpose()?.flatten();
        earlier.as_ref().map(check_resumable).transpose()?;
        let done = earlier.as_ref().map(|run| jobs_of(tx, run)).transpose()?.unwrap_or_default();
        // An agent is known by its label, or else by its place.
        let kept = self.drafts.iter().enumerate().map(|(at, draft @ Draft { spec, .. })| {
            let mut same = done.iter().enumerate().filter(|(place, job)| {
                job.label == spec.agent_label && (job.label.is_some() || *place == at)
            });
            same.find(|(_, job)| job.state == JobState::Succeeded && job.spec == draft.shown_spec())
                .map(|(_, job)| job.id)
        });
        let mut kept: Vec<_> = kept.collect();
        // What runs again outdates all that has built on it.
        while let Some(at) = (0..kept.len()).find(|&at| {
            kept[at].is_some() && self.before[at].iter().any(|&other| kept[other].is_none())
        }) {
            kept[at] = None;
        }
        let mut fresh = launch::reserve(tx, tenant, kept.len())?.into_iter();
        let run = Orchestration {
            id: self.resumed.map_or_else(|| tx.next_run_id(tenant), Ok)?,
            // A resumed run goes on in its first session, so that one replay tells all of it.
            actor: earlier.as_ref().map_or(self.actor.clone(), |run| Actor {
                agent: self.actor.agent.clone(),
                ..run.actor.clone()
            }),
            name: self.name.clone(),
            tag: earlier
                .as_ref()
                .map_or_else(|| generate_secret()[..4].into(), |run| run.tag.clone()),
            jobs: kept.iter().filter_map(|id| id.or_else(|| fresh.next())).collect(),
            state: JobState::Running,
            is_stopping: false,
            started_at: earlier.map_or(tx.now(), |run| run.started_at),
            ended_at: None,
        };
        let body = json!({"id": run.id.to_string(), "name": run.name, "agents": run.jobs.len(), "resumed": self.resumed.is_some()});
        tx.append(NewEvent::new(EventKind::RunStart, run.actor.clone(), &body))?;
        tx.put_orchestration(&run)?;
        let specs: Vec<_> = self.drafts.iter().map(|draft| &draft.spec).collect();
        self.services.sealer.put(tx, Seal::Run(tenant, run.id), &specs)?;
        let jobs = self.drafts.iter().enumerate().filter(|(at, _)| kept[*at].is_none()).map(
            |(at, draft)| {
                let name = format!(
                    "{}-{}-{}",
                    run.id,
                    run.tag,
                    draft.spec.agent_label.clone().unwrap_or_else(|| format!("_{}", at + 1))
                );
                let after = self.before[at].iter().map(|&other| run.jobs[other]).collect();
                draft.enqueue(
                    tx,
                    &self.services,
                    Enqueue {
                        id: run.jobs[at],
                        actor: run.actor.clone(),
                        purpose: Purpose::Agent(run.id),
                        after,
                        name,
                    },
                )
            },
        );
        let jobs = jobs.collect::<Result<_, _>>()?;
        queue::conclude(tx, tenant, run.id)?;
        Ok((run.id, jobs))
    }
}

pub struct OrchestrationStart;

impl Tool for OrchestrationStart {
    const NAME: &str = "orchestration_start";
    const USES_HOST: bool = true;
    const TITLE: &str = "Start Orchestrated Run";
    const DESCRIPTION: &str = "Run a plan of several agents or programs in the background, in parallel where their dependencies and resources allow, each in its own git worktree if asked. One approval covers the plan.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;
    const ASKS: Asks = Asks::Always;
    const OPEN_WORLD: bool = true;

    type Args = Plan;
    type Output = RunView;

    async fn prepare(call: &Call, mut plan: Plan) -> Result<Option<Prepared>, ToolError> {
        if let Some(id) = &plan.resume {
            let Services { store, sealer, .. } = &*call.services;
            view::wait(call, Duration::ZERO, |_| Ok(true)).await;
            let run = store.read(|view| find(call, view, "resume", id))?;
            check_resumable(&run)?;
            if plan.agents.is_empty() {
                plan.agents = store
                    .read(|view| sealer.get(view, Seal::Run(call.caller.tenant, run.id)))?
                    .unwrap_or_default();
            }
            plan.name.get_or_insert(run.name);
        }
        if plan.name.as_ref().is_none_or(|name| name.trim().is_empty()) {
            return Err(ToolError::argument("name", "is required: say what the run is for"));
        } else if !(1..=MAX_AGENTS).contains(&plan.agents.len()) {
            return Err(ToolError::argument(
                "agents",
                format!("must have from 1 to {MAX_AGENTS} items"),
            ));
        }
        plan.agents.iter_mut().try_for_each(|spec| spec.settle(call))?;
        dependencies(&plan.agents)?;
        launch::prepare(call, &plan, &plan.agents).await
    }

    async fn run(call: &Call, Plan { name, agents, resume }: Plan) -> Result<RunView, ToolError> {
        let mut start = Start {
            services: Arc::clone(&call.services),
            actor: call.caller.actor(&call.place),
            name: Redactor::default().text(&name.unwrap_or_default()),
            resumed: resume.and_then(|id| id.parse().ok()),
            before: dependencies(&agents)?,
            drafts: Vec::new(),
        };
        for spec in agents {
            start.drafts.push(Draft::new(call, spec).await?);
        }
        let (id, jobs) = transact(&call.services, move |tx| start.store(tx)).await?;
        call.mark_recorded();
        view::await_processes(call, &jobs).await;
        show(call, &id.to_string())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunArgs {
    /// The run
    pub run_id: String,
}

pub struct OrchestrationStop;

impl Tool for OrchestrationStop {
    const NAME: &str = "orchestration_stop";
    const USES_HOST: bool = true;
    const TITLE: &str = "Stop Orchestrated Run";
    const DESCRIPTION: &str = "Stop all jobs of a run, and free what they hold. It can be resumed.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;

    type Args = RunArgs;
    type Output = RunView;

    async fn run(call: &Call, RunArgs { run_id }: RunArgs) -> Result<RunView, ToolError> {
        let (id, tenant) = (
            call.services.store.read(|view| find(call, view, "runId", &run_id))?.id,
            call.caller.tenant,
        );
        let cause = format!("'{}' stopped its run", call.caller.agent);
        let stopped = transact(&call.services, move |tx| {
            let Some(run) = tx.orchestration(tenant, id)?.filter(|run| !run.state.has_ended())
            else {
                return Ok(());
            };
            tx.put_orchestration(&Orchestration { is_stopping: true, ..run.clone() })?;
            jobs_of(tx, &run)?.iter().rev().try_for_each(|job| queue::stop(tx, job, &cause))
        });
        stopped.await?;
        view::wait(call, END_PATIENCE, |view| {
            Ok(find(call, view, "runId", &run_id)?.state.has_ended())
        })
        .await;
        show(call, &run_id)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatusArgs {
    /// One run. Without it, the project's latest 20
    pub run_id: Option<String>,
    /// Wait this long for that run to end
    #[schemars(range(max = 86_400_000))]
    pub wait_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Runs {
    /// With `runId`.
    #[serde(flatten)]
    pub run: Option<RunView>,
    /// Without `runId`, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<RunView>>,
}

pub struct OrchestrationStatus;

impl Tool for OrchestrationStatus {
    const NAME: &str = "orchestration_status";
    const USES_HOST: bool = true;
    const TITLE: &str = "Orchestration Status";
    const DESCRIPTION: &str = "See how runs and their agents are doing, and which are stuck. With waitMs it waits for the end.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const PRIVATE: bool = true;

    type Args = RunStatusArgs;
    type Output = Runs;

    async fn run(
        call: &Call,
        RunStatusArgs { run_id, wait_ms }: RunStatusArgs,
    ) -> Result<Runs, ToolError> {
        let has_ended = |view: &View| {
            run_id
                .as_ref()
                .map_or(Ok(true), |id| Ok(find(call, view, "runId", id)?.state.has_ended()))
        };
        view::wait(call, Duration::from_millis(wait_ms.unwrap_or(0)), has_ended).await;
        if let Some(id) = run_id.filter(|id| !id.is_empty()) {
            return Ok(Runs { run: Some(show(call, &id)?), runs: None });
        }
        let mut runs = call.services.store.read(|view| {
            let own = view
                .orchestrations(call.caller.tenant)?
                .filter(|run| run.as_ref().map_or(true, |run| run.actor.scope == call.place.scope));
            own.take(MAX_LISTED)
                .map(|run| RunView::new(call, view, run?))
                .collect::<Result<Vec<_>, _>>()
        })?;
        runs.reverse();
        Ok(Runs { run: None, runs: Some(runs) })
    }
}
