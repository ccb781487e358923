//! Forwarding a call to a child as raw JSON, and recording it.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::pipeline::{Failure, ToolCall, tool_error};
use super::session::Session;
use crate::managers::projects::Place;
use crate::managers::tool::ToolError;
use crate::managers::{Caller, paths};
use crate::policy::redact::Redactor;
use crate::proxy::{ChildError, ChildTool, Running};
use crate::rpc::{self, Raw};
use crate::store::{EventKind, NewEvent, StoreError};

const MAX_RECORDED_PATHS: usize = 200;
const MAX_PATH_BYTES: usize = 4096;
/// `_meta` keys that describe the client's lifecycle with us, not ours with the child.
const LIFECYCLE_META: [&str; 3] = [
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
];

pub(super) async fn call(
    session: &Session,
    running: &Running,
    tool: &ChildTool,
    call: ToolCall,
    cancelled: &CancellationToken,
) -> Result<String, Failure> {
    let place = match session.place(None, !tool.read_only).await {
        Ok(place) => place,
        Err(error) => return Ok(tool_error(&error)),
    };
    session.note_call(&place);
    let params = params_for_child(tool, &call);
    let record = Record {
        caller: Arc::clone(session.caller()),
        place,
        tool: call.name,
        arguments: call.arguments,
        redactor: running.child.redactor(),
    };
    let store = &session.services.store;
    // A call that may change something is on disk before the child sees it.
    let announced = match (!tool.read_only).then(|| record.event(Map::new())) {
        Some(event) => {
            let appended = store
                .write(move |tx| Ok::<_, StoreError>((tx.append(event.clone())?, event.clone())));
            match appended.await {
                Ok(announced) => Some(announced),
                Err(error) => return Ok(tool_error(&not_recorded(&error))),
            }
        }
        None => None,
    };

    let started = Instant::now();
    let reply = running.child.request("tools/call", &params, cancelled).await.and_then(|result| {
        let is_object = result.get().starts_with('{');
        if is_object {
            Ok(result)
        } else {
            Err(ChildError::Unusable("its result is not an object".into()))
        }
    });
    let mut outcome = outcome(&reply, &record.redactor);
    outcome.insert("ms".into(), json!(started.elapsed().as_millis()));
    store.observe(move || match announced {
        Some((seq, event)) => NewEvent {
            kind: EventKind::CallResult,
            subjects: vec![seq],
            body: Value::from(outcome).to_string(),
            ..event
        },
        None => record.event(outcome),
    });
    match reply {
        Ok(result) => Ok(Box::<str>::from(result).into()),
        Err(ChildError::Answered(error)) => Err(Failure(error)),
        Err(error) => {
            let message = format!(
                "the outcome of the call to the server '{}' is unknown: {error}",
                running.name
            );
            Err(rpc::Error::internal_error(message, None).into())
        }
    }
}

fn not_recorded(error: &StoreError) -> ToolError {
    let message = format!("The call was not made, because it could not be recorded: {error}");
    ToolError::Refused { message, details: json!({}) }
}

fn params_for_child(tool: &ChildTool, call: &ToolCall) -> Raw {
    #[derive(Serialize)]
    struct Params<'a> {
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        arguments: Option<&'a RawValue>,
        #[serde(rename = "_meta", skip_serializing_if = "IndexMap::is_empty")]
        meta: IndexMap<String, &'a RawValue>,
    }
    let meta = call.meta.as_ref().and_then(|meta| serde_json::from_str(meta.get()).ok());
    let mut meta: IndexMap<String, _> = meta.unwrap_or_default();
    meta.retain(|key, _| !LIFECYCLE_META.contains(&key.as_str()));
    rpc::raw(&Params { name: &tool.name, arguments: call.arguments.as_deref(), meta })
}

/// What is recorded of a reply: its size, and its text only if it is an error.
fn outcome(reply: &Result<Raw, ChildError>, redactor: &Redactor) -> Map<String, Value> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Verdict {
        is_error: bool,
    }
    let error = match reply {
        Ok(result)
            if serde_json::from_str::<Verdict>(result.get())
                .is_ok_and(|verdict| verdict.is_error) =>
        {
            let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
            Some(result["content"][0]["text"].as_str().unwrap_or_default().to_owned())
        }
        Ok(_) => None,
        Err(error) => Some(error.to_string()),
    };
    let mut outcome = Map::from_iter([("ok".into(), error.is_none().into())]);
    outcome.extend(error.map(|error| ("error".into(), redactor.text(&error).into())));
    outcome.extend(
        reply.as_ref().ok().map(|result| ("resultBytes".into(), result.get().len().into())),
    );
    outcome
}

struct Record {
    caller: Arc<Caller>,
    place: Arc<Place>,
    tool: String,
    arguments: Option<Raw>,
    redactor: Arc<Redactor>,
}

impl Record {
    fn event(&self, mut body: Map<String, Value>) -> NewEvent {
        let arguments = serde_json::from_str(self.arguments.as_ref().map_or("{}", |raw| raw.get()));
        let arguments: Value =
            arguments.unwrap_or_else(|error| format!("[not recorded: {error}]").into());
        body.insert("arguments".into(), self.redactor.value(&arguments));
        let event = NewEvent::new(EventKind::Call, self.caller.actor(&self.place), &body.into());
        NewEvent { tool: Some(self.tool.clone()), paths: self.paths(&arguments), ..event }
    }

    /// The files that a call names, going by the names of its arguments.
    fn paths(&self, arguments: &Value) -> Vec<String> {
        let named =
            arguments.as_object().into_iter().flatten().filter(|(name, _)| names_a_path(name));
        let values = named.flat_map(|(_, value)| {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
        });
        let is_path = |text: &&str| {
            let is_url = text.contains("://") && !text.starts_with("file:");
            !text.is_empty()
                && text.len() <= MAX_PATH_BYTES
                && !text.contains(['\n', '\0'])
                && !is_url
        };
        let shown =
            values.filter_map(Value::as_str).filter(is_path).take(MAX_RECORDED_PATHS).map(|text| {
                let real = paths::resolve(text, &self.place.dir, self.caller.user_home.as_deref());
                self.redactor.text(&paths::shown(&real, &self.place.root))
            });
        shown.collect()
    }
}

fn names_a_path(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let name = name.strip_suffix('s').unwrap_or(&name);
    matches!(name, "source" | "destination" | "file" | "uri")
        || ["path", "filename", "directory", "dir"].iter().any(|ending| name.ends_with(ending))
}
