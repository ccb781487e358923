//! A script's life: it runs, pauses for approvals, is taken up again after a restart, and ends.

mod calls;
mod course;
mod run;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

pub(super) use self::calls::ScriptCall;
use self::course::{Course, Stop};
use self::run::{Charge, Run};
use super::Server;
use super::session::Session;
use crate::managers::halt;
use crate::managers::scripts::journal::Journal;
use crate::managers::scripts::{Code, Fault, Live, Report};
use crate::managers::tool::Call;
use crate::managers::{approvals, claims};
use crate::store::{
    EventKind, Execution, ExecutionId, ExecutionStatus, NewEvent, Seal, StoreError, Time, Tx,
    Verdict, View,
};

/// How long the result of a script is kept.
const RESULT_LIFE: Duration = Duration::from_secs(24 * 3600);
/// A script under which the server keeps dying may be the cause.
const MAX_CRASHES: u32 = 3;
/// Longer than a script waits for its calls when it is to end.
const CLOSE_PATIENCE: Duration = Duration::from_secs(12);

pub(super) fn start(client: &Session, call: &Call, code: String) -> ExecutionId {
    let (session, charge) = Charge::new(client, call, code);
    let execution = Execution {
        id: ExecutionId::generate(),
        actor: call.caller.actor(&call.place),
        status: ExecutionStatus::Running,
        started_at: Time::now(),
        ended_at: None,
        awaited: Vec::new(),
        approved_tools: Vec::new(),
        crashes: 0,
    };
    let (id, event) = (
        execution.id,
        call.event(
            EventKind::ScriptStart,
            &json!({"id": execution.id.to_string(), "bytes": charge.code.len()}),
        ),
    );
    call.services.store.observe(|| event);
    launch(Run::new(session, execution, charge, Journal::default(), true));
    id
}

fn launch(run: Arc<Run>) {
    let Execution { id, actor, status, .. } = run.execution.clone();
    let live = Live {
        actor,
        holder: run.session.caller().holder.id,
        status,
        logs: Vec::new(),
        is_stored: !run.is_new,
    };
    run.services().scripts.live.lock().insert(id, live);
    tokio::spawn(see_through(run));
}

/// Takes up the scripts that an earlier server has left.
pub(super) fn take_over(server: &Arc<Server>) -> Result<(), StoreError> {
    let (store, sealer) = (&server.services.store, &server.services.sealer);
    let (unfinished, has_results) = store.read(|view| {
        Ok::<_, StoreError>((
            view.executions(false)?.collect::<Result<Vec<_>, _>>()?,
            view.executions(true)?.next().is_some(),
        ))
    })?;
    if has_results {
        drop(store.write(purge));
    }
    for mut execution in unfinished {
        let (tenant, id) = (execution.actor.scope.tenant, execution.id);
        let (charge, rows) = store.read(|view| {
            let rows =
                (0..).map_while(|row| sealer.get(view, Seal::Journal(tenant, id, row)).transpose());
            Ok::<_, StoreError>((
                sealer.get::<Charge>(view, Seal::Script(tenant, id))?,
                rows.collect::<Result<_, _>>()?,
            ))
        })?;
        execution.crashes += u32::from(execution.status == ExecutionStatus::Running);
        if let Some(charge) = charge.filter(|_| execution.crashes <= MAX_CRASHES) {
            let noted = execution.clone();
            drop(store.write(move |tx| tx.put_execution(&noted)));
            launch(Run::new(
                charge.session(server),
                execution,
                charge,
                Journal::from_rows(rows),
                false,
            ));
        } else {
            let error = Some(Fault::new(
                Code::Interrupted,
                "The script cannot be resumed: its code is not in this store, or the server has kept dying under it.",
            ));
            let services = Arc::clone(&server.services);
            drop(store.write(move |tx| {
                end(
                    tx,
                    &services,
                    execution.clone(),
                    ExecutionStatus::Failed,
                    &Report { error: error.clone(), ..Report::default() },
                )
            }));
        }
    }
    Ok(())
}

/// Waits until running scripts have put themselves aside for the next server.
pub(super) async fn close(server: &Server) {
    let scripts = &server.services.scripts;
    let _ = tokio::time::timeout(CLOSE_PATIENCE, scripts.until(|| !scripts.is_busy())).await;
}

