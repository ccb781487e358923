//! The native tools. Adding one means implementing [`Tool`] and naming it here.

use std::any::TypeId;
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::schema;
use crate::managers::access::{WorkspaceList, WorkspaceSwitch};
use crate::managers::analytics::{AnalyzeReplay, ContextHealth, WorkRatio};
use crate::managers::claims::{ClaimAcquire, ClaimList, ClaimRelease, ClaimSweep};
use crate::managers::discovery::{DescribeTool, DiscoverTools, ProxyServerStatus};
use crate::managers::fleet;
use crate::managers::history::HistorySearch;
use crate::managers::memory::{MemoryForget, MemoryList, MemorySearch, MemoryStore};
use crate::managers::navigation::{NavGetMap, NavReadAnchor};
use crate::managers::operations::{Prescribe, Report};
use crate::managers::plugins::ReloadPlugins;
use crate::managers::scripts::{Execute, ExecutionState, ToolsDescribe, ToolsSearch};
use crate::managers::skills::{
    DocsArchitect, ExecuteSkill, FetchSkill, GetSkillHelp, ListRegistry, RefreshSkills,
    ResolveWorkflow, SearchSkills, SkillCreator, SkillDrift,
};
use crate::managers::tasks::Tasks;
use crate::managers::telemetry::{GetTelemetry, ResetTelemetry};
use crate::managers::tool::{Asks, Call, Effect, Prepared, Prose, Tool, ToolError};
use crate::policy::permissions::Subject;
use crate::rpc::{self, Object, Raw};

pub(super) const CALL_TOOL: &str = "call_tool";

pub(super) static TOOLS: LazyLock<Vec<Native>> = LazyLock::new(|| {
    vec![
        Native::of::<MemoryStore>(),
        Native::of::<MemorySearch>(),
        Native::of::<MemoryList>(),
        Native::of::<MemoryForget>(),
        Native::of::<ClaimAcquire>(),
        Native::of::<ClaimRelease>(),
        Native::of::<ClaimList>(),
        Native::of::<ClaimSweep>(),
        Native::of::<Tasks>(),
        Native::of::<HistorySearch>(),
        Native::of::<SearchSkills>(),
        Native::of::<GetSkillHelp>(),
        Native::of::<DiscoverTools>(),
        Native::of::<DescribeTool>(),
        call_tool(),
        Native::of::<Execute>(),
        Native::of::<ExecutionState>(),
        Native::of::<ToolsSearch>(),
        Native::of::<ToolsDescribe>(),
        Native::of::<ReloadPlugins>(),
        Native::of::<ProxyServerStatus>(),
        Native::of::<WorkspaceList>(),
        Native::of::<WorkspaceSwitch>(),
        Native::of::<Prescribe>(),
        Native::of::<Report>(),
        Native::of::<ContextHealth>(),
        Native::of::<AnalyzeReplay>(),
        Native::of::<WorkRatio>(),
        Native::of::<ResolveWorkflow>(),
        Native::of::<RefreshSkills>(),
        Native::of::<ListRegistry>(),
        Native::of::<FetchSkill>(),
        Native::of::<ExecuteSkill>(),
        Native::of::<SkillCreator>(),
        Native::of::<SkillDrift>(),
        Native::of::<DocsArchitect>(),
        Native::of::<fleet::FleetSpawn>(),
        Native::of::<fleet::FleetClaim>(),
        Native::of::<fleet::FleetRelease>(),
        Native::of::<fleet::FleetStatus>(),
        Native::of::<fleet::OrchestrationStart>(),
        Native::of::<fleet::OrchestrationStop>(),
        Native::of::<fleet::OrchestrationStatus>(),
        Native::of::<fleet::WorkerDispatch>(),
        Native::of::<fleet::WorkerContext>(),
        Native::of::<fleet::TrustReport>(),
        Native::of::<NavGetMap>(),
        Native::of::<NavReadAnchor>(),
        Native::of::<GetTelemetry>(),
        Native::of::<ResetTelemetry>(),
    ]
});

pub(super) fn find(name: &str) -> Option<&'static Native> {
    TOOLS.iter().find(|tool| tool.name == name)
}

/// A [`Tool`] with its types erased.
pub(super) struct Native {
    pub name: &'static str,
    /// What a script calls it, if a script may.
    pub method: Option<String>,
    pub delegates: bool,
    pub uses_host: bool,
    pub title: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub listed: bool,
    pub in_project: bool,
    pub private: bool,
    pub idempotent: bool,
    pub checks_itself: bool,
    pub asks: Asks,
    open_world: bool,
    pub is_prose: bool,
    pub input_schema: Value,
    pub result_schema: fn() -> Value,
    pub prepare: Option<Step<Option<Prepared>>>,
    /// `None` for `call_tool`, which the pipeline unwraps.
    pub run: Option<Run>,
}

