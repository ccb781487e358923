//! How the server is doing, for `evokore status` and `doctor`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::session::Session;
use super::{Server, halting};
use crate::managers::approvals;
use crate::managers::tool::ToolError;
use crate::managers::webhooks::Backlog;
use crate::proxy::ChildStatus;
use crate::store::{StoreError, Verdict};

const STATUS_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    pub version: String,
    pub home: PathBuf,
    pub uptime_ms: u64,
    /// Besides the one that asks.
    pub clients: usize,
    pub events: u64,
    pub index: IndexStatus,
    /// Since when, if work is halted.
    pub halted: Option<String>,
    /// The command that lifts each halt, also of one tenant or caller.
    pub halts: Vec<String>,
    pub pending_approvals: usize,
    /// The children of all connected clients.
    pub servers: Vec<ChildStatus>,
    /// Tools that have changed since they were confirmed, each with the fields that differ.
    pub changed_tools: BTreeMap<String, Vec<String>>,
    /// What is wrong with the config and the permissions that this command would use.
    pub problems: Vec<String>,
    /// The endpoints of webhooks, exports and traces.
    #[serde(default)]
    pub webhooks: Vec<Backlog>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexStatus {
    /// Not yet indexed or, with a model, not yet embedded.
    pub pending: u64,
    /// False while it is being rebuilt.
    pub complete: bool,
    /// The folder of the model in use.
    pub model: Option<PathBuf>,
}

pub(super) async fn of(session: &Session) -> Result<Status, ToolError> {
    let (server, tenant) = (&session.server, session.caller().tenant);
    let services = Arc::clone(&server.services);
    let index = tokio::task::spawn_blocking(move || {
        let (complete, unembedded) =
            (services.index.catch_up(STATUS_PATIENCE)?, services.meaning.pending()?);
        let model = services.meaning.status().and_then(Result::ok);
        Ok::<_, StoreError>(IndexStatus {
            pending: services.index.pending().max(unembedded),
            complete,
            model,
        })
    });
    let index = index.await.map_err(|_| ToolError::Internal)??;
    let (halt, approvals, catalogues) = server.services.store.read(|view| {
        Ok::<_, StoreError>((
            view.halt(tenant)?,
            approvals::live(view, tenant)?,
            view.catalogues(tenant)?,
        ))
    })?;
    let changed = catalogues.into_iter().flat_map(|catalogue| {
        catalogue
            .changed
            .into_iter()
            .map(move |(tool, fields)| (format!("{}_{tool}", catalogue.server), fields))
    });
    let servers = server
        .pool
        .slots()
        .iter()
        .filter(|slot| slot.tenant() == tenant)
        .map(|slot| slot.status())
        .collect();
    let setup = session.setup();
    let entries = setup.workspace.config.servers.values().filter_map(|entry| entry.as_ref().err());
    server.follow_webhooks();
    Ok(Status {
        webhooks: server.services.webhooks.backlog(tenant),
        pid: std::process::id(),
        version: crate::VERSION.into(),
        home: server.home.path().to_owned(),
        uptime_ms: server.started.elapsed().as_millis() as u64,
        clients: server.clients.borrow().saturating_sub(1),
        events: server.services.store.head().borrow().0,
        index,
        halted: halt.map(|halt| halt.since.to_string()),
        halts: server.services.store.read(|view| halting::standing(session, view))?,
        pending_approvals: approvals
            .iter()
            .filter(|approval| approval.verdict == Verdict::Pending)
            .count(),
        servers,
        changed_tools: changed.collect(),
        problems: setup
            .config_error
            .iter()
            .chain(entries)
            .chain(setup.permissions().err())
            .cloned()
            .chain(model_fault(server))
            .collect(),
    })
}

fn model_fault(server: &Server) -> Option<String> {
    let named = server.workspaces.current(&server.home.config()).config.model_folder.clone();
    match server.services.meaning.status() {
        Some(model) => model.err().map(|fault| fault.to_string()),
        None => named.map(|folder| format!("`modelFolder` is {folder}, which has no model")),
    }
}
