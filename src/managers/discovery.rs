//! Finding tools that are not in the list: `discover_tools`, `describe_tool`, `proxy_server_status`.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scripts::{COMMON_DECLARATIONS, declare};
use super::skills;
use super::tool::{Call, Effect, Prose, Tool, ToolError};
use crate::config::{Environment, Settings, closest};
use crate::index::{Corpus, Listing};
use crate::policy::redact::printable;
use crate::proxy::{ChildStatus, ChildTool};
use crate::rpc::{self, Object, Raw};
use crate::store::ExecutionId;

const MAX_FOUND: usize = 25;
const MAX_QUERY_BYTES: usize = 64 << 10;
const MAX_NAMES: usize = 2000;

/// What a caller's session knows of its tools.
pub trait Toolbox: Send + Sync {
    fn inventory(&self) -> BoxFuture<'_, Arc<Inventory>>;
    /// The children, and what is wrong with the config if anything is.
    fn servers(&self) -> BoxFuture<'_, (Vec<ChildStatus>, Option<String>)>;
    /// Adds tools to the session's list, where its mode asks for that.
    fn activate(&self, names: Vec<String>);
    /// Says that the client does ask for schemas.
    fn note_described(&self);
    fn surroundings(&self) -> Surroundings;

    fn settings(&self) -> Settings;

    /// Starts a script, which goes on whether or not the caller stays.
    fn start_script(&self, call: &Call, code: String) -> ExecutionId;

    /// Each plugin, with the number of its resources.
    fn start_plugins(&self) -> BoxFuture<'_, Vec<(ChildStatus, usize)>>;

    fn skill_setting(&self) -> skills::Setting;
    /// Keeps the skills that it was last told of, and returns those before.
    fn swap_skills(&self, now: Arc<skills::Library>) -> Option<Arc<skills::Library>>;
}

/// The workspace and the environment that a caller has come with.
pub struct Surroundings {
    pub config: PathBuf,
    /// The client's own, without the workspace's `.env`.
    pub env: Environment,
}

/// Every tool that the caller may use: native ones first, then children's in the config's order.
pub struct Inventory {
    pub tools: Vec<Offered>,
    corpus: OnceLock<Corpus>,
}

pub struct Offered {
    pub name: String,
    /// `<server>_<tool>`, where the name had to differ from that.
    pub alias: Option<String>,
    pub server: Option<String>,
    pub listing: Object,
    /// What a script calls it, such as `github.createIssue`.
    pub path: Option<String>,
    /// Whether a script's call of it needs approval.
    pub asks: bool,
    pub child: Option<Arc<ChildTool>>,
    /// For a native tool. It gives null where the result is text.
    pub result_schema: Option<fn() -> Value>,
}

impl Offered {
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name
            || self.alias.as_deref() == Some(name)
            || self.path.as_deref() == Some(name)
    }

    fn searched(&self) -> Listing {
        let summary: Vec<String> =
            ["title", "description"].iter().filter_map(|field| self.listing.get(field)).collect();
        let mut texts = Vec::new();
        let schema: Value = self.listing.get("inputSchema").unwrap_or_default();
        let parameters = schema["properties"].as_object().into_iter().flatten();
        for (name, parameter) in parameters.filter(|(name, _)| !name.starts_with("_evokore")) {
            texts.extend(
                [name, parameter["description"].as_str().unwrap_or_default()].map(str::to_owned),
            );
        }
        Listing {
            name: self.alias.as_ref().unwrap_or(&self.name).clone(),
            summary: summary.join(". "),
            details: texts.join(" "),
        }
    }
}

impl Inventory {
    pub fn new(tools: Vec<Offered>) -> Self {
        Self { tools, corpus: OnceLock::new() }
    }

    /// A name is a tool's, a namespace's, or `*` for all.
    pub fn declarations(&self, names: &[String]) -> String {
        let (mut chosen, mut unknown) = (vec![false; self.tools.len()], String::new());
        for name in names {
            let is_meant = |tool: &Offered| {
                tool.path.as_ref().is_some_and(|path| {
                    name == "*" || tool.is_named(name) || path.split('.').next() == Some(name)
                })
            };
            if self
                .tools
                .iter()
                .zip(&mut chosen)
                .filter(|(tool, _)| is_meant(tool))
                .map(|(_, chosen)| *chosen = true)
                .count()
                == 0
            {
                let guess =
                    closest(name, self.tools.iter().filter_map(|tool| tool.path.as_deref()))
                        .map_or(String::new(), |meant| format!("; did you mean {meant}?"));
                unknown += &format!("// {} is unknown or blocked{guess}\n", printable(name));
            }
        }
        [
            COMMON_DECLARATIONS,
            &declare(
                self.tools.iter().zip(chosen).filter_map(|(tool, chosen)| chosen.then_some(tool)),
            ),
            &unknown,
        ]
        .concat()
    }

