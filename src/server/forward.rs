//! Forwarding a call to a child as raw JSON, and recording it.

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::gate::{Gate, Refusal};
use super::pipeline::{Context, Failure, ToolCall, text_error};
use super::session::Session;
use super::setup::Setup;
use crate::index::json::fingerprint;
use crate::managers::projects::Place;
use crate::managers::{Caller, operations};
use crate::policy::paths;
use crate::policy::redact::Redactor;
use crate::policy::shell::Access;
use crate::proxy::{ChildError, ChildTool, Reply, Slot};
use crate::rpc::{self, Object, Raw};
use crate::store::{EventKind, NewEvent, StoreError};

const PLUGIN_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
const MAX_RECORDED_PATHS: usize = 200;

pub(super) async fn call(
    session: &Session,
    setup: &Setup,
    (caller, place): (Arc<Caller>, Arc<Place>),
    (slot, tool): (&Arc<Slot>, &ChildTool),
    call: ToolCall,
    context: &Context,
    is_ok: &mut bool,
) -> Result<Raw, Failure> {
    let mut arguments = call.arguments.map(|arguments| tool.decode_arguments(arguments));
    let origin = Some((slot.name(), tool.name.as_str()));
    let gate = Gate {
        session,
        caller: &caller,
        setup,
        place: &place,
        tool: tool.subject(call.indirect),
        origin,
        finding: None,
        delegates: false,
        redactor: Some(&slot.redactor),
    };
    let operation = operations::open(&session.server.services, &caller).unwrap_or_default();
    if setup.settings.enforces && operation.is_none() {
        let message = operations::refusal(&tool.listed_name).to_string();
        gate.log(&Refusal::new(operations::NOT_OPEN, message.clone()), arguments.as_deref());
        return Ok(text_error(&message));
    }
    let rule = match gate.admit(&mut arguments, call.token, context).await {
        Ok(rule) => rule,
        Err(refusal) => return Ok(text_error(&refusal.message)),
    };
    let mut params = call.rest.with("name", &tool.name);
    params.0.extend(arguments.clone().map(|arguments| ("arguments".into(), arguments)));
    let record =
        Record::new(Arc::clone(&caller), place, slot, tool.listed_name.clone(), arguments, rule);
    let record = Record { operation, read_only: Some(tool.read_only), ..record };

    let store = &session.server.services.store;
    // A call that may change something is on disk before the child sees it.
    let announced = match (!tool.read_only).then(|| record.event(Map::new())) {
        Some(event) => match store
            .write(move |tx| Ok::<_, StoreError>((tx.append(event.clone())?, event.clone())))
            .await
        {
            Ok(announced) => Some(announced),
            Err(error) => {
                return Ok(text_error(&format!(
                    "The call was not made, because it could not be recorded: {error}"
                )));
            }
        },
        None => None,
    };
    let (reply, outcome) = request(setup, slot, "tools/call", &params, Some(tool), context).await;
    let (failed, mut failures) = (outcome["ok"] == false, session.failures.lock());
    *is_ok = !failed;
    if failed || !failures.is_empty() {
        failures.note(
            fingerprint(&tool.listed_name, record.arguments.as_deref()),
            failed,
            Instant::now(),
        );
    }
    match announced {
        Some((seq, call)) => {
            let result = NewEvent {
                kind: EventKind::CallResult,
                subjects: vec![seq],
                body: Value::from(outcome).to_string(),
                ..call
            };
            let changes: Vec<_> =
                [(EventKind::FileWrite, Access::Write), (EventKind::FileDelete, Access::Delete)]
                    .into_iter()
                    .filter(|_| !failed)
                    .map(|(kind, wanted)| {
                        let paths = record
                            .files()
                            .into_iter()
                            .filter(|(_, access)| *access == wanted)
                            .map(|(path, _)| path)
                            .collect();
                        NewEvent { kind, paths, body: "{}".into(), ..result.clone() }
                    })
                    .collect();
            for event in [result]
                .into_iter()
                .chain(changes.into_iter().filter(|change| !change.paths.is_empty()))
            {
                store.observe(|| event);
            }
        }
        None => store.observe(move || record.event(outcome)),
    }
    if params.raw("task").is_some() {
        reply.iter().for_each(|created| session.routes.note_task(created, slot));
    }
    reply.map_err(|error| failure(slot, error))
}

