//! The halt: a person's switch that leaves agents only reading.

use std::{fs, io};

use serde_json::json;

use super::Caller;
use crate::config::Home;
use crate::policy::redact::Redactor;
use crate::store::{Actor, EventKind, Halt, NewEvent, Store, StoreError, Tx};

/// Halts, with a reason if one is given, or with `None` resumes. Returns whether that changed anything.
pub fn set_halt(
    tx: &mut Tx,
    by: &Actor,
    caller: &str,
    halt: Option<Option<String>>,
) -> Result<bool, StoreError> {
    if tx.own_halt(by.scope.tenant, caller)?.is_some() == halt.is_some() {
        return Ok(false);
    }
    let halt = halt.map(|reason| Halt { since: tx.now(), reason });
    tx.set_halt(by.scope.tenant, caller, halt.as_ref())?;
    let reason = halt
        .as_ref()
        .and_then(|halt| halt.reason.as_deref())
        .map(|reason| Redactor::default().text(reason));
    let kind = if halt.is_some() { EventKind::Halt } else { EventKind::Resume };
    tx.append(NewEvent::new(
        kind,
        by.clone(),
        &json!({"reason": reason, "caller": Some(caller).filter(|name| !name.is_empty())}),
    ))
    .map(|_| true)
}

/// The halt that binds a caller: its tenant's, its token's, or its agent's.
pub fn halt_of(store: &Store, caller: &Caller) -> Result<Option<Halt>, StoreError> {
    if !store.may_restrict() {
        return Ok(None);
    }
    store.read(|view| {
        let names = caller
            .principal
            .iter()
            .map(|principal| principal.name.as_str())
            .chain(caller.agent.split('/').next());
        names
            .map(|name| view.own_halt(caller.tenant, name))
            .chain([view.halt(caller.tenant)])
            .find_map(Result::transpose)
            .transpose()
    })
}

pub fn halt_notice(halt: &Halt) -> String {
    let reason = halt.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
    format!(
        "A person halted all work at {}{reason}. Stop and wait; only they can resume it.",
        halt.since
    )
}

/// Puts the halt, or its end, where hooks see it with no server.
pub fn publish_halt(home: &Home, halt: Option<&Halt>) -> io::Result<()> {
    match halt {
        Some(halt) => fs::write(home.halt(), halt_notice(halt)),
        None if home.halt().exists() => fs::remove_file(home.halt()),
        None => Ok(()),
    }
}
