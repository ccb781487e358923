//! The one path of every tool call: resolve the tool, check its arguments, pass the gate, run it,
//! record it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::arguments::{self, Checked};
use super::forward;
use super::gate::Gate;
use super::registry::{self, Form, Native, Run};
use super::scripts::ScriptCall;
use super::session::Session;
use super::setup::Setup;
use crate::config::nearest;
use crate::managers::Caller;
use crate::managers::approvals::TOKEN_ARGUMENT;
use crate::managers::projects::{PERSONAL, Place};
use crate::managers::tool::{Asks, Call, Effect, Prepared, ToolError};
use crate::policy::permissions::{DEFAULT_RULE, Level};
use crate::policy::redact::Redactor;
use crate::proxy::{Asker, ChildStatus};
use crate::rpc::{self, Object, Raw};
use crate::store::{EventKind, NewEvent};

/// What a request has besides its params.
pub(super) struct Context {
    pub cancelled: CancellationToken,
    pub asker: Asker,
    pub script: Option<Arc<ScriptCall>>,
}

pub(super) struct ToolCall {
    pub name: String,
    pub arguments: Option<Raw>,
    pub token: Option<String>,
    /// Whether it came through `call_tool`.
    pub indirect: bool,
    /// The request's other params, which go to a child as they are.
    pub rest: Object,
}

/// A JSON-RPC error object: ours, or a child's as it sent it.
pub(super) struct Failure(pub Raw);

impl From<rpc::Error> for Failure {
    fn from(error: rpc::Error) -> Self {
        Self(rpc::raw(&error))
    }
}

impl ToolCall {
    fn new(mut params: Object) -> Result<Self, rpc::Error> {
        let name = params
            .get("name")
            .ok_or_else(|| rpc::Error::invalid_params("`name` must be the name of a tool", None))?;
        let mut arguments = params.take("arguments").filter(|arguments| arguments.get() != "null");
        let mut token = None;
        if let Some(given) = arguments.as_mut().filter(|given| given.get().contains(TOKEN_ARGUMENT))
        {
            let mut fields = Object::of(Some(given));
            token = fields.get(TOKEN_ARGUMENT);
            if fields.take(TOKEN_ARGUMENT).is_some() {
                *given = rpc::raw(&fields);
            }
        }
        Ok(Self { name, arguments, token, indirect: false, rest: params })
    }
}

pub(super) async fn call(
    session: &Arc<Session>,
    params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let call = ToolCall::new(params)?;
    run(session, super::hook::caller_of(session, &call), call, context).await
}

pub(super) async fn run(
    session: &Arc<Session>,
    caller: Arc<Caller>,
    mut call: ToolCall,
    context: &Context,
) -> Result<Raw, Failure> {
    let (started, tenant) = (Instant::now(), caller.tenant);
    let count = |tool: Option<&str>, is_ok| {
        session.server.services.telemetry.count_call(tenant, tool, is_ok, started.elapsed())
    };
    let setup = session.setup();
    while let Some(tool) = registry::find(&call.name) {
        let outcome = Box::pin(native(session, &caller, &setup, tool, &mut call, context)).await;
        if let Some(outcome) = outcome.transpose() {
            count(Some(tool.name), outcome.is_ok());
            return Ok(outcome.unwrap_or_else(|error| tool_error(&error)));
        }
    }
    let place = match session.place(&caller, None, false).await {
        Ok(place) => place,
        Err(error) => {
            count(None, false);
            return Ok(text_error(&error.to_string()));
        }
    };
    session.note_call(&place);
    let (mut cause, mut broken) = (setup.config_error.clone(), Vec::new());
    for slot in setup.children.owners(&call.name) {
        // An early call waits for its child, and is judged by what the child says now.
        match context.cancelled.run_until_cancelled(slot.running()).await {
            Some(Ok(_)) if slot.is_running() => {}
            Some(Ok(_)) => cause = Some(format!("the server '{}' has just stopped", slot.name())),
            Some(Err(_)) if slot.is_plugin() && slot.catalogue().is_none() => {
                broken.push(slot.status())
            }
            Some(Err(error)) => {
                cause = Some(format!("the server '{}' is not available: {error}", slot.name()))
            }
            None => cause = Some("its server was still starting".into()),
        }
        let tool = slot
            .catalogue()
            .filter(|_| slot.is_running())
            .and_then(|catalogue| catalogue.tool(&call.name).cloned());
        if let Some(tool) = tool {
            let (by, mut is_ok) = ((caller, place), false);
            let reply =
                forward::call(session, &setup, by, (slot, &tool), call, context, &mut is_ok).await;
            count(Some(&tool.listed_name), is_ok);
            return reply;
        }
    }
    count(None, false);
    let mut error = not_found(session, &setup, &place, &call.name, cause);
    for ChildStatus { id, error: fault, .. } in broken {
        *error.message.to_mut() +=
            &format!(" ({id} has not loaded: {})", fault.unwrap_or_default());
    }
    if call.indirect { Ok(text_error(&error.message)) } else { Err(error.into()) }
}

