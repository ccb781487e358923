//! What an agent is told when it starts, and after its context has been compacted.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use crate::index::json::text_of;
use crate::managers::projects::Place;
use crate::managers::tasks::TaskView;
use crate::managers::tool::ToolError;
use crate::managers::{Caller, Services, claims, memory};
use crate::policy::redact::{Redactor, printable};
use crate::store::{
    Body, EventKind, Facet, Lookup, Note, Scope, Seq, SessionId, StoreError, Time, View,
};

const MAX_BRIEFING_CHARS: usize = 2000;
/// Bounds the reading of a very long session.
const MAX_EVENTS: usize = 2000;
const WORK: [EventKind; 5] = [
    EventKind::Prompt,
    EventKind::FileWrite,
    EventKind::FileDelete,
    EventKind::Test,
    EventKind::SessionStop,
];

/// On one line, in at most `chars` characters.
pub fn clip(text: &str, chars: usize) -> String {
    let line =
        printable(&text.split_whitespace().take(chars).collect::<Vec<_>>().join(" ")).into_owned();
    match line.char_indices().nth(chars) {
        Some(_) => line.chars().take(chars.saturating_sub(1)).chain(['…']).collect(),
        None => line,
    }
}

fn body(view: &View, seq: Seq) -> Result<Value, StoreError> {
    Ok(match view.body(seq)? {
        Some(Body::Kept { json, .. }) => serde_json::from_str(&json).unwrap_or_default(),
        _ => Value::Null,
    })
}

pub fn purpose(
    view: &View,
    scope: Scope,
    session: &SessionId,
) -> Result<Option<String>, StoreError> {
    let prompt = view.session(scope.tenant, session)?.and_then(|state| state.purpose);
    Ok(prompt
        .map(|seq| body(view, seq))
        .transpose()?
        .and_then(|body| body["text"].as_str().map(str::to_owned)))
}

