//! Notes by project: searching, correcting and forgetting them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Answer, ApiError, Asked, Sent};
use super::visit::{Visit, global, read, require, scopes};
use crate::managers::access::Rank;
use crate::managers::memory::{
    ForgetArgs, MemoryForget, MemorySearch, MemoryStore, Reach, StoreArgs,
};
use crate::managers::tool::ToolError;
use crate::rpc::Raw;
use crate::server::http::Web;
use crate::server::http::auth::{Person, Signed};
use crate::store::{Note, NoteId, NoteKind, ProjectId, Scope, Seq, TenantId, Time};

/// Those with the newest notes first, and then what all of them share.
pub(super) async fn projects(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
) -> Answer<Vec<Value>> {
    read(&web, move |view| {
        let mut rows = Vec::new();
        for (scope, project) in view.projects(who.tenant)? {
            let newest = view.notes_after(scope, Seq::default())?.next_back().transpose()?;
            let row = json!({"id": scope.project, "name": project.name, "remote": project.remote});
            rows.push((newest.map(|note| note.seq), row));
        }
        rows.sort_by_key(|(newest, _)| std::cmp::Reverse(*newest));
        let shared = json!({"id": ProjectId::GLOBAL, "name": "global"});
        Ok(Json(rows.into_iter().map(|(_, row)| row).chain([shared]).collect()))
    })
    .await
}

#[derive(Deserialize)]
pub(super) struct Search {
    project: Option<ProjectId>,
    q: Option<String>,
    kind: Option<NoteKind>,
    limit: Option<usize>,
}

pub(super) async fn search(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    search: Asked<Search>,
) -> Answer {
    let Search { project, q, kind, limit } = search?.0;
    let scope = project.map_or(global(who.tenant), |project| Scope { tenant: who.tenant, project });
    let reach = scope.is_global().then_some(Reach::Global);
    let args =
        json!({"query": q, "kind": kind, "scope": reach, "limit": limit.unwrap_or(30).max(1)});
    let args = serde_json::from_value(args).map_err(|_| ToolError::Internal)?;
    let found = Visit::new(&web, &who).run::<MemorySearch>(scope, args).await?;
    // As text too, so that a correction does not round a value's numbers.
    let entries = found.entries.iter().map(|entry| {
        let mut row = json!(entry);
        row["json"] = entry.value.get().into();
        row
    });
    Ok(Json(json!({"entries": entries.collect::<Value>(), "note": found.note})))
}

async fn find(web: &Web, tenant: TenantId, id: NoteId) -> Result<Note, ApiError> {
    read(web, move |view| {
        for scope in scopes(view, tenant)? {
            if let Some(note) = view.note_versions(scope, id)?.next_back() {
                return Ok(note?);
            }
        }
        Err(ApiError::Missing("no note has that id; it may have been forgotten already"))
    })
    .await
}

fn forgetting(note: &Note) -> ForgetArgs {
    ForgetArgs { id: Some(note.id.to_string()), key: None, session_id: None, scope: None }
}

#[derive(Deserialize)]
pub(super) struct Correction {
    id: NoteId,
    value: Raw,
}

/// A note with a key keeps its old value as history. One without is replaced by a new note.
pub(super) async fn correct(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    correction: Sent<Correction>,
) -> Answer {
    require(&who, Rank::Developer)?;
    let Correction { id, value } = correction?.0;
    let (old, visit) = (find(&web, who.tenant, id).await?, Visit::new(&web, &who));
    let (scope, outdated) = (old.scope, forgetting(&old));
    if old.key.is_none() {
        // A refusal must come before anything has changed.
        visit.call::<MemoryForget>(scope)?;
    }
    let args = StoreArgs {
        value,
        key: old.key,
        kind: Some(old.kind),
        tags: old.tags,
        ttl_ms: Some(old.expires_at.map_or(0, |end| (end.0 - Time::now().0).max(1))),
        session_id: old.namespace,
        scope: None,
        at: old.at.map(|at| at.to_string()),
    };
    let new = visit.run::<MemoryStore>(scope, args).await?.entry;
    if new.id != id.to_string() {
        visit.run::<MemoryForget>(scope, outdated).await?;
    }
    Ok(Json(json!({"entry": new})))
}

#[derive(Deserialize)]
pub(super) struct Named {
    id: NoteId,
}

pub(super) async fn forget(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    named: Sent<Named>,
) -> Answer {
    require(&who, Rank::Developer)?;
    let note = find(&web, who.tenant, named?.id).await?;
    let done = Visit::new(&web, &who).run::<MemoryForget>(note.scope, forgetting(&note)).await?;
    Ok(Json(json!(done)))
}
