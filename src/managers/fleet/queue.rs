//! The changes of a job's state, each inside a transaction.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::managers::claims::{self, Queue};
use crate::store::{
    Actor, EventKind, Job, JobState, NewEvent, Purpose, Resource, RunId, Seal, StoreError,
    TenantId, Tx,
};

/// A job's events are in the session that launched it, under the job's own name.
pub(super) fn log(
    tx: &mut Tx,
    kind: EventKind,
    job: &Job,
    mut body: Value,
) -> Result<(), StoreError> {
    let actor = Actor { agent: job.id.to_string(), ..job.actor.clone() };
    body["id"] = actor.agent.as_str().into();
    if let Some(label) = &job.label {
        body["label"] = label.as_str().into();
    }
    tx.append(NewEvent::new(kind, actor, &body)).map(drop)
}

#[derive(Default)]
pub(super) struct Advance {
    pub started: Vec<Job>,
    /// Whether a job waits for a claim, whose end nothing will announce.
    pub is_blocked: bool,
}

/// Starts the queued jobs that can start, in order.
pub(super) fn advance(tx: &mut Tx, waiters: &Queue) -> Result<Advance, StoreError> {
    let (mut done, mut last, running) =
        (Advance::default(), None, tx.count_jobs(JobState::Running)?);
    // No job overtakes an earlier one that waits for the same files.
    let mut awaited = HashMap::<String, Resource>::new();
    while let Some(mut job) =
        tx.next_queued(last.as_ref())?.filter(|job| running + done.started.len() < job.slots)
    {
        let is_done = |&id| {
            Ok::<_, StoreError>(
                tx.job(job.tenant(), id)?.is_some_and(|other| other.state == JobState::Succeeded),
            )
        };
        let is_ready = tx.halt(job.tenant())?.is_none()
            && job.after.iter().try_fold(true, |all, id| is_done(id).map(|done| all && done))?;
        let is_behind = || {
            job.resources.iter().any(|own| {
                awaited.contains_key(&own.identity)
                    || awaited.values().any(|other| own.overlaps(other))
            })
        };
        if is_ready && (is_behind() || claims::lease(tx, waiters, &job, &job.resources)?.is_err()) {
            done.is_blocked = true;
            awaited.extend(
                job.resources.iter().map(|resource| (resource.identity.clone(), resource.clone())),
            );
        } else if is_ready {
            (job.state, job.started_at, job.attempts) = (JobState::Running, Some(tx.now()), 1);
            tx.put_job(&job, JobState::Queued)?;
            let branch = job.worktree.as_ref().map(|worktree| &worktree.branch);
            log(tx, EventKind::JobStart, &job, json!({"dir": job.dir, "branch": branch}))?;
            done.started.push(job.clone());
        }
        last = Some(job);
    }
    Ok(done)
}

/// Ends a job of which no process is left, and with a failure, all that depends on it.
pub(super) fn finish(tx: &mut Tx, job: Job, state: JobState) -> Result<(), StoreError> {
    let mut ended = vec![job.id];
    let (tenant, name) = (job.tenant(), job.label.clone().unwrap_or_else(|| job.id.to_string()));
    close(tx, job, state)?;
    let mut queued: Vec<_> = match state {
        JobState::Succeeded => Vec::new(),
        _ => tx.unfinished_jobs(JobState::Queued)?.collect::<Result<_, _>>()?,
    };
    queued.retain(|other| other.tenant() == tenant && !other.after.is_empty());
    while let Some(at) =
        queued.iter().position(|other| other.after.iter().any(|id| ended.contains(id)))
    {
        let cause = Some(format!("it depends on {name}, which ended as {state}"));
        ended.push(queued[at].id);
        close(tx, Job { cause, ..queued.remove(at) }, JobState::Stopped)?;
    }
    Ok(())
}

fn close(tx: &mut Tx, mut job: Job, state: JobState) -> Result<(), StoreError> {
    let was = std::mem::replace(&mut job.state, state);
    job.ended_at = Some(tx.now());
    tx.put_job(&job, was)?;
    tx.wipe(Seal::Job(job.tenant(), job.id))?;
    let ms = job.started_at.map(|started| tx.now().since(started).as_millis());
    log(
        tx,
        EventKind::JobEnd,
        &job,
        json!({"status": state, "exitCode": job.exit_code, "why": job.cause, "ms": ms}),
    )?;
    claims::end_lease(tx, &job)?;
    match &job.purpose {
        Purpose::Plain => Ok(()),
        Purpose::Agent(run) => conclude(tx, job.tenant(), *run),
        Purpose::Worker { session, .. } => {
            [session, &job.actor.session].iter().try_for_each(|session| tx.put_news(session, &job))
        }
    }
}

/// Ends a run if all its jobs have ended.
pub(super) fn conclude(tx: &mut Tx, tenant: TenantId, id: RunId) -> Result<(), StoreError> {
    let Some(mut run) = tx.orchestration(tenant, id)? else { return Ok(()) };
    let jobs: Vec<_> = run
        .jobs
        .iter()
        .filter_map(|&id| tx.job(tenant, id).transpose())
        .collect::<Result<_, _>>()?;
    run.state = match () {
        () if !jobs.iter().all(|job| job.state.has_ended()) => return Ok(()),
        () if jobs.iter().all(|job| job.state == JobState::Succeeded) => JobState::Succeeded,
        () if run.is_stopping => JobState::Stopped,
        () => JobState::Failed,
    };
    run.ended_at = Some(tx.now());
    if run.state == JobState::Succeeded {
        tx.wipe(Seal::Run(tenant, id))?;
    }
    tx.put_orchestration(&run)?;
    let actor = Actor { agent: id.to_string(), ..run.actor };
    tx.append(NewEvent::new(
        EventKind::RunEnd,
        actor,
        &json!({"id": id.to_string(), "name": run.name, "status": run.state}),
    ))
    .map(drop)
}

/// Ends a queued job, and marks a running one for its supervisor to end.
pub(super) fn stop(tx: &mut Tx, job: &Job, cause: &str) -> Result<(), StoreError> {
    // Stopping an earlier job may have ended this one.
    let Some(job) = tx.job(job.tenant(), job.id)?.filter(|job| job.cause.is_none()) else {
        return Ok(());
    };
    let job = Job { cause: Some(cause.into()), ..job };
    match job.state {
        JobState::Queued => finish(tx, job, JobState::Stopped),
        JobState::Running => tx.put_job(&job, job.state),
        _ => Ok(()),
    }
}
