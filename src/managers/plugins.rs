//! `reload_plugins`.

use std::sync::atomic::Ordering;

use schemars::JsonSchema;
use serde::Deserialize;

use super::tool::{Call, Effect, Prose, Tool, ToolError};
use crate::config::PLUGIN_PREFIX;

#[derive(Deserialize, JsonSchema)]
pub struct ReloadArgs {}

pub struct ReloadPlugins;

impl Tool for ReloadPlugins {
    const NAME: &str = "reload_plugins";
    const USES_HOST: bool = true;
    const TITLE: &str = "Reload Plugins";
    const DESCRIPTION: &str =
        "Start all plugins afresh, and say which have loaded and which have not.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = ReloadArgs;
    type Output = Prose;

    async fn run(call: &Call, _: ReloadArgs) -> Result<Prose, ToolError> {
        call.services.plugin_reloads.fetch_add(1, Ordering::Relaxed);
        let plugins = call.toolbox.start_plugins().await;
        let (failed, tools, resources) =
            plugins.iter().fold((0, 0, 0), |(failed, tools, resources), (status, own)| {
                (
                    failed + usize::from(status.error.is_some()),
                    tools + status.registered_tool_count,
                    resources + own,
                )
            });
        let lines = plugins.iter().map(|(status, resources)| {
            let state = status.error.as_ref().map_or_else(
                || format!("{} tools, {resources} resources", status.registered_tool_count),
                |error| format!("failed: {error}"),
            );
            let warning =
                status.warning.as_ref().map_or(String::new(), |warning| format!("; {warning}"));
            format!("\n- {}: {state}{warning}", status.id.trim_start_matches(PLUGIN_PREFIX))
        });
        Ok(format!("Plugins reloaded. Loaded: {}, failed: {failed}, tools: {tools}, resources: {resources}.{}", plugins.len() - failed, lines.collect::<String>()).into())
    }
}
