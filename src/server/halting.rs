//! Halting and resuming: all work, a tenant's, or one caller's.

use serde::{Deserialize, Serialize};

use super::operator::overseen;
use super::session::Session;
use crate::managers::fleet;
use crate::managers::halt;
use crate::managers::history::{Filter, HistoryArgs, Viewpoint};
use crate::managers::tool::ToolError;
use crate::store::{StoreError, TenantId, View};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    pub reason: Option<String>,
    /// A token's name or an agent's, if only that one is meant.
    pub caller: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub changed: bool,
    /// False for a caller's name that nobody has had so far.
    pub is_known: bool,
    /// The command that lifts each halt that stands now.
    pub standing: Vec<String>,
}

pub(super) async fn set(
    session: &Session,
    is_on: bool,
    order: Order,
) -> Result<Outcome, ToolError> {
    let (server, actor) = (&session.server, session.actor_without_project());
    let (store, caller) = (&server.services.store, order.caller.unwrap_or_default());
    let is_known = store.read(|view| is_known(view, session.tenant, &caller))?;
    let halt = is_on.then_some(order.reason);
    let changed = store.write(move |tx| halt::set_halt(tx, &actor, &caller, halt.clone())).await?;
    let own = store.read(|view| view.halt(TenantId::LOCAL))?;
    halt::publish_halt(&server.home, own.as_ref()).map_err(StoreError::from)?;
    server.services.scripts.announce();
    fleet::follow_halt(&server.services).await?;
    Ok(Outcome { changed, is_known, standing: store.read(|view| standing(session, view))? })
}

fn is_known(view: &View, tenant: TenantId, caller: &str) -> Result<bool, ToolError> {
    if caller.is_empty()
        || view.grants()?.iter().any(|grant| (grant.tenant, &*grant.name) == (tenant, caller))
    {
        return Ok(true);
    }
    let own = HistoryArgs { agent: Some(caller.into()), ..HistoryArgs::default() };
    Ok(Filter::new(view, own, Viewpoint::anywhere(tenant, None))?
        .newest_first(view)?
        .next()
        .is_some())
}

pub(super) fn standing(session: &Session, view: &View) -> Result<Vec<String>, StoreError> {
    let mut commands = Vec::new();
    for tenant in overseen(session, view)? {
        let is_named = tenant.id != TenantId::LOCAL && session.greeting.principal.is_none();
        for caller in view.halted(tenant.id)? {
            let flags = [
                is_named.then_some(["--tenant", &tenant.name]),
                (!caller.is_empty()).then_some(["--caller", &caller]),
            ];
            let words =
                ["evokore", "resume"].into_iter().chain(flags.into_iter().flatten().flatten());
            commands.extend(shlex::try_join(words));
        }
    }
    Ok(commands)
}
