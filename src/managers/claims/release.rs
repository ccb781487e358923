//! The ways that a claim ends: `claim_release`, `claim_sweep`, force, and its process leaving.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::resource::{Resource, resolve_all};
use super::standing::{Claimant, Finder, Judge, end, end_stale};
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::managers::{Caller, Services};
use crate::store::{Claim, EventKind, Life, NewEvent, StoreError, TenantId, Tx};

/// Stale claims block nobody, so this only keeps the table and the log current.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseArgs {
    /// The resource that you claimed
    #[arg(skip)]
    pub resource: Option<String>,
    /// Or several
    #[arg(required = true, value_name = "RESOURCE", help = "The resources that you claimed")]
    #[serde(default)]
    pub resources: Vec<String>,
    /// The name that you claimed it under
    #[arg(long = "agent", visible_alias = "agent-id", value_name = "NAME")]
    pub agent_id: Option<String>,
    /// Its handle, if it has one
    #[arg(long)]
    pub handle: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    /// Whether all that was named has been released.
    pub released: bool,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub struct ClaimRelease;

impl Tool for ClaimRelease {
    const NAME: &str = "claim_release";
    const TITLE: &str = "Release Resource Claim";
    const DESCRIPTION: &str = "Release a claim of yours when you are done.";
    const EFFECT: Effect = Effect::Changes;

    type Args = ReleaseArgs;
    type Output = Released;

    async fn run(call: &Call, args: ReleaseArgs) -> Result<Released, ToolError> {
        release(call, args, false).await
    }
}

/// Releases the named claims whoever holds them. Only a person's command reaches it.
pub async fn force_release(call: &Call, args: ReleaseArgs) -> Result<Released, ToolError> {
    release(call, args, true).await
}

/// Ends this very claim, whoever holds it and on whichever machine.
pub async fn force_end(call: &Call, id: crate::store::ClaimId) -> Result<Released, ToolError> {
    let by = call.event(EventKind::ClaimRelease, &json!({}));
    let ending = call.services.store.write(move |tx| match tx.claim(id)? {
        Some(claim) if claim.life == Life::WithJob => {
            Err(ToolError::refusal("a job holds it for as long as it runs; stop the job"))
        }
        Some(claim) => Ok(end(tx, &claim, EventKind::ClaimRelease, "forced", Some(&by))?),
        None => Ok(()),
    });
    ending.await?;
    call.services.waiters.wake_behind(id.holder);
    Ok(Released { released: true, note: None })
}

async fn release(call: &Call, args: ReleaseArgs, force: bool) -> Result<Released, ToolError> {
    let claimant = Claimant::new(call, args.agent_id, args.handle)?;
    let resources = resolve_all(call, args.resource, args.resources).await?;
    let release =
        Release { event: call.event(EventKind::ClaimRelease, &json!({})), claimant, force };
    let outcome = call.services.store.write(move |tx| {
        let (mut ended, mut problems, mut finder) = (Vec::new(), Vec::new(), Finder::default());
        for resource in &resources {
            problems.extend(release.apply(tx, &mut finder, resource, &mut ended)?);
        }
        Ok::<_, StoreError>((ended, problems))
    });
    let (ended, problems) = outcome.await?;
    for claim in &ended {
        call.mark_recorded();
        call.services.waiters.wake_behind(claim.id.holder);
    }
    Ok(Released {
        released: problems.is_empty(),
        note: (!problems.is_empty()).then(|| problems.join(" ")),
    })
}

struct Release {
    claimant: Claimant,
    force: bool,
    event: NewEvent,
}

impl Release {
    /// Adds what it releases to `ended`, or returns why there was nothing to release.
    fn apply(
        &self,
        tx: &mut Tx,
        finder: &mut Finder,
        resource: &Resource,
        ended: &mut Vec<Claim>,
    ) -> Result<Option<String>, StoreError> {
        let (mut judge, mut live) = (Judge::new(), Vec::new());
        for claim in finder.overlapping(tx, resource)? {
            live.extend((!judge.standing(tx, &claim)?.is_stale()).then_some(claim));
        }
        let releasable = |claim: &mut Claim| {
            claim.identity == resource.identity
                && claim.life != Life::WithJob
                && (self.force || self.claimant.owns(claim) || self.claimant.has_edited(claim))
        };
        let before = ended.len();
        for claim in live.extract_if(.., releasable) {
            let (mut by, cause) =
                (self.event.clone(), if self.force { "forced" } else { "released" });
            if !self.force {
                by.actor.agent.clone_from(&claim.actor.agent);
            }
            end(tx, &claim, EventKind::ClaimRelease, cause, Some(&by))?;
            ended.push(claim);
        }
        Ok((ended.len() == before).then(|| self.explain(resource, &live)))
    }

