//! What `evokore proxy` has the server record. Payloads stay in the proxy; only fingerprints arrive.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NOT_OPEN, refusal};
use crate::managers::halt::halt_notice;
use crate::managers::tool::Call;
use crate::policy::redact::Redactor;
use crate::store::{EventKind, NewEvent, Seq, StoreError};

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// The start or the end of the proxy, or a time in which it could not record.
    Note {
        kind: EventKind,
        body: Value,
    },
    Begin {
        tool: String,
        body: Value,
        enforces: bool,
    },
    Finish {
        tool: String,
        begun: Seq,
        body: Value,
    },
}

/// For `Begin`: the call's event, or the refusal to give the agent.
pub async fn record(call: &Call, step: Step) -> Result<Result<Seq, Value>, StoreError> {
    let (store, redactor) = (&call.services.store, Redactor::default());
    let event = |kind, tool: Option<&str>, body: &Value| NewEvent {
        tool: tool.map(|tool| redactor.text(tool)),
        ..call.event(kind, &redactor.value(body))
    };
    match step {
        Step::Note { kind, body } => {
            let event = event(kind, None, &body);
            store.write(move |tx| tx.append(event.clone()).map(Ok)).await
        }
        Step::Finish { tool, begun, body } => {
            let event = NewEvent {
                subjects: vec![begun],
                ..event(EventKind::CallResult, Some(&tool), &body)
            };
            store.observe(|| event);
            Ok(Ok(begun))
        }
        Step::Begin { tool, body, enforces } => {
            let (event, mut body) =
                (event(EventKind::Call, Some(&tool), &Value::Null), redactor.value(&body));
            let begun = store.write(move |tx| {
                let tenant = event.actor.scope.tenant;
                let open = tx.operation(tenant, &event.actor.session)?.filter(|last| last.is_open);
                let refused = match tx.halt(tenant)? {
                    Some(halt) => Some((
                        "halt",
                        json!({"error": "halted", "tool": tool, "instruction": halt_notice(&halt)}),
                    )),
                    None => (enforces && open.is_none()).then(|| (NOT_OPEN, refusal(&tool))),
                };
                if let Some((rule, refusal)) = refused {
                    tx.append(NewEvent {
                        kind: EventKind::CallRefuse,
                        body: json!({"rule": rule}).to_string(),
                        ..event.clone()
                    })?;
                    return Ok(Err(refusal));
                }
                body["operation"] = open.map(|open| open.id).into();
                tx.append(NewEvent { body: body.to_string(), ..event.clone() }).map(Ok)
            });
            begun.await
        }
    }
}
