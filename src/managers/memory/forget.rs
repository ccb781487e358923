//! Removing entries: `memory_forget`, and expiry.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Reach;
use crate::managers::Services;
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::store::{
    Actor, EventKind, NewEvent, Note, NoteId, NoteName, Scope, StoreError, Time, Tx, View,
};

const PURGE_BATCH: usize = 500;
/// Timers stand still while the machine sleeps, so a long wait is checked against the calendar.
const MAX_PURGE_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct ForgetArgs {
    /// The entry's id
    #[arg(required_unless_present = "key")]
    pub id: Option<String>,
    /// Or its key
    #[arg(long, conflicts_with = "id")]
    pub key: Option<String>,
    /// The key's namespace
    #[arg(long)]
    pub session_id: Option<String>,
    /// For a key; default project
    #[arg(long, ignore_case = true)]
    pub scope: Option<Reach>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forgotten {
    /// False if there was no such entry.
    pub forgotten: bool,
}

enum Target {
    Id(NoteId),
    Key(NoteName),
}

impl Target {
    fn find(&self, view: &View, scope: Scope) -> Result<Option<Note>, StoreError> {
        match *self {
            Self::Id(id) => view.note_versions(scope, id)?.next_back().transpose(),
            Self::Key(name) => view.note_named(scope, name),
        }
    }
}

pub struct MemoryForget;

impl Tool for MemoryForget {
    const NAME: &str = "memory_forget";
    const TITLE: &str = "Forget Agent Memory";
    const DESCRIPTION: &str = "Delete an entry and its history for good, by id or by key.";
    const EFFECT: Effect = Effect::Destroys;
    const PRIVATE: bool = true;

    type Args = ForgetArgs;
    type Output = Forgotten;

    async fn run(call: &Call, args: ForgetArgs) -> Result<Forgotten, ToolError> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let target = match (given(args.id), given(args.key)) {
            (Some(id), None) => match id.trim().parse() {
                Ok(id) => Target::Id(id),
                Err(_) => {
                    return Err(ToolError::argument(
                        "id",
                        "is not an entry's id; for a key, use `key`",
                    ));
                }
            },
            (None, Some(key)) => Target::Key(NoteName::of_key(args.session_id.as_deref(), &key)),
            _ => return Err(ToolError::argument("id", "or `key` is needed, and only one of them")),
        };
        // A key may be in both scopes, and a repeated call must not reach the second.
        let reach = args.scope.or(matches!(target, Target::Key(_)).then_some(Reach::Project));
        let scopes = Reach::scopes(reach, call.place.scope);
        let event = call.event(EventKind::MemoryForget, &json!({}));
        let forgotten = call.services.store.write(move |tx| {
            let found = scopes.iter().find_map(|&scope| target.find(tx, scope).transpose());
            let Some(note) = found.transpose()? else { return Ok(false) };
            let versions = tx.note_versions(note.scope, note.id)?.collect::<Result<Vec<_>, _>>()?;
            remove(tx, &versions, note.id, event.clone()).map(|()| true)
        });
        let forgotten = forgotten.await?;
        if forgotten {
            call.mark_recorded();
        }
        Ok(Forgotten { forgotten })
    }
}

fn remove(tx: &mut Tx, versions: &[Note], id: NoteId, event: NewEvent) -> Result<(), StoreError> {
    versions.iter().try_for_each(|version| tx.delete_note(version))?;
    let subjects = versions.iter().map(|version| version.seq).collect();
    tx.append(NewEvent { subjects, body: json!({"id": id}).to_string(), ..event }).map(drop)
}

/// Purges one version. Earlier ones stay as history until their own time, so that a passing value
/// does not take a lasting one with it.
pub(super) fn expire(tx: &mut Tx, note: &Note) -> Result<(), StoreError> {
    let (session, agent) = (note.session.clone(), note.agent.clone());
    let actor = Actor { scope: note.scope, session, agent, root: String::new() };
    remove(
        tx,
        std::slice::from_ref(note),
        note.id,
        NewEvent::new(EventKind::MemoryExpire, actor, &json!({})),
    )
}

/// Purges notes as they expire, for as long as it is polled.
pub async fn purge_expired(services: &Services) {
    loop {
        let next = services.store.write(|tx| {
            for _ in 0..PURGE_BATCH {
                match tx.next_expiring_note()? {
                    Some(note) if note.has_expired(tx.now()) => expire(tx, &note)?,
                    note => return Ok(note.and_then(|note| note.expires_at)),
                }
            }
            Ok::<_, StoreError>(Some(tx.now()))
        });
        let wait = match next.await {
            Ok(next) => {
                next.map_or(Duration::MAX, |next| next.since(Time::now()).min(MAX_PURGE_WAIT))
            }
            Err(_) => MAX_PURGE_WAIT,
        };
        let _ = tokio::time::timeout(wait, services.expiry_changed.notified()).await;
    }
}
