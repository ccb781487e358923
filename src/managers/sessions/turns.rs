//! A session's start and end, its prompts, its stops and its subagents.

use std::sync::Arc;

use serde_json::json;

use super::briefing::{self, Outline, clip, purpose};
use super::{Hook, Reply};
use crate::config::TaskMode;
use crate::managers::history::runs::MIN_PURPOSE_CHARS;
use crate::managers::tasks::TaskView;
use crate::managers::tool::ToolError;
use crate::managers::{claims, fleet, memory, repository};
use crate::store::{EventKind, NewEvent, SessionState, StoreError, Task, Time, Tx, View};

const MAX_NOTES: usize = 3;
const MAX_NAMED_TASKS: usize = 10;

/// A prompt without what its host has wrapped in tags, such as the open file. `None` if nothing is
/// left, or only a command to the host.
pub fn own_words(prompt: &str) -> Option<String> {
    const ADDED: [&str; 6] = [
        "<ide_",
        "<system-reminder",
        "<local-command",
        "<command-",
        "<environment_context",
        "<task-notification",
    ];
    let mut rest = prompt.trim();
    while ADDED.iter().any(|tag| rest.starts_with(tag)) {
        let name = rest[1..].split(['>', ' ']).next()?;
        rest = rest.split_once(&format!("</{name}>"))?.1.trim_start();
    }
    let is_setting =
        ["/model", "/clear", "/compact", "/config", "/effort", "/login", "[Request interrupted"]
            .iter()
            .any(|start| rest.starts_with(start));
    (!rest.is_empty() && !is_setting).then(|| rest.into())
}

