//! `memory_store`.

use std::pin::pin;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::save::{Saved, save};
use super::{Entry, Reach};
use crate::index::analysis::{key_terms, likeness};
use crate::index::json::{self, Piece};
use crate::index::{Query, Shelf};
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::managers::{Services, when};
use crate::rpc::{self, Raw};
use crate::store::{EventKind, Note, NoteId, NoteKind, NoteName, Scope, Seq, SessionId, Time};

const MAX_VALUE_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_TAGS: usize = 256;
const WORKING_LIFE_MS: u64 = 3_600_000;

/// Notes that have this share of their words in common are near repeats.
const NEAR_REPEAT: f32 = 0.7;
const MAX_SIMILAR: usize = 3;
/// Near repeats are looked for by a few words of the note's start, to keep a store quick.
const SIMILAR_TEXT_BYTES: usize = 2048;
const SIMILAR_WORDS: usize = 8;
const SIMILAR_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct StoreArgs {
    /// What to remember: text, or any JSON
    #[arg(value_parser = |text: &str| Ok::<_, String>(rpc::raw(text)), allow_hyphen_values = true)]
    pub value: Raw,
    /// A name for the fact. Storing it again replaces the value and keeps the old one as history
    #[arg(long)]
    pub key: Option<String>,
    /// Default knowledge. A working entry expires after an hour
    #[arg(long, ignore_case = true)]
    pub kind: Option<NoteKind>,
    /// Labels to filter by
    #[arg(long = "tag", visible_alias = "tags", value_name = "TAG", value_delimiter = ',')]
    #[serde(default)]
    pub tags: Vec<String>,
    /// Expire it after this long; 0 means never
    #[arg(long = "ttl", value_name = "DURATION", value_parser = when::parse_ms::<i64>)]
    pub ttl_ms: Option<i64>,
    /// A namespace that keeps keys apart
    #[arg(long)]
    pub session_id: Option<String>,
    /// Default project. Every project sees a global entry
    #[arg(long, ignore_case = true)]
    pub scope: Option<Reach>,
    /// When it happened (RFC 3339)
    #[arg(long)]
    pub at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stored {
    /// False for an exact repeat, which returns the entry that exists.
    pub stored: bool,
    pub entry: Entry,
    /// Entries that say nearly the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub similar: Vec<Entry>,
    /// Says when the entry expires, and what to do about a repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub struct MemoryStore;

impl Tool for MemoryStore {
    const NAME: &str = "memory_store";
    const TITLE: &str = "Store Agent Memory";
    const DESCRIPTION: &str = "Remember a fact, decision or lesson for later runs in this project. \
        Give a key to a fact that may change.";
    const EFFECT: Effect = Effect::Changes;
    const PRIVATE: bool = true;

    type Args = StoreArgs;
    type Output = Stored;

    async fn run(call: &Call, args: StoreArgs) -> Result<Stored, ToolError> {
        let draft = draft(call, args)?;
        let (value, scopes) = (draft.value.clone(), Reach::scopes(None, call.place.scope));
        let event = call.event(EventKind::MemoryStore, &json!({}));
        let syncing = call.services.store.syncing();
        let mut saving = pin!(call.services.store.write(move |tx| save(tx, &draft, &event)));
        // The search runs while the disk syncs. Any sooner, it would delay the callers who are to
        // share this commit.
        let early =
            tokio::select! { biased; () = syncing => None, saved = &mut saving => Some(saved) };
        let similar = call.in_background(move |services| near_repeats(services, &scopes, &value));
        let saved = if let Some(saved) = early { saved } else { saving.await };
        let (note, stored, changed) = match saved? {
            Saved::New(note) => (note, true, true),
            Saved::Repeat { note, changed } => (note, false, changed),
        };
        if changed {
            call.mark_recorded();
        }
        // The note is stored, so a failed search must not fail the call.
        let mut similar = similar.await.unwrap_or_default();
        similar.retain(|other| other.id != note.id);
        similar.truncate(MAX_SIMILAR);

        let mut remarks = Vec::new();
        if !stored {
            remarks.push("This was stored already.".into());
        }
        if !similar.is_empty() {
            remarks.push("Similar entries exist; memory_forget any that this one outdates.".into());
        }
        if let Some(expiry) = note.expires_at {
            remarks.push(format!("It expires at {expiry}."));
            call.services.expiry_changed.notify_one();
        }
        Ok(Stored {
            stored,
            entry: note.try_into()?,
            similar: similar.into_iter().map(Entry::try_from).collect::<Result<_, _>>()?,
            note: (!remarks.is_empty()).then(|| remarks.join(" ")),
        })
    }
}

/// Checks the arguments, and makes of them the first version of a new entry.
pub(super) fn draft(call: &Call, args: StoreArgs) -> Result<Note, ToolError> {
    let value = args.value.get();
    let mut tags = Vec::new();
    if args.tags.len() > MAX_TAGS {
        return Err(ToolError::argument("tags", format!("may have at most {MAX_TAGS} items")));
    }
    for tag in args.tags {
        tags.extend(name("tags", Some(tag.trim().into()))?.filter(|tag| !tags.contains(tag)));
    }
    let (kind, namespace) = (args.kind.unwrap_or_default(), name("session_id", args.session_id)?);
    let at = when::start_of("at", args.at.as_deref())?;
    let life_ms = match args.ttl_ms {
        Some(ms) => u64::try_from(ms).ok().filter(|&ms| ms > 0),
        None => (kind == NoteKind::Working).then_some(WORKING_LIFE_MS),
    };
    let now = Time::now();
    Ok(Note {
        scope: args.scope.unwrap_or_default().scope(call.place.scope),
        seq: Seq::default(),
        id: NoteId::generate(),
        content: content_name(value, namespace.as_deref(), kind, at)?,
        namespace,
        key: name("key", args.key)?,
        kind,
        value: value.to_owned(),
        tags,
        created_at: now,
        updated_at: now,
        at,
        expires_at: life_ms.map(|ms| now.after_ms(ms)),
        replaced_at: None,
        session: SessionId::clone(&call.caller.session),
        agent: call.caller.agent.clone(),
        place: Default::default(),
    })
}

/// Models send an empty string for a parameter that they mean to leave out.
fn name(field: &str, text: Option<String>) -> Result<Option<String>, ToolError> {
    match text {
        Some(text) if text.len() > MAX_NAME_BYTES => {
            Err(ToolError::argument(field, format!("is over {MAX_NAME_BYTES} bytes; shorten it")))
        }
        text => Ok(text.filter(|text| !text.is_empty())),
    }
}

/// The same for exact repeats, however their JSON is spaced or ordered.
fn content_name(
    value: &str,
    namespace: Option<&str>,
    kind: NoteKind,
    at: Option<Time>,
) -> Result<NoteName, ToolError> {
    let (mut hasher, mut blank, mut size) = (blake3::Hasher::new(), true, 0);
    json::walk(value, &mut |piece| {
        blank &= matches!(piece, Piece::Text(text) if text.trim().is_empty());
        let (Piece::Text(text) | Piece::Scalar(text) | Piece::Bracket(text)) = piece;
        size += text.len() + 1;
        piece.hash_into(&mut hasher);
    })
    .map_err(|error| ToolError::argument("value", error.to_string()))?;
    // Escapes do not count, since that depends on the client.
    if size > MAX_VALUE_BYTES + 1 {
        return Err(ToolError::argument(
            "value",
            format!("is over {} MiB; store it in parts", MAX_VALUE_BYTES >> 20),
        ));
    }
    if blank || value == "null" {
        return Err(ToolError::argument("value", "is empty; give the text to remember"));
    }
    let (namespace, at) = (namespace.unwrap_or(""), at.map_or(i64::MIN, |at| at.0).to_le_bytes());
    let value = hasher.finalize();
    Ok(NoteName::of_parts(&[
        b"content",
        namespace.as_bytes(),
        &[kind as u8],
        &at,
        value.as_bytes(),
    ]))
}

/// The words by which one note is compared with another.
pub(super) fn gist(value: &str) -> Vec<String> {
    let text = json::text_of(value);
    key_terms(&text[..text.floor_char_boundary(SIMILAR_TEXT_BYTES)])
}

fn near_repeats(
    services: &Services,
    scopes: &[Scope],
    value: &str,
) -> Result<Vec<Note>, ToolError> {
    let ours = gist(value);
    // Long words tend to be the rare ones, and each word costs a look-up in every segment.
    let mut words = ours.clone();
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    words.truncate(SIMILAR_WORDS);
    let query = Query {
        shelves: scopes.iter().copied().map(Shelf::current).collect(),
        words: Some(words),
        lookalikes: true,
        ..Query::default()
    };
    services.index.catch_up(SIMILAR_PATIENCE)?;
    // One more than is shown, since the note itself may be among them.
    let hits = services.index.search(&query, MAX_SIMILAR + 1)?;
    services.store.read(|view| {
        let (mut similar, now) = (Vec::new(), Time::now());
        for hit in &hits {
            let live = |note: &Note| note.replaced_at.is_none() && !note.has_expired(now);
            let note = view.note_in(scopes, hit.seq)?.filter(live);
            similar.extend(note.filter(|note| likeness(&ours, &gist(&note.value)) >= NEAR_REPEAT));
        }
        Ok(similar)
    })
}
