//! What the server does to the log unasked: signing it, and erasing what retention lets go.

use std::time::Duration;

use serde_json::json;

use super::obtain_key;
use crate::config::Retention;
use crate::managers::Services;
use crate::store::{
    Actor, Body, Checkpoint, EventKind, Job, JobState, NewEvent, Seq, Signer, Store, StoreError,
    Time, Tx, View,
};

const CHECKPOINT_DELAY: Duration = Duration::from_secs(5);
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);
/// One event names this many erased bodies.
const ERASURE_BATCH: usize = 1000;

async fn read<T: Send + 'static>(
    store: &Store,
    work: impl FnMut(&View) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || store.read(work)).await.unwrap_or(Err(StoreError::Closed))
}

/// Makes the signing key if there is none. Where one has been lost, the log says so.
pub fn provide_key(Services { store, home, .. }: &Services, by: Actor) -> Result<(), StoreError> {
    if home.signing_key().exists() {
        return Ok(());
    }
    obtain_key(&home.signing_key())?;
    if let Some(last) = store.read(|view| view.checkpoints()?.next_back().transpose())? {
        let cause = "signing.key was missing, and a new key signs from here on";
        tracing::warn!("{cause}");
        let body = json!({"events": 0, "cause": cause, "oldKey": hex::encode(last.key)});
        store.observe(move || NewEvent::new(EventKind::Gap, by, &body));
    }
    Ok(())
}

/// Stores a checkpoint of all that has happened so far, unless there is one.
pub async fn sign(Services { store, home, .. }: &Services) -> Result<(), StoreError> {
    store.flush().await?;
    let (reach, has_grown) = read(store, |view| view.reach()).await?;
    if !has_grown {
        return Ok(());
    }
    let checkpoint = Checkpoint::sign(&reach, &Signer::new(&obtain_key(&home.signing_key())?));
    store.write(move |tx| tx.put_checkpoint(&checkpoint, &reach)).await
}

/// Signs soon after each change, for as long as it is polled. `also` runs before each time.
pub async fn sign_regularly(services: &Services, also: impl AsyncFn()) {
    let mut head = services.store.head();
    head.mark_changed();
    while head.changed().await.is_ok() {
        tokio::time::sleep(CHECKPOINT_DELAY).await;
        also().await;
        head.mark_unchanged();
        if let Err(error) = sign(services).await {
            tracing::error!("the log could not be signed: {error}");
        }
        if head.has_changed().is_ok_and(|is_busy| !is_busy) {
            // What a large reply has needed would otherwise stay with an idle server.
            tokio::task::spawn_blocking(crate::platform::release_free_memory);
        }
    }
}

/// Erases the bodies of these events, with the texts of their tasks and jobs. Returns how many
/// still had one.
pub fn erase(tx: &mut Tx, by: &Actor, events: &[Seq], cause: &str) -> Result<usize, StoreError> {
    let mut subjects = Vec::new();
    for &seq in events {
        let Some((envelope, Body::Kept { json, .. })) = tx.envelope(seq)?.zip(tx.body(seq)?) else {
            continue;
        };
        let task = (envelope.kind == EventKind::TaskChange)
            .then(|| serde_json::from_str::<serde_json::Value>(&json).ok()?["id"].as_u64())
            .flatten();
        if let Some(mut task) = task
            .map(|id| tx.task(envelope.actor.scope, id))
            .transpose()?
            .flatten()
            .filter(|_| cause != "retention")
        {
            task.text = "[erased]".into();
            tx.put_task(envelope.actor.scope, &task)?;
        }
        let job =
            envelope.actor.agent.parse().ok().filter(|_| envelope.kind.name().starts_with("job."));
        if let Some(job) =
            job.map(|id| tx.job(envelope.actor.scope.tenant, id)).transpose()?.flatten()
        {
            tx.drop_output(job.tenant(), job.id, u64::MAX)?;
            // Jobs that depend on it may still need its result.
            let result = if tx.count_jobs(JobState::Queued)? > 0 && cause == "retention" {
                job.result.clone()
            } else {
                String::new()
            };
            tx.put_job(
                &Job { command: "[erased]".into(), spec: "{}".into(), result, ..job },
                job.state,
            )?;
        }
        subjects.extend((envelope.kind != EventKind::Erase).then_some(seq));
    }
    for batch in subjects.chunks(ERASURE_BATCH) {
        let event = NewEvent::new(
            EventKind::Erase,
            by.clone(),
            &json!({"bodies": batch.len(), "cause": cause}),
        );
        tx.append(NewEvent { subjects: batch.into(), ..event })?;
    }
    Ok(subjects.len())
}

/// The last event whose body is too old, or has too many bytes of newer ones after it.
fn last_to_erase(view: &View, done: Seq, retention: &Retention) -> Result<Seq, StoreError> {
    let mut last = done;
    if let Some(days) = retention.max_age_days {
        let is_old = |time: Time| Time::now().since(time).as_secs_f64() > days * 86_400.0;
        for envelope in view.envelopes_after(done)? {
            let Some(old) = Some(envelope?).filter(|envelope| is_old(envelope.time)) else { break };
            last = old.seq;
        }
    }
    let Some(mut room) = retention.max_megabytes.map(|megabytes| (megabytes * 1e6) as usize) else {
        return Ok(last);
    };
    for seq in (last.0 + 1..=view.head()?.seq.0).rev().map(Seq) {
        let size = if let Some(Body::Kept { json, .. }) = view.body(seq)? { json.len() } else { 0 };
        let Some(left) = room.checked_sub(size) else { return Ok(seq) };
        room = left;
    }
    Ok(last)
}

/// Applies the retention setting; unless `now`, at most once an hour.
pub async fn retain(
    store: &Store,
    by: Actor,
    retention: Retention,
    now: bool,
) -> Result<(), StoreError> {
    let (done, looked) = store.read(|view| view.retention())?;
    if retention == Retention::default() || !now && Time::now().since(looked) < RETENTION_INTERVAL {
        return Ok(());
    }
    let last = read(store, move |view| last_to_erase(view, done, &retention)).await?;
    for first in (done.0..=last.0).step_by(ERASURE_BATCH) {
        let (by, end) = (by.clone(), last.0.min(first + ERASURE_BATCH as u64));
        let batch: Vec<_> = (first + 1..=end).map(Seq).collect();
        store
            .write(move |tx| {
                erase(tx, &by, &batch, "retention")
                    .and_then(|_| tx.put_retention(Seq(end), tx.now()))
            })
            .await?;
    }
    Ok(())
}