impl Hook {
    /// Appends `event`, and changes the session's state with it.
    async fn update<T: Send + 'static>(
        &self,
        event: Option<NewEvent>,
        change: impl Fn(&Tx, &mut SessionState) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let caller = Arc::clone(&self.call.caller);
        let updated = self.call.services.store.write(move |tx| {
            let mut state = tx
                .session(caller.tenant, &caller.session)?
                .unwrap_or(SessionState { needs_briefing: true, ..SessionState::default() });
            state.has_ended = false;
            let done = change(tx, &mut state)?;
            event.clone().map(|event| tx.append(event)).transpose()?;
            tx.put_session(caller.tenant, &caller.session, &state).map(|()| done)
        });
        updated.await
    }

    async fn change(
        &self,
        event: Option<NewEvent>,
        change: impl Fn(&mut SessionState) + Send + 'static,
    ) -> Result<(), StoreError> {
        let changed = self.update(event, move |_, state| {
            change(state);
            Ok(())
        });
        changed.await
    }

    fn state(&self) -> Result<SessionState, StoreError> {
        let caller = &self.call.caller;
        Ok(self
            .call
            .services
            .store
            .read(|view| view.session(caller.tenant, &caller.session))?
            .unwrap_or_default())
    }

    pub(super) async fn briefing_if_due(&self) -> Result<Option<String>, ToolError> {
        if !self.report.takes_context
            || self.report.subagent.is_some()
            || !self.state()?.needs_briefing
        {
            return Ok(None);
        }
        let (caller, place) = (Arc::clone(&self.call.caller), Arc::clone(&self.call.place));
        let audit_env = (self.settings.repo_audit && place.in_git)
            .then(|| self.call.toolbox.surroundings().env);
        let composed = self.call.in_background(move |services| {
            let warnings = audit_env.map(|env| repository::warnings(&place.root, &env));
            briefing::compose(services, &caller, &place, &warnings.unwrap_or_default())
        });
        let (text, shown) = composed.await?;
        let was_due = self.update(None, move |_, state| {
            state.shown.extend(&shown);
            Ok(std::mem::take(&mut state.needs_briefing))
        });
        Ok(was_due.await?.then_some(text).flatten())
    }

    pub(super) async fn start(
        &self,
        source: &str,
        model: Option<&str>,
    ) -> Result<Reply, ToolError> {
        let details = json!({"client": self.report.client, "source": source, "model": model, "dir": self.call.place.dir, "transcript": self.report.transcript});
        let event = (source != "compact").then(|| {
            self.recorder.event(EventKind::SessionStart, self.recorder.redactor.value(&details))
        });
        self.change(event, |state| state.needs_briefing = true).await?;
        Ok(Reply { context: Vec::from_iter(self.briefing_if_due().await?), ..Reply::default() })
    }

    pub(super) async fn prompt(&self, text: &str) -> Result<Reply, ToolError> {
        let Some(text) = &own_words(text) else { return Ok(Reply::default()) };
        let (scope, session) = (self.call.place.scope, self.call.caller.session.clone());
        // No hook tells of a turn that the user has interrupted.
        self.end_turn(false).await?;
        // A session that no hook saw start is briefed on its first prompt, with the hand-over.
        if self.state()?.prompts == 0 {
            self.change(None, |_| {}).await?;
        }
        let mut context = Vec::from_iter(self.briefing_if_due().await?);
        let (asked, takes_context) = (text.to_owned(), self.report.takes_context);
        let notes = self.call.in_background(move |services| {
            if takes_context { memory::bearing_on(services, scope, &asked) } else { Ok(Vec::new()) }
        });
        let (notes, every) = (notes.await?, self.settings.purpose_every);
        let event =
            self.recorder.event(EventKind::Prompt, json!({"text": self.recorder.long_text(text)}));
        let told = self.update(Some(event), move |tx, state| {
            let known = purpose(tx, scope, &session)?
                .filter(|purpose| purpose.chars().count() >= MIN_PURPOSE_CHARS);
            state.purpose = state.purpose.filter(|_| known.is_some()).or(Some(tx.next_seq()?));
            state.prompts += 1;
            let fresh: Vec<_> = notes
                .iter()
                .take(MAX_NOTES)
                .filter(|note| !state.shown.contains(&note.seq))
                .cloned()
                .collect();
            state.shown.extend(fresh.iter().map(|note| note.seq));
            Ok((known.filter(|_| state.prompts.is_multiple_of(every)), fresh))
        });
        let own = self.call.caller.session.clone();
        let news = takes_context
            .then(|| self.call.services.store.write(move |tx| fleet::take_news(tx, scope, &own)));
        let (purpose, notes) = told.await?;
        if let Some(news) = news {
            context.extend(news.await?);
        }
        context.extend(purpose.map(|purpose| {
            format!(
                "evokore: this session's purpose, from its first prompt: \"{}\"",
                clip(&purpose, 200)
            )
        }));
        if !notes.is_empty() {
            let cited: Vec<_> = notes.iter().map(|note| briefing::cite(note, 400)).collect();
            context.push(format!(
                "evokore memory, notes from this project that bear on the prompt:\n- {}",
                cited.join("\n- ")
            ));
        }
        Ok(Reply { context, ..Reply::default() })
    }

    /// The open tasks that concern this session: its own, and once each those of no running session.
    fn unfinished(
        &self,
        view: &View,
        state: &SessionState,
    ) -> Result<Vec<(TaskView, bool)>, StoreError> {
        let (caller, open) = (&self.call.caller, view.tasks(self.call.place.scope, true)?);
        let is_idle = |task: &Task| {
            self.settings.tasks_idle.is_some_and(|idle| Time::now().since(task.changed_at) > idle)
        };
        let mut unfinished = Vec::new();
        for task in open.iter().filter(|_| !open.iter().rev().all(is_idle)) {
            let is_own = task.session == caller.session;
            let is_free = || {
                Ok::<_, StoreError>(
                    view.session(caller.tenant, &task.session)?.is_none_or(|owner| owner.has_ended),
                )
            };
            if is_own || !state.reminded.contains(&task.id) && is_free()? {
                unfinished.push((TaskView::new(task, &open), is_own));
            }
        }
        unfinished.sort_by_key(|(task, _)| !task.blocked_by.is_empty());
        Ok(unfinished)
    }

    pub(super) async fn stop(
        &self,
        message: &str,
        is_continued: bool,
        may_hold: bool,
    ) -> Result<Reply, ToolError> {
        let (caller, services, state) = (&self.call.caller, &self.call.services, self.state()?);
        let (unfinished, is_halted) = services.store.read(|view| {
            Ok::<_, StoreError>((
                self.unfinished(view, &state)?,
                view.halt(caller.tenant)?.is_some(),
            ))
        })?;
        let held_before =
            if is_continued || state.was_last_stop_held { state.held_stops } else { 0 };
        let holds = may_hold
            && !is_halted
            && !unfinished.is_empty()
            && self.settings.task_mode == TaskMode::Block
            && held_before < self.settings.max_held_stops;
        let named: Vec<_> = unfinished
            .iter()
            .take(MAX_NAMED_TASKS)
            .map(|(task, _)| clip(&task.to_string(), 150))
            .collect();
        let listed = format!(
            "evokore: {} open in this project's tasks:\n- {}",
            unfinished.len(),
            named.join("\n- ")
        );
        let others: Vec<_> =
            unfinished.iter().filter(|(_, is_own)| !is_own).map(|(task, _)| task.id).collect();
        let body = json!({"message": self.recorder.long_text(message), "openTasks": Some(unfinished.len()).filter(|&open| open > 0), "held": holds.then_some(true)});
        let updated =
            self.change(Some(self.recorder.event(EventKind::SessionStop, body)), move |state| {
                (state.held_stops, state.was_last_stop_held) =
                    (held_before + u32::from(holds), holds);
                state.reminded.extend(&others);
            });
        updated.await?;
        if holds {
            let advice = "Finish them and mark each done with the tasks tool; drop one that is not needed, or say why it must wait.";
            return Ok(Reply { refusal: Some(format!("{listed}\n{advice}")), ..Reply::default() });
        }
        self.end_turn(self.report.is_alone).await?;
        let outline = services.store.read(|view| {
            if self.settings.memory_sync {
                Outline::of(view, self.call.place.scope, &caller.session)
            } else {
                Ok(None)
            }
        })?;
        Ok(Reply {
            warning: (!unfinished.is_empty() && self.settings.task_mode != TaskMode::Off)
                .then_some(listed),
            handover: outline.map(|outline| outline.lines().join("\n")),
            ..Reply::default()
        })
    }

    async fn end_turn(&self, for_all: bool) -> Result<(), StoreError> {
        self.call.services.open_calls.end_turn(&self.call.caller);
        claims::after_turn(&self.call.services, &self.call.caller, for_all).await
    }

    fn subagent_event(&self, kind: EventKind, message: Option<&str>) -> NewEvent {
        let [id, name] = [0, 1].map(|part| {
            self.report
                .subagent
                .as_ref()
                .map(|(id, name)| self.recorder.redactor.text([id, name][part]))
        });
        self.recorder.event(kind, json!({"id": id, "type": name, "message": message.map(|message| self.recorder.long_text(message))}))
    }

    pub(super) fn subagent_start(&self) -> Result<Reply, ToolError> {
        self.observe(self.subagent_event(EventKind::SubagentStart, None));
        Ok(Reply::default())
    }

    pub(super) async fn subagent_stop(&self, message: &str) -> Result<Reply, ToolError> {
        self.observe(self.subagent_event(EventKind::SubagentStop, Some(message)));
        if self.report.subagent.is_some() {
            self.end_turn(false).await?;
        }
        Ok(Reply::default())
    }

    pub(super) async fn compact(
        &self,
        trigger: &str,
        is_certain: bool,
    ) -> Result<Reply, ToolError> {
        if is_certain {
            let (event, is_main) = (
                self.recorder
                    .event(EventKind::SessionCompact, json!({"trigger": clip(trigger, 20)})),
                self.report.subagent.is_none(),
            );
            self.change(Some(event), move |state| state.needs_briefing |= is_main).await?;
        }
        Ok(Reply::default())
    }

    pub(super) async fn end(&self, reason: &str) -> Result<Reply, ToolError> {
        self.end_turn(true).await?;
        self.call.services.habits.forget(&self.call.caller);
        let event = self.recorder.event(EventKind::SessionEnd, json!({"reason": clip(reason, 40)}));
        self.change(Some(event), |state| state.has_ended = true).await?;
        Ok(Reply::default())
    }
}