async fn see_through(run: Arc<Run>) {
    let mut awaited = run.execution.awaited.clone();
    let ending = loop {
        let mut course = Course::new(&run);
        let stop = match await_verdict(&run, &awaited).await {
            Ok(()) => course.drive().await,
            Err(stop) => stop,
        };
        let status = match stop {
            Stop::Ended(outcome) => break Some(course.report(outcome)),
            Stop::Asked(tokens) => {
                awaited = tokens;
                ExecutionStatus::AwaitingApproval
            }
            Stop::Closing
                if run.live(|live| live.status) == Some(ExecutionStatus::AwaitingApproval) =>
            {
                break None;
            }
            Stop::Closing => {
                awaited.clear();
                ExecutionStatus::Paused
            }
        };
        if let Err(error) = run.save(Some((status, awaited.clone()))).await {
            break Some(course.report(Err(Fault::new(
                Code::Interrupted,
                format!("The script could not be put aside: {error}"),
            ))));
        } else if status == ExecutionStatus::Paused {
            break None;
        }
    };
    let (services, has_ended) = (Arc::clone(run.services()), ending.is_some());
    if let Some(mut report) = ending {
        // A call that the halt refuses can end it before the halt itself does.
        if let Some(error) = report.error.as_mut().filter(|_| {
            halt::halt_of(&services.store, &run.charge.caller).is_ok_and(|halt| halt.is_some())
        }) {
            error.code = Code::Suspended;
        }
        let status = match &report.error {
            None => ExecutionStatus::Completed,
            Some(error) if error.code == Code::Suspended => ExecutionStatus::Cancelled,
            Some(_) => ExecutionStatus::Failed,
        };
        let (shared, execution) = (Arc::clone(&services), run.execution.clone());
        let _last_write = run.saving.lock().await;
        let record = move |tx: &mut Tx| end(tx, &shared, execution.clone(), status, &report);
        // On a full disk its result waits for room.
        while let Err(StoreError::Full(_) | StoreError::Io(_)) =
            services.store.write(record.clone()).await
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    services.scripts.live.lock().remove(&run.execution.id);
    services.scripts.announce();
    let holder = &run.charge.caller.holder;
    if has_ended
        && holder.process.is_some_and(|client| !client.is_alive())
        && !services.scripts.acts_for(holder.id)
    {
        let _ = claims::release_unbound(&services, &run.charge.caller, "its script ended").await;
    }
    run.session.end(false).await;
}

/// Returns once a person has decided one of these requests.
async fn await_verdict(run: &Arc<Run>, tokens: &[String]) -> Result<(), Stop> {
    let (services, tenant) = (run.services(), run.charge.caller.tenant);
    if run.is_new && tokens.is_empty() {
        return Ok(());
    }
    // Nothing if one is decided; else when the first expires, which may be past.
    let pending_until = |view: &View| {
        let own: Vec<_> = view
            .approvals(tenant, None)?
            .into_iter()
            .filter(|request| tokens.contains(&request.token))
            .collect();
        let is_decided = tokens.is_empty()
            || own.iter().any(|request| {
                request.verdict != Verdict::Pending && request.expires_at > Time::now()
            });
        Ok::<_, StoreError>((!is_decided).then(|| {
            own.iter()
                .map(|request| request.expires_at)
                .min()
                .filter(|_| own.len() == tokens.len())
                .unwrap_or(Time(0))
        }))
    };
    let pending = || services.store.read(pending_until).unwrap_or_default();
    if let Some(expiry) = pending() {
        tokio::select! {
            biased;
            stop = run.interruption() => return Err(stop),
            () = services.scripts.until(|| pending().is_none()) => {}
            () = tokio::time::sleep(expiry.since(Time::now())) => return Err(Stop::failed(Code::Expired, "Nobody approved the script's call in time.")),
        }
    }
    run.live(|live| live.status = ExecutionStatus::Running);
    run.save(Some((ExecutionStatus::Running, Vec::new())))
        .await
        .map_err(|error| Stop::failed(Code::Interrupted, error.to_string()))
}

/// Keeps only its report, and withdraws what it has asked for.
fn end(
    tx: &mut Tx,
    services: &crate::managers::Services,
    execution: Execution,
    status: ExecutionStatus,
    report: &Report,
) -> Result<(), StoreError> {
    let (tenant, id) = (execution.actor.scope.tenant, execution.id);
    tx.wipe(Seal::Script(tenant, id))?;
    services.sealer.put(tx, Seal::Report(tenant, id), report)?;
    let asked =
        if services.store.may_restrict() { approvals::live(tx, tenant)? } else { Vec::new() };
    asked
        .iter()
        .filter(|request| request.execution == Some(id) && request.verdict != Verdict::Denied)
        .try_for_each(|request| tx.delete_approval(request))?;
    let body = json!({"id": id.to_string(), "status": status, "errorCode": report.error.as_ref().map(|error| error.code), "ms": tx.now().since(execution.started_at).as_millis()});
    tx.append(NewEvent::new(EventKind::ScriptEnd, execution.actor.clone(), &body))?;
    tx.put_execution(&Execution {
        status,
        ended_at: Some(tx.now()),
        awaited: Vec::new(),
        ..execution
    })?;
    purge(tx)
}

fn purge(tx: &mut Tx) -> Result<(), StoreError> {
    let now = tx.now();
    let is_old = |execution: &Result<Execution, _>| {
        execution.as_ref().is_ok_and(|execution| {
            execution.ended_at.is_some_and(|end| now.since(end) > RESULT_LIFE)
        })
    };
    let old: Vec<_> = tx.executions(true)?.take_while(is_old).collect::<Result<_, _>>()?;
    old.iter().try_for_each(|execution| tx.delete_execution(execution))
}
