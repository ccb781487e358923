//! `fleet_spawn`, `fleet_claim`, `fleet_release` and `fleet_status`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::launch::{self, Draft, Enqueue, Spec};
use super::queue;
use super::supervisor::{END_PATIENCE, transact};
use super::view::{self, JobView, Part};
use crate::managers::claims;
use crate::managers::tool::{Asks, Call, Effect, Prepared, Tool, ToolError};
use crate::store::{Job, JobState, Purpose, View, Worktree, generate_secret};

const MAX_LISTED: usize = 2000;

fn find(call: &Call, id: &str) -> Result<Job, ToolError> {
    call.services.store.read(|view| view::find(call, view, "agentId", id))
}

fn show(call: &Call, id: &str, part: Part) -> Result<JobView, ToolError> {
    call.services
        .store
        .read(|view| Ok(JobView::new(call, view, &view::find(call, view, "agentId", id)?, part)?))
}

/// Queues one job that is in no run.
pub(super) async fn submit(call: &Call, draft: Draft, purpose: Purpose) -> Result<Job, ToolError> {
    let before = call.services.store.read(|view| {
        draft
            .spec
            .depends_on
            .iter()
            .map(|id| Ok(view::find(call, view, "dependsOn", id)?.id))
            .collect::<Result<Vec<_>, ToolError>>()
    })?;
    let (services, actor) = (Arc::clone(&call.services), call.caller.actor(&call.place));
    let queued = transact(&call.services, move |tx| {
        let tenant = actor.scope.tenant;
        for &id in &before {
            if let Some(other) = tx
                .job(tenant, id)?
                .filter(|other| other.state.has_ended() && other.state != JobState::Succeeded)
            {
                return Err(ToolError::refusal(format!(
                    "It would never start: {id} has ended as {}.",
                    other.state
                )));
            }
        }
        let id = launch::reserve(tx, tenant, 1)?[0];
        let name = format!("{id}-{}", &generate_secret()[..4]);
        draft.enqueue(
            tx,
            &services,
            Enqueue {
                id,
                actor: actor.clone(),
                purpose: purpose.clone(),
                after: before.clone(),
                name,
            },
        )
    });
    let job = queued.await?;
    call.mark_recorded();
    Ok(job)
}

pub struct FleetSpawn;

impl Tool for FleetSpawn {
    const NAME: &str = "fleet_spawn";
    const USES_HOST: bool = true;
    const TITLE: &str = "Spawn Fleet Agent";
    const DESCRIPTION: &str = "Start another agent or any long program as a background job, which goes on when you leave. It queues for a slot and for its resource. Follow it with fleet_status.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;
    const ASKS: Asks = Asks::Always;
    const OPEN_WORLD: bool = true;

    type Args = Spec;
    type Output = JobView;

    async fn prepare(call: &Call, mut spec: Spec) -> Result<Option<Prepared>, ToolError> {
        spec.settle(call)?;
        call.services.store.read(|view| {
            spec.depends_on
                .iter()
                .try_for_each(|id| view::find(call, view, "dependsOn", id).map(drop))
        })?;
        launch::prepare(call, &spec, std::slice::from_ref(&spec)).await
    }

