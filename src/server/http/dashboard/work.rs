//! Claims and jobs, with who waits for whom.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, ApiError, Sent};
use super::visit::{Visit, global, read, require};
use crate::managers::access::Rank;
use crate::managers::claims::{ClaimList, ClaimRelease, ListArgs, force_end};
use crate::managers::fleet::{FleetStatus, StatusArgs};
use crate::server::http::Web;
use crate::server::http::auth::{Person, Signed};
use crate::store::{Scope, StoreError, TenantId, View};

const MAX_JOBS: usize = 100;

fn project_names(view: &View, tenant: TenantId) -> Result<HashMap<Scope, String>, StoreError> {
    Ok(view.projects(tenant)?.into_iter().map(|(scope, project)| (scope, project.name)).collect())
}

pub(super) async fn claims(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    let args = ListArgs { resource: None, all: true };
    let listed = Visit::new(&web, &who).run::<ClaimList>(global(who.tenant), args).await?.claims;
    let services = Arc::clone(&web.server.services);
    read(&web, move |view| {
        let (names, stored) = (project_names(view, who.tenant)?, view.claims(Some(who.tenant))?);
        let projects: HashMap<_, _> =
            stored.iter().map(|claim| (claim.id.token, names.get(&claim.actor.scope))).collect();
        let held = listed.iter().filter(|one| !one.expired && !one.process_dead).map(|one| {
            let mut row = json!(one.claim);
            row["project"] = json!(projects.get(&one.claim.token));
            row
        });
        let waiting = services.waiters.waiting(view, who.tenant)?;
        Ok(Json(json!({"claims": held.collect::<Value>(), "waiting": waiting})))
    })
    .await
}

/// With the token, a claim that another has taken since the page was drawn is left alone.
#[derive(Deserialize)]
pub(super) struct Held {
    token: u64,
    resource: String,
}

pub(super) async fn release(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    held: Sent<Held>,
) -> Answer {
    require(&who, Rank::Admin)?;
    let (Held { token, resource }, tenant) = (held?.0, who.tenant);
    let mut claims = read(&web, move |view| Ok(view.claims(Some(tenant))?)).await?.into_iter();
    let claim = claims.find(|claim| claim.id.token == token && claim.resource == resource);
    let claim = claim.ok_or(ApiError::Missing("that claim has ended already"))?;
    let visit = Visit::new(&web, &who);
    Ok(Json(json!(force_end(&visit.call::<ClaimRelease>(claim.actor.scope)?, claim.id).await?)))
}

/// All that have not ended come first.
pub(super) async fn jobs(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer<Vec<Value>> {
    let (tenant, visit) = (who.tenant, Visit::new(&web, &who));
    let reading = read(&web, move |view| {
        let jobs: Result<Vec<_>, _> = view.jobs(tenant)?.take(MAX_JOBS).collect();
        Ok((jobs?, project_names(view, tenant)?))
    });
    let ((jobs, names), mut rows) = (reading.await?, Vec::new());
    for job in jobs {
        let args = StatusArgs { agent_id: Some(job.id.to_string()), ..StatusArgs::default() };
        let mut row = json!(visit.run::<FleetStatus>(job.actor.scope, args).await?);
        row["project"] = json!(names.get(&job.actor.scope));
        rows.push(row);
    }
    Ok(Json(rows))
}
