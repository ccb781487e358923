//! Methods for a person's commands. They are not MCP tools, and no relay reaches them.

use std::path::Path;
use std::sync::Arc;

use rmcp::model::ErrorCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pipeline::{Failure, begin};
use super::session::Session;
use super::workspace::permissions_path;
use super::{contents, halting, hook, logins, status};
use crate::config;
use crate::managers::access::{self, Listed, Principal, Rank};
use crate::managers::approvals::{self, Request};
use crate::managers::claims::{self, ClaimRelease};
use crate::managers::memory::{MemoryStore, transfer};
use crate::managers::operations::proxied;
use crate::managers::sessions::Standing;
use crate::managers::tool::{Effect, Tool, ToolError};
use crate::managers::{evidence, import, skills};
use crate::policy::{guard, permissions};
use crate::proxy;
use crate::rpc::{self, Raw};
use crate::store::{Actor, Seq, StoreError, Tenant, Verdict, View};

pub const STATUS: &str = "evokore/status";
/// For the status line of a session on another machine.
pub const STANDING: &str = "evokore/standing";
pub const STOP: &str = "evokore/stop";
/// Puts every observation so far on disk.
pub const FLUSH: &str = "evokore/flush";
/// Renews the caller's claims, as any tool call would.
pub const ACTIVE: &str = "evokore/active";
pub const HOOK: &str = "evokore/hook";
pub const CHECK_COMMIT: &str = "evokore/claim/check";
/// Stores a checkpoint.
pub const SIGN: &str = "evokore/sign";
pub const ERASE: &str = "evokore/erase";
/// Applies retention, and removes waiting calls that have expired.
pub const TIDY: &str = "evokore/tidy";
pub const PROXIED: &str = "evokore/proxied";
pub const IMPORT_EVENTS: &str = "evokore/import";
pub const IMPORT: &str = "evokore/memory/import";
pub const FORCE_RELEASE: &str = "evokore/claim/release";
pub const SKILLS: &str = "evokore/skills";
pub const APPROVALS: &str = "evokore/approvals";
pub const DECIDE: &str = "evokore/approvals/decide";
pub const HALT: &str = "evokore/halt";
pub const RESUME: &str = "evokore/resume";
/// Accepts the changes to a server's tools.
pub const CONFIRM: &str = "evokore/servers/confirm";
pub const ADDRESS: &str = "evokore/servers/address";
pub const LOG_IN: &str = "evokore/servers/login";
pub const LOG_OUT: &str = "evokore/servers/logout";
/// It concerns every tenant.
pub const ROTATE_KEY: &str = "evokore/rotate-key";

pub const TOKEN_CREATE: &str = "evokore/token/create";
pub const TOKEN_LIST: &str = "evokore/token/list";
pub const TOKEN_REVOKE: &str = "evokore/token/revoke";
/// Gives a link that signs a person in.
pub const DASHBOARD: &str = "evokore/dashboard";

#[derive(Serialize, Deserialize)]
pub struct Decide {
    pub id: String,
    pub verdict: Verdict,
    pub always: bool,
    /// Whether the script that waits for it may go on calling that tool.
    #[serde(default)]
    pub for_run: bool,
}

/// Whatever is not named here is for the server's own machine.
fn is_open_to(principal: &Principal, method: &str) -> bool {
    let rank = principal.rank();
    match method {
        STATUS | STANDING | contents::CONTENTS | FLUSH | ACTIVE | HOOK | CHECK_COMMIT => true,
        IMPORT | PROXIED => rank >= Rank::Developer,
        APPROVALS | DECIDE => principal.is_person && rank >= Rank::Developer,
        HALT | RESUME | FORCE_RELEASE | CONFIRM => principal.is_person && rank == Rank::Admin,
        _ => false,
    }
}

