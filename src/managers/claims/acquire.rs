//! `claim_acquire`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ClaimView;
use super::grant::{Attempt, Conflict, Grant, Request, attempt};
use super::queue::Waiter;
use super::resource::resolve_all;
use super::standing::Claimant;
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::managers::when;
use crate::policy::redact::Redactor;
use crate::store::{EventKind, Life, NewEvent, Time};

const MAX_REASON_BYTES: usize = 4096;
const MAX_NAMED_CONFLICTS: usize = 10;
/// A release wakes waiters at once. This is for a holder that dies while not connected.
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct AcquireArgs {
    /// A path, directory or glob, existing or not; or scheme:name for anything else
    #[arg(skip)]
    pub resource: Option<String>,
    /// Several resources, granted all or none
    #[arg(required = true, value_name = "RESOURCE")]
    #[serde(default)]
    pub resources: Vec<String>,
    /// Your name, as others see it. Subagents each need their own
    #[arg(long = "agent", visible_alias = "agent-id", value_name = "NAME")]
    pub agent_id: Option<String>,
    /// A fixed life. Without it, the claim lapses after 30 idle minutes
    #[arg(long = "ttl", value_name = "DURATION", value_parser = when::parse_ms::<u64>)]
    #[schemars(range(min = 1, max = 31_536_000_000_u64))]
    pub ttl_ms: Option<u64>,
    /// Wait this long for your turn
    #[arg(long = "wait", value_name = "DURATION", value_parser = when::parse_ms::<u64>)]
    #[schemars(range(max = 86_400_000))]
    pub wait_ms: Option<u64>,
    /// Let other shared claims overlap it, as for reading
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub shared: Option<bool>,
    /// What you are doing, for those who are refused
    #[arg(long)]
    pub reason: Option<String>,
    /// To renew a claim that has one
    #[arg(long)]
    pub handle: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Acquired {
    /// With several resources, the one with the newest token.
    #[serde(flatten)]
    pub claim: ClaimView,
    /// Whether the caller held all of it already.
    pub renewed: bool,
    /// Every claim, when `resources` was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<ClaimView>,
    /// For a claim from a command: the secret that renews and releases it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
}

pub struct ClaimAcquire;

impl Tool for ClaimAcquire {
    const NAME: &str = "claim_acquire";
    const TITLE: &str = "Acquire Resource Claim";
    const DESCRIPTION: &str = "Claim files before you edit them, so that no other agent does. \
        Acquiring again renews. A refusal names the holder.";
    const EFFECT: Effect = Effect::Changes;

    type Args = AcquireArgs;
    type Output = Acquired;

    async fn run(call: &Call, args: AcquireArgs) -> Result<Acquired, ToolError> {
        let (wait, several) =
            (Duration::from_millis(args.wait_ms.unwrap_or(0)), !args.resources.is_empty());
        let (deadline, waiter) = (Instant::now() + wait, Waiter::new(request(call, args).await?));
        let _ticket = waiter.request.waits.then(|| call.services.waiters.join(&waiter));
        loop {
            let (services, trying) = (Arc::clone(&call.services), Arc::clone(&waiter));
            let tried = call
                .services
                .store
                .write(move |tx| attempt(tx, &services.waiters, &trying))
                .await?;
            let left = deadline.saturating_duration_since(Instant::now());
            let pause = match &tried {
                Attempt::Granted(grants) => {
                    call.mark_recorded();
                    return acquired(grants, several, &waiter.request.claimant);
                }
                Attempt::Held { deadlock: true, .. } => None,
                Attempt::Held { conflicts, .. } => {
                    conflicts.iter().map(|held| held.standing.expires_at.since(Time::now())).max()
                }
                Attempt::Queued(_) => Some(RECHECK),
            };
            let Some(pause) = pause.filter(|_| !left.is_zero()) else {
                return Err(refusal(call, &waiter, &tried));
            };
            let woken = tokio::time::timeout(pause.min(RECHECK).min(left), waiter.woken.notified());
            if call.cancelled.run_until_cancelled(woken).await.is_none() {
                return Err(refusal(call, &waiter, &tried));
            }
        }
    }
}

async fn request(call: &Call, args: AcquireArgs) -> Result<Request, ToolError> {
    if args.reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(ToolError::argument(
            "reason",
            format!("is over {MAX_REASON_BYTES} bytes; shorten it"),
        ));
    }
    let claimant = Claimant::new(call, args.agent_id, args.handle)?;
    let resources = resolve_all(call, args.resource, args.resources).await?;
    let mut event = call.event(EventKind::ClaimAcquire, &json!({}));
    event.actor.agent.clone_from(&claimant.name);
    event.paths =
        resources.iter().map(|resource| Redactor::default().whole(&resource.shown)).collect();
    Ok(Request {
        claimant,
        resources,
        shared: args.shared,
        life: args.ttl_ms.map_or(Life::WhileActive, Life::Fixed),
        reason: args.reason.filter(|reason| !reason.is_empty()),
        waits: args.wait_ms.is_some_and(|ms| ms > 0),
        by_edit: false,
        event,
    })
}

