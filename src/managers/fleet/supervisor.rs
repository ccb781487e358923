//! Seeing each started job through to its end, and taking over from a server that has died.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::keeper::{Ending, Keeper, Order, Program, Word};
use super::launch::{self, Charge};
use super::queue::{self, Advance};
use crate::managers::Services;
use crate::platform;
use crate::store::{
    EventKind, Job, JobId, JobState, Purpose, Seal, StoreError, TenantId, Time, Tx, View,
};

/// How soon a job that waits for a claim sees that it has ended.
const RECHECK: Duration = Duration::from_millis(100);
const KEEPER_IDLE_LIFE: Duration = Duration::from_secs(2);
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// Longer than a keeper takes to end a job.
pub(super) const END_PATIENCE: Duration = Duration::from_secs(8);

/// What is known of jobs besides the store.
#[derive(Default)]
pub struct Fleet {
    /// Held once no process of an earlier server's jobs is left.
    lock: OnceLock<File>,
    is_closing: AtomicBool,
    is_blocked: AtomicBool,
    idle: Mutex<Vec<Keeper>>,
    live: Mutex<HashMap<(TenantId, JobId), Live>>,
    changes: watch::Sender<()>,
    /// Git fails when two worktrees are added at once.
    adding_worktree: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
pub(super) struct Live {
    pub pid: Option<u32>,
    pub last_output: Time,
}

impl Fleet {
    pub(super) fn live(&self, job: &Job) -> Option<Live> {
        self.live.lock().get(&(job.tenant(), job.id)).copied()
    }

    pub(super) fn has_taken_over(&self) -> bool {
        self.lock.get().is_some()
    }

    /// Whether the server must stay for a job's sake.
    pub fn is_busy(&self) -> bool {
        self.is_blocked.load(Ordering::Relaxed) || !self.live.lock().is_empty()
    }

    /// Returns once `holds`, which is asked again after each change to any job.
    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        let _ = self.changes.subscribe().wait_for(|()| holds()).await;
    }

    fn announce(&self) {
        self.changes.send_replace(());
    }
}

/// Makes a change, and in the same commit starts whatever can then start.
pub(super) fn transact<T, E>(
    services: &Arc<Services>,
    mut change: impl FnMut(&mut Tx) -> Result<T, E> + Send + 'static,
) -> impl Future<Output = Result<T, E>> + Send
where
    T: Send + 'static,
    E: From<StoreError> + Send + 'static,
{
    let shared = Arc::clone(services);
    let written = services.store.write(move |tx| {
        let (changed, fleet) = (change(tx)?, &shared.fleet);
        let may_start = fleet.has_taken_over() && !fleet.is_closing.load(Ordering::Relaxed);
        Ok::<_, E>((
            changed,
            may_start.then(|| queue::advance(tx, &shared.waiters)).transpose()?.unwrap_or_default(),
        ))
    });
    let services = Arc::clone(services);
    // A task of its own, since what is marked as started must start even if the caller is dropped.
    let launching = tokio::spawn(async move {
        let (changed, Advance { started, is_blocked }) = written.await?;
        services.fleet.is_blocked.store(is_blocked, Ordering::Relaxed);
        for job in started {
            services
                .fleet
                .live
                .lock()
                .insert((job.tenant(), job.id), Live { pid: None, last_output: Time::now() });
            tokio::spawn(see_through(Arc::clone(&services), job));
        }
        services.fleet.announce();
        Ok(changed)
    });
    async { launching.await.unwrap_or_else(|_| Err(StoreError::Closed.into())) }
}

fn running(view: &View) -> Result<Vec<Job>, StoreError> {
    view.unfinished_jobs(JobState::Running)?.collect()
}

/// Takes over, and then keeps the queue moving for as long as it is polled.
pub async fn supervise(services: &Arc<Services>) {
    while let Err(error) = take_over(services).await {
        tracing::error!("jobs cannot be started: {error}");
        sleep(END_PATIENCE).await;
    }
    let fleet = &services.fleet;
    let is_blocked = || fleet.is_blocked.load(Ordering::Relaxed);
    loop {
        fleet.until(|| is_blocked() || !fleet.idle.lock().is_empty()).await;
        if timeout(KEEPER_IDLE_LIFE, fleet.until(is_blocked)).await.is_ok() {
            sleep(RECHECK).await;
            let _ = transact(services, |_| Ok::<_, StoreError>(())).await;
        } else {
            dismiss_idle(fleet).await;
        }
    }
}

async fn dismiss_idle(fleet: &Fleet) {
    let idle = std::mem::take(&mut *fleet.idle.lock());
    futures_util::future::join_all(idle.into_iter().map(Keeper::end)).await;
}