/// Sends a request within the client's time limit. Returns its reply, and what is recorded of that.
pub(super) async fn request(
    setup: &Setup,
    slot: &Arc<Slot>,
    method: &str,
    params: &Object,
    tool: Option<&ChildTool>,
    context: &Context,
) -> (Reply, Map<String, Value>) {
    let started = Instant::now();
    let asking =
        context.cancelled.run_until_cancelled(slot.request(method, params, &context.asker, tool));
    let reply = match setup.settings.request_timeout.or(slot.is_plugin().then_some(PLUGIN_PATIENCE))
    {
        Some(limit) => tokio::time::timeout(limit, asking).await.unwrap_or_else(|_| {
            // Its one thread may be stuck for good.
            slot.is_plugin().then(|| slot.restart());
            Some(Err(ChildError::Unknown(format!("it timed out after {limit:?}"))))
        }),
        None => asking.await,
    };
    let reply = reply.unwrap_or_else(|| Err(ChildError::Unknown("the call was cancelled".into())));
    let mut outcome = outcome(&reply, &slot.redactor);
    outcome.insert("ms".into(), json!(started.elapsed().as_millis()));
    (reply, outcome)
}

pub(super) fn failure(slot: &Slot, error: ChildError) -> Failure {
    let data = matches!(error, ChildError::Unknown(_)).then(|| json!({"outcome": "unknown"}));
    let message = match error {
        ChildError::Answered(error) => return Failure(error),
        ChildError::Unreachable(cause) => {
            format!("the request did not reach the server '{}': {cause}", slot.name())
        }
        ChildError::Unknown(cause) => format!(
            "the outcome of the request to the server '{}' is unknown: {cause}",
            slot.name()
        ),
    };
    rpc::Error::internal_error(message, data).into()
}

/// What is recorded of a reply: its size, and its text only if it is an error.
fn outcome(reply: &Reply, redactor: &Redactor) -> Map<String, Value> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Verdict {
        is_error: bool,
    }
    let is_error = |result: &str| {
        result.contains("isError")
            && serde_json::from_str(result).is_ok_and(|verdict: Verdict| verdict.is_error)
    };
    let error = match reply {
        Ok(result) if is_error(result.get()) => {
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

/// All that the event of a request to a child is made from.
pub(super) struct Record {
    caller: Arc<Caller>,
    place: Arc<Place>,
    tool: String,
    arguments: Option<Raw>,
    rule: String,
    redactor: Arc<Redactor>,
    operation: Option<String>,
    is_plugin: bool,
    /// For a tool.
    read_only: Option<bool>,
}

impl Record {
    pub fn new(
        caller: Arc<Caller>,
        place: Arc<Place>,
        slot: &Slot,
        tool: String,
        arguments: Option<Raw>,
        rule: String,
    ) -> Self {
        Self {
            caller,
            place,
            tool,
            arguments,
            rule,
            redactor: Arc::clone(&slot.redactor),
            operation: None,
            is_plugin: slot.is_plugin(),
            read_only: None,
        }
    }

    pub fn event(&self, mut body: Map<String, Value>) -> NewEvent {
        body.insert(
            "arguments".into(),
            self.redactor.json(self.arguments.as_ref().map_or("{}", |raw| raw.get())),
        );
        body.insert("rule".into(), self.rule.as_str().into());
        body.extend(self.operation.as_deref().map(|id| ("operation".into(), id.into())));
        body.extend(self.read_only.map(|read_only| ("readOnly".into(), read_only.into())));
        body.extend(self.is_plugin.then(|| ("source".into(), "plugin".into())));
        let files = self.files();
        let changes = files.iter().filter(|(_, access)| *access != Access::Read).count();
        body.extend((changes > 0).then(|| ("changes".into(), changes.into())));
        let event = NewEvent::new(EventKind::Call, self.caller.actor(&self.place), &body.into());
        NewEvent {
            tool: Some(self.tool.clone()),
            paths: files.into_iter().map(|(path, _)| path).collect(),
            ..event
        }
    }

    fn files(&self) -> Vec<(String, Access)> {
        let tool = (self.read_only == Some(false)).then_some(self.tool.as_str());
        files_named(tool, self.arguments.as_deref(), &self.place, &self.caller, &self.redactor)
    }
}

/// The files that a call names, those that it would change first. `tool` is `None` if it only reads.
pub(super) fn files_named(
    tool: Option<&str>,
    arguments: Option<&RawValue>,
    place: &Place,
    caller: &Caller,
    redactor: &Redactor,
) -> Vec<(String, Access)> {
    let named = paths::in_arguments(tool.unwrap_or("read"), arguments.map_or("{}", RawValue::get));
    let shown = named.take(MAX_RECORDED_PATHS).map(|(text, access)| {
        let path = paths::resolve(&text, &place.dir, caller.user_home.as_deref());
        // A folder is more often where a tool works than what it changes.
        let access =
            access.or((!path.is_dir()).then_some(Access::Write)).filter(|_| tool.is_some());
        (redactor.text(&paths::shown(&path, &place.root)), access.unwrap_or(Access::Read))
    });
    let mut files: Vec<_> = shown.collect();
    files.sort_by_key(|(_, access)| *access == Access::Read);
    files
}
