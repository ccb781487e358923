//! `execute`, `execution_status`, and Toolkien's two ways to find what a script can call.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Fault, Live};
use crate::managers::approvals::{self, Request};
use crate::managers::discovery::{self, Offered};
use crate::managers::halt;
use crate::managers::sessions::clip;
use crate::managers::tool::{Call, Effect, Prose, Tool, ToolError};
use crate::rpc::{self, Raw};
use crate::store::{ExecutionId, ExecutionStatus, Seal, StoreError, Verdict};

const MAX_CODE_CHARS: usize = 100_000;
const MAX_UNFINISHED: usize = 200;
const MAX_PATHS: usize = 2000;

/// What is kept of a script that has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// What it returned.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub result: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    pub logs: Vec<String>,
    /// What was cut, and which writes have an unknown outcome.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Keeps a result that is `null`.
fn present<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Raw>, D::Error> {
    Raw::deserialize(input).map(Some)
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    execution_id: String,
    status: ExecutionStatus,
    #[serde(flatten)]
    report: Report,
    /// The calls that wait for a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<Awaited>,
    /// What to do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Awaited {
    id: String,
    tool: String,
    /// Their start.
    arguments: String,
    expires_at: String,
}

fn live(call: &Call, id: ExecutionId) -> Option<Live> {
    call.services.scripts.live.lock().get(&id).cloned()
}

fn status(call: &Call, id: ExecutionId) -> Result<Option<Status>, StoreError> {
    let (live, tenant) = (live(call, id), call.caller.tenant);
    call.services.store.read(|view| {
        let known = match (view.execution(tenant, id)?.filter(|stored| stored.status.has_ended()), live.clone()) {
            (Some(ended), _) => call.services.sealer.get(view, Seal::Report(tenant, id))?.map(|report| (ended.actor, ended.status, report)),
            (None, live) => live.map(|Live { actor, status, logs, .. }| (actor, status, Report { logs, ..Report::default() })),
        };
        let Some((_, status, report)) = known.filter(|(actor, ..)| call.may_see(actor)) else { return Ok(None) };
        let requests = if status == ExecutionStatus::AwaitingApproval { approvals::live(view, tenant)? } else { Vec::new() };
        let approvals = requests.into_iter().filter(|request| request.execution == Some(id) && request.verdict == Verdict::Pending).map(Request::from);
        let approvals = approvals.map(|request| Awaited { id: request.id, tool: request.tool, arguments: clip(request.arguments.get(), 300), expires_at: request.expires_at });
        let note = match status {
            ExecutionStatus::AwaitingApproval => Some("Ask the user to run `evokore approve ID`; you may not. The script then goes on by itself; get its result with execution_status."),
            ExecutionStatus::Running | ExecutionStatus::Paused => Some("It goes on by itself; execution_status waits for it."),
            _ => None,
        };
        Ok(Some(Status { execution_id: id.to_string(), status, report, approvals: approvals.collect(), note }))
    })
}

/// Its state once it has ended or paused, or when `patience` is over. A failed script is an error.
async fn awaited(call: &Call, id: ExecutionId, patience: Duration) -> Result<Status, ToolError> {
    let scripts = &call.services.scripts;
    let holds = |test: fn(&Live) -> bool| move || scripts.live.lock().get(&id).is_none_or(test);
    let rests = holds(|live| live.status == ExecutionStatus::AwaitingApproval);
    call.cancelled.run_until_cancelled(tokio::time::timeout(patience, scripts.until(rests))).await;
    // Its id is not given out before a restart would know it.
    let _ =
        tokio::time::timeout(Duration::from_secs(5), scripts.until(holds(|live| live.is_stored)))
            .await;
    let status = status(call, id)?.ok_or_else(unknown)?;
    if status.report.error.is_some() {
        return Err(ToolError::Refused {
            message: rpc::raw(&status).get().into(),
            details: json!(status),
        });
    }
    Ok(status)
}

