//! Hook events, and joining them to the MCP calls of the same session.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::pipeline::{ToolCall, begin};
use super::session::{Session, capped};
use crate::config::HookSettings;
use crate::index::json::fingerprint;
use crate::managers::claims::{self, Edit};
use crate::managers::halt;
use crate::managers::sessions::{Hook, OpenCall, Recorder, Reply, Report, Step};
use crate::managers::tool::{Effect, ToolError};
use crate::managers::{Caller, Holder};
use crate::platform::Process;
use crate::policy::redact::Redactor;
use crate::rpc::Object;
use crate::store::{Claim, HolderId, Taker, TenantId};

/// A user may take this long to allow a call that has been announced.
const JOIN_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Hooks {
    relays: Mutex<Vec<Weak<Session>>>,
    /// Shared by hook events in progress. A hook does not wait for its event to be recorded, so a
    /// flush does.
    pub in_progress: tokio::sync::RwLock<()>,
}

impl Hooks {
    pub fn add_relay(&self, relay: &Arc<Session>) {
        let mut relays = self.relays.lock();
        relays.retain(|relay| relay.strong_count() > 0);
        relays.push(Arc::downgrade(relay));
    }

    pub fn relays(&self, tenant: TenantId) -> Vec<Arc<Session>> {
        let relays = self.relays.lock();
        relays
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|relay| relay.tenant == tenant && !relay.ended.is_cancelled())
            .collect()
    }

    /// The relays that were started by the nearest program above `process` that started any.
    fn relays_beside(&self, process: Option<Process>) -> Vec<Arc<Session>> {
        let relays: Vec<_> = self
            .relays(TenantId::LOCAL)
            .into_iter()
            .map(|relay| (relay.process.and_then(Process::parent), relay))
            .collect();
        let mut above = std::iter::successors(process, |process| process.parent());
        let host =
            above.find(|ancestor| relays.iter().any(|(parent, _)| *parent == Some(*ancestor)));
        relays
            .into_iter()
            .filter(|(parent, _)| host.is_some() && *parent == host)
            .map(|(_, relay)| relay)
            .collect()
    }
}

pub(super) async fn answer(session: &Arc<Session>, mut report: Report) -> Result<Reply, ToolError> {
    let (server, own) = (&session.server, session.caller());
    if let Some(site) = &own.site {
        (report.gaps, report.transcript) = Default::default();
        if let Step::Before { tool, .. } | Step::After { tool, .. } = &mut report.step {
            tool.files.iter_mut().for_each(|file| file.path = site.qualify(&file.path));
        }
    }
    let _in_progress = server.hooks.in_progress.read().await;
    let mut relay =
        server.hooks.relays(own.tenant).into_iter().find(|relay| {
            relay.has_session(&own.session) && relay.greeting.principal == own.principal
        });
    // A new session in the same host keeps the old one's relay.
    if relay.is_none()
        && matches!(&report.step, Step::Start { source, .. } if source == "clear" || source == "resume")
    {
        let mut beside = server.hooks.relays_beside(session.process);
        relay = beside.pop().filter(|_| beside.is_empty());
    }
    let caller = Arc::new(hook_caller(session, &report, relay.as_deref()));
    if let Some(relay) = relay.filter(|_| caller.taker == Taker::Main) {
        relay.follow(&caller);
        relay.note_activity();
    }
    claims::note_activity(&server.services, &caller);
    let call = begin(session, caller, "hook", None, Effect::Reads).await?;
    let env = &if call.caller.site.is_some() {
        session.environment()
    } else {
        session.greeting.env.clone()
    };
    let recorder = Recorder {
        actor: call.caller.actor(&call.place),
        redactor: Redactor::knowing(env),
        is_live: true,
    };
    let halt = own
        .site
        .as_ref()
        .map(|_| halt::halt_of(&server.services.store, &own))
        .transpose()?
        .flatten();
    let reply = Hook { call, recorder, settings: HookSettings::from_environment(env), report }
        .answer()
        .await?;
    Ok(Reply { halt: halt.as_ref().map(halt::halt_notice), ..reply })
}