/// The keepers of a dead server end their jobs and then let go of the lock, so no stored process
/// number is ever signalled.
async fn take_over(services: &Arc<Services>) -> Result<(), StoreError> {
    let lock = platform::open_private(&services.home.jobs_lock())?;
    while let Err(error) = lock.try_lock().map_err(io::Error::from) {
        (error.kind() == io::ErrorKind::WouldBlock).then_some(()).ok_or(error)?;
        sleep(RECHECK / 5).await;
    }
    let left = services.store.read(running)?;
    left.iter().for_each(end_strays);
    if !left.is_empty() {
        let lose = |tx: &mut Tx, job| {
            queue::finish(
                tx,
                Job { cause: Some("the server died while it ran".into()), ..job },
                JobState::Lost,
            )
        };
        services
            .store
            .write(move |tx| running(tx)?.into_iter().try_for_each(|job| lose(tx, job)))
            .await?;
    }
    let _ = services.fleet.lock.set(lock);
    services.fleet.announce();
    if services.store.read(|view| view.next_queued(None))?.is_some() {
        let _ = transact(services, |_| Ok::<_, StoreError>(())).await;
    }
    Ok(())
}

/// Stops the running jobs of halted tenants, and lets the others' queues move.
pub async fn follow_halt(services: &Arc<Services>) -> Result<(), StoreError> {
    let followed = transact(services, |tx| {
        running(tx)?.iter().try_for_each(|job| {
            tx.halt(job.tenant())?
                .map_or(Ok(()), |_| queue::stop(tx, job, "a person halted all work"))
        })
    });
    followed.await
}

/// Stops the running jobs. Queued ones wait for the next server.
pub async fn close(services: &Arc<Services>) {
    let fleet = &services.fleet;
    fleet.is_closing.store(true, Ordering::Relaxed);
    if fleet.has_taken_over() {
        let _ = transact(services, |tx| {
            running(tx)?.iter().try_for_each(|job| queue::stop(tx, job, "the server was stopped"))
        })
        .await;
        let _ = timeout(END_PATIENCE, fleet.until(|| fleet.live.lock().is_empty())).await;
    }
    dismiss_idle(fleet).await;
}

/// One running job.
struct Supervision {
    services: Arc<Services>,
    job: Job,
    keeper: Option<Keeper>,
}

async fn see_through(services: Arc<Services>, job: Job) {
    let mut supervision = Supervision { services, job, keeper: None };
    let (state, ending) = supervision.attempts().await.unwrap_or_else(|fault| {
        (JobState::Lost, Ending { fault: Some(fault.to_string()), ..Ending::default() })
    });
    let Supervision { services, job, keeper } = supervision;
    let (fleet, tenant, id) = (&services.fleet, job.tenant(), job.id);
    fleet.idle.lock().extend(keeper);
    let (ending, pid) = (Arc::new(ending), fleet.live(&job).and_then(|live| live.pid));
    let shared = Arc::clone(&services);
    let record = move |tx: &mut Tx| {
        let Some(job) = tx.job(tenant, id)? else { return Ok(()) };
        let state = if job.cause.is_some() { JobState::Stopped } else { state };
        let (cause, result) = (job.cause.or(ending.fault.clone()), ending.result.clone());
        tx.add_output(tenant, id, &ending.output)?;
        if let (Purpose::Agent(run), JobState::Succeeded) = (&job.purpose, state) {
            shared.sealer.put(tx, Seal::Result(tenant, *run, id), &ending.exact_result)?;
        }
        queue::finish(tx, Job { cause, result, pid, exit_code: ending.exit_code, ..job }, state)
    };
    // On a full disk its outcome waits for room.
    while let Err(StoreError::Full(_) | StoreError::Io(_)) =
        transact(&services, record.clone()).await
    {
        sleep(Duration::from_secs(1)).await;
    }
    fleet.live.lock().remove(&(tenant, id));
    fleet.announce();
    services.waiters.wake_behind(job.holder);
}

