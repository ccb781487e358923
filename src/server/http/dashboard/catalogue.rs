//! What the server offers, and to whom: children, tools with their levels, skills and clients.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, ApiError, Asked};
use super::visit::{Visit, require};
use crate::config::Settings;
use crate::managers::access::{Principal, Rank};
use crate::managers::skills::{Library, Listed};
use crate::policy::permissions::{Level, Subject};
use crate::rpc::Object;
use crate::server::http::Web;
use crate::server::http::auth::{Person, Signed};
use crate::server::setup::Setup;
use crate::server::{registry, skills};
use crate::store::TenantId;

/// A tool, with what policy says of a direct call. Broken permissions refuse all.
fn tool_row((setup, settings): (&Setup, &Settings), tool: Subject, listing: &Object) -> Value {
    let decision = setup.permissions().ok().map(|all| all.decide(tool, settings));
    let level = match decision.as_ref().map(|decision| decision.level) {
        Some(Level::Allow) => "allow",
        Some(Level::Ask) => "ask",
        Some(Level::Deny) | None => "deny",
    };
    json!({
        "name": tool.name, "description": listing.get::<String>("description"), "level": level,
        "rule": decision.map(|decision| decision.rule), "readOnly": tool.read_only,
    })
}

/// It starts no child, and shows the tools that each had when it last ran.
pub(super) async fn servers(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    let visit = Visit::new(&web, &who);
    let (setup, all) = (visit.0.setup(), web.server.pool.slots());
    let settings = match who.tenant {
        // Its agents are mostly on this machine, with no role but the file's own.
        TenantId::LOCAL => Settings { is_remote: false, role: None, ..setup.settings.clone() },
        _ => setup.settings.clone(),
    };
    let policy = (&*setup, &settings);
    let servers = setup.children.0.iter().map(|slot| {
        // Each client has its own copy of a child, and one that has been started says most.
        let copies =
            all.iter().filter(|copy| copy.tenant() == who.tenant && copy.name() == slot.name());
        let started = copies.map(|copy| copy.status()).filter(|copy| copy.status != "idle");
        let status = started.max_by_key(|copy| copy.error.is_some());
        let mut row = json!(status.unwrap_or_else(|| slot.status()));
        row["tools"] = json!(slot.catalogue().map(|catalogue| {
            let tools = catalogue.tools.iter();
            tools
                .map(|tool| tool_row(policy, tool.subject(false), &tool.listing))
                .collect::<Value>()
        }));
        row
    });
    let native =
        registry::TOOLS.iter().map(|tool| tool_row(policy, tool.subject(), &tool.listing()));
    let problems = setup.config_error.iter().chain(setup.permissions().err());
    Ok(Json(json!({
        "servers": servers.collect::<Value>(), "native": native.collect::<Value>(),
        "problems": problems.collect::<Vec<_>>(), "role": settings.role,
    })))
}

/// Starts the children whose tools are not known, and says how each fared.
pub(super) async fn list_tools(State(web): State<Arc<Web>>, Person(who): Person) -> Answer {
    require(&who, Rank::Developer)?;
    let visit = Visit::new(&web, &who);
    let setup = visit.0.setup();
    setup.await_catalogues(&visit.0).await;
    Ok(Json(json!(setup.children.0.iter().map(|slot| slot.status()).collect::<Vec<_>>())))
}

async fn library(web: &Arc<Web>, who: &Principal) -> Result<Arc<Library>, ApiError> {
    let visit = Visit::new(web, who);
    skills::library(&visit.0).await.map_err(|error| ApiError::Forbidden(error.message.into()))
}

pub(super) async fn skills(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    let library = library(&web, &who).await?;
    let row = |skill: &Listed| {
        json!({
            "name": skill.name, "handle": skill.handle, "description": skill.description,
            "category": skill.shelving.first(), "version": skill.version,
            "builtIn": skill.folder.is_none(),
        })
    };
    let skills: Value = library.skills.iter().map(row).collect();
    Ok(Json(json!({"skills": skills, "problems": library.problems})))
}

#[derive(Deserialize)]
pub(super) struct Named {
    handle: String,
}

pub(super) async fn skill(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    named: Asked<Named>,
) -> Answer {
    let (handle, library) = (named?.0.handle, library(&web, &who).await?);
    let skill = library.get(&handle).map_err(|_| ApiError::Missing("no skill has that name"))?;
    Ok(Json(json!({"name": skill.name, "body": skill.page.body})))
}

pub(super) async fn clients(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    Ok(Json(json!(web.clients(who.tenant))))
}
