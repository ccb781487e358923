//! `servers login`, `servers logout` and `rotate-key`.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use axum::extract::Query;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::cli::context::Context;
use crate::cli::output::warn;
use crate::cli::{Misuse, answer};
use crate::proxy::{Authorization, Grant, Wishes};
use crate::server::logins::{Address, LoggedOut};
use crate::server::operator::{ADDRESS, LOG_IN, LOG_OUT, ROTATE_KEY};

const CONSENT_PATIENCE: Duration = Duration::from_secs(600);
const LAST_PAGE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    name: String,
    /// Your own OAuth client, where the vendor lets none register itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The variable that holds that client's secret
    #[arg(long, value_name = "VAR", requires = "client_id")]
    client_secret_env: Option<String>,
    /// What to ask for [default: what the server names]
    #[arg(long, num_args = 1..)]
    scope: Vec<String>,
    /// The port of the redirect to http://127.0.0.1:N/callback [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
}

pub(super) fn log_in(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let secret = args.client_secret_env.as_ref().map(|name| {
        let value = context.env().get(name).filter(|value| !value.is_empty());
        value.cloned().ok_or_else(|| Misuse(format!("the variable {name} is not set")))
    });
    let secret = secret.transpose()?;
    let address = context.link()?.client.call(ADDRESS, &[&args.name])?;
    let grant = super::block_on(obtain(context, args, address, secret));
    let grant = grant.with_context(|| format!("the login to {} failed", args.name))?;
    context.link()?.client.call::<()>(LOG_IN, &(&args.name, grant))?;
    context
        .output()
        .only(&json!({"loggedIn": args.name}), || [format!("Logged in to {}.", args.name)])?;
    Ok(ExitCode::SUCCESS)
}

async fn obtain(
    context: &Context,
    args: &Args,
    address: Address,
    client_secret: Option<String>,
) -> anyhow::Result<Grant> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port.unwrap_or(0))).await;
    let listener = listener.context("the port for the redirect cannot be used")?;
    let wishes = Wishes {
        client_id: args.client_id.clone(),
        client_secret,
        scopes: args.scope.clone(),
        redirect_uri: format!("http://{}/callback", listener.local_addr()?),
    };
    let authorization = Authorization::begin(&address.url, address.allows_private, wishes).await?;
    let url = authorization.url.as_str();
    context.output().only(&json!({"url": url}), || ["Log in at this address:", url])?;
    if !args.no_browser {
        open_browser(url);
    }
    let answered =
        tokio::time::timeout(CONSENT_PATIENCE, callback(listener, authorization.state()));
    let answered = answered.await.context("nobody consented within ten minutes")??;
    let said = |name: &str| answered.get(name).map(String::as_str);
    let Some(code) = said("code") else {
        let why: Vec<_> = ["error", "error_description"].into_iter().filter_map(said).collect();
        bail!("it was refused: {}", why.join(": "));
    };
    Ok(authorization.finish(code, said("iss")).await?)
}

fn open_browser(url: &str) {
    let mut opener = Command::new(crate::platform::OPENER);
    let quiet = opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(error) = quiet.spawn() {
        warn(&format!("no browser could be opened: {error}"));
    }
}

/// The query of the first request that has this state. Others cannot end the login.
async fn callback(listener: TcpListener, state: String) -> anyhow::Result<HashMap<String, String>> {
    let (sender, received) = oneshot::channel();
    let (sender, done) = (Arc::new(Mutex::new(Some(sender))), CancellationToken::new());
    // Hashes compare in constant time.
    let state = blake3::hash(state.as_bytes());
    let page = move |Query(query): Query<HashMap<String, String>>| async move {
        let is_ours =
            query.get("state").is_some_and(|given| blake3::hash(given.as_bytes()) == state);
        match sender.lock().take_if(|_| is_ours).map(|sender| sender.send(query)) {
            Some(_) => (StatusCode::OK, "You can close this page, and go back to evokore."),
            None => (StatusCode::BAD_REQUEST, "This is not the login that evokore is waiting for."),
        }
    };
    let routes = axum::Router::new().route("/callback", axum::routing::get(page));
    let serving =
        axum::serve(listener, routes).with_graceful_shutdown(done.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    let query = received.await?;
    done.cancel();
    let _ = tokio::time::timeout(LAST_PAGE_PATIENCE, serving).await;
    Ok(query)
}

pub(super) fn forget(context: &Context, name: &str) -> anyhow::Result<LoggedOut> {
    let outcome: LoggedOut = context.link()?.client.call(LOG_OUT, &[name])?;
    if let Some(why) = &outcome.not_revoked {
        warn(&format!("the tokens for {name} are deleted here, but were not revoked: {why}"));
    }
    Ok(outcome)
}

pub(super) fn log_out(context: &Context, name: &str) -> anyhow::Result<ExitCode> {
    let outcome = forget(context, name)?;
    context.output().only(&outcome, || match outcome.logged_out {
        true => [format!("Logged out of {name}.")],
        false => [format!("There is no login to {name}.")],
    })?;
    Ok(answer(outcome.logged_out))
}

pub(in crate::cli) fn rotate_key(context: &Context) -> anyhow::Result<ExitCode> {
    let resealed: usize = context.link()?.client.call(ROTATE_KEY, &json!({}))?;
    context.output().only(&json!({"resealed": resealed}), || {
        [format!("There is a new sealing key. Records sealed again: {resealed}.")]
    })?;
    Ok(ExitCode::SUCCESS)
}