fn not_found(
    session: &Session,
    setup: &Arc<Setup>,
    place: &Place,
    name: &str,
    cause: Option<String>,
) -> rpc::Error {
    let name = arguments::quoted(name);
    let error = match cause {
        Some(cause) => {
            rpc::Error::internal_error(format!("`{name}` was not called: {cause}"), None)
        }
        None => {
            let inventory = super::toolbox::inventory(session, setup);
            let guess = nearest(&name, inventory.tools.iter().map(|tool| tool.name.as_str()));
            let advice = guess.map_or("discover_tools finds tools".into(), |name| {
                format!("did you mean `{name}`?")
            });
            rpc::Error::invalid_params(format!("unknown tool `{name}`; {advice}"), None)
        }
    };
    let body = json!({"ok": false, "error": Redactor::default().text(&error.message)});
    let event = NewEvent::new(EventKind::Call, session.caller().actor(place), &body);
    session.server.services.store.observe(move || NewEvent { tool: Some(name), ..event });
    error
}

/// Finds where a native call is made, and notes that it is.
pub(super) async fn begin(
    session: &Arc<Session>,
    caller: Arc<Caller>,
    tool: &'static str,
    cwd: Option<&str>,
    effect: Effect,
) -> Result<Call, ToolError> {
    let named =
        caller.site.as_ref().zip(cwd).map(|(site, cwd)| site.named_by(cwd)).transpose()?.flatten();
    let (caller, cwd) = match named {
        Some(site) => (Arc::new(Caller { site: Some(site), ..Caller::clone(&caller) }), None),
        None => (caller, cwd),
    };
    let place = session.place(&caller, cwd, effect != Effect::Reads).await?;
    session.note_call(&place);
    Ok(call_in(session, caller, tool, place))
}

pub(super) fn call_in(
    session: &Arc<Session>,
    caller: Arc<Caller>,
    tool: &'static str,
    place: Arc<Place>,
) -> Call {
    let services = Arc::clone(&session.server.services);
    let (toolbox, cancelled) = (Arc::clone(session), session.winding_down.child_token());
    Call { services, caller, toolbox, place, tool, cancelled, recorded: false.into() }
}

/// The result; or `None` for `call_tool`, which has made `request` the call that it holds.
async fn native(
    session: &Arc<Session>,
    caller: &Arc<Caller>,
    setup: &Setup,
    tool: &'static Native,
    request: &mut ToolCall,
    context: &Context,
) -> Result<Option<Raw>, ToolError> {
    let started = Instant::now();
    let prepared = async {
        let Checked { arguments, cwd } = match tool.checks_itself {
            true => Checked {
                arguments: request.arguments.clone().unwrap_or_else(|| rpc::raw(&json!({}))),
                cwd: None,
            },
            false => arguments::check(&tool.input_schema, request.arguments.as_deref())?,
        };
        // Checking a call that policy refuses would tell of the server's files.
        let is_open = tool.prepare.is_none() && !tool.uses_host
            || setup.permissions().is_ok_and(|rules| {
                rules.decide(tool.subject(), &setup.settings).level != Level::Deny
            });
        let on_host = (tool.uses_host && is_open && caller.site.is_some() && cwd.is_some())
            .then(|| Arc::new(Caller { site: None, dir: None, ..Caller::clone(caller) }));
        let call = begin(
            session,
            on_host.unwrap_or_else(|| Arc::clone(caller)),
            tool.name,
            cwd.as_deref().filter(|_| is_open),
            tool.effect,
        )
        .await?;
        let prepared = match tool.prepare.filter(|_| is_open) {
            Some(prepare) => prepare(&call, &arguments).await?,
            None => None,
        };
        Ok((call, arguments, prepared))
    };
    let (call, mut checked, prepared) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            record(
                &begin(session, Arc::clone(caller), tool.name, None, Effect::Reads).await?,
                tool,
                request.arguments.take(),
                Err(&error),
                started,
            );
            return Err(error);
        }
    };
    let (redactor, mut subject) = (Redactor::default(), tool.subject());
    let finding = prepared.and_then(|Prepared { arguments, finding }| {
        (request.arguments, checked) = (Some(arguments.clone()), arguments);
        finding
    });
    if let Asks::With(argument) = tool.asks {
        subject.asks = Object::of(Some(&checked)).raw(argument).is_some();
    }
    let gate = Gate {
        session,
        caller,
        setup,
        place: &call.place,
        tool: subject,
        origin: None,
        delegates: tool.delegates,
        finding,
        redactor: (!tool.private).then_some(&redactor),
    };
    let rule = match gate.admit(&mut request.arguments, request.token.clone(), context).await {
        Ok(rule) => rule,
        Err(refusal) => {
            return Err(ToolError::Refused {
                message: refusal.message,
                details: json!({"rule": refusal.rule}),
            });
        }
    };
    let Some(run) = tool.run else {
        *request = unwrap_call(request, &checked)?;
        return Ok(None);
    };
    let outcome = run_until_done(run, &call, &checked, &context.cancelled).await;
    // A change is its own record, which names no rule.
    if !call.recorded.load(Ordering::Relaxed) || rule != DEFAULT_RULE {
        record(
            &call,
            tool,
            request.arguments.take(),
            outcome.as_ref().map(|_| rule.as_str()),
            started,
        );
    }
    let (mut output, form) = outcome?;
    if form == Form::Prose {
        return Ok(Some(output));
    } else if call.place.is_personal && tool.in_project {
        let how = if caller.site.as_ref().is_some_and(|site| site.root.is_none()) {
            "Pass its name or git remote as cwd"
        } else {
            "Pass cwd to name one"
        };
        let note =
            format!("No project directory is known, so this used the project '{PERSONAL}'. {how}.");
        output = rpc::raw(&Object::of(Some(&output)).with("projectNote", &note));
    }
    Ok(Some(tool_result(output.get(), Some(&output), false)))
}