fn hook_caller(session: &Session, report: &Report, relay: Option<&Session>) -> Caller {
    let (own, greeting) = (session.caller(), &session.greeting);
    let agent = greeting.agent.as_deref().map_or_else(
        || format!("{}-{}", report.client, own.session.short()),
        |name| capped(name).into(),
    );
    let mut agent = greeting.signed(agent);
    let taker = match &report.subagent {
        Some((id, kind)) => {
            agent += &format!("/{}-{}", capped(kind), capped(id));
            Taker::Subagent(capped(id).into())
        }
        None if report.shares_relay => Taker::Subagent(own.session.0.clone()),
        None => Taker::Main,
    };
    let inherited = greeting.holders.iter().map(|secret| HolderId::of_secret(secret));
    let holder = Holder {
        id: HolderId::of_session(&own.session),
        ancestors: inherited.chain(relay.map(Session::holder)).collect(),
        process: relay.and_then(|relay| relay.process),
        handle: None,
        has_agents: true,
    };
    Caller { agent, holder, taker, dir: Some(greeting.dir.clone()), ..Caller::clone(&own) }
}

/// Who makes an MCP call: the session and subagent whose hook announced it, or else the relay's own.
pub(super) fn caller_of(session: &Session, call: &ToolCall) -> Arc<Caller> {
    if session.is_stateless {
        // Clients with one token cannot be told apart, so a claim is known only by its handle.
        let secret = crate::store::generate_secret();
        let holder = Holder {
            id: HolderId::of_secret(&secret),
            ancestors: Vec::new(),
            process: None,
            handle: Some(secret),
            has_agents: false,
        };
        return Arc::new(Caller { holder, ..Caller::clone(&session.caller()) });
    }
    let (calls, meta) = (&session.server.services.open_calls, call.rest.raw("_meta"));
    let is_waiting = |open: &OpenCall| {
        session.is_relay()
            && open.caller.tenant == session.tenant
            && open.caller.principal == session.greeting.principal
            && open.tool.is_ours
            && open.since.elapsed() < JOIN_PATIENCE
    };
    if calls.callers(is_waiting).is_empty() {
        return session.caller();
    }
    let id: Option<String> = Object::of(meta).get("claudecode/toolUseId");
    let digest = fingerprint(&call.name, call.arguments.as_deref()).to_hex();
    // Two sessions may make the same call at once, so a relay's own session comes first.
    let is_same = |open: &OpenCall| {
        is_waiting(open)
            && id
                .as_ref()
                .map_or(*open.tool.digest == *digest, |id| open.tool.id.as_ref() == Some(id))
    };
    let is_own = |open: &OpenCall| session.has_session(&open.caller.session);
    let is_unattached = |open: &OpenCall| open.caller.holder.process.is_none() || id.is_some();
    match calls
        .take(|open| is_same(open) && is_own(open))
        .or_else(|| calls.take(|open| is_same(open) && is_unattached(open)))
    {
        Some(open) => session.follow(&open.caller),
        None => session.caller(),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub files: Vec<std::path::PathBuf>,
}

/// The claims of others on files that are about to be committed.
pub(super) async fn check_commit(
    session: &Arc<Session>,
    Commit { files }: Commit,
) -> Result<Option<String>, ToolError> {
    let (server, own) = (&session.server, session.caller());
    let _settled = server.hooks.in_progress.write().await;
    let call = begin(session, Arc::clone(&own), "claim_check", None, Effect::Reads).await?;
    let is_committing = |open: &OpenCall| {
        let is_here = open.caller.dir.as_ref().is_some_and(|dir| dir.starts_with(&call.place.root));
        is_here
            && open.caller.tenant == own.tenant
            && open.tool.evidence.git.iter().any(|run| run.command.contains("commit"))
    };
    let sessions: Vec<_> = server
        .services
        .open_calls
        .callers(is_committing)
        .iter()
        .map(|caller| caller.session.clone())
        .chain([own.session.clone()])
        .collect();
    // A host that names no session to its programs is known by having started both git and a relay.
    let beside = server
        .hooks
        .relays_beside(session.process)
        .into_iter()
        .filter(|relay| !relay.greeting.is_session_named && !session.greeting.is_session_named);
    let holders: Vec<_> = beside
        .map(|relay| relay.holder())
        .chain(own.holder.ancestors.iter().copied())
        .chain([own.holder.id])
        .collect();
    let files: Vec<_> = files
        .into_iter()
        .map(|file| own.site.as_ref().map_or(file.clone(), |site| site.qualify(&file)))
        .collect();
    let edits: Vec<_> =
        files.iter().map(|path| Edit { path, is_glob: false, claims: false }).collect();
    claims::before_commit(&call, &edits, |claim: &Claim| {
        sessions.iter().any(|session| claim.is_of(session)) || holders.contains(&claim.id.holder)
    })
    .await
}
