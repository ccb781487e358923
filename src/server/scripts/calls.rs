//! A script's call: from its path to a tool, through the one pipeline, to what the script is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::run::Run;
use crate::config::closest;
use crate::managers::scripts::journal::{Print, Step};
use crate::managers::scripts::runner::Namespaces;
use crate::managers::scripts::{Code, Fault};
use crate::managers::sessions::clip;
use crate::policy::permissions::Subject;
use crate::proxy::{Asker, ChildTool, NATIVE_NAMESPACE};
use crate::rpc::{self, Object, Raw};
use crate::server::gate::Refusal;
use crate::server::pipeline::{self, Context, Failure, ToolCall};
use crate::server::registry;
use crate::server::setup::Setup;
use crate::store::{ExecutionId, StoreError};

const MAX_MESSAGE_CHARS: usize = 4000;

pub(super) enum Made {
    /// The journal has its outcome.
    Finished,
    /// It waits for the request with this token.
    Asked(String),
}

/// What the gate knows of the script that makes a call, and tells it.
pub(in crate::server) struct ScriptCall {
    run: Arc<Run>,
    pub number: u64,
    print: Print,
    is_read: AtomicBool,
    refusal: Mutex<Option<Refusal>>,
}

impl ScriptCall {
    pub fn execution(&self) -> ExecutionId {
        self.run.execution.id
    }

    pub fn is_approved_for_run(&self, tool: Subject) -> Result<bool, StoreError> {
        let stored = self
            .run
            .services()
            .store
            .read(|view| view.execution(self.run.charge.caller.tenant, self.execution()))?;
        Ok(stored
            .iter()
            .flat_map(|stored| &stored.approved_tools)
            .any(|(name, signature)| name == tool.name && signature == tool.signature))
    }

    /// Notes that the call is about to be made: a write on disk, so that it is never made twice.
    pub async fn begin(&self, is_read: bool) -> Result<(), StoreError> {
        if is_read {
            self.is_read.store(true, Ordering::Relaxed);
            self.run.reads_in_progress.fetch_add(1, Ordering::Relaxed);
            return Ok(());
        }
        self.run.journal.lock().add(Step::Begun(self.number, self.print.clone()));
        self.run.save(None).await
    }

    /// Before a person is asked, so that no request outlasts the script that it is for.
    pub async fn save(&self) -> Result<(), StoreError> {
        self.run.save(None).await
    }

    pub fn note(&self, refusal: &Refusal) {
        *self.refusal.lock() = Some(refusal.clone());
    }
}

/// The servers that `code` may name are asked for their tools first, if those are not known.
pub(super) async fn namespaces(setup: &Setup, code: &str) -> Namespaces {
    let named = || setup.namespaces.iter().zip(&setup.children.0);
    let unlisted =
        named().filter(|(name, slot)| code.contains(*name) && slot.catalogue().is_none());
    futures_util::future::join_all(unlisted.map(|(_, slot)| slot.running())).await;
    let children = named().map(|(name, slot)| {
        (
            name.clone(),
            slot.catalogue()
                .map(|catalogue| catalogue.tools.iter().map(|tool| tool.method.clone()).collect()),
        )
    });
    children
        .chain([(
            NATIVE_NAMESPACE.into(),
            Some(registry::TOOLS.iter().filter_map(|tool| tool.method.clone()).collect()),
        )])
        .collect()
}

/// The tool's listed name, and whether its result is structured.
async fn resolve(setup: &Setup, path: &str, arguments: &RawValue) -> Result<(String, bool), Fault> {
    let (namespace, method) = path.split_once('.').unwrap_or_default();
    let unknown = |known: &mut dyn Iterator<Item = &str>| {
        let guess = closest(method, known)
            .map_or(String::new(), |meant| format!(" Did you mean `{namespace}.{meant}`?"));
        Fault::new(Code::UnknownTool, format!("There is no such tool.{guess}"))
    };
    if namespace == NATIVE_NAMESPACE {
        let tool = registry::TOOLS.iter().find(|tool| tool.method.as_deref() == Some(method));
        return tool.map(|tool| (tool.name.into(), !tool.is_prose)).ok_or_else(|| {
            unknown(&mut registry::TOOLS.iter().filter_map(|tool| tool.method.as_deref()))
        });
    }
    let (_, slot) = setup
        .namespaces
        .iter()
        .zip(&setup.children.0)
        .find(|(name, _)| *name == namespace)
        .ok_or_else(|| unknown(&mut std::iter::empty()))?;
    slot.running().await.map_err(|error| {
        Fault::new(
            Code::UpstreamError,
            format!("The server '{}' is not available: {error}", slot.name()),
        )
    })?;
    let tools = slot.catalogue().map(|catalogue| catalogue.tools.clone()).unwrap_or_default();
    let tool = tools
        .iter()
        .find(|tool| tool.method == method)
        .ok_or_else(|| unknown(&mut tools.iter().map(|tool| tool.method.as_str())))?;
    if setup
        .children
        .owners(&tool.listed_name)
        .first()
        .is_none_or(|owner| !Arc::ptr_eq(owner, slot))
    {
        return Err(Fault::new(Code::UnknownTool, "An earlier plugin has a tool of that name."));
    }
    check_arguments(tool, arguments).map_err(|problem| Fault::new(Code::InvalidParams, problem))?;
    Ok((tool.listed_name.clone(), tool.listing.raw("outputSchema").is_some()))
}