    async fn run(call: &Call, spec: Spec) -> Result<JobView, ToolError> {
        let job = submit(call, Draft::new(call, spec).await?, Purpose::Plain).await?;
        view::await_processes(call, std::slice::from_ref(&job)).await;
        show(call, &job.id.to_string(), Part::ALONE)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimArgs {
    /// The job
    agent_id: String,
    /// A path, glob or scheme:name
    resource: String,
}

pub struct FleetClaim;

impl Tool for FleetClaim {
    const NAME: &str = "fleet_claim";
    const USES_HOST: bool = true;
    const TITLE: &str = "Claim Fleet Resource";
    const DESCRIPTION: &str = "Add a resource to what a job holds until it ends. A queued job waits for it; for a running one it must be free.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;

    type Args = ClaimArgs;
    type Output = JobView;

    async fn run(
        call: &Call,
        ClaimArgs { agent_id, resource }: ClaimArgs,
    ) -> Result<JobView, ToolError> {
        let (job, services) = (find(call, &agent_id)?, Arc::clone(&call.services));
        let mut added = claims::resolve_all(call, Some(resource), Vec::new()).await?;
        if let Some(Worktree { source, path, .. }) = &job.worktree {
            added = added
                .into_iter()
                .map(|resource| resource.moved(Path::new(source), Path::new(path)))
                .collect();
        }
        let claimed = transact(&call.services, move |tx| {
            let mut job =
                tx.job(job.tenant(), job.id)?.filter(|job| !job.state.has_ended()).ok_or_else(
                    || ToolError::refusal(format!("{} has ended, and can hold nothing.", job.id)),
                )?;
            if job.state == JobState::Running {
                claims::lease(tx, &services.waiters, &job, &added)?.map_err(ToolError::refusal)?;
            }
            job.resources.retain(|held| added.iter().all(|new| new.identity != held.identity));
            job.resources.extend(added.clone());
            job.has_claimed = true;
            Ok::<_, ToolError>(tx.put_job(&job, job.state)?)
        });
        claimed.await?;
        show(call, &agent_id, Part::LISTED)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobArgs {
    /// The job
    pub agent_id: String,
}

pub struct FleetRelease;

impl Tool for FleetRelease {
    const NAME: &str = "fleet_release";
    const USES_HOST: bool = true;
    const TITLE: &str = "Release Fleet Agent";
    const DESCRIPTION: &str =
        "Stop a background job with all its processes, and free what it holds.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;

    type Args = JobArgs;
    type Output = JobView;

    async fn run(call: &Call, JobArgs { agent_id }: JobArgs) -> Result<JobView, ToolError> {
        let (job, cause) = (find(call, &agent_id)?, format!("'{}' stopped it", call.caller.agent));
        transact(&call.services, move |tx| queue::stop(tx, &job, &cause)).await?;
        view::wait(call, END_PATIENCE, |view| {
            Ok(view::find(call, view, "agentId", &agent_id)?.state.has_ended())
        })
        .await;
        show(call, &agent_id, Part::ALONE)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatusArgs {
    /// One job. Without it, the project's latest
    pub agent_id: Option<String>,
    /// Wait this long for a change of state, or with outputFrom for more output
    #[schemars(range(max = 86_400_000))]
    pub wait_ms: Option<u64>,
    /// All its output from this byte on, in place of the end
    pub output_from: Option<u64>,
    /// How many to list; by default 50
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Jobs {
    /// With `agentId`.
    #[serde(flatten)]
    pub job: Option<JobView>,
    /// Without `agentId`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// Oldest first. Those that have not ended are the last to be left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<JobView>>,
}

pub struct FleetStatus;

impl Tool for FleetStatus {
    const NAME: &str = "fleet_status";
    const USES_HOST: bool = true;
    const TITLE: &str = "Fleet Status";
    const DESCRIPTION: &str = "See the state, exit code and output of background jobs. With waitMs it waits for a change, so there is no need to poll.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    // Waiting for a job by asking again is no loop.
    const PRIVATE: bool = true;

    type Args = StatusArgs;
    type Output = Jobs;

    async fn run(call: &Call, args: StatusArgs) -> Result<Jobs, ToolError> {
        let (patience, store) =
            (Duration::from_millis(args.wait_ms.unwrap_or(0)), &call.services.store);
        if let Some(id) = args.agent_id.filter(|id| !id.is_empty()) {
            let was = find(call, &id)?.state;
            let has_changed = |view: &View| {
                let job = view::find(call, view, "agentId", &id)?;
                let end = view.output_end(job.tenant(), job.id)?;
                Ok(job.state != was
                    || was.has_ended()
                    || args.output_from.is_some_and(|from| end > from))
            };
            view::wait(call, patience, has_changed).await;
            return Ok(Jobs {
                job: Some(show(call, &id, args.output_from.map_or(Part::ALONE, Part::From))?),
                count: None,
                agents: None,
            });
        }
        let own = |job: &Result<Job, _>| {
            job.as_ref().map_or(true, |job| job.actor.scope == call.place.scope)
        };
        let unfinished = |view: &View| {
            let jobs = view
                .jobs(call.caller.tenant)?
                .take_while(|job| !job.as_ref().is_ok_and(|job| job.state.has_ended()));
            jobs.filter(own)
                .map(|job| Ok(job.map(|job| (job.id, job.state))?))
                .collect::<Result<Vec<_>, ToolError>>()
        };
        let was = store.read(unfinished)?;
        view::wait(call, patience, |view| Ok(was.is_empty() || unfinished(view)? != was)).await;
        let agents = store.read(|view| {
            let mut jobs: Vec<_> = view
                .jobs(call.caller.tenant)?
                .filter(own)
                .take(args.limit.unwrap_or(50).min(MAX_LISTED))
                .collect::<Result<_, _>>()?;
            jobs.sort_by_key(|job| job.id);
            jobs.iter()
                .map(|job| JobView::new(call, view, job, Part::LISTED))
                .collect::<Result<Vec<_>, _>>()
        })?;
        Ok(Jobs { job: None, count: Some(agents.len()), agents: Some(agents) })
    }
}
