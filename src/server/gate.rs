//! What every call must pass before it runs: policy, the halt, approval, and rate limits.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::forward::files_named;
use super::pipeline::Context;
use super::scripts::ScriptCall;
use super::session::Session;
use super::setup::Setup;
use crate::index::json::fingerprint;
use crate::managers::Caller;
use crate::managers::approvals::{self, TOKEN_ARGUMENT};
use crate::managers::halt;
use crate::managers::projects::Place;
use crate::policy::guard::{self, Finding, Own};
use crate::policy::paths;
use crate::policy::permissions::{Decision, Level, Subject};
use crate::policy::redact::{Redactor, printable};
use crate::policy::shell::Access;
use crate::rpc::{self, Object, Raw};
use crate::store::{Approval, EventKind, NewEvent, StoreError, Time, Verdict, generate_secret};

/// Waiting calls are stored whole.
const MAX_APPROVAL_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Refusal {
    pub rule: String,
    pub message: String,
    /// Whether the log has it already, as a request for approval.
    is_logged: bool,
    /// If the call only waits for a person: the token of its request.
    pub awaited: Option<String>,
}

impl Refusal {
    pub fn new(rule: &str, message: String) -> Self {
        Self { rule: rule.into(), message, is_logged: false, awaited: None }
    }
}

fn refuse<T>(rule: &str, message: String) -> Result<T, Refusal> {
    Err(Refusal::new(rule, message))
}

fn denied<T>(denial: &Approval) -> Result<T, Refusal> {
    let message = format!(
        "A person denied this call of `{}`. Do not ask again; find another way, or tell the user.",
        denial.tool
    );
    refuse(&format!("denial {}", approvals::id_of(denial)), message)
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::new("store", format!("The call was not made: {error}"))
    }
}

/// A call at the gate.
pub(super) struct Gate<'a> {
    pub session: &'a Session,
    pub caller: &'a Caller,
    pub setup: &'a Setup,
    pub place: &'a Place,
    pub tool: Subject<'a>,
    /// For a child's tool: its server, and its own name there.
    pub origin: Option<(&'a str, &'a str)>,
    /// Whether it only makes other calls, and so never asks.
    pub delegates: bool,
    /// What the guard says of a launch.
    pub finding: Option<Finding>,
    /// For the log; `None` keeps the arguments out of it.
    pub redactor: Option<&'a Redactor>,
}

fn seconds(wait: Duration) -> u64 {
    wait.as_secs_f64().ceil() as u64
}