pub(super) async fn answer(
    session: &Arc<Session>,
    method: &str,
    params: Option<Raw>,
) -> Result<Raw, Failure> {
    if session.greeting.principal.as_ref().is_some_and(|principal| !is_open_to(principal, method)) {
        return Err(rpc::Error::invalid_request("your token may not do that: it needs a person's token with a higher role, or a shell on the server", None).into());
    }
    let (server, actor) = (&session.server, session.actor_without_project());
    let (store, begin) = (&server.services.store, |tool| {
        begin(session, session.caller(), tool, None, Effect::Changes)
    });
    let answered = async {
        Ok::<_, ToolError>(Some(match method {
            STATUS => rpc::raw(&status::of(session).await?),
            STOP => {
                server.stopping.cancel();
                Raw::default()
            }
            FLUSH => {
                drop(server.hooks.in_progress.write().await);
                store.flush().await.map(|()| Raw::default())?
            }
            SIGN => evidence::sign(&server.services).await.map(|()| Raw::default())?,
            ERASE => {
                let events: Vec<Seq> = parse(params)?;
                rpc::raw(
                    &store
                        .write(move |tx| evidence::erase(tx, &actor, &events, "a person"))
                        .await?,
                )
            }
            TIDY => {
                if let Some(fault) = &server.workspaces.current(&server.home.config()).config_error
                {
                    let message = format!("retention cannot be applied: {fault}");
                    return Err(ToolError::Refused { message, details: json!({}) });
                }
                server.retain(true).await?;
                store
                    .write(move |tx| approvals::clear_expired(tx, actor.scope.tenant))
                    .await
                    .map(|_| Raw::default())?
            }
            PROXIED => rpc::raw(&proxied::record(&begin("proxy").await?, parse(params)?).await?),
            IMPORT_EVENTS => {
                rpc::raw(&import::store(&begin("import").await?, parse(params)?).await?)
            }
            SKILLS => {
                let [request] = parse(params)?;
                rpc::raw(&skills::install::answer(&begin("skills").await?, request).await?)
            }
            contents::CONTENTS => rpc::raw(&contents::of(session).await?),
            HOOK => rpc::raw(&hook::answer(session, parse(params)?).await?),
            CHECK_COMMIT => rpc::raw(&hook::check_commit(session, parse(params)?).await?),
            ACTIVE => {
                session.note_activity();
                Raw::default()
            }
            IMPORT => rpc::raw(
                &transfer::import(&begin(MemoryStore::NAME).await?, &parse::<Vec<Raw>>(params)?)
                    .await?,
            ),
            FORCE_RELEASE => rpc::raw(
                &claims::force_release(&begin(ClaimRelease::NAME).await?, parse(params)?).await?,
            ),
            APPROVALS => rpc::raw(&store.read(|view| {
                let mut requests = Vec::new();
                for tenant in overseen(session, view)? {
                    let named = |approval| Request {
                        tenant: tenant.name.clone(),
                        ..Request::from(approval)
                    };
                    requests.extend(approvals::live(view, tenant.id)?.into_iter().map(named));
                }
                Ok::<_, StoreError>(requests)
            })?),
            DECIDE => rpc::raw(&decide(session, parse(params)?).await?),
            HALT | RESUME => {
                rpc::raw(&halting::set(session, method == HALT, parse(params)?).await?)
            }
            STANDING => {
                let ([id], place) =
                    (parse(params)?, session.place(&session.caller(), None, false).await?);
                rpc::raw(&store.read(|view| Standing::of(view, &place, &id))?)
            }
            TOKEN_CREATE => rpc::raw(&create_token(session, parse(params)?).await?),
            TOKEN_LIST => rpc::raw(&store.read(|view| {
                view.grants()?
                    .into_iter()
                    .map(|grant| Listed::new(view, grant))
                    .collect::<Result<Vec<_>, _>>()
            })?),
            TOKEN_REVOKE => {
                let [id]: [String; 1] = parse(params)?;
                let revoked = store.write(move |tx| {
                    let grant = tx
                        .grant(id.trim())?
                        .or(access::claimed_grant(tx, id.trim())?)
                        .ok_or_else(|| {
                            ToolError::refusal(
                                "no token has that id; `evokore token list` has them",
                            )
                        })?;
                    access::revoke(tx, &grant, &actor)?;
                    Ok::<_, ToolError>(Listed::new(tx, grant)?)
                });
                let revoked = revoked.await?;
                server.services.access_changed.send_replace(());
                rpc::raw(&revoked)
            }
            DASHBOARD => rpc::raw(
                &super::http::dashboard_link(session)
                    .await
                    .map_err(|error| ToolError::refusal(error.to_string()))?,
            ),
            CONFIRM => {
                let ([name], config): ([String; 1], _) =
                    (parse(params)?, session.config_path.to_string_lossy().into_owned());
                let confirmed =
                    store.write(move |tx| proxy::confirm(tx, &actor, &config, &name, None)).await?;
                server.pool.reload_confirmed();
                rpc::raw(&confirmed)
            }
            ADDRESS => rpc::raw(&logins::address(session, &parse::<[String; 1]>(params)?[0])?),
            LOG_IN => logins::log_in(session, parse(params)?).await.map(|()| Raw::default())?,
            LOG_OUT => rpc::raw(&logins::log_out(session, parse(params)?).await?),
            ROTATE_KEY => rpc::raw(&server.services.sealer.rotate(store, actor).await?),
            _ => return Ok(None),
        }))
    };
    match answered.await {
        Ok(Some(result)) => Ok(result),
        Ok(None) => Err(rpc::Error::new(
            ErrorCode::METHOD_NOT_FOUND,
            format!("unknown method {method}"),
            None,
        )
        .into()),
        Err(error) => Err(rpc::Error::internal_error(error.to_string(), None).into()),
    }
}

