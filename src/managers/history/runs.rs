//! Sessions as people ask about them: what each was for, and how it ended.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Event;
use crate::store::{Body, Envelope, EventKind, Facet, Lookup, Scope, Seq, StoreError, View};

/// A shorter prompt, such as a greeting, says nothing of a purpose.
pub const MIN_PURPOSE_CHARS: usize = 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub session: String,
    pub agent: String,
    pub project: String,
    /// Its first prompt; without hooks, its first objective or the reason of its first claim.
    pub purpose: Option<String>,
    pub started: String,
    /// The time of its last event.
    pub ended: String,
    pub outcome: String,
    pub events: u64,
    pub calls: u64,
    pub failures: u64,
    pub refusals: u64,
    /// How many it wrote or deleted.
    pub files: usize,
    pub last_test: Option<String>,
    pub imported: bool,
    #[serde(skip)]
    progress: Progress,
}

#[derive(Debug, Default)]
struct Progress {
    erased: u64,
    has_prompt: bool,
    is_in_turn: bool,
    has_ended: bool,
    reported: Option<String>,
    files: HashSet<String>,
}

impl Event {
    /// What it says that the agent is about to work on.
    pub fn intention(&self) -> Option<String> {
        match self.kind {
            EventKind::Prompt => self.text("text"),
            EventKind::OperationPrescribe => self.text("objective"),
            _ => None,
        }
    }

    pub fn is_erased(&self) -> bool {
        self.body.get().starts_with(r#"{"erasedBy":"#)
    }

    pub fn has_failed(&self) -> bool {
        #[derive(Deserialize)]
        struct Outcome {
            ok: bool,
        }
        matches!(self.kind, EventKind::Call | EventKind::CallResult)
            && self.body.get().contains("false")
            && serde_json::from_str(self.body.get()).is_ok_and(|outcome: Outcome| !outcome.ok)
    }
}

impl Run {
    pub fn add(&mut self, event: &Event) {
        use EventKind as Kind;
        if self.events == 0 {
            (self.session, self.started, self.imported) =
                (event.session.clone(), event.time.to_string(), event.imported);
            self.agent = event.agent.split('/').next().unwrap_or_default().into();
        }
        if self.project.is_empty() || self.project == "global" {
            self.project.clone_from(&event.project);
        }
        let progress = &mut self.progress;
        (self.events, self.ended) = (self.events + 1, event.time.to_string());
        progress.erased += u64::from(event.is_erased());
        self.failures += u64::from(event.has_failed());
        match event.kind {
            Kind::Prompt if !progress.has_prompt => {
                self.purpose = event.intention().or(self.purpose.take());
                progress.has_prompt = self
                    .purpose
                    .as_ref()
                    .is_some_and(|purpose| purpose.chars().count() >= MIN_PURPOSE_CHARS);
            }
            Kind::OperationPrescribe if self.purpose.is_none() => self.purpose = event.intention(),
            Kind::ClaimAcquire
                if self.purpose.is_none() && event.tool.as_deref() != Some("hook") =>
            {
                self.purpose = event.text("reason")
            }
            Kind::RunStart if self.purpose.is_none() => self.purpose = event.text("name"),
            Kind::Call => self.calls += 1,
            Kind::CallRefuse | Kind::ClaimRefuse => self.refusals += 1,
            Kind::FileWrite | Kind::FileDelete => {
                progress.files.extend(event.paths.iter().cloned())
            }
            // A run that says nothing does not mend a failure.
            Kind::Test => match event.text("outcome") {
                Some(outcome)
                    if outcome == "unknown" && self.last_test.as_deref() == Some("failed") => {}
                outcome => self.last_test = outcome,
            },
            Kind::OperationReport => progress.reported = event.text("outcome"),
            _ => {}
        }
        match event.kind {
            Kind::Prompt => (progress.is_in_turn, progress.has_ended) = (true, false),
            Kind::SessionStart => {
                (progress.is_in_turn, progress.has_ended) =
                    (progress.is_in_turn || event.text("source").is_none(), false)
            }
            Kind::SessionStop => progress.is_in_turn = false,
            Kind::SessionEnd => progress.has_ended = true,
            Kind::Call | Kind::CallRefuse if !event.agent.contains('/') => {
                progress.is_in_turn = true
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Self {
        let progress = std::mem::take(&mut self.progress);
        let state = match progress {
            Progress { has_ended: true, .. } => "ended",
            Progress { is_in_turn: true, .. } => "unfinished",
            _ => "stopped",
        };
        let facts = [
            Some(state.into()),
            progress.reported.map(|outcome| format!("reported {outcome}")),
            self.last_test.as_ref().map(|outcome| format!("tests {outcome}")),
            (progress.erased > 0).then(|| format!("{} events erased", progress.erased)),
        ];
        Self {
            outcome: facts.into_iter().flatten().collect::<Vec<_>>().join(", "),
            files: progress.files.len(),
            ..self
        }
    }
}

/// The last event of each session, the latest first. Unless `all`, single commands are left out.
pub fn latest(
    view: &View,
    scopes: Option<&[Scope]>,
    all: bool,
) -> Result<Vec<Envelope>, StoreError> {
    let mut last = view.last_of_each_session()?;
    last.retain(|event| {
        let is_run = !event.actor.agent.starts_with("shell-")
            && !["dashboard", "doctor", "evokore", "unknown"]
                .contains(&event.actor.session.0.as_str());
        (all || is_run) && scopes.is_none_or(|scopes| scopes.contains(&event.actor.scope))
    });
    last.sort_by_key(|event| std::cmp::Reverse((event.time, event.seq)));
    Ok(last)
}

/// What each of these sessions was asked to do, or declared, with its place in the log.
pub fn intentions(
    view: &View,
    sessions: &HashSet<&str>,
) -> Result<HashMap<String, Vec<(u64, String)>>, StoreError> {
    let kinds = [EventKind::Prompt, EventKind::OperationPrescribe];
    let lookups = [
        sessions.iter().map(|session| Lookup::exact(Facet::Session, session)).collect(),
        kinds.map(|kind| Lookup::exact(Facet::Kind, kind.name())).into(),
    ];
    let mut said = HashMap::<_, Vec<_>>::new();
    for seq in view.candidates(&lookups, Seq::default())? {
        let is_wanted = |event: &Envelope| {
            kinds.contains(&event.kind) && sessions.contains(&*event.actor.session.0)
        };
        let Some(event) = view.envelope(seq)?.filter(is_wanted) else { continue };
        let Some(Body::Kept { json, .. }) = view.body(seq)? else { continue };
        let body: serde_json::Value = serde_json::from_str(&json).unwrap_or_default();
        let text = body["text"].as_str().or(body["objective"].as_str());
        said.entry(event.actor.session.0)
            .or_default()
            .extend(text.map(|text| (seq.0, text.into())));
    }
    Ok(said)
}
