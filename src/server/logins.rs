//! The operator methods behind `servers login` and `servers logout`.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::session::Session;
use crate::config::Transport;
use crate::managers::tool::ToolError;
use crate::proxy::Grant;

/// A child's URL, as this session's variables fill it in.
#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    pub allows_private: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoggedOut {
    pub logged_out: bool,
    /// Why the tokens may still be valid.
    pub not_revoked: Option<String>,
}

fn refused(message: String) -> ToolError {
    ToolError::Refused { message, details: json!({}) }
}

pub(super) fn address(session: &Session, name: &str) -> Result<Address, ToolError> {
    let setup = session.setup();
    let entry = setup.workspace.config.servers.get(name).ok_or_else(|| {
        let unknown = || format!("there is no server named {name} in {}", setup.workspace.path);
        refused(setup.config_error.clone().unwrap_or_else(unknown))
    })?;
    let mut env = setup.workspace.dotenv.clone();
    env.extend(session.greeting.env.clone());
    let launch = entry.clone().and_then(|entry| entry.launch(&env));
    let launch = launch.map_err(|problem| refused(format!("{name}: {problem}")))?;
    if launch.transport == Transport::Stdio {
        return Err(refused(format!("{name} is a program; give it its secrets in `env`")));
    }
    Ok(Address { url: launch.target, allows_private: setup.settings.allows_private })
}

pub(super) async fn log_in(
    session: &Session,
    (name, grant): (String, Grant),
) -> Result<(), ToolError> {
    let Address { url, allows_private } = address(session, &name)?;
    if grant.url() != url || grant.allows_private() != allows_private {
        return Err(refused(format!(
            "the settings of {name} have changed meanwhile; log in again"
        )));
    }
    let (server, actor) = (&session.server, session.actor_without_project());
    let account = server.logins.account(&actor, &session.setup().workspace.path, &name);
    account.log_in(url, grant, actor).await?;
    server.pool.reconnect(&account).await;
    Ok(())
}

/// The entry need not exist any more.
pub(super) async fn log_out(
    session: &Session,
    [name]: [String; 1],
) -> Result<LoggedOut, ToolError> {
    let (server, actor) = (&session.server, session.actor_without_project());
    let account = server.logins.account(&actor, &session.setup().workspace.path, &name);
    let (grants, mut not_revoked) = (account.log_out(actor).await?, None);
    for grant in &grants {
        match grant.revoke().await {
            Ok(true) => {}
            Ok(false) => not_revoked = Some("it offers no way to revoke them".into()),
            Err(error) => not_revoked = Some(error.to_string()),
        }
    }
    if !grants.is_empty() {
        server.pool.reconnect(&account).await;
    }
    Ok(LoggedOut { logged_out: !grants.is_empty(), not_revoked })
}
