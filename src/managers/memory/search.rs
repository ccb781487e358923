//! `memory_search` and `memory_list`.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::store::{MAX_TAGS, gist};
use super::{Entry, Reach};
use crate::index::analysis::{key_terms, likeness};
use crate::index::{Hit, Label, Query, Shelf, Why, dates};
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::managers::{Services, when};
use crate::store::{Note, NoteKind, NoteName, Scope, Seq, Time, View};

const MAX_QUERY_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 10_000;
/// Values are never cut; a reply stops at the entry that takes it past this size.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// How long a search waits for an index that is being rebuilt.
const REBUILD_PATIENCE: Duration = Duration::from_secs(20);

/// A hit that has this share of its words in common with a better one is a copy of it.
const NEAR_COPY: f32 = 0.8;
const COPY_WEIGHT: f32 = 0.5;
/// How many hits are compared word by word, and how many are looked through for other answers.
/// They bound the work however many copies there are.
const MAX_COMPARED: usize = 64;
const COPY_WINDOW: usize = 2000;
/// After this many copies in a row, further hits with the very same score are taken for copies.
const COPY_STREAK: usize = 4;

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Filters {
    /// Only this kind
    #[arg(long, ignore_case = true)]
    pub kind: Option<NoteKind>,
    /// Only entries with all these tags
    #[arg(long = "tag", visible_alias = "tags", value_name = "TAG", value_delimiter = ',')]
    #[serde(default)]
    pub tags: Vec<String>,
    /// Only this namespace
    #[arg(long)]
    pub session_id: Option<String>,
    /// Default both
    #[arg(long, ignore_case = true)]
    pub scope: Option<Reach>,
    /// RFC 3339, a date, or a time ago such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// As for since
    #[arg(long)]
    pub until: Option<String>,
    /// Include values that have been replaced
    #[arg(long)]
    #[serde(default)]
    pub history: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct SearchArgs {
    /// A question or keywords. Without it, the newest entries
    #[arg(allow_hyphen_values = true)]
    pub query: Option<String>,
    /// Default 20
    #[arg(long, short = 'n')]
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    /// Say why each ranked
    #[arg(long)]
    #[serde(default)]
    pub explain: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub filters: Filters,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct ListArgs {
    /// Default 100
    #[arg(long, short = 'n', help = "Only the newest, this many")]
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    /// The nextCursor of the page before
    #[arg(long)]
    pub cursor: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub filters: Filters,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entries {
    pub count: usize,
    pub entries: Vec<Entry>,
    /// From `memory_list`, when there are more entries.
    #[serde(rename = "nextCursor", skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Says when entries may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub struct MemorySearch;

impl Tool for MemorySearch {
    const NAME: &str = "memory_search";
    const TITLE: &str = "Search Agent Memory";
    const DESCRIPTION: &str =
        "Find what earlier runs stored for this project, best first. Ask in plain words.";
    const EFFECT: Effect = Effect::Reads;
    const PRIVATE: bool = true;

    type Args = SearchArgs;
    type Output = Entries;

    async fn run(call: &Call, args: SearchArgs) -> Result<Entries, ToolError> {
        let text = args.query.filter(|text| !text.trim().is_empty());
        if text.as_ref().is_some_and(|text| text.len() > MAX_QUERY_BYTES) {
            let limit = MAX_QUERY_BYTES >> 20;
            return Err(ToolError::argument("query", format!("is over {limit} MiB; shorten it")));
        }
        let mut search = Search::new(call, args.filters, args.limit.unwrap_or(20))?;
        let found = call.in_background(move |services| {
            if let Some(text) = &text {
                search.query.words = Some(key_terms(text));
                search.query.periods = dates::mentioned(text, &jiff::ZonedDateTime::now());
                search.query.closeness = services.meaning.of_notes(text, &search.scopes)?;
                search.explains = args.explain;
            }
            search.run(services)
        });
        Ok(Entries { next_cursor: None, ..found.await? })
    }
}

pub struct MemoryList;

impl Tool for MemoryList {
    const NAME: &str = "memory_list";
    const TITLE: &str = "List Agent Memory";
    const LISTED: bool = false;
    const DESCRIPTION: &str = "List this project's memory, newest first, a page at a time.";
    const EFFECT: Effect = Effect::Reads;
    const PRIVATE: bool = true;

    type Args = ListArgs;
    type Output = Entries;

    async fn run(call: &Call, args: ListArgs) -> Result<Entries, ToolError> {
        let mut search = Search::new(call, args.filters, args.limit.unwrap_or(100))?;
        let cursor = args.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse());
        let unknown = |_| ToolError::argument("cursor", "is not the nextCursor of an earlier page");
        search.query.before = cursor.transpose().map_err(unknown)?.map(Seq);
        call.in_background(move |services| search.run(services)).await
    }
}

struct Search {
    query: Query,
    scopes: Vec<Scope>,
    history: bool,
    limit: usize,
    explains: bool,
}

/// Notes in their final order, and whether more were left out for the limit or for size.
#[derive(Default)]
struct Page {
    notes: Vec<(Note, Why)>,
    bytes: usize,
    has_more: bool,
}

impl Search {
    fn new(call: &Call, filters: Filters, limit: usize) -> Result<Self, ToolError> {
        if filters.tags.len() > MAX_TAGS {
            return Err(ToolError::argument("tags", format!("may have at most {MAX_TAGS} items")));
        }
        let scopes = Reach::scopes(filters.scope, call.place.scope);
        let current = scopes.iter().copied().map(Shelf::current);
        let history = scopes.iter().copied().filter(|_| filters.history).map(Shelf::history);
        let tags = filters.tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty());
        let namespace = filters.session_id.as_deref().filter(|namespace| !namespace.is_empty());
        let labels = tags.map(Label::tag).chain(namespace.map(Label::namespace));
        let query = Query {
            shelves: current.chain(history).collect(),
            labels: labels.chain(filters.kind.map(Label::kind)).collect(),
            since: when::start_of("since", filters.since.as_deref())?,
            until: when::end_of("until", filters.until.as_deref())?,
            ..Query::default()
        };
        Ok(Self {
            query,
            scopes,
            history: filters.history,
            limit: limit.min(MAX_ENTRIES),
            explains: false,
        })
    }

    fn run(&self, services: &Services) -> Result<Entries, ToolError> {
        let complete = services.index.catch_up(REBUILD_PATIENCE)?;
        // Hits may turn out to be gone or expired, so look further until the page is full.
        let mut depth = self.limit + MAX_COMPARED;
        let page = loop {
            match self.page(services, depth)? {
                (page, exhausted) if page.has_more || exhausted => break page,
                _ => depth = depth.saturating_mul(32),
            }
        };
        let note = if !complete {
            Some("The index is being rebuilt, so entries are missing. Try again shortly.".into())
        } else if page.has_more && page.notes.len() < self.limit {
            Some(format!("More entries match; a reply stops at {} MiB.", MAX_REPLY_BYTES >> 20))
        } else {
            None
        };
        let last = page.notes.last().filter(|_| page.has_more);
        Ok(Entries {
            count: page.notes.len(),
            next_cursor: last.map(|(note, _)| note.seq.0.to_string()),
            entries: page
                .notes
                .into_iter()
                .map(|(note, why)| {
                    Ok(Entry { why: self.explains.then_some(why), ..Entry::try_from(note)? })
                })
                .collect::<Result<_, ToolError>>()?,
            note,
        })
    }

    /// A namespace's key has one value. Imported ones are global, and the project's takes over.
    fn is_shadowed(&self, view: &View, note: &Note) -> bool {
        let Some((namespace, key)) = note.namespace.as_deref().zip(note.key.as_ref()) else {
            return false;
        };
        let mut own =
            self.scopes.iter().filter(|scope| note.scope.is_global() && !scope.is_global());
        own.any(|&scope| {
            matches!(view.note_named(scope, NoteName::of_key(Some(namespace), key)), Ok(Some(_)))
        })
    }

    /// Fills a page from the best `depth` hits, and says whether those were all the hits.
    fn page(&self, services: &Services, depth: usize) -> Result<(Page, bool), ToolError> {
        let hits = services.index.search(&self.query, depth)?;
        let exhausted = hits.len() < depth;
        services.store.read(|view| {
            let (mut page, mut copies, mut seen) =
                (Page::default(), Copies::default(), HashSet::new());
            let now = Time::now();
            let visible = |note: &Note| {
                !note.has_expired(now)
                    && (self.history || note.replaced_at.is_none() && !self.is_shadowed(view, note))
            };
            let read = |seq| view.note_in(&self.scopes, seq).map(|note| note.filter(visible));
            let release = |copies: &mut Copies, page: &mut Page, score| {
                while !page.has_more
                    && let Some(hit) = copies.next_due(score)
                {
                    read(hit.seq)?.into_iter().for_each(|copy| page.add(copy, hit.why, self.limit));
                }
                Ok::<_, ToolError>(())
            };
            for &hit in hits.iter().filter(|hit| seen.insert(hit.seq)) {
                release(&mut copies, &mut page, hit.score)?;
                if page.has_more {
                    break;
                }
                let is_ranked = self.query.words.is_some() && page.notes.len() < self.limit;
                if !(is_ranked && copies.hold_unseen(hit))
                    && let Some(note) = read(hit.seq)?
                    && !(is_ranked && copies.hold(hit, &note))
                {
                    page.add(note, hit.why, self.limit);
                }
            }
            if exhausted || depth >= COPY_WINDOW {
                release(&mut copies, &mut page, 0.0)?;
            }
            Ok((page, exhausted))
        })
    }
}

impl Page {
    fn add(&mut self, note: Note, why: Why, limit: usize) {
        self.has_more |= self.notes.len() == limit || self.bytes >= MAX_REPLY_BYTES;
        if !self.has_more {
            self.bytes += note.value.len();
            self.notes.push((note, why));
        }
    }
}

/// Keeps near copies from crowding out other answers, by ranking them at part of their score.
#[derive(Default)]
struct Copies {
    originals: Vec<Vec<String>>,
    held: VecDeque<Hit>,
    compared: usize,
    /// Copies in a row so far.
    streak: usize,
}

impl Copies {
    /// Holds a hit back without reading its note, if it goes on a run of copies.
    fn hold_unseen(&mut self, hit: Hit) -> bool {
        let goes_on = self.streak >= COPY_STREAK
            && self.held.back().is_some_and(|last| last.score == hit.score);
        self.held.extend(goes_on.then_some(hit));
        goes_on
    }

    /// Holds a hit back if it is a copy. Hits arrive best first.
    fn hold(&mut self, hit: Hit, note: &Note) -> bool {
        self.compared += 1;
        // The author told keyed notes apart, however alike they read.
        let words =
            (self.compared <= MAX_COMPARED && note.key.is_none()).then(|| gist(&note.value));
        let is_copy = words.as_ref().is_some_and(|words| {
            self.originals.iter().any(|original| likeness(original, words) >= NEAR_COPY)
        });
        self.streak = if is_copy { self.streak + 1 } else { 0 };
        self.held.extend(is_copy.then_some(hit));
        self.originals.extend(words.filter(|_| !is_copy));
        is_copy
    }

    /// The next held copy that ranks at or above `score`.
    fn next_due(&mut self, score: f32) -> Option<Hit> {
        self.held.pop_front_if(|held| held.score * COPY_WEIGHT >= score)
    }
}