impl Gate<'_> {
    /// Returns the rule that lets the call run. After an approval, `arguments` become the very
    /// text that the person saw. A refusal is logged.
    pub async fn admit(
        &self,
        arguments: &mut Option<Raw>,
        token: Option<String>,
        context: &Context,
    ) -> Result<String, Refusal> {
        let admitted = async {
            let Decision { level, rule } = self.with_finding(self.permit()?)?;
            self.check_own_files(arguments.as_deref())?;
            self.hold_back_repeats(arguments.as_deref())?;
            let script =
                context.script.as_deref().filter(|_| level == Level::Ask && self.finding.is_none());
            let is_approved =
                script.map(|script| script.is_approved_for_run(self.tool)).transpose()?
                    == Some(true);
            let rule = if is_approved { "approved for this run".into() } else { rule };
            if level == Level::Allow || self.delegates || is_approved {
                self.check_not_denied(arguments.as_deref())?;
                return self.take_from_limits().map(|()| rule);
            }
            let approved =
                Box::pin(self.approval(rule, arguments.as_deref(), token, context)).await?;
            // A person may have taken long.
            self.check_halt()?;
            self.take_from_limits()?;
            let (rule, exact) = (
                format!("approval {}", approvals::id_of(&approved)),
                rpc::parse(&approved.arguments),
            );
            if !self
                .session
                .server
                .services
                .store
                .write(move |tx| approvals::spend(tx, &approved))
                .await?
            {
                return refuse(
                    &rule,
                    "That approval has just been used or withdrawn. Call again to ask anew.".into(),
                );
            }
            *arguments = exact;
            Ok(rule)
        };
        let mut admitted = admitted.await;
        if let Some(script) = &context.script {
            if admitted.is_ok()
                && let Err(error) = script.begin(self.tool.read_only).await
            {
                admitted = Err(error.into());
            }
            admitted = admitted.inspect_err(|refusal| script.note(refusal));
        }
        admitted.inspect_err(|refusal| self.log(refusal, arguments.as_deref()))
    }

    /// Policy and the halt alone.
    pub fn permit(&self) -> Result<Decision, Refusal> {
        let permissions = match self.setup.permissions() {
            Ok(permissions) => permissions,
            Err(cause) => {
                return refuse(
                    "broken policy",
                    format!("All calls are refused until a person mends the policy: {cause}"),
                );
            }
        };
        self.check_halt()?;
        let decision = permissions.decide(self.tool, &self.setup.settings);
        if decision.level == Level::Deny {
            return refuse(
                &decision.rule,
                format!(
                    "`{}` is denied by policy ({}). Only a person can change that.",
                    self.tool.name, decision.rule
                ),
            );
        }
        Ok(decision)
    }

    fn with_finding(&self, decision: Decision) -> Result<Decision, Refusal> {
        Ok(match &self.finding {
            Some(finding) if finding.verdict == guard::Level::Deny => {
                return refuse(&finding.rule, finding.message());
            }
            Some(finding) => Decision { level: Level::Ask, rule: finding.message() },
            None if decision.level == Level::Ask
                && self.tool.asks
                && self.session.greeting.speaks_for_person() =>
            {
                Decision { level: Level::Allow, rule: "a person's command".into() }
            }
            None => decision,
        })
    }

    fn check_halt(&self) -> Result<(), Refusal> {
        if self.tool.native && self.tool.read_only {
            return Ok(());
        }
        let Some(halt) = halt::halt_of(&self.session.server.services.store, self.caller)? else {
            return Ok(());
        };
        refuse("halt", halt::halt_notice(&halt))
    }

    /// A child that can reach files must not be a way to our keys, store or policy.
    fn check_own_files(&self, arguments: Option<&RawValue>) -> Result<(), Refusal> {
        let named = arguments
            .filter(|_| !self.tool.native)
            .into_iter()
            .flat_map(|arguments| paths::in_arguments(self.tool.name, arguments.get()));
        let access = if self.tool.read_only { Access::Read } else { Access::Write };
        let own =
            LazyCell::new(|| Own::new(&self.session.server.home, &self.session.config_path, []));
        let mut named = named.map(|(path, _)| match self.caller.site {
            Some(_) => paths::resolve(
                &path,
                self.session.children_dir(),
                self.session.server.options.user_home.as_deref(),
            ),
            None => paths::resolve(&path, &self.place.dir, self.caller.user_home.as_deref()),
        });
        named.find(|path| own.is_touched(path, access, false)).map_or(Ok(()), |path| {
            refuse(
                "own-files",
                format!(
                    "{} is one of evokore's own files, which are closed to agents.",
                    path.display()
                ),
            )
        })
    }

    /// A person's denial also binds the routes that would not have asked.
    fn check_not_denied(&self, arguments: Option<&RawValue>) -> Result<(), Refusal> {
        let store = &self.session.server.services.store;
        if self.tool.read_only || !store.may_restrict() {
            return Ok(());
        }
        let standing =
            store.read(|view| approvals::standing(view, &self.request("", arguments, None)));
        standing?
            .filter(|standing| standing.verdict == Verdict::Denied)
            .map_or(Ok(()), |denial| denied(&denial))
    }

    fn hold_back_repeats(&self, arguments: Option<&RawValue>) -> Result<(), Refusal> {
        let failures = self.session.failures.lock();
        let held = (!failures.is_empty())
            .then(|| failures.hold(&fingerprint(self.tool.name, arguments), Instant::now()));
        held.flatten().map_or(Ok(()), |wait| {
            refuse("repeated failure", format!("[EVOKORE COOLDOWN] This very call keeps failing. Change it, or wait {} seconds.", seconds(wait)))
        })
    }

    fn take_from_limits(&self) -> Result<(), Refusal> {
        let Some((server, tool)) = self.origin else { return Ok(()) };
        let (workspace, tenant) = (&self.setup.workspace, self.place.scope.tenant);
        let entry = workspace.config.servers.get(server).and_then(|entry| entry.as_ref().ok());
        let limits = entry.map(|entry| entry.rate_limit.for_tool(tool)).unwrap_or_default();
        let buckets: Vec<_> = limits
            .iter()
            .map(|(setting, rate)| {
                (format!("{tenant:?}\0{}\0{server}\0{setting}", workspace.path), *rate)
            })
            .collect();
        self.session.server.buckets.lock().take(&buckets, Instant::now()).or_else(|(at, wait)| {
            let rule = format!("servers.{server}.rateLimit.{}", limits[at].0);
            refuse(
                &rule,
                format!(
                    "The rate limit of {server}/{tool} is reached ({rule}). Wait {} seconds.",
                    seconds(wait)
                ),
            )
        })
    }

    /// The approval that lets this call run, or the refusal that asks for one.
    async fn approval(
        &self,
        rule: String,
        arguments: Option<&RawValue>,
        token: Option<String>,
        context: &Context,
    ) -> Result<Approval, Refusal> {
        if arguments.is_some_and(|arguments| arguments.get().len() > MAX_APPROVAL_BYTES) {
            return refuse(
                &rule,
                format!(
                    "A call that needs approval may have at most {} MiB of arguments.",
                    MAX_APPROVAL_BYTES >> 20
                ),
            );
        }
        let (store, asked, shown) = (
            &self.session.server.services.store,
            self.request(&rule, arguments, context.script.as_deref()),
            self.shown(arguments),
        );
        let own_token = asked.token.clone();
        if let Some(script) = &context.script {
            script.save().await?;
        }
        let Some(mut approval) = store.write(move |tx| approvals::file(tx, &asked, &shown)).await?
        else {
            return refuse(&rule, "Too many of your calls are waiting for approval. Wait until a person has dealt with them.".into());
        };
        let mut token = token;
        if approval.verdict == Verdict::Pending
            && let Some(verdict) = self.ask_through_client(&approval, context).await
        {
            let asked = approval.clone();
            let decided = store.write(move |tx| {
                match approvals::standing(tx, &asked)?.filter(|now| now.verdict == Verdict::Pending)
                {
                    Some(pending) => {
                        approvals::decide(tx, pending, verdict, &asked.actor, "elicitation")
                            .map(Some)
                    }
                    None => approvals::standing(tx, &asked),
                }
            });
            approval = decided.await?.unwrap_or(approval);
            token = Some(approval.token.clone());
        }
        let (name, id) = (self.tool.name, approvals::id_of(&approval));
        // Only a tool has arguments that can carry the token.
        let takes_token = (self.tool.native || self.origin.is_some())
            && !self.session.greeting.is_person
            && context.script.is_none();
        let repeat = match takes_token {
            true => format!(
                "repeat the call with the same arguments and {TOKEN_ARGUMENT} set to '{}'",
                approval.token
            ),
            false => "repeat the request".into(),
        };
        let message = match approval.verdict {
            Verdict::Approved if token.as_ref() == Some(&approval.token) || !takes_token => {
                return Ok(approval);
            }
            Verdict::Denied => return denied(&approval),
            Verdict::Approved => {
                format!("A person has approved this call of `{name}`. To run it, {repeat}.")
            }
            Verdict::Pending => format!(
                "`{name}` has not run: it needs the approval of a person ({rule}). Ask the user to run `evokore approve {id}`; you may not run that yourself. Then {repeat}. The request expires at {}.",
                approval.expires_at
            ),
        };
        Err(Refusal {
            rule,
            message: format!("[EVOKORE-MCP SECURITY INTERCEPTOR] {message}"),
            is_logged: approval.token == own_token,
            awaited: Some(approval.token),
        })
    }

    fn request(
        &self,
        rule: &str,
        arguments: Option<&RawValue>,
        script: Option<&ScriptCall>,
    ) -> Approval {
        let (caller, config, now) = (self.caller, &self.setup.workspace.path, Time::now());
        let call = format!(
            "{:?}\0{config}\0{}\0{}",
            self.place.scope,
            self.tool.signature,
            fingerprint(self.tool.name, arguments)
        );
        // Each command is a new holder, so all of a user's commands count as one caller.
        let who = if let Some(script) = script {
            format!("{} {}", script.execution(), script.number)
        } else if caller.holder.has_agents {
            format!("{:?}", caller.holder.id)
        } else {
            caller.principal.as_ref().map_or("commands".into(), |principal| principal.id.clone())
        };
        Approval {
            call: blake3::hash(call.as_bytes()).into(),
            caller: blake3::hash(who.as_bytes()).into(),
            token: generate_secret(),
            actor: caller.actor(self.place),
            tool: self.tool.name.into(),
            arguments: arguments.map_or("{}", RawValue::get).into(),
            rule: rule.into(),
            config: config.clone(),
            origin: self.origin.map(|(server, tool)| (server.into(), tool.into())),
            signature: self.tool.signature.into(),
            execution: script.map(ScriptCall::execution),
            verdict: Verdict::Pending,
            requested_at: now,
            expires_at: now.after_ms(self.setup.settings.approval_life.as_millis() as u64),
        }
    }

    /// An answer is only an MCP message, so it counts only where a person has said that it does.
    async fn ask_through_client(&self, approval: &Approval, context: &Context) -> Option<Verdict> {
        let forms = self.session.client.state.lock().capabilities["elicitation"]
            .as_object()
            .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"));
        (forms && context.script.is_none() && self.setup.workspace.config.approvals.elicitation)
            .then_some(())?;
        let message = format!(
            "Allow {} to run once with these arguments?\n{}",
            approval.tool,
            printable(&approval.arguments)
        );
        let params = rpc::raw(
            &json!({"message": message, "requestedSchema": {"type": "object", "properties": {}}}),
        );
        let asking =
            context.cancelled.run_until_cancelled(context.asker.ask("elicitation/create", params));
        let answer =
            tokio::time::timeout(self.setup.settings.approval_life, asking).await.ok()??.ok()?;
        match Object::of(Some(&answer)).get::<String>("action")?.as_str() {
            "accept" => Some(Verdict::Approved),
            "decline" => Some(Verdict::Denied),
            _ => None,
        }
    }

    fn shown(&self, arguments: Option<&RawValue>) -> Value {
        self.redactor
            .zip(arguments)
            .map_or(Value::Null, |(redactor, arguments)| redactor.json(arguments.get()))
    }

    pub fn log(&self, refusal: &Refusal, arguments: Option<&RawValue>) {
        if !refusal.is_logged {
            let files =
                self.redactor.filter(|_| self.origin.is_some()).map_or(Vec::new(), |redactor| {
                    files_named(
                        (!self.tool.read_only).then_some(self.tool.name),
                        arguments,
                        self.place,
                        self.caller,
                        redactor,
                    )
                });
            let mut body = json!({"rule": refusal.rule, "arguments": self.shown(arguments)});
            if refusal.awaited.is_some() {
                body["waits"] = true.into();
            }
            if let Some(changes) = files.iter().rposition(|(_, access)| *access != Access::Read) {
                body["changes"] = (changes + 1).into();
            }
            let event = NewEvent::new(EventKind::CallRefuse, self.caller.actor(self.place), &body);
            let event = NewEvent {
                tool: Some(self.tool.name.into()),
                paths: files.into_iter().map(|(path, _)| path).collect(),
                ..event
            };
            self.session.server.services.store.observe(|| event);
        }
    }
}
