//! A tool call, before it runs and after.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use super::{Hook, Outcome, Reply, ToolUse};
use crate::managers::claims::{self, Edit};
use crate::managers::halt;
use crate::managers::tool::ToolError;
use crate::managers::{Caller, approvals, git, operations};
use crate::policy::guard::{Finding, Level};
use crate::policy::shell::Access;
use crate::store::{Approval, EventKind, Mark, StoreError, Time, Verdict, generate_secret};

/// A call that a user refuses or interrupts is never reported as over, so the oldest give way.
const MAX_OPEN_CALLS: usize = 1024;
const THROTTLE_LAPSE: Duration = Duration::from_secs(300);

/// A call that has been announced, and whose end has not been.
pub struct OpenCall {
    pub caller: Arc<Caller>,
    /// Without its arguments.
    pub tool: ToolUse,
    pub since: Instant,
    mark: Mark,
    /// What it is to delete, but is not there.
    absent: Vec<PathBuf>,
}

#[derive(Default)]
pub struct OpenCalls(Mutex<VecDeque<OpenCall>>);

impl OpenCalls {
    /// Removes the newest that `is_meant`.
    pub fn take(&self, is_meant: impl Fn(&OpenCall) -> bool) -> Option<OpenCall> {
        let mut calls = self.0.lock();
        calls.iter().rposition(is_meant).and_then(|at| calls.remove(at))
    }

    pub fn callers(&self, is_meant: impl Fn(&OpenCall) -> bool) -> Vec<Arc<Caller>> {
        self.0
            .lock()
            .iter()
            .filter(|call| is_meant(call))
            .map(|call| Arc::clone(&call.caller))
            .collect()
    }

    pub(super) fn end_turn(&self, caller: &Caller) {
        self.0.lock().retain(|call| {
            call.caller.session != caller.session || call.caller.taker != caller.taker
        });
    }

    fn add(&self, call: OpenCall) {
        let mut calls = self.0.lock();
        if calls.len() == MAX_OPEN_CALLS {
            calls.pop_front();
        }
        calls.push_back(call);
    }
}

impl Hook {
    pub(super) async fn before(
        &self,
        tool: &ToolUse,
        finding: Option<&Finding>,
        can_ask: bool,
    ) -> Result<Reply, ToolError> {
        let mut reply = Reply::default();
        let mut rule = finding.map(|finding| finding.rule.clone());
        let refusal = match finding {
            Some(finding) if finding.verdict == Level::Deny => {
                Some((finding.rule.clone(), finding.message()))
            }
            _ => match self.objection(tool, &mut reply).await? {
                None if !can_ask && let Some(finding) = finding => {
                    match self.approval(tool, finding).await? {
                        Ok(approved) => rule.replace(approved).and(None),
                        Err(message) => Some((finding.rule.clone(), message)),
                    }
                }
                objection => objection,
            },
        };
        let (recorder, services, mark) = (&self.recorder, &self.call.services, Mark::default());
        if let Some((rule, message)) = refusal {
            self.observe(recorder.call(
                EventKind::CallRefuse,
                tool,
                json!({"rule": rule, "why": recorder.redactor.text(&message)}),
            ));
            return Ok(Reply { refusal: Some(message), ..Reply::default() });
        }
        if !tool.is_ours {
            let operation =
                operations::open(services, &self.call.caller)?.filter(|_| tool.is_work());
            let event = recorder.call(EventKind::Call, tool, json!({"rule": rule, "asked": (can_ask && finding.is_some()).then_some(true), "operation": operation}));
            services.store.observe_marked(Some(mark.clone()), None, || event);
        }
        let tool = ToolUse { arguments: Default::default(), ..tool.clone() };
        let deleted =
            tool.files.iter().filter(|file| matches!(file.access, Access::Delete | Access::Move));
        let absent = deleted
            .map(|file| file.path.clone())
            .filter(|path| path.symlink_metadata().is_err())
            .collect();
        services.open_calls.add(OpenCall {
            absent,
            caller: Arc::clone(&self.call.caller),
            tool,
            since: Instant::now(),
            mark,
        });
        Ok(reply)
    }

    /// The rule and the reason, if a claim or an option is against the call.
    async fn objection(
        &self,
        tool: &ToolUse,
        reply: &mut Reply,
    ) -> Result<Option<(String, String)>, ToolError> {
        let (caller, services) = (&self.call.caller, &self.call.services);
        // The guard knows only its own machine's halt, and none that names a caller.
        if let Some(halt) = halt::halt_of(&services.store, caller)?
            .filter(|_| tool.is_work() && (caller.site.is_some() || !services.home.halt().exists()))
        {
            return Ok(Some(("halt".into(), halt::halt_notice(&halt))));
        }
        if self.settings.enforces && tool.is_work() && operations::open(services, caller)?.is_none()
        {
            return Ok(Some((
                operations::NOT_OPEN.into(),
                operations::refusal(&tool.name).to_string(),
            )));
        }
        if let Some(limit) = self.settings.shell_limit.filter(|_| tool.is_shell) {
            let running = services.open_calls.callers(|call| {
                call.tool.is_shell
                    && call.caller.session == caller.session
                    && call.since.elapsed() < THROTTLE_LAPSE
            });
            if running.len() >= limit {
                return Ok(Some((
                    "shell-throttle".into(),
                    format!(
                        "evokore: {limit} shell commands are running already. Wait for one to end."
                    ),
                )));
            }
        }
        if let Some(unread) =
            services.habits.unread(caller, tool).filter(|_| self.settings.read_before_edit)
        {
            return Ok(Some((
                "read-before-edit".into(),
                format!(
                    "evokore: read {} before you edit it; it is new to you, or has changed.",
                    unread.display()
                ),
            )));
        }
        // A sweep for build output would meet every claimed folder.
        let changed = tool
            .files
            .iter()
            .filter(|file| file.access != Access::Read && !(file.is_glob && file.is_disposable));
        let edits: Vec<_> = changed
            .map(|file| {
                let is_shared = (file.path.starts_with(&self.call.place.root)
                    && !self.call.place.is_personal)
                    || git::worktree_of(&file.path, caller.user_home.as_deref()).is_some();
                Edit {
                    path: &file.path,
                    is_glob: file.is_glob,
                    claims: is_shared
                        && !file.is_glob
                        && !file.is_disposable
                        && !file.path.is_dir(),
                }
            })
            .collect();
        if edits.is_empty() {
            return Ok(None);
        }
        let leave = claims::before_edits(&self.call, &edits).await?;
        reply.context.extend(leave.notes);
        Ok(leave.refusal.map(|refusal| ("claim".into(), refusal)))
    }

