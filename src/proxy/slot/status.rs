//! How a child is doing, as people and models are told.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Slot;
use crate::config::Transport;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildStatus {
    pub id: String,
    /// idle (not started, since nothing has needed it), booting, connected or error.
    pub status: String,
    /// stdio, http or sse.
    pub connection_type: String,
    /// How often it has died or failed to start.
    pub error_count: u32,
    /// When it last answered, in epoch milliseconds.
    pub last_ping: Option<i64>,
    pub registered_tool_count: usize,
    /// Why it is not running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The last lines of its stderr, redacted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stderr: Vec<String>,
    /// Tools that have changed since a person last confirmed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_tools: Vec<String>,
}

impl Slot {
    pub fn status(&self) -> ChildStatus {
        let tools = self.catalogue().map_or(0, |catalogue| catalogue.tools.len());
        let (is_running, state) = (self.is_running(), self.state.lock());
        let stopped =
            state.peer.as_ref().map(|peer| peer.ended().unwrap_or_else(|| "it is ending".into()));
        let error = state
            .failure
            .clone()
            .map(|(_, cause)| cause)
            .or(self.spec.launch.clone().err())
            .or(stopped);
        let error = error.filter(|_| !is_running && !state.booting);
        let status = match &error {
            _ if state.booting => "booting",
            None if is_running => "connected",
            None => "idle",
            Some(_) => "error",
        };
        let connection_type = match self.spec.launch.as_ref().map(|launch| launch.transport) {
            Ok(Transport::Http | Transport::HttpOrSse) => "http",
            Ok(Transport::Sse) => "sse",
            _ => "stdio",
        };
        ChildStatus {
            id: self.name().into(),
            status: status.into(),
            connection_type: connection_type.into(),
            error_count: state.failures,
            last_ping: state.last_reply.map(|time| time.0),
            registered_tool_count: tools,
            error,
            warning: state.warning.clone(),
            stderr: state.peer.as_ref().map(|peer| peer.output()).unwrap_or_default(),
            changed_tools: state
                .stored
                .iter()
                .flat_map(|stored| stored.changed.keys().cloned())
                .collect(),
        }
    }
}