fn acquired(grants: &[Grant], several: bool, claimant: &Claimant) -> Result<Acquired, ToolError> {
    let view = |grant: &Grant| ClaimView::new(&grant.claim, grant.standing);
    let newest = grants.iter().rev().max_by_key(|grant| grant.claim.id.token);
    Ok(Acquired {
        claim: view(newest.ok_or(ToolError::Internal)?),
        renewed: grants.iter().all(|grant| grant.renewed),
        claims: grants.iter().filter(|_| several).map(view).collect(),
        handle: claimant.holder.handle.clone(),
    })
}

/// Explains a refusal, and logs it.
fn refusal(call: &Call, waiter: &Waiter, tried: &Attempt) -> ToolError {
    let (mut lines, mut named, mut deadlock) = (Vec::new(), Vec::new(), false);
    match tried {
        Attempt::Held { conflicts, deadlock: found } => {
            let first = conflicts.iter().take(MAX_NAMED_CONFLICTS);
            lines.extend(first.clone().map(Conflict::describe));
            named.extend(first.map(|held| ClaimView::new(&held.claim, held.standing)));
            let unnamed = conflicts.len() - named.len();
            lines.extend((unnamed > 0).then(|| format!("{unnamed} more claims are in the way.")));
            deadlock = *found;
        }
        Attempt::Queued(earlier) => {
            let Request { claimant, event, .. } = &earlier.request;
            lines.push(format!(
                "'{}' is already waiting for {}.",
                claimant.name,
                event.paths.join(", ")
            ));
        }
        Attempt::Granted(_) => {}
    }
    let rival = waiter.deadlocked_with.lock().take();
    lines.push(match rival {
        _ if deadlock => {
            "Deadlock: you are waiting on each other, since the holder waits for a claim \
            of yours. Release your claims, then acquire all that you need in one call."
                .into()
        }
        Some(rival) => {
            format!("Deadlock: you and '{rival}' were waiting on each other, and it was told so.")
        }
        None if call.cancelled.is_cancelled() => "The wait was cut short; try again.".into(),
        None => {
            "Nothing was claimed. Work on something else, or wait your turn with waitMs (--wait in a shell).".into()
        }
    });

    let message = lines.join("\n");
    let holders: Vec<_> = named.iter().map(|claim| &claim.agent_id).collect();
    let (event, mut body) = (waiter.request.event.clone(), json!({"heldBy": holders}));
    body["why"] = Redactor::default().text(&lines[0]).into();
    let event = NewEvent { kind: EventKind::ClaimRefuse, body: body.to_string(), ..event };
    call.services.store.observe(|| event);
    call.mark_recorded();
    ToolError::Refused { message, details: json!({"conflicts": named, "deadlock": deadlock}) }
}
