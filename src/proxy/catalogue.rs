//! The handshake with a child, and the tools that it offers.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rmcp::model::{ClientCapabilities, Implementation, InitializeRequestParams, ProtocolVersion};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Child, ChildError};
use crate::rpc::{self, Raw};

#[derive(Debug)]
pub struct ChildTool {
    pub name: String,
    pub exposed_name: String,
    pub read_only: bool,
    /// As the child listed it, under the exposed name.
    pub listing: Raw,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Raw>,
    next_cursor: Option<String>,
}

pub(super) async fn load(child: &Child, server: &str) -> Result<Vec<Arc<ChildTool>>, ChildError> {
    let client = Implementation::new("evokore", crate::VERSION);
    let hello = InitializeRequestParams::new(ClientCapabilities::default(), client)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    let greeting: Value = child.ask("initialize", &rpc::raw(&hello)).await?;
    child.notify("notifications/initialized", &json!({}));
    if greeting["capabilities"].get("tools").is_none() {
        return Ok(Vec::new());
    }

    let (mut tools, mut cursors, mut params) = (IndexMap::new(), HashSet::new(), json!({}));
    loop {
        let page: Page = child.ask("tools/list", &rpc::raw(&params)).await?;
        for tool in page.tools.iter().filter_map(|listing| ChildTool::new(server, listing)) {
            tools.entry(tool.name.clone()).or_insert_with(|| Arc::new(tool));
        }
        match page.next_cursor.filter(|cursor| cursors.insert(cursor.clone())) {
            Some(cursor) => params = json!({"cursor": cursor}),
            None => return Ok(tools.into_values().collect()),
        }
    }
}

impl ChildTool {
    fn new(server: &str, listing: &Raw) -> Option<Self> {
        let mut fields: IndexMap<String, Raw> = serde_json::from_str(listing.get()).ok()?;
        let name: String = serde_json::from_str(fields.get("name")?.get()).ok()?;
        let hints = fields
            .get("annotations")
            .and_then(|hints| serde_json::from_str::<Value>(hints.get()).ok());
        let read_only = hints.is_some_and(|hints| hints["readOnlyHint"] == true);
        let exposed_name = format!("{server}_{name}");
        fields.insert("name".into(), rpc::raw(&exposed_name));
        Some(Self { name, exposed_name, read_only, listing: rpc::raw(&fields) })
    }
}