#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("what it needs to run was sealed under another key, or is not in this backup")]
    Sealed,
    #[error("its keeper cannot be started: {0}")]
    Start(#[from] io::Error),
    #[error("its keeper was killed")]
    Keeper,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Supervision {
    fn must_stop(&self) -> bool {
        must_stop(&self.services, &self.job)
    }

    async fn attempts(&mut self) -> Result<(JobState, Ending), Loss> {
        let (services, tenant, id) = (Arc::clone(&self.services), self.job.tenant(), self.job.id);
        let (charge, before) = services.store.read(|view| {
            Ok::<_, StoreError>((
                services.sealer.get::<Charge>(view, Seal::Job(tenant, id))?,
                forerunners(&services, view, &self.job)?,
            ))
        })?;
        let charge = charge.ok_or(Loss::Sealed)?;
        if let Some(worktree) = self.job.worktree.clone() {
            let _turn = services.fleet.adding_worktree.lock().await;
            let is_there = Path::new(&worktree.path).join(".git").exists();
            for step in launch::worktree_steps(&charge.program, &worktree, is_there, &before) {
                let ending = self.run(step, false).await?;
                if !ending.is_success() {
                    let fault = Some("its worktree could not be made ready; see its output".into());
                    return Ok((
                        JobState::Failed,
                        Ending { fault, output: ending.output, ..Ending::default() },
                    ));
                }
            }
        }
        let (program, mut pause) =
            (launch::with_results(charge.program, &self.job, &before), FIRST_RETRY_PAUSE);
        loop {
            let ending = self.run(program.clone(), true).await?;
            if ending.is_success() {
                return Ok((JobState::Succeeded, ending));
            } else if self.job.attempts > charge.retries || self.must_stop() {
                return Ok((JobState::Failed, ending));
            }
            self.job.attempts += 1;
            let attempts = self.job.attempts;
            let noted = services.store.write(move |tx| {
                let Some(job) = tx.job(tenant, id)?.map(|job| Job { attempts, ..job }) else {
                    return Ok(());
                };
                tx.add_output(tenant, id, &ending.output)?;
                tx.put_job(&job, job.state)?;
                queue::log(
                    tx,
                    EventKind::JobRetry,
                    &job,
                    json!({"exitCode": ending.exit_code, "why": ending.fault, "attempt": attempts}),
                )
            });
            noted.await?;
            services.fleet.announce();
            let _ = timeout(pause, services.fleet.until(|| must_stop(&services, &self.job))).await;
            pause = MAX_RETRY_PAUSE.min(pause * 2);
        }
    }

    fn hire(&mut self) -> io::Result<Keeper> {
        let fleet = &self.services.fleet;
        while let Some(mut keeper) = self.keeper.take().or_else(|| fleet.idle.lock().pop()) {
            if keeper.is_sound() {
                return Ok(keeper);
            }
            tokio::spawn(keeper.end());
        }
        Keeper::start(fleet.lock.get().ok_or(io::ErrorKind::WouldBlock)?)
    }

    /// `is_own` tells the job's program from the steps that prepare for it.
    async fn run(&mut self, program: Program, is_own: bool) -> Result<Ending, Loss> {
        if self.must_stop() {
            return Ok(Ending::default());
        }
        let (mut keeper, mut is_stopping) = (self.hire()?, false);
        let (services, job) = (&self.services, &self.job);
        let (fleet, tenant, id) = (&services.fleet, job.tenant(), job.id);
        let note =
            |change: &dyn Fn(&mut Live)| fleet.live.lock().get_mut(&(tenant, id)).map(change);
        keeper.order(&Order::Run(program)).await;
        loop {
            let word = tokio::select! {
                word = keeper.hear() => word,
                () = fleet.until(|| must_stop(services, job)), if !is_stopping => {
                    is_stopping = true;
                    keeper.order(&Order::Stop).await;
                    continue;
                }
            };
            match word {
                Some(Word::Started(pid)) => drop(note(&|live| live.pid = is_own.then_some(pid))),
                Some(Word::Output(text)) => {
                    note(&|live| live.last_output = Time::now());
                    // A full disk costs it output, not its life.
                    let _ = services.store.write(move |tx| tx.add_output(tenant, id, &text)).await;
                }
                Some(Word::Ended(ending)) => {
                    self.keeper = Some(keeper);
                    return Ok(ending);
                }
                None => {
                    keeper.end().await;
                    end_strays(job);
                    return Err(Loss::Keeper);
                }
            }
            fleet.announce();
        }
    }
}

fn must_stop(services: &Services, job: &Job) -> bool {
    services
        .store
        .read(|view| view.job(job.tenant(), job.id))
        .is_ok_and(|job| job.is_some_and(|job| job.cause.is_some()))
}

/// All that a job depends on, directly or not, each with its exact result where that is sealed.
fn forerunners(services: &Services, view: &View, job: &Job) -> Result<Vec<Job>, StoreError> {
    let (mut ids, mut found) =
        (job.after.iter().copied().collect::<indexmap::IndexSet<_>>(), Vec::new());
    while let Some(mut other) =
        ids.get_index(found.len()).map(|&id| view.job(job.tenant(), id)).transpose()?.flatten()
    {
        if let Purpose::Agent(run) = other.purpose {
            other.result = services
                .sealer
                .get(view, Seal::Result(job.tenant(), run, other.id))?
                .unwrap_or(other.result);
        }
        ids.extend(&other.after);
        found.push(other);
    }
    Ok(found)
}

/// With its keeper killed, a daemon of a job's is known only by the holder in its environment.
fn end_strays(job: &Job) {
    platform::kill_carriers(crate::config::HOLDER_VARIABLE, |secret| {
        crate::store::HolderId::of_secret(secret) == job.holder
    });
}