fn unknown() -> ToolError {
    ToolError::argument(
        "executionId",
        "names no script of this project, or one that ended over a day ago",
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExecuteArgs {
    /// The body of an async function
    pub code: String,
}

pub struct Execute;

impl Tool for Execute {
    const NAME: &str = "execute";
    const TITLE: &str = "Execute Script";
    const DESCRIPTION: &str = "Run TypeScript that calls tools, as `await fs.readFile({path})` or `evokore.memorySearch({query})`. Only what it returns enters your context. describe_tool gives the types.";
    const EFFECT: Effect = Effect::Reads;
    const DELEGATES: bool = true;
    const PRIVATE: bool = true;
    const IDEMPOTENT: bool = false;
    const OPEN_WORLD: bool = true;

    type Args = ExecuteArgs;
    type Output = Status;

    async fn run(call: &Call, ExecuteArgs { code }: ExecuteArgs) -> Result<Status, ToolError> {
        if code.trim().is_empty() || code.chars().count() > MAX_CODE_CHARS {
            return Err(ToolError::argument(
                "code",
                format!("must have from 1 to {MAX_CODE_CHARS} characters"),
            ));
        } else if let Some(halt) = halt::halt_of(&call.services.store, &call.caller)? {
            return Err(ToolError::refusal(halt::halt_notice(&halt)));
        } else if call.services.scripts.live.lock().len() >= MAX_UNFINISHED {
            return Err(ToolError::refusal(format!(
                "{MAX_UNFINISHED} scripts are running or paused. Wait for some to end."
            )));
        }
        let id = call.toolbox.start_script(call, code);
        call.mark_recorded();
        awaited(call, id, call.toolbox.settings().scripts.patience).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionArgs {
    pub execution_id: Option<String>,
    /// false does not wait
    pub resume: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Statuses {
    /// With `executionId`.
    #[serde(flatten)]
    one: Option<Status>,
    /// Without it: the project's scripts that have not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    executions: Option<Vec<Status>>,
}

pub struct ExecutionState;

impl Tool for ExecutionState {
    const NAME: &str = "execution_status";
    const TITLE: &str = "Script Status";
    const DESCRIPTION: &str = "Wait for a script's result, or list those not ended.";
    const EFFECT: Effect = Effect::Reads;
    const IN_PROJECT: bool = false;
    const PRIVATE: bool = true;

    type Args = ExecutionArgs;
    type Output = Statuses;

    async fn run(call: &Call, args: ExecutionArgs) -> Result<Statuses, ToolError> {
        call.mark_recorded();
        let Some(id) = args.execution_id.filter(|id| !id.is_empty()) else {
            let mut ids: Vec<_> = call.services.scripts.live.lock().keys().copied().collect();
            ids.sort();
            return Ok(Statuses {
                one: None,
                executions: Some(
                    ids.into_iter()
                        .filter_map(|id| status(call, id).transpose())
                        .collect::<Result<_, _>>()?,
                ),
            });
        };
        let id = id
            .trim()
            .parse()
            .ok()
            .filter(|&id| !matches!(status(call, id), Ok(None)))
            .ok_or_else(unknown)?;
        let patience = if args.resume == Some(false) {
            Duration::ZERO
        } else {
            call.toolbox.settings().scripts.patience
        };
        Ok(Statuses { one: Some(awaited(call, id, patience).await?), executions: None })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SearchArgs {
    /// What you want to do
    query: String,
    /// Default 10, at most 25
    limit: Option<i64>,
}

pub struct ToolsSearch;

impl Tool for ToolsSearch {
    const NAME: &str = "tools_search";
    const TITLE: &str = "Search Script Tools";
    const DESCRIPTION: &str =
        "The same as discover_tools, as lines with the paths that a script calls.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = SearchArgs;
    type Output = Prose;

    async fn run(call: &Call, SearchArgs { query, limit }: SearchArgs) -> Result<Prose, ToolError> {
        let line = |tool: &Offered| {
            let required: Vec<String> = rpc::Object::of(tool.listing.raw("inputSchema"))
                .get("required")
                .unwrap_or_default();
            let summary = clip(&tool.listing.get::<String>("description").unwrap_or_default(), 160);
            Some(format!(
                "{}({{{}}}): {summary}{}",
                tool.path.as_ref()?,
                required.join(", "),
                if tool.asks { " [needs approval]" } else { "" }
            ))
        };
        let lines: Vec<_> = discovery::search(call, query, limit.or(Some(10)), line)
            .await?
            .into_iter()
            .flatten()
            .collect();
        Ok(if lines.is_empty() {
            "No tool matches; try other words.".into()
        } else {
            lines.join("\n")
        }
        .into())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DescribeArgs {
    /// Such as github.createIssue, or a whole namespace
    paths: Vec<String>,
}

pub struct ToolsDescribe;

impl Tool for ToolsDescribe {
    const NAME: &str = "tools_describe";
    const TITLE: &str = "Describe Script Tools";
    const DESCRIPTION: &str = "The same as describe_tool with the format typescript.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;

    type Args = DescribeArgs;
    type Output = Prose;

    async fn run(call: &Call, DescribeArgs { paths }: DescribeArgs) -> Result<Prose, ToolError> {
        if !(1..=MAX_PATHS).contains(&paths.len()) {
            return Err(ToolError::argument(
                "paths",
                format!("must have from 1 to {MAX_PATHS} items"),
            ));
        }
        let text = call.toolbox.inventory().await.declarations(&paths);
        let fence =
            "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        Ok(format!("{fence}ts\n{text}{fence}").into())
    }
}
