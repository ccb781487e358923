//! Asking the official MCP registry, by version 0.1 of its API.

use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::listing::Listing;
use crate::cli::answer;
use crate::cli::context::Context;
use crate::cli::output::warn;
use crate::config::Settings;
use crate::outbound::{Outbound, OutboundError, read_body};

const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
const MAX_BYTES: u64 = 8 << 20;
const PAGE_SIZE: &str = "50";

#[derive(Deserialize)]
struct Found {
    server: Listing,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

impl Found {
    fn status(&self) -> &str {
        self.meta["io.modelcontextprotocol.registry/official"]["status"]
            .as_str()
            .unwrap_or("active")
    }
}

#[derive(Deserialize)]
struct Page {
    servers: Option<Vec<Value>>,
    #[serde(default)]
    metadata: Value,
}

/// `None` for a 404.
fn get<T: DeserializeOwned>(
    context: &Context,
    path: &[&str],
    query: &[(&str, &str)],
) -> anyhow::Result<Option<T>> {
    let base = context.settings().remove("EVOKORE_REGISTRY_URL").filter(|url| !url.is_empty());
    let got = super::block_on(async {
        let mut url = Url::parse(base.as_deref().unwrap_or(OFFICIAL))?;
        url.path_segments_mut()
            .map_err(|()| OutboundError::NotUrl)?
            .pop_if_empty()
            .extend(["v0.1", "servers"])
            .extend(path);
        // A registry that the user has named may be a private one.
        let request = Outbound::shared(base.is_some())?.request(Method::GET, url.as_str())?;
        let response = request.query(query).send().await.map_err(OutboundError::from)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = response.error_for_status().map_err(OutboundError::from)?;
        Ok(Some(serde_json::from_slice(&read_body(response, MAX_BYTES).await?)?))
    });
    got.context("the registry cannot be read")
}

pub(super) fn search(context: &Context, query: &str) -> anyhow::Result<ExitCode> {
    let page =
        get(context, &[], &[("search", query), ("version", "latest"), ("limit", PAGE_SIZE)])?;
    let page: Page = page.context("there is no registry at that address")?;
    // One listing that makes no sense does not hide the others.
    let found =
        page.servers.into_iter().flatten().filter_map(|found| Found::deserialize(found).ok());
    let found: Vec<_> = found.filter(|found| found.status() != "deleted").collect();
    let mut output = context.output();
    for found in &found {
        let (Listing { name, version, description, .. }, kinds) =
            (&found.server, found.server.kinds());
        let shown = json!({"name": name, "version": version, "description": description, "kinds": kinds, "status": found.status()});
        let note = if found.status() == "active" {
            String::new()
        } else {
            format!("  ({})", found.status())
        };
        output.item(&shown, || {
            [format!("{name}  {version}  {}{note}", kinds.join(", ")), format!("    {description}")]
        })?;
    }
    output.flush()?;
    if found.is_empty() {
        warn("no server's name contains that");
    } else if page.metadata["nextCursor"].as_str().is_some_and(|cursor| !cursor.is_empty()) {
        warn("there are more; search for more of the name");
    }
    Ok(answer(!found.is_empty()))
}

/// The entry for the latest version of `listed`, which is to be called `name`.
pub(super) fn entry(context: &Context, name: &str, listed: &str) -> anyhow::Result<Value> {
    let Some(found) = get::<Found>(context, &[listed, "versions", "latest"], &[])? else {
        bail!("the registry has no server named {listed}; `evokore servers search` finds names");
    };
    ensure!(found.status() != "deleted", "{listed} has been deleted from the registry");
    if found.status() != "active" {
        warn(&format!("{listed} is {}", found.status()));
    }
    let outbound = Outbound::shared(Settings::from_environment(context.env()).allows_private)?;
    found.server.entry(name, &outbound).with_context(|| format!("{listed} was not added"))
}
