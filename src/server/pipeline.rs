//! The one path of every tool call: resolve the tool, check its arguments, run it, record it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::arguments::{self, Checked};
use super::forward;
use super::registry::{self, Native};
use super::session::Session;
use crate::managers::projects::PERSONAL;
use crate::managers::tool::{Call, Effect, ToolError};
use crate::policy::redact::Redactor;
use crate::rpc::{self, Raw};
use crate::store::{EventKind, NewEvent};

#[derive(Deserialize)]
pub(super) struct ToolCall {
    pub name: String,
    pub arguments: Option<Raw>,
    #[serde(rename = "_meta")]
    pub meta: Option<Raw>,
}

/// A JSON-RPC error object: ours, or a child's as it sent it.
pub(super) struct Failure(pub Raw);

impl From<rpc::Error> for Failure {
    fn from(error: rpc::Error) -> Self {
        Self(rpc::raw(&error))
    }
}

/// The JSON array of tools. A name that is taken stays with the first to have it.
pub(super) async fn list(session: &Session) -> String {
    let children = session.children.all().await;
    let mut names: HashSet<_> = registry::TOOLS.iter().map(|tool| tool.name).collect();
    let proxied = children
        .iter()
        .flat_map(|running| &running.tools)
        .filter(|tool| names.insert(&tool.exposed_name));
    let native = registry::TOOLS.iter().map(Native::listing);
    rpc::raw(&native.chain(proxied.map(|tool| tool.listing.clone())).collect::<Vec<_>>())
        .get()
        .into()
}

/// The JSON object of the call's result.
pub(super) async fn call(
    session: &Session,
    call: ToolCall,
    cancelled: CancellationToken,
) -> Result<String, Failure> {
    if let Some(tool) = registry::find(&call.name) {
        return Ok(native(session, tool, call.arguments, cancelled)
            .await
            .unwrap_or_else(|error| tool_error(&error)));
    }
    let found = cancelled.run_until_cancelled(session.children.find(&call.name)).await;
    let name = arguments::quoted(&call.name);
    let error = match found {
        Some(Ok(Some((running, tool)))) => {
            return forward::call(session, &running, &tool, call, &cancelled).await;
        }
        Some(Ok(None)) => {
            let guess = arguments::nearest(&name, registry::TOOLS.iter().map(|tool| tool.name));
            let advice =
                guess.map_or("see tools/list".into(), |name| format!("did you mean `{name}`?"));
            rpc::Error::invalid_params(format!("unknown tool `{name}`; {advice}"), None)
        }
        Some(Err(unavailable)) => {
            rpc::Error::internal_error(format!("`{name}` was not called: {unavailable}"), None)
        }
        None => rpc::Error::internal_error(
            format!("`{name}` was not called: its server was still starting"),
            None,
        ),
    };
    if let Ok(place) = session.place(None, false).await {
        session.note_call(&place);
        let body = json!({"ok": false, "error": Redactor::default().text(&error.message)});
        let event = NewEvent::new(EventKind::Call, session.caller().actor(&place), &body);
        session.services.store.observe(move || NewEvent { tool: Some(name), ..event });
    }
    Err(error.into())
}

/// Finds where a native call is made, and notes that it is.
pub(super) async fn begin(
    session: &Session,
    tool: &'static str,
    cwd: Option<&str>,
    effect: Effect,
    cancelled: CancellationToken,
) -> Result<Call, ToolError> {
    let place = session.place(cwd, effect != Effect::Reads).await?;
    session.note_call(&place);
    let (services, caller) = (Arc::clone(&session.services), Arc::clone(session.caller()));
    Ok(Call { services, caller, place, tool, cancelled, recorded: false.into() })
}

async fn native(
    session: &Session,
    tool: &'static Native,
    given: Option<Raw>,
    cancelled: CancellationToken,
) -> Result<String, ToolError> {
    let started = Instant::now();
    let begin = |cwd, effect| begin(session, tool.name, cwd, effect, cancelled.clone());
    let checked = arguments::check(&tool.input_schema, given.as_deref());
    let (cwd, arguments) = match checked {
        Ok(Checked { arguments, cwd }) => (cwd, Ok(arguments)),
        Err(error) => (None, Err(error)),
    };
    let (call, outcome) = match (begin(cwd.as_deref(), tool.effect).await, arguments) {
        (Ok(call), Ok(arguments)) => {
            let outcome = (tool.run)(&call, &arguments).await;
            (call, outcome)
        }
        (Ok(call), Err(error)) => (call, Err(error)),
        // It is still recorded, where the session is.
        (Err(error), _) => (begin(None, Effect::Reads).await?, Err(error)),
    };
    if !call.recorded.load(Ordering::Relaxed) {
        record(&call, tool, given, outcome.as_ref().err(), started);
    }
    let output = outcome?;
    if !call.place.is_personal {
        return Ok(tool_result(output.get(), &output, false));
    }
    let note = format!(
        "No project directory is known, so this used the project '{PERSONAL}'. Pass cwd to name one."
    );
    let fields = output.get().strip_suffix('}').unwrap_or_default();
    let output = RawValue::from_string(format!(r#"{fields},"projectNote":{}}}"#, rpc::raw(&note)));
    output.map(|output| tool_result(output.get(), &output, false)).map_err(|_| ToolError::Internal)
}

fn record(
    call: &Call,
    tool: &Native,
    arguments: Option<Raw>,
    error: Option<&ToolError>,
    started: Instant,
) {
    let mut body = json!({"ok": error.is_none(), "ms": started.elapsed().as_millis()});
    let error = error.map(|error| match error {
        ToolError::Argument { .. } if tool.private => "wrong arguments".into(),
        error => error.to_string(),
    });
    let (event, arguments) =
        (call.event(EventKind::Call, &Value::Null), arguments.filter(|_| !tool.private));
    call.services.store.observe(move || {
        let redactor = Redactor::default();
        if let Some(arguments) = arguments {
            body["arguments"] =
                redactor.value(&serde_json::from_str(arguments.get()).unwrap_or_default());
        }
        if let Some(error) = error {
            body["error"] = redactor.text(&error).into();
        }
        NewEvent { body: body.to_string(), ..event }
    });
}

/// Some hosts show the model only the text, and others only the structured form.
fn tool_result(text: &str, structured: &(impl Serialize + ?Sized), is_error: bool) -> String {
    let (text, structured) = (rpc::raw(text), rpc::raw(structured));
    let is_error = if is_error { r#","isError":true"# } else { "" };
    format!(
        r#"{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{structured}{is_error}}}"#
    )
}

pub(super) fn tool_error(error: &ToolError) -> String {
    let mut structured = match error {
        ToolError::Refused { details, .. } => details.clone(),
        ToolError::Argument { field, .. } => json!({"field": field}),
        _ => json!({}),
    };
    structured["error"] = error.to_string().into();
    tool_result(&error.to_string(), &structured, true)
}