    /// For a host that cannot ask: the approval that lets this very call run, or how to get one.
    async fn approval(
        &self,
        tool: &ToolUse,
        finding: &Finding,
    ) -> Result<Result<String, String>, StoreError> {
        let (caller, place, now) = (&self.call.caller, &self.call.place, Time::now());
        let asked = Approval {
            call: blake3::hash(
                format!("{:?}\0{}\0{}", place.scope, place.dir.display(), tool.digest).as_bytes(),
            )
            .into(),
            caller: blake3::hash(caller.session.0.as_bytes()).into(),
            token: generate_secret(),
            actor: caller.actor(place),
            tool: tool.name.clone(),
            arguments: tool.arguments.get().into(),
            rule: finding.rule.clone(),
            config: String::new(),
            origin: None,
            signature: String::new(),
            execution: None,
            verdict: Verdict::Pending,
            requested_at: now,
            expires_at: now.after_ms(self.settings.approval_life.as_millis() as u64),
        };
        let shown = self.recorder.arguments(tool);
        let standing = self.call.services.store.write(move |tx| {
            let standing = approvals::file(tx, &asked, &shown)?;
            standing.as_ref().map(|standing| approvals::spend(tx, standing)).transpose()?;
            Ok::<_, StoreError>(standing)
        });
        let advice = match standing.await? {
            Some(approval) if approval.verdict == Verdict::Approved => {
                return Ok(Ok(format!("approval {}", approvals::id_of(&approval))));
            }
            Some(approval) if approval.verdict == Verdict::Pending => {
                format!(
                    "To allow exactly this once, the user can run `evokore approve {}`; then repeat it unchanged.",
                    approvals::id_of(&approval)
                )
            }
            Some(_) => "A person has denied it. Do not ask again.".into(),
            None => "Too many of your calls are waiting for approval.".into(),
        };
        Ok(Err(format!("{} {advice}", finding.message())))
    }

    pub(super) async fn after(
        &self,
        reported: &ToolUse,
        outcome: &Outcome,
        injections: &[Finding],
    ) -> Result<Reply, ToolError> {
        let (caller, services) = (&self.call.caller, &self.call.services);
        let open = services.open_calls.take(|call| {
            let is_same = call
                .tool
                .id
                .as_ref()
                .zip(reported.id.as_ref())
                .map_or(call.tool.digest == reported.digest, |(ours, theirs)| ours == theirs);
            is_same
                && (call.caller.tenant, &call.caller.session) == (caller.tenant, &caller.session)
        });
        // A command may have changed the directory that its paths were relative to.
        let tool = open.as_ref().map_or(reported, |open| &open.tool);
        let mut events = Vec::new();
        if !tool.is_ours {
            let mut body = self.recorder.outcome(outcome);
            body["ms"] = outcome
                .ms
                .or(open.as_ref().map(|open| open.since.elapsed().as_millis() as u64))
                .into();
            events.push(match open {
                Some(_) => self.recorder.tool_event(EventKind::CallResult, tool, &tool.files, body),
                None => {
                    body["operation"] =
                        operations::open(services, caller)?.filter(|_| tool.is_work()).into();
                    self.recorder.call(EventKind::Call, tool, body)
                }
            });
            let mut done = tool.clone();
            if let Some(open) = open.as_ref().filter(|_| outcome.ok == Some(false)) {
                done.files.retain(|file| !open.absent.contains(&file.path));
            }
            events.extend(self.recorder.evidence(&done, outcome));
        }
        if !injections.is_empty() {
            let rules: Vec<_> = injections.iter().map(|finding| &finding.rule).collect();
            events.push(self.recorder.tool_event(
                EventKind::Injection,
                tool,
                &tool.files,
                json!({"rules": rules}),
            ));
        }
        let mark = open.as_ref().map_or_else(Mark::default, |open| open.mark.clone());
        for (at, event) in events.into_iter().enumerate() {
            let is_call = at == 0 && open.is_none();
            services.store.observe_marked(
                is_call.then(|| mark.clone()),
                (!is_call).then(|| mark.clone()),
                || event,
            );
        }
        let mut reply = Reply::default();
        reply.context.extend(services.habits.note(caller, reported, outcome, &self.settings));
        if outcome.is_interrupted {
            claims::after_turn(services, caller, false).await?;
        }
        reply.context.extend(self.briefing_if_due().await?);
        Ok(reply)
    }
}