fn parse<T: DeserializeOwned>(params: Option<Raw>) -> Result<T, ToolError> {
    let parsed = serde_json::from_str(params.as_ref().map_or("null", |params| params.get()));
    parsed.map_err(|error| ToolError::argument("params", format!("are not valid: {error}")))
}

/// A command on the server's machine that names no tenant decides for all of them.
pub(super) fn overseen(session: &Session, view: &View) -> Result<Vec<Tenant>, StoreError> {
    let sees_all = session.greeting.principal.is_none() && session.greeting.tenant.is_none();
    Ok(view
        .tenants()?
        .into_iter()
        .filter(|tenant| sees_all || tenant.id == session.tenant)
        .collect())
}

async fn create_token(session: &Session, request: access::Request) -> Result<Listed, ToolError> {
    let (server, by) = (&session.server, session.actor_without_project());
    let config = server.home.tenant_config(&request.tenant);
    if [&request.name, &request.tenant].iter().any(|name| name.trim().is_empty() || name.len() > 64)
    {
        return Err(ToolError::refusal("a name or a tenant has from 1 to 64 bytes"));
    }
    if request.life_ms == Some(0) {
        return Err(ToolError::refusal(
            "that token would expire at once; leave --expires out for one that never does",
        ));
    }
    let settings =
        config::Settings { role: Some(request.role.clone()), ..session.setup().settings.clone() };
    server
        .workspaces
        .current(&config)
        .permissions
        .as_ref()
        .map_or(Ok(()), |rules| rules.check(&settings))
        .map_err(ToolError::refusal)?;
    config
        .parent()
        .map(crate::platform::create_private_dir)
        .transpose()
        .map_err(StoreError::from)?;
    let made = server.services.store.write(move |tx| {
        let (grant, token) = access::create(tx, &request, None, &by)?;
        Ok(Listed { token: Some(token), ..Listed::new(tx, grant)? })
    });
    made.await
}

async fn decide(
    session: &Session,
    Decide { id, verdict, always, for_run }: Decide,
) -> Result<Request, ToolError> {
    let refused = |message: String| ToolError::Refused { message, details: json!({}) };
    let by = session.actor_without_project();
    let tenants = session.server.services.store.read(|view| overseen(session, view))?;
    let decided = session.server.services.store.write(move |tx| {
        let unknown = || {
            refused(
                "no request has that id, or it has expired; `evokore approvals` lists them".into(),
            )
        };
        let found =
            tenants.iter().find_map(|tenant| approvals::find(tx, tenant.id, &id).transpose());
        let approval = found.ok_or_else(unknown)??;
        let by = Actor { scope: approval.actor.scope.global(), ..by.clone() };
        if for_run && !approvals::approve_for_run(tx, &approval, &by)? {
            return Err(refused(
                "no script is waiting for that call, so there is no run to approve it for".into(),
            ));
        } else if always && approval.config.is_empty() {
            return Err(refused(format!(
                "the guard asked for this; to allow it for good, change the rule {} in {}",
                approval.rule,
                guard::FILE_NAME
            )));
        } else if always {
            let path = permissions_path(Path::new(&approval.config));
            let text = config::read_file(&path).and_then(|text| {
                permissions::with_always(
                    &text.unwrap_or_default(),
                    &approval.tool,
                    &approval.signature,
                )
            });
            config::write_file(&path, &text.map_err(refused)?)
                .map_err(|error| refused(format!("{}: {error}", path.display())))?;
            if let Some((server, tool)) = &approval.origin {
                proxy::confirm(tx, &by, &approval.config, server, Some(tool))?;
            }
        }
        Ok::<_, ToolError>(approvals::decide(
            tx,
            approval,
            verdict,
            &by,
            if always { "command, for good" } else { "command" },
        )?)
    });
    let decided = decided.await?;
    session.server.services.scripts.announce();
    if always {
        session.server.pool.reload_confirmed();
    }
    Ok(decided.into())
}