fn ago(time: Time) -> String {
    match Time::now().since(time).as_secs() / 60 {
        minutes @ 0..120 => format!("{minutes} min ago"),
        minutes @ 120..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// As many items as fit in `chars`, and the number of the others.
fn list(items: &[String], separator: &str, chars: usize) -> String {
    let mut room = chars.saturating_sub(12);
    let fits = |item: &&String| {
        room.checked_sub(item.chars().count() + separator.len()).map(|left| room = left).is_some()
    };
    let shown: Vec<_> = items.iter().take_while(fits).map(String::as_str).collect();
    let more = if shown.len() < items.len() {
        format!(" (+{} more)", items.len() - shown.len())
    } else {
        String::new()
    };
    shown.join(separator) + &more
}

/// What a session has done, from its events alone, so that a crash loses none of it.
pub struct Outline {
    agent: String,
    last_active: Time,
    state: &'static str,
    purpose: Option<String>,
    /// Newest first.
    files: Vec<String>,
    last_test: Option<String>,
    last_message: Option<String>,
}

impl Outline {
    fn newest_work(
        view: &View,
        scope: Scope,
        session: Option<&SessionId>,
    ) -> Result<impl Iterator<Item = Result<crate::store::Envelope, StoreError>>, StoreError> {
        let mut groups = vec![
            WORK.map(|kind| Lookup::exact(Facet::Kind, kind.name())).into(),
            vec![Lookup::scope(scope)],
            vec![Lookup::live()],
        ];
        groups.extend(session.map(|session| vec![Lookup::exact(Facet::Session, &session.0)]));
        let events = view
            .candidates(&groups, Seq::default())?
            .rev()
            .filter_map(|seq| view.envelope(seq).transpose());
        Ok(events.filter(move |event| {
            event.as_ref().map_or(true, |event| {
                WORK.contains(&event.kind)
                    && !event.is_imported
                    && event.actor.scope == scope
                    && session.is_none_or(|session| *session == event.actor.session)
            })
        }))
    }

    /// Of the project's latest session other than `own`.
    fn before(view: &View, scope: Scope, own: &SessionId) -> Result<Option<Self>, StoreError> {
        let mut work = Self::newest_work(view, scope, None)?;
        let other = work
            .find(|event| !event.as_ref().is_ok_and(|event| event.actor.session == *own))
            .transpose()?;
        other.map_or(Ok(None), |event| Self::of(view, scope, &event.actor.session))
    }

    pub fn of(view: &View, scope: Scope, session: &SessionId) -> Result<Option<Self>, StoreError> {
        let events: Vec<_> = Self::newest_work(view, scope, Some(session))?
            .take(MAX_EVENTS)
            .collect::<Result<_, _>>()?;
        let Some(newest) = events.first() else { return Ok(None) };
        let last = |kind| {
            events
                .iter()
                .find(|event| event.kind == kind)
                .map(|event| body(view, event.seq))
                .transpose()
        };
        let text = |body: &Value, field: &str, chars| {
            body[field].as_str().filter(|text| !text.is_empty()).map(|text| clip(text, chars))
        };
        let files: IndexSet<_> = events.iter().flat_map(|event| &event.paths).collect();
        let has_ended = view.session(scope.tenant, session)?.is_some_and(|state| state.has_ended);
        Ok(Some(Self {
            agent: newest.actor.agent.clone(),
            last_active: newest.time,
            state: match newest.kind {
                EventKind::SessionStop if has_ended => "ended",
                EventKind::SessionStop => "finished its turn",
                _ if has_ended || Time::now().since(newest.time) > Duration::from_secs(1800) => {
                    "cut off in mid-turn"
                }
                _ => "in mid-turn: still running, or cut off",
            },
            purpose: purpose(view, scope, session)?,
            files: files.into_iter().map(|path| clip(path, 80)).collect(),
            last_test: last(EventKind::Test)?.and_then(|test| {
                Some(format!("`{}` {}", text(&test, "command", 60)?, text(&test, "outcome", 10)?))
            }),
            last_message: last(EventKind::SessionStop)?
                .and_then(|stop| text(&stop, "message", 240)),
        }))
    }

    pub fn lines(&self) -> Vec<String> {
        let facts = [
            ("Purpose", self.purpose.as_ref().map(|purpose| format!("\"{}\"", clip(purpose, 240)))),
            ("Files changed", (!self.files.is_empty()).then(|| list(&self.files, ", ", 220))),
            ("Last test run", self.last_test.clone()),
            ("Last message", self.last_message.as_ref().map(|message| format!("\"{message}\""))),
        ];
        facts.into_iter().filter_map(|(name, fact)| Some(format!("- {name}: {}", fact?))).collect()
    }

    pub fn heading(&self) -> String {
        format!("{}, {}, {}", clip(&self.agent, 40), ago(self.last_active), self.state)
    }
}

pub(super) fn cite(note: &Note, chars: usize) -> String {
    let text = Redactor::default().text_within(&text_of(&note.value), 4 * chars);
    let key = note.key.as_ref().map_or(String::new(), |key| format!("{}: ", clip(key, 40)));
    format!("{key}{} ({}, {})", clip(&text, chars), clip(&note.agent, 30), ago(note.updated_at))
}

/// The briefing, unless there is nothing to say, and the notes that it shows. `warnings` are
/// those of the repository's audit.
pub(super) fn compose(
    services: &Services,
    caller: &Caller,
    place: &Place,
    warnings: &[String],
) -> Result<(Option<String>, Vec<Seq>), ToolError> {
    let decisions = memory::decisions(services, place.scope)?;
    let (mut lines, tasks, claims) = services.store.read(|view| {
        let lines = match Outline::of(view, place.scope, &caller.session)?
            .map(|own| own.lines())
            .filter(|own| !own.is_empty())
        {
            Some(own) => [vec!["This session so far:".into()], own].concat(),
            None => {
                Outline::before(view, place.scope, &caller.session)?.map_or(Vec::new(), |last| {
                    [
                        vec![format!("Hand-over from the last session ({}):", last.heading())],
                        last.lines(),
                    ]
                    .concat()
                })
            }
        };
        Ok::<_, StoreError>((
            lines,
            view.tasks(place.scope, true)?,
            claims::standing_in(view, place)?,
        ))
    })?;
    let others = claims.iter().filter(|claim| {
        !claim.is_of(&caller.session) && !caller.holder.ancestors.contains(&claim.id.holder)
    });
    let sections: [(_, Vec<_>); 4] = [
        (
            "Open tasks (the tasks tool):",
            tasks.iter().map(|task| clip(&TaskView::new(task, &tasks).to_string(), 110)).collect(),
        ),
        (
            "Claimed by others, not to be edited:",
            others
                .map(|claim| clip(&format!("{} by {}", claim.resource, claim.actor.agent), 110))
                .collect(),
        ),
        ("[EVOKORE Repo Audit]", warnings.iter().map(|warning| clip(warning, 150)).collect()),
        (
            "Recent decisions (memory_search finds more):",
            decisions.iter().take(5).map(|note| cite(note, 150)).collect(),
        ),
    ];
    lines.insert(0, "evokore briefing, from this project's own record.".into());
    let sections: Vec<_> = sections.into_iter().filter(|(_, items)| !items.is_empty()).collect();
    for (done, (heading, items)) in sections.iter().enumerate() {
        let used: usize = lines.iter().map(|line| line.chars().count() + 1).sum();
        let share = MAX_BRIEFING_CHARS.saturating_sub(used) / (sections.len() - done);
        lines.push(format!(
            "{heading}\n- {}",
            list(items, "\n- ", share.saturating_sub(heading.len() + 4))
        ));
    }
    let text = lines.join("\n");
    let shown = decisions
        .iter()
        .filter(|note| text.contains(&cite(note, 150)))
        .map(|note| note.seq)
        .collect();
    Ok(((lines.len() > 1).then_some(text), shown))
}