    fn explain(&self, resource: &Resource, others: &[Claim]) -> String {
        let name = &resource.shown;
        let same = others.iter().find(|claim| claim.identity == resource.identity);
        let Some(claim) = same.or(others.first()) else {
            return format!("{name} is not claimed; a claim on it may have expired.");
        };
        let agent = &claim.actor.agent;
        match claim.process {
            _ if same.is_none() => {
                format!("{name} is not claimed by that name; '{agent}' holds {}.", claim.resource)
            }
            _ if claim.life == Life::WithJob => {
                format!("{name} is held by the job {agent} until that ends or is stopped.")
            }
            _ if claim.id.holder == self.claimant.party.holder => {
                format!("{name} is held by '{agent}' on this connection; give that agentId.")
            }
            Some(_) => format!("{name} is held by '{agent}' in another session."),
            None => {
                format!("{name} is held by '{agent}'; give the handle that came with the claim.")
            }
        }
    }
}

/// Releases the claims that were to end with the caller's process.
pub async fn release_with_process(services: &Services, caller: &Caller) -> Result<(), StoreError> {
    let (tenant, holder, process) = (caller.tenant, caller.holder.id, caller.holder.process);
    let released = services.store.write(move |tx| {
        let claims: Vec<_> = tx.claims_of(tenant, holder)?.collect::<Result<_, _>>()?;
        let mut ours =
            claims.iter().filter(|claim| claim.process.is_some() && claim.process == process);
        ours.try_for_each(|claim| end(tx, claim, EventKind::ClaimRelease, "its holder left", None))
    });
    released.await?;
    services.waiters.wake_behind(holder);
    Ok(())
}

/// Has the claims that were to end with the caller's process stay for its scripts.
pub async fn leave_to_scripts(services: &Services, caller: &Caller) -> Result<(), StoreError> {
    let (tenant, holder, process) = (caller.tenant, caller.holder.id, caller.holder.process);
    let left = services.store.write(move |tx| {
        let claims: Vec<_> = tx.claims_of(tenant, holder)?.collect::<Result<_, _>>()?;
        claims
            .into_iter()
            .filter(|claim| claim.process == process)
            .try_for_each(|claim| tx.put_claim(&Claim { process: None, ..claim }))
    });
    left.await
}

/// Releases a caller's claims that have no process to end with.
pub async fn release_unbound(
    services: &Services,
    caller: &Caller,
    cause: &'static str,
) -> Result<(), StoreError> {
    let (tenant, holder) = (caller.tenant, caller.holder.id);
    let released = services.store.write(move |tx| {
        let claims: Vec<_> = tx.claims_of(tenant, holder)?.collect::<Result<_, _>>()?;
        let mut left =
            claims.iter().filter(|claim| claim.process.is_none() && claim.life != Life::WithJob);
        left.try_for_each(|claim| end(tx, claim, EventKind::ClaimRelease, cause, None))
    });
    released.await.map(|()| services.waiters.wake_behind(holder))
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct SweepArgs {}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Swept {
    /// How many stale claims were removed.
    pub swept: usize,
    /// How many stand.
    pub alive: usize,
}

pub struct ClaimSweep;

impl Tool for ClaimSweep {
    const NAME: &str = "claim_sweep";
    const TITLE: &str = "Sweep Stale Claims";
    const LISTED: bool = false;
    const DESCRIPTION: &str = "Remove claims that have expired or whose process has gone. \
        They block nobody, and are also swept every minute.";
    const EFFECT: Effect = Effect::Destroys;

    type Args = SweepArgs;
    type Output = Swept;

    async fn run(call: &Call, _: SweepArgs) -> Result<Swept, ToolError> {
        let tenant = call.caller.tenant;
        Ok(call.services.store.write(move |tx| sweep(tx, Some(tenant))).await?)
    }
}

fn sweep(tx: &mut Tx, tenant: Option<TenantId>) -> Result<Swept, StoreError> {
    let (mut judge, mut counts) = (Judge::new(), Swept::default());
    for claim in tx.claims(tenant)? {
        let standing = judge.standing(tx, &claim)?;
        if standing.is_stale() {
            end_stale(tx, &claim, standing)?;
            counts.swept += 1;
        } else {
            counts.alive += 1;
        }
    }
    Ok(counts)
}

/// Sweeps for as long as it is polled.
pub async fn sweep_regularly(services: &Services) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        // The writer logs a failed commit.
        let _ = services.store.write(|tx| sweep(tx, None)).await;
    }
}
