//! What a request may do, and its ways to the store, the managers and the operator methods.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};

use super::error::ApiError;
use crate::managers::access::{Principal, Rank};
use crate::managers::history::{Filter, HistoryArgs, Viewpoint};
use crate::managers::projects::Place;
use crate::managers::tool::{Call, Tool, ToolError, turn_to_scan};
use crate::policy::permissions::{Level, Subject};
use crate::rpc::{self, Object, Raw};
use crate::server::http::Web;
use crate::server::http::auth::Signed;
use crate::server::session::Session;
use crate::server::{operator, pipeline, registry};
use crate::store::{ProjectId, Scope, StoreError, TenantId, View};

fn rank_name(rank: Rank) -> &'static str {
    match rank {
        Rank::Readonly => "readonly",
        Rank::Developer => "developer",
        Rank::Admin => "admin",
    }
}

pub(super) fn require(who: &Principal, least: Rank) -> Result<(), ApiError> {
    if who.rank() >= least {
        return Ok(());
    }
    let (needed, held) = (rank_name(least), rank_name(who.rank()));
    Err(ApiError::Forbidden(format!("this needs the role {needed}, and the token has {held}")))
}

pub(super) async fn status(signed: Result<Signed, Response>) -> Json<Value> {
    Json(match signed {
        Ok(Signed(who)) => json!({
            "authenticated": true, "mode": "token", "role": rank_name(who.rank()),
            "name": who.name, "person": who.is_person,
        }),
        Err(_) => json!({"authenticated": false, "mode": "token", "role": null}),
    })
}

/// Reads one snapshot, beside the thread that serves sockets.
pub(super) async fn read<T: Send + 'static>(
    web: &Web,
    work: impl FnMut(&View) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (store, turn) = (web.server.services.store.clone(), turn_to_scan().await);
    tokio::task::spawn_blocking(move || (store.read(work), turn).0)
        .await
        .map_err(|_| ToolError::Internal)?
}

pub(super) fn global(tenant: TenantId) -> Scope {
    Scope { tenant, project: ProjectId::GLOBAL }
}

pub(super) fn scopes(view: &View, tenant: TenantId) -> Result<Vec<Scope>, StoreError> {
    Ok(view.projects(tenant)?.into_iter().map(|(scope, _)| scope).chain([global(tenant)]).collect())
}

/// A question to the log that only the tenant's own events answer.
pub(super) fn events(view: &View, tenant: TenantId, args: HistoryArgs) -> Result<Filter, ApiError> {
    Ok(Filter::new(view, args, Viewpoint::anywhere(tenant, None))?)
}

/// A session that lasts for one request, however that ends.
pub(super) struct Visit(pub Arc<Session>);

impl Drop for Visit {
    fn drop(&mut self) {
        let session = Arc::clone(&self.0);
        tokio::spawn(async move { session.end(false).await });
    }
}

impl Visit {
    pub fn new(web: &Arc<Web>, who: &Principal) -> Self {
        Self(web.session(who, None))
    }

    pub async fn operate(&self, method: &str, params: impl Serialize) -> Result<Raw, ApiError> {
        operator::answer(&self.0, method, Some(rpc::raw(&params))).await.map_err(|failure| {
            ApiError::Invalid(Object::of(Some(&failure.0)).get("message").unwrap_or_default())
        })
    }

    /// A call of `T` in a stored project. The role's permissions bind it. The halt and the rate
    /// limits, which are for agents, do not, and only what the tool itself logs is logged.
    pub fn call<T: Tool>(&self, scope: Scope) -> Result<Call, ApiError> {
        let (setup, caller) = (self.0.setup(), self.0.caller());
        let permissions =
            setup.permissions().map_err(|cause| ApiError::Forbidden(cause.clone()))?;
        let tool = registry::find(T::NAME).ok_or(ToolError::Internal)?;
        let is_person = caller.principal.as_ref().is_some_and(|who| who.is_person);
        // A person may see their own tenant's jobs from anywhere. No route launches one.
        let subject = Subject { uses_host: T::USES_HOST && !is_person, ..tool.subject() };
        let decision = permissions.decide(subject, &setup.settings);
        let most = if is_person { Level::Ask } else { Level::Allow };
        if decision.level > most {
            let cause = format!("policy does not allow {} ({})", T::NAME, decision.rule);
            return Err(ApiError::Forbidden(cause));
        }
        let (dir, root) = (PathBuf::from("/"), PathBuf::new());
        let place = Place { scope, dir, root, in_git: false, is_personal: true };
        Ok(pipeline::call_in(&self.0, caller, T::NAME, Arc::new(place)))
    }

    pub async fn run<T: Tool>(&self, scope: Scope, args: T::Args) -> Result<T::Output, ApiError> {
        Ok(T::run(&self.call::<T>(scope)?, args).await?)
    }
}
