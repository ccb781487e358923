//! Export and import. An exported line is an [`Entry`]; an imported one needs only `value`.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::entry::Author;
use super::save::{Saved, counterpart, insert, save};
use super::store::draft;
use super::{Entry, Reach, StoreArgs};
use crate::config::nearest;
use crate::managers::tool::{Call, ToolError};
use crate::rpc::{Object, Raw};
use crate::store::{
    EventKind, NewEvent, Note, NoteId, NoteKind, Scope, Seq, SessionId, StoreError, Time, Tx, View,
};

const EXPORT_PAGE: usize = 256;
/// As milliseconds, these are in January 1970.
const SECONDS: std::ops::Range<i64> = 1_000_000_000..5_000_000_000;

/// The next live versions after `after`, oldest first, and where to go on; `None` at the end.
pub fn export_page(
    view: &View,
    scope: Scope,
    after: Seq,
) -> Result<Option<(Vec<Entry>, Seq)>, StoreError> {
    let notes: Vec<_> =
        view.notes_after(scope, after)?.take(EXPORT_PAGE).collect::<Result<_, _>>()?;
    let Some(last) = notes.last().map(|note| note.seq) else { return Ok(None) };
    let (mut entries, now) = (Vec::new(), Time::now());
    for note in notes.into_iter().filter(|note| !note.has_expired(now)) {
        entries.push(note.try_into()?);
    }
    Ok(Some((entries, last)))
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `value`")]
struct Imported {
    value: Raw,
    id: Option<String>,
    session_id: Option<String>,
    key: Option<String>,
    kind: Option<String>,
    tags: Option<Vec<String>>,
    scope: Option<String>,
    at: Option<String>,
    ttl_ms: Option<i64>,
    created_at: Option<Time>,
    updated_at: Option<Time>,
    expires_at: Option<Time>,
    replaced_at: Option<Time>,
    stored_by: Option<Author>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Imported,
    AlreadyThere,
    Expired,
    Invalid(String),
}

/// Imports entries in one commit, with an outcome for each.
pub async fn import(call: &Call, entries: &[Raw]) -> Result<Vec<Outcome>, StoreError> {
    let notes: Vec<_> = entries.iter().map(|entry| parse(call, entry.get())).collect();
    let event = call.event(EventKind::MemoryStore, &json!({}));
    let outcomes = call.services.store.write(move |tx| {
        let outcome = |(at, note): (usize, &Result<(Note, bool), String>)| match note {
            Ok((note, false)) if is_known_history(tx, note, &notes[at + 1..])? => {
                Ok(Outcome::AlreadyThere)
            }
            Ok((note, dated)) => merge(
                tx,
                note,
                *dated,
                &NewEvent { happened: Some(note.updated_at.min(tx.now())), ..event.clone() },
            ),
            Err(problem) => Ok(Outcome::Invalid(problem.clone())),
        };
        notes.iter().enumerate().map(outcome).collect()
    });
    let outcomes = outcomes.await;
    call.services.expiry_changed.notify_one();
    outcomes
}

/// Whether a later line replaces this one, and its value is among the entry's versions already.
fn is_known_history(
    view: &View,
    note: &Note,
    later: &[Result<(Note, bool), String>],
) -> Result<bool, StoreError> {
    let replaces = |(other, _): &(Note, bool)| {
        (other.scope, &other.namespace, &other.key) == (note.scope, &note.namespace, &note.key)
    };
    if note.key.is_none() || !later.iter().flatten().any(replaces) {
        return Ok(false);
    }
    let Some(entry) = counterpart(view, note)? else { return Ok(false) };
    Ok(view
        .note_versions(entry.scope, entry.id)?
        .flatten()
        .any(|version| version.content == note.content))
}

/// The note, and whether it says when it was stored.
fn parse(call: &Call, json: &str) -> Result<(Note, bool), String> {
    for field in serde_json::from_str::<Object>(json).unwrap_or_default().0.keys() {
        if let Some(meant) = nearest(
            field,
            [
                "value",
                "key",
                "kind",
                "tags",
                "scope",
                "session_id",
                "ttl_ms",
                "created_at",
                "updated_at",
                "expires_at",
                "replaced_at",
                "stored_by",
            ]
            .into_iter(),
        )
        .filter(|meant| meant != field)
        {
            return Err(format!("`{field}` is not a field; did you mean `{meant}`?"));
        }
    }
    let line = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
    let line: Imported = line.map_err(|error| error.to_string())?;
    if [line.created_at, line.updated_at, line.expires_at, line.replaced_at]
        .iter()
        .flatten()
        .any(|time| SECONDS.contains(&time.0))
    {
        return Err("its times must be in milliseconds since 1970, and look like seconds".into());
    }
    let dated = line.updated_at.or(line.created_at);
    let args = StoreArgs {
        value: line.value,
        key: line.key,
        kind: choice::<NoteKind>("kind", line.kind)?,
        tags: line.tags.unwrap_or_default(),
        // A dated entry's life is whatever its `expires_at` says.
        ttl_ms: line.ttl_ms.or(dated.map(|_| 0)),
        session_id: line.session_id,
        scope: choice::<Reach>("scope", line.scope)?,
        at: line.at,
    };
    let mut note = draft(call, args).map_err(|error: ToolError| error.to_string())?;
    note.id = line.id.and_then(|id| id.parse().ok()).unwrap_or(note.id);
    note.updated_at = dated.unwrap_or(note.updated_at);
    note.created_at = line.created_at.unwrap_or(note.updated_at);
    note.expires_at = line.expires_at.or(note.expires_at);
    note.replaced_at = line.replaced_at.filter(|_| note.key.is_some());
    if let Some(Author { agent, session }) = line.stored_by {
        (note.agent, note.session) = (agent, SessionId(session));
    }
    Ok((note, dated.is_some()))
}

fn choice<T: clap::ValueEnum>(field: &str, text: Option<String>) -> Result<Option<T>, String> {
    let names = T::value_variants().iter().filter_map(T::to_possible_value);
    let names = || names.map(|name| name.get_name().to_owned()).collect::<Vec<_>>().join(", ");
    let chosen = text.map(|text| T::from_str(&text, true)).transpose();
    chosen.map_err(|_| format!("`{field}` must be one of {}", names()))
}

/// An older version joins an entry's history, and never replaces a newer one.
fn merge(tx: &mut Tx, note: &Note, dated: bool, event: &NewEvent) -> Result<Outcome, StoreError> {
    if note.has_expired(tx.now()) {
        return Ok(Outcome::Expired);
    }
    let mut note = note.clone();
    let current = counterpart(tx, &note)?.filter(|current| !current.has_expired(tx.now()));
    let namesake = tx.note_versions(note.scope, note.id)?.next_back().transpose()?;
    let is_other_entry = |other: &Note| {
        note.key.is_none() || (&other.namespace, &other.key) != (&note.namespace, &note.key)
    };
    match &current {
        Some(current) => note.id = current.id,
        None if namesake.as_ref().is_some_and(is_other_entry) => note.id = NoteId::generate(),
        None => {}
    }
    let same = |other: &Note| other.content == note.content && other.tags == note.tags;
    let twins: Vec<_> =
        tx.note_versions_at(note.scope, note.id, note.updated_at)?.collect::<Result<_, _>>()?;
    if twins.iter().any(same)
        || (!dated
            && current
                .as_ref()
                .is_some_and(|current| current.replaced_at.is_none() && same(current)))
    {
        return Ok(Outcome::AlreadyThere);
    }
    let newer = current
        .filter(|current| dated && note.key.is_some() && current.updated_at >= note.updated_at);
    note.replaced_at = note.replaced_at.or(newer.map(|current| current.updated_at));
    if note.replaced_at.is_some() {
        return insert(tx, note, Vec::new(), event).map(|_| Outcome::Imported);
    }
    Ok(match save(tx, &note, event)? {
        Saved::Repeat { changed: false, .. } => Outcome::AlreadyThere,
        _ => Outcome::Imported,
    })
}
