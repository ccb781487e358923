//! Reaching the server that `EVOKORE_URL` names. A thread joins it to a local socket, so that all
//! else works as with a server of this machine's.

use anyhow::{Context as _, bail, ensure};
use reqwest::{StatusCode, Url};

use super::link::PATIENCE;
use crate::config::{self, Environment, Home};
use crate::managers::git::Origin;
use crate::managers::projects::Site;
use crate::managers::remote::RemoteSite;
use crate::outbound::explain;
use crate::platform::{self, AsyncSocket, Socket};
use crate::server::LINK;
use crate::server::greeting::Greeting;

pub(super) struct Remote {
    pub url: String,
    token: Option<String>,
}

impl Remote {
    /// From the environment or the home's `.env`, which hooks, relays and commands all have.
    pub fn named(home: &Home, env: &Environment) -> Option<Self> {
        let saved = config::read_file(&home.config().with_file_name(".env"))
            .ok()
            .flatten()
            .map(|text| config::parse_dotenv(&text))
            .unwrap_or_default();
        let variable = |name: &str| {
            env.get(name)
                .or(saved.get(name))
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let url = variable("EVOKORE_URL")?.trim_end_matches('/').trim_end_matches("/mcp").into();
        Some(Self { url, token: variable("EVOKORE_TOKEN").or(variable("EVOKORE_AUTH_TOKEN")) })
    }

    pub fn connect(&self) -> anyhow::Result<Socket> {
        let url =
            Url::parse(&format!("{}{}", self.url, LINK.0)).context("EVOKORE_URL is not a URL")?;
        let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        ensure!(
            url.scheme() == "https" || is_loopback,
            "EVOKORE_URL must start with https://, or its token would cross the network in the clear"
        );
        let token = self.token.as_ref().context(
            "EVOKORE_URL needs EVOKORE_TOKEN; `evokore token create` on the server makes one",
        )?;
        let runtime = crate::cli::runtime()?;
        let upgrade = async {
            let mut client =
                reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).http1_only();
            if url.scheme() == "http" {
                // Loading the system's certificates would be most of a hook's time.
                client = client.tls_certs_only([]).no_proxy();
            }
            let request = client
                .build()?
                .get(url)
                .bearer_auth(token)
                .header("connection", "upgrade")
                .header("upgrade", LINK.1);
            let response = request.send().await.map_err(|error| anyhow::anyhow!(explain(error)))?;
            if let status = response.status()
                && status != StatusCode::SWITCHING_PROTOCOLS
            {
                bail!(
                    "{status}: {}",
                    response.json::<serde_json::Value>().await.unwrap_or_default()["detail"]
                        .as_str()
                        .unwrap_or("it is not an evokore server")
                );
            }
            Ok(response.upgrade().await?)
        };
        let upgraded = runtime.block_on(async {
            tokio::time::timeout(PATIENCE, upgrade).await.context("it does not answer")?
        });
        let (mut stream, (ours, theirs)) =
            (upgraded.with_context(|| format!("{} cannot be used", self.url))?, Socket::pair()?);
        theirs.set_nonblocking(true)?;
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                let (mut local, (mut from, mut to)) = (AsyncSocket::from_std(theirs)?, tokio::io::split(&mut stream));
                let (mut input, mut output) = local.split();
                let sending = async {
                    let _ = tokio::io::copy(&mut input, &mut to).await;
                    // Not every proxy passes on that one direction has closed.
                    let _ = tokio::io::AsyncWriteExt::write_all(&mut to, format!("\n{}", crate::rpc::notification(crate::server::GOODBYE, &crate::rpc::raw(&()))).as_bytes()).await;
                    let _ = tokio::io::AsyncWriteExt::flush(&mut to).await;
                    std::future::pending().await
                };
                tokio::select! { done = tokio::io::copy(&mut from, &mut output) => done, never = sending => never }
            })
        })?;
        Ok(ours)
    }
}

/// Says where the client is, which the server cannot see, and leaves its secrets at home.
pub(super) fn from_afar(greeting: &Greeting) -> Greeting {
    let dir = greeting
        .project_dir
        .as_ref()
        .or(greeting.host_dir.as_ref())
        .unwrap_or(&greeting.dir)
        .clone();
    let site = Site::of(&dir, greeting.user_home.as_deref());
    let project = match site.repository.map(|repository| repository.origin) {
        Some(Origin::Remote(remote)) => Some(remote),
        Some(Origin::Folder(folder)) => {
            folder.file_name().map(|name| name.to_string_lossy().into_owned())
        }
        None => site
            .root
            .file_name()
            .filter(|_| !site.is_personal)
            .map(|name| name.to_string_lossy().into_owned()),
    };
    let site =
        Some(RemoteSite { machine: platform::machine_name(), root: Some(site.root), project });
    Greeting {
        site,
        dir,
        starts_version: None,
        env: Greeting::preferences(&greeting.env),
        ..greeting.clone()
    }
}