/// Takes checked arguments, and gives a JSON object.
pub(super) type Run = Step<(Raw, Form)>;
type Step<T> = for<'a> fn(&'a Call, &'a Raw) -> BoxFuture<'a, Result<T, ToolError>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Structured,
    /// A whole MCP result.
    Prose,
}

/// Top-level fields have been checked, so an error here is about what they hold.
fn parse<T: Tool>(arguments: &Raw) -> Result<T::Args, ToolError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(arguments.get()))
        .map_err(|error| {
            let (path, problem) = (error.path().to_string(), error.inner().to_string());
            let problem =
                problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
            ToolError::argument(
                if path == "." { "arguments" } else { &path },
                format!("is not valid: {problem}"),
            )
        })
}

fn call_tool() -> Native {
    let properties = json!({
        "name": {"type": "string", "description": "The tool's name"},
        "arguments": {"type": "object", "description": "Its arguments"},
    });
    Native {
        name: CALL_TOOL,
        method: None,
        delegates: true,
        uses_host: false,
        title: "Call Tool",
        description: "Run any tool that discover_tools finds, and get its result as it is.",
        // What it does is for the call that it holds to say.
        effect: Effect::Reads,
        listed: true,
        in_project: false,
        private: true,
        idempotent: false,
        checks_itself: false,
        asks: Asks::Never,
        open_world: true,
        is_prose: false,
        input_schema: json!({"type": "object", "properties": properties, "required": ["name"]}),
        result_schema: Value::default,
        prepare: None,
        run: None,
    }
}

impl Native {
    fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            method: crate::proxy::methods([T::NAME].into_iter()).pop().filter(|_| !T::DELEGATES),
            delegates: T::DELEGATES,
            uses_host: T::USES_HOST,
            title: T::TITLE,
            description: T::DESCRIPTION,
            effect: T::EFFECT,
            listed: T::LISTED,
            in_project: T::IN_PROJECT,
            private: T::PRIVATE,
            idempotent: T::IDEMPOTENT,
            checks_itself: T::CHECKS_ITSELF,
            asks: T::ASKS,
            open_world: T::OPEN_WORLD,
            is_prose: TypeId::of::<T::Output>() == TypeId::of::<Prose>(),
            input_schema: schema::of_arguments::<T::Args>(T::IN_PROJECT),
            result_schema: if TypeId::of::<T::Output>() == TypeId::of::<Prose>() {
                Value::default
            } else {
                schema::of_result::<T::Output>
            },
            prepare: (T::ASKS != Asks::Never).then_some(|call, arguments| {
                Box::pin(async { T::prepare(call, parse::<T>(arguments)?).await })
            }),
            run: Some(|call, arguments| {
                Box::pin(async {
                    let output = T::run(call, parse::<T>(arguments)?).await?;
                    let form = if TypeId::of::<T::Output>() == TypeId::of::<Prose>() {
                        Form::Prose
                    } else {
                        Form::Structured
                    };
                    Ok(T::as_prose(&output).map_or_else(
                        || (rpc::raw(&output), form),
                        |prose| (rpc::raw(&prose), Form::Prose),
                    ))
                })
            }),
        }
    }

    pub fn subject(&self) -> Subject<'static> {
        let (read_only, destructive) =
            (self.effect == Effect::Reads, self.effect == Effect::Destroys);
        Subject {
            name: self.name,
            alias: None,
            plain_name: self.name,
            native: true,
            read_only,
            destructive,
            asks: self.asks != Asks::Never,
            uses_host: self.uses_host,
            signature: "native",
            indirect: false,
        }
    }

    /// Its entry in `tools/list`.
    pub fn listing(&self) -> Object {
        let does_anything = self.delegates;
        let read_only = self.effect == Effect::Reads && !does_anything;
        let mut annotations = json!({"title": self.title, "readOnlyHint": read_only, "openWorldHint": self.open_world});
        // To keep the list small, a hint is left out where MCP gives it no meaning, or has it as its default.
        if !read_only {
            annotations["destructiveHint"] =
                (self.effect == Effect::Destroys || does_anything).into();
        }
        if self.idempotent && !read_only {
            annotations["idempotentHint"] = true.into();
        }
        let listing =
            Object::default().with("name", self.name).with("description", self.description);
        listing.with("inputSchema", &self.input_schema).with("annotations", &annotations)
    }
}
