//! Methods for a person's commands. They are not MCP tools, and no relay reaches them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Server;
use super::pipeline::{Failure, begin};
use super::session::Session;
use crate::managers::claims::{self, ClaimRelease};
use crate::managers::memory::{MemoryStore, transfer};
use crate::managers::tool::{Effect, Tool, ToolError};
use crate::rpc::{self, Raw};

pub const STATUS: &str = "evokore/status";
pub const STOP: &str = "evokore/stop";
/// Puts every observation so far on disk.
pub const FLUSH: &str = "evokore/flush";
/// Renews the caller's claims, as any tool call would.
pub const ACTIVE: &str = "evokore/active";
pub const IMPORT: &str = "evokore/memory/import";
pub const FORCE_RELEASE: &str = "evokore/claim/release";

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
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexStatus {
    pub pending: u64,
    /// False while it is being rebuilt.
    pub complete: bool,
}

pub(super) async fn answer(
    server: &Server,
    session: &Session,
    method: &str,
    params: Option<Raw>,
) -> Result<String, Failure> {
    let begin = |tool| begin(session, tool, None, Effect::Changes, server.stopping.clone());
    let answered = async {
        Ok::<_, ToolError>(Some(match method {
            STATUS => rpc::raw(&status(server).await?),
            STOP => rpc::raw(&server.stopping.cancel()),
            FLUSH => rpc::raw(&session.services.store.flush().await?),
            ACTIVE => rpc::raw(&session.note_activity()),
            IMPORT => rpc::raw(
                &transfer::import(&begin(MemoryStore::NAME).await?, &parse::<Vec<Raw>>(params)?)
                    .await?,
            ),
            FORCE_RELEASE => rpc::raw(
                &claims::force_release(&begin(ClaimRelease::NAME).await?, parse(params)?).await?,
            ),
            _ => return Ok(None),
        }))
    };
    match answered.await {
        Ok(Some(result)) => Ok(result.get().into()),
        Ok(None) => Err(rpc::Error::new(
            ErrorCode::METHOD_NOT_FOUND,
            format!("unknown method {method}"),
            None,
        )
        .into()),
        Err(error) => Err(rpc::Error::internal_error(error.to_string(), None).into()),
    }
}

fn parse<T: DeserializeOwned>(params: Option<Raw>) -> Result<T, ToolError> {
    let parsed = serde_json::from_str(params.as_ref().map_or("null", |params| params.get()));
    parsed.map_err(|error| ToolError::argument("params", format!("are not valid: {error}")))
}

async fn status(server: &Server) -> Result<Status, ToolError> {
    let index = Arc::clone(&server.services.index);
    let index = tokio::task::spawn_blocking(move || {
        index
            .catch_up(STATUS_PATIENCE)
            .map(|complete| IndexStatus { pending: index.pending(), complete })
    });
    let index = index.await.map_err(|_| ToolError::Internal)??;
    Ok(Status {
        pid: std::process::id(),
        version: crate::VERSION.into(),
        home: server.home.path().to_owned(),
        uptime_ms: server.started.elapsed().as_millis() as u64,
        clients: server.clients.borrow().saturating_sub(1),
        events: server.services.store.head().borrow().0,
        index,
    })
}