    pub fn corpus(&self) -> &Corpus {
        self.corpus.get_or_init(|| Corpus::new(self.tools.iter().map(Offered::searched)))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DiscoverArgs {
    /// What you want to do, in plain words
    query: String,
    /// Default 8, at most 25
    limit: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Discovered {
    /// Best first.
    tools: Vec<Found>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Found {
    name: String,
    /// What a script calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    description: String,
    input_schema: Raw,
}

/// The best tools for a query, each as `show` gives it.
pub(super) async fn search<T: Send + 'static>(
    call: &Call,
    query: String,
    limit: Option<i64>,
    show: fn(&Offered) -> T,
) -> Result<Vec<T>, ToolError> {
    if query.trim().is_empty() || query.len() > MAX_QUERY_BYTES {
        return Err(ToolError::argument(
            "query",
            format!("must say what you want to do, in at most {} KiB", MAX_QUERY_BYTES >> 10),
        ));
    }
    let (inventory, limit) =
        (call.toolbox.inventory().await, limit.unwrap_or(8).clamp(1, MAX_FOUND as i64) as usize);
    let found = call.in_background(move |services| {
        let named = inventory.tools.iter().position(|tool| tool.is_named(query.trim()));
        let ranked = inventory
            .corpus()
            .search(&services.meaning, &query, limit)?
            .into_iter()
            .map(|hit| hit.seq.0 as usize)
            .filter(|&at| Some(at) != named);
        Ok(named
            .into_iter()
            .chain(ranked)
            .take(limit)
            .map(|at| show(&inventory.tools[at]))
            .collect())
    });
    found.await
}

pub struct DiscoverTools;

impl Tool for DiscoverTools {
    const NAME: &str = "discover_tools";
    const TITLE: &str = "Discover Tools";
    const DESCRIPTION: &str = "Search all tools, those of other MCP servers too; most are not in your list. Run what you find with call_tool.";
    const EFFECT: Effect = Effect::Reads;
    const IN_PROJECT: bool = false;

    type Args = DiscoverArgs;
    type Output = Discovered;

    async fn run(
        call: &Call,
        DiscoverArgs { query, limit }: DiscoverArgs,
    ) -> Result<Discovered, ToolError> {
        let found = |tool: &Offered| Found {
            name: tool.name.clone(),
            path: tool.path.clone(),
            description: tool.listing.get("description").unwrap_or_default(),
            input_schema: tool.listing.get("inputSchema").unwrap_or_default(),
        };
        let tools = search(call, query, limit, found).await?;
        call.toolbox.activate(tools.iter().map(|tool| tool.name.clone()).collect());
        Ok(Discovered { tools })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DescribeArgs {
    /// The tools' names
    tools: Vec<String>,
    format: Option<Format>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Typescript,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Described {
    /// Each tool's whole definition.
    schemas: Vec<Raw>,
    /// Names of no tool that you may use.
    unknown: Vec<String>,
    #[serde(skip)]
    declarations: Option<String>,
}

pub struct DescribeTool;

impl Tool for DescribeTool {
    const NAME: &str = "describe_tool";
    const TITLE: &str = "Describe Tool";
    const DESCRIPTION: &str = "Get the full definitions of tools by name, listed or not.";
    const EFFECT: Effect = Effect::Reads;
    const IN_PROJECT: bool = false;

    type Args = DescribeArgs;
    type Output = Described;

    fn as_prose(described: &Described) -> Option<Prose> {
        described.declarations.clone().map(Prose::from)
    }

    async fn run(call: &Call, args: DescribeArgs) -> Result<Described, ToolError> {
        if args.tools.len() > MAX_NAMES {
            return Err(ToolError::argument(
                "tools",
                format!("may have at most {MAX_NAMES} items"),
            ));
        }
        let (inventory, mut described) = (call.toolbox.inventory().await, Described::default());
        if let Some(Format::Typescript) = args.format {
            return Ok(Described {
                declarations: Some(inventory.declarations(&args.tools)),
                ..described
            });
        }
        for name in args.tools.into_iter().collect::<indexmap::IndexSet<_>>() {
            match inventory.tools.iter().find(|tool| tool.is_named(&name)) {
                Some(tool) => described.schemas.push(rpc::raw(&tool.listing)),
                None => described.unknown.push(name),
            }
        }
        call.toolbox.note_described();
        Ok(described)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct StatusArgs {
    /// Only this server
    server_id: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    total_servers: usize,
    /// By id.
    pub servers: Vec<ChildStatus>,
    /// What is wrong with the config file. Its last good version is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    config_error: Option<String>,
}

pub struct ProxyServerStatus;

impl Tool for ProxyServerStatus {
    const NAME: &str = "proxy_server_status";
    const TITLE: &str = "Proxy Server Status";
    const DESCRIPTION: &str =
        "See which of the MCP servers behind this one are running, and why one is not.";
    const EFFECT: Effect = Effect::Reads;
    const IN_PROJECT: bool = false;
    const LISTED: bool = false;

    type Args = StatusArgs;
    type Output = Servers;

    async fn run(call: &Call, args: StatusArgs) -> Result<Servers, ToolError> {
        let (mut servers, config_error) = call.toolbox.servers().await;
        servers.sort_by(|a, b| a.id.cmp(&b.id));
        if let Some(id) = args.server_id.filter(|id| !id.is_empty()) {
            let known =
                servers.iter().map(|server| server.id.as_str()).collect::<Vec<_>>().join(", ");
            servers.retain(|server| server.id == id);
            if servers.is_empty() {
                return Err(ToolError::argument(
                    "server_id",
                    format!("names no server; those configured are: {known}"),
                ));
            }
        }
        Ok(Servers { total_servers: servers.len(), servers, config_error })
    }
}
