//! A job as callers see it, and waiting for it to change.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::health;
use super::supervisor::END_PATIENCE;
use crate::managers::claims;
use crate::managers::sessions::clip;
use crate::managers::tool::{Call, ToolError};
use crate::store::{Job, JobState, Purpose, StoreError, View};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobView {
    pub agent_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub state: JobState,
    /// `queued`, `running`, `claimed` after `fleet_claim`, or `released` once it has ended.
    pub status: String,
    pub alive: bool,
    pub pid: Option<u32>,
    /// 128 and the signal's number, if a signal ended it.
    pub exit_code: Option<u8>,
    /// Why it has ended or is being stopped, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    pub command: String,
    pub dir: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// The one that was added last.
    pub resource: Option<String>,
    pub resources: Vec<String>,
    pub attempts: u32,
    /// When it was queued. Times are RFC 3339.
    pub spawned_at: String,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    /// When it last printed something or made a call.
    pub last_alive_at: Option<String>,
    /// Since when it has been repeating the same calls.
    pub loop_suspect_since: Option<String>,
    /// Says that it is silent or looping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// The end of its stdout and stderr, redacted.
    pub output: String,
    /// Pass it as `outputFrom` to get only what comes after.
    pub output_end: u64,
}

/// Which part of a job's output is shown.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Tail(u64),
    From(u64),
}

impl Part {
    pub const ALONE: Self = Self::Tail(8192);
    pub const LISTED: Self = Self::Tail(512);
}

pub(super) fn find(call: &Call, view: &View, field: &str, id: &str) -> Result<Job, ToolError> {
    let job = id.parse().ok().map(|id| view.job(call.caller.tenant, id)).transpose()?.flatten();
    let unknown = || {
        ToolError::argument(
            field,
            format!(
                "names no job: '{}' is not found in this project; fleet_status lists them",
                clip(id, 60)
            ),
        )
    };
    job.filter(|job| call.may_see(&job.actor)).ok_or_else(unknown)
}

fn awaited(view: &View, job: &Job) -> Result<String, StoreError> {
    for &id in &job.after {
        if view.job(job.tenant(), id)?.is_some_and(|other| !other.state.has_ended()) {
            return Ok(id.to_string());
        }
    }
    let halt = view.halt(job.tenant())?.map(|_| "the end of the halt".into());
    Ok(halt.or(claims::obstacle(view, job)?).unwrap_or("its turn".into()))
}

impl JobView {
    pub(super) fn new(call: &Call, view: &View, job: &Job, part: Part) -> Result<Self, StoreError> {
        let (alive, output_end) =
            (job.state == JobState::Running, view.output_end(job.tenant(), job.id)?);
        let live = call.services.fleet.live(job).filter(|_| alive);
        let health = live
            .map(|live| {
                health::examine(view, job, live.last_output, call.toolbox.settings().silence)
            })
            .transpose()?;
        let flag = health.as_ref().and_then(|health| match health.looping_since {
            Some(since) => Some(format!("it has repeated the same calls since {since}")),
            None => {
                health.is_silent.then(|| format!("it has been silent since {}", health.last_active))
            }
        });
        let from = match part {
            Part::Tail(bytes) => output_end.saturating_sub(bytes),
            Part::From(from) => from,
        };
        Ok(Self {
            agent_id: job.id.to_string(),
            label: job.label.clone(),
            state: job.state,
            status: match job.state {
                JobState::Running if job.has_claimed => "claimed".into(),
                JobState::Queued | JobState::Running => job.state.to_string(),
                _ => "released".into(),
            },
            alive,
            pid: live.map_or(job.pid, |live| live.pid),
            exit_code: job.exit_code,
            why: if job.state == JobState::Queued {
                Some(format!("it waits for {}", awaited(view, job)?))
            } else {
                job.cause.clone()
            },
            command: job.command.clone(),
            dir: job.dir.clone(),
            branch: job.worktree.as_ref().map(|worktree| worktree.branch.clone()),
            run_id: if let Purpose::Agent(run) = job.purpose {
                Some(run.to_string())
            } else {
                None
            },
            resource: job.resources.last().map(|resource| resource.shown.clone()),
            resources: job.resources.iter().map(|resource| resource.shown.clone()).collect(),
            attempts: job.attempts,
            spawned_at: job.queued_at.to_string(),
            started_at: job.started_at.map(|time| time.to_string()),
            ended_at: job.ended_at.map(|time| time.to_string()),
            last_alive_at: health
                .as_ref()
                .map(|health| health.last_active)
                .or(job.started_at.and(job.ended_at))
                .map(|time| time.to_string()),
            loop_suspect_since: health
                .and_then(|health| health.looping_since)
                .map(|time| time.to_string()),
            flag,
            output: view.output(job.tenant(), job.id, from)?,
            output_end,
        })
    }
}

/// Waits until `holds`, for no longer than `patience`. A server that has just started is given time
/// to find out what has become of the last one's jobs.
pub(super) async fn wait(
    call: &Call,
    patience: Duration,
    mut holds: impl FnMut(&View) -> Result<bool, ToolError>,
) {
    let (fleet, store) = (&call.services.fleet, &call.services.store);
    let waiting = async {
        let _ = tokio::time::timeout(END_PATIENCE, fleet.until(|| fleet.has_taken_over())).await;
        if !patience.is_zero() {
            let _ = tokio::time::timeout(
                patience,
                fleet.until(|| store.read(&mut holds).unwrap_or(true)),
            )
            .await;
        }
    };
    call.cancelled.run_until_cancelled(waiting).await;
}

/// Waits until those of the jobs that have started have their process.
pub(super) async fn await_processes(call: &Call, jobs: &[Job]) {
    let is_settled = |job: &Job| {
        job.worktree.is_some()
            || call.services.fleet.live(job).is_none_or(|live| live.pid.is_some())
    };
    wait(call, END_PATIENCE / 4, |_| Ok(jobs.iter().all(is_settled))).await;
}