fn check_arguments(tool: &ChildTool, arguments: &RawValue) -> Result<(), String> {
    let given: Value = serde_json::from_str(arguments.get())
        .map_err(|error| format!("The arguments are not valid: {error}"))?;
    let names = given.as_object().ok_or("A tool takes one object of named arguments.")?.keys();
    let schema: Value = tool.listing.get("inputSchema").unwrap_or_default();
    let known: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    let faults: Vec<_> = tool
        .validator()
        .into_iter()
        .flat_map(|validator| validator.iter_errors(&given))
        .take(5)
        .map(|error| {
            let place = error.instance_path().to_string();
            clip(
                &if place.is_empty() {
                    error.masked().to_string()
                } else {
                    format!("`{}`: {}", &place[1..], error.masked())
                },
                300,
            )
        })
        .collect();
    // Most schemas allow any further name without saying so, and most servers then ignore it.
    let takes_any = schema
        .get("additionalProperties")
        .map_or(schema.get("properties").is_none(), |others| *others != false)
        || schema.get("patternProperties").is_some();
    if let Some(name) = names.into_iter().find(|name| !takes_any && !known.contains(&name.as_str()))
    {
        let meant = closest(name, known.iter().copied().filter(|known| given.get(known).is_none()));
        let advice = meant.map_or_else(
            || format!("The parameters are {}.", known.join(", ")),
            |meant| format!("Did you mean `{meant}`?"),
        );
        return Err(format!("`{}` is not a parameter. {advice}", clip(name, 60)));
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(format!("{}. The parameters are {}.", faults.join("; "), known.join(", ")))
    }
}

pub(super) fn failure(fault: &Fault) -> Arc<Raw> {
    Arc::new(rpc::raw(&json!({"error": fault})))
}

pub(super) fn fault_in(outcome: &RawValue) -> Option<Fault> {
    outcome.get().starts_with("{\"error\"").then(|| Object::of(Some(outcome)).get("error"))?
}

/// What the script is given for a tool's reply.
fn outcome(
    reply: Result<Raw, Failure>,
    is_structured: bool,
    has_begun: bool,
) -> Result<Raw, Fault> {
    let result = Object::of(Some(&reply.map_err(|Failure(error)| {
        let error: Value = serde_json::from_str(error.get()).unwrap_or_default();
        let message = error["message"].as_str().unwrap_or_default();
        let code = match () {
            () if error["code"] == ErrorCode::INVALID_PARAMS.0 => Code::InvalidParams,
            () if error["data"]["outcome"] == "unknown" && has_begun => Code::OutcomeUnknown,
            () if error["data"]["outcome"] == "unknown" && message.contains("timed out") => {
                Code::Timeout
            }
            () if message.contains("servers login") => Code::AuthRequired,
            () => Code::UpstreamError,
        };
        Fault::new(code, clip(message, MAX_MESSAGE_CHARS))
    })?));
    let text = || {
        result
            .get::<Vec<Value>>("content")
            .iter()
            .flatten()
            .filter_map(|block| block["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n")
    };
    if result.get("isError") == Some(true) {
        // The TypeScript SDK gives that error as text.
        let is_misuse = Object::of(result.raw("structuredContent")).raw("field").is_some()
            || text().starts_with("MCP error -32602");
        return Err(Fault::new(
            if is_misuse { Code::InvalidParams } else { Code::UpstreamError },
            clip(&text(), MAX_MESSAGE_CHARS),
        ));
    }
    let structured = is_structured
        .then(|| {
            result.raw("structuredContent").map(RawValue::to_owned).or_else(|| rpc::parse(&text()))
        })
        .flatten();
    Ok(rpc::raw(&structured.map_or_else(
        || Object::default().with("text", &result),
        |json| Object::default().with("json", &json),
    )))
}

pub(super) async fn make(
    run: Arc<Run>,
    number: u64,
    path: &str,
    print: Print,
    arguments: Raw,
) -> Made {
    let (session, script) = (
        &run.session,
        Arc::new(ScriptCall {
            run: Arc::clone(&run),
            number,
            print: print.clone(),
            is_read: false.into(),
            refusal: Mutex::default(),
        }),
    );
    let has_begun = || run.journal.lock().call(number).is_some();
    let made = async {
        let (name, is_structured) = resolve(&session.setup(), path, &arguments).await?;
        let asker = Asker { client: Arc::clone(&session.client), inline: None };
        let context = Context {
            cancelled: session.ended.child_token(),
            asker,
            script: Some(Arc::clone(&script)),
        };
        let call = ToolCall {
            name,
            arguments: Some(arguments),
            token: None,
            indirect: true,
            rest: Object::default(),
        };
        outcome(
            pipeline::run(session, run.caller(), call, &context).await,
            is_structured,
            has_begun(),
        )
    };
    let (made, refusal) = (made.await, script.refusal.lock().take());
    run.reads_in_progress
        .fetch_sub(script.is_read.load(Ordering::Relaxed).into(), Ordering::Relaxed);
    let outcome = match refusal {
        Some(Refusal { awaited: Some(token), .. }) => return Made::Asked(token),
        Some(Refusal { rule, message, .. }) => failure(&Fault::new(
            match rule.split(' ').next() {
                Some("denial") => Code::ApprovalRejected,
                Some("halt") => Code::Suspended,
                _ => Code::Blocked,
            },
            message,
        )),
        None => made.map_or_else(|fault| failure(&fault), Arc::new),
    };
    let was_write = has_begun();
    run.journal.lock().add(Step::Outcome(number, print, outcome));
    if was_write {
        // If this fails, a restart finds the outcome unknown, which is safe.
        let _ = run.save(None).await;
    }
    Made::Finished
}