/// A native call is told of a cancellation and never dropped, so that it can leave things in order.
async fn run_until_done(
    run: Run,
    call: &Call,
    arguments: &Raw,
    cancelled: &CancellationToken,
) -> Result<(Raw, Form), ToolError> {
    let mut running = run(call, arguments);
    if let Some(outcome) = cancelled.run_until_cancelled(&mut running).await {
        return outcome;
    }
    call.cancelled.cancel();
    running.await
}

fn unwrap_call(outer: &mut ToolCall, checked: &Raw) -> Result<ToolCall, ToolError> {
    if outer.indirect {
        return Err(ToolError::argument("name", "must be another tool than call_tool"));
    }
    let mut params = std::mem::take(&mut outer.rest);
    params.0.extend(Object::of(Some(checked)).0);
    let inner = ToolCall::new(params).map_err(|_| ToolError::Internal)?;
    Ok(ToolCall { indirect: true, token: inner.token.or(outer.token.take()), ..inner })
}

/// `outcome` has the rule that allowed the call.
fn record(
    call: &Call,
    tool: &Native,
    arguments: Option<Raw>,
    outcome: Result<&str, &ToolError>,
    started: Instant,
) {
    let mut body =
        json!({"ok": outcome.is_ok(), "rule": outcome.ok(), "ms": started.elapsed().as_millis()});
    let error = outcome.err().map(|error| match error {
        ToolError::Argument { .. } if tool.private => "wrong arguments".into(),
        error => error.to_string(),
    });
    let (event, arguments) =
        (call.event(EventKind::Call, &Value::Null), arguments.filter(|_| !tool.private));
    call.services.store.observe(move || {
        let redactor = Redactor::default();
        if let Some(arguments) = arguments {
            body["arguments"] = redactor.json(arguments.get());
        }
        if let Some(error) = error {
            body["error"] = redactor.text(&error).into();
        }
        NewEvent { body: body.to_string(), ..event }
    });
}

/// Some hosts show the model only the text, and others only the structured form.
fn tool_result(text: &str, structured: Option<&Raw>, is_error: bool) -> Raw {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply<'a> {
        content: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        structured_content: Option<&'a Raw>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    }
    rpc::raw(&Reply {
        content: json!([{"type": "text", "text": text}]),
        structured_content: structured,
        is_error,
    })
}

/// For a child's tool, whose `outputSchema` a client would hold any structured form against.
pub(super) fn text_error(message: &str) -> Raw {
    tool_result(message, None, true)
}

fn tool_error(error: &ToolError) -> Raw {
    let mut structured = match error {
        ToolError::Refused { details, .. } => details.clone(),
        ToolError::Argument { field, .. } => json!({"field": field}),
        _ => json!({}),
    };
    structured["error"] =
        structured.get("error").cloned().unwrap_or_else(|| error.to_string().into());
    tool_result(&error.to_string(), Some(&rpc::raw(&structured)), true)
}
