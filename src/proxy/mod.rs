//! A client's children: the MCP servers that its config file names.

mod catalogue;
mod child;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::Mutex;

pub use self::catalogue::ChildTool;
pub use self::child::{Child, ChildError};
use crate::config::{self, ConfigError, Environment, Launch};
use crate::rpc::{self, Outbox};

const DEFAULT_BOOT_TIMEOUT: Duration = Duration::from_secs(15);
/// A child that failed to start is not tried again at once, since trying can take long.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// What is particular to the client that the children serve.
pub struct Workspace {
    pub config: PathBuf,
    /// Whether the client named the file, which must then exist.
    pub config_is_named: bool,
    pub dir: PathBuf,
    pub env: Environment,
}

pub struct Children {
    workspace: Workspace,
    client: Outbox,
    slots: OnceLock<Result<Vec<Slot>, ConfigError>>,
}

struct Slot {
    name: String,
    launch: Result<Launch, ConfigError>,
    state: Mutex<State>,
}

enum State {
    NotStarted,
    Running(Arc<Running>),
    Failed(Instant, ChildError),
}

pub struct Running {
    pub name: String,
    pub child: Child,
    pub tools: Vec<Arc<ChildTool>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error(transparent)]
    Config(ConfigError),
    #[error("the server '{0}' is not available: {1}")]
    Child(String, ChildError),
}

impl Children {
    pub fn new(workspace: Workspace, client: Outbox) -> Self {
        Self { workspace, client, slots: OnceLock::new() }
    }

    /// Starts every child, side by side, and returns those that run.
    pub async fn all(&self) -> Vec<Arc<Running>> {
        let slots = self.slots().unwrap_or_default();
        join_all(slots.iter().map(|slot| self.running(slot))).await.into_iter().flatten().collect()
    }

    /// The tool that is exposed under `name`. Only the children that could have it are started.
    pub async fn find(
        &self,
        name: &str,
    ) -> Result<Option<(Arc<Running>, Arc<ChildTool>)>, Unavailable> {
        let mut failure = None;
        for slot in self.slots()? {
            if !name.strip_prefix(&slot.name).is_some_and(|rest| rest.starts_with('_')) {
                continue;
            }
            match self.running(slot).await {
                Ok(running) => {
                    if let Some(tool) =
                        running.tools.iter().find(|tool| tool.exposed_name == name).cloned()
                    {
                        return Ok(Some((running, tool)));
                    }
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// Ends every child, with all that it has started.
    pub async fn stop(&self) {
        let slots = self.slots.get().into_iter().flatten().flatten();
        join_all(slots.map(|slot| async {
            if let State::Running(running) = &*slot.state.lock().await {
                running.child.stop().await;
            }
        }))
        .await;
    }

    fn slots(&self) -> Result<&[Slot], Unavailable> {
        let Workspace { config, config_is_named, env, .. } = &self.workspace;
        let slots = self.slots.get_or_init(|| {
            let entries = config::read_servers(config, *config_is_named)
                .inspect_err(|error| self.report(error))?;
            let slots = entries.into_iter().map(|(name, entry)| {
                let launch = entry.and_then(|entry| entry.launch(env));
                Slot { name, launch, state: Mutex::new(State::NotStarted) }
            });
            Ok(slots.collect())
        });
        slots.as_deref().map_err(|error| Unavailable::Config(error.clone()))
    }

    /// Starts the child if it has not been started, or has ended since.
    async fn running(&self, slot: &Slot) -> Result<Arc<Running>, Unavailable> {
        let unavailable = |error| Unavailable::Child(slot.name.clone(), error);
        let mut state = slot.state.lock().await;
        match &*state {
            State::Running(running) if running.child.is_running() => {
                return Ok(Arc::clone(running));
            }
            State::Failed(at, error) if at.elapsed() < RETRY_DELAY => {
                return Err(unavailable(error.clone()));
            }
            _ => {}
        }
        let started = self.start(slot).await.map(Arc::new);
        *state = started
            .clone()
            .map_or_else(|error| State::Failed(Instant::now(), error), State::Running);
        started.map_err(unavailable).inspect_err(|error| self.report(error))
    }

    async fn start(&self, slot: &Slot) -> Result<Running, ChildError> {
        let launch = slot.launch.as_ref().map_err(|error| ChildError::Start(error.to_string()))?;
        let child = Child::spawn(launch, &self.workspace.dir, self.client.clone())?;
        let limit = self.workspace.env.get("EVOKORE_CHILD_SERVER_BOOT_TIMEOUT_MS");
        let limit = limit
            .and_then(|ms| ms.parse().ok())
            .map_or(DEFAULT_BOOT_TIMEOUT, Duration::from_millis);
        let tools = tokio::time::timeout(limit, catalogue::load(&child, &slot.name)).await;
        let tools = tools
            .map_err(|_| ChildError::Start(format!("it did not start within {limit:?}")))??;
        Ok(Running { name: slot.name.clone(), child, tools })
    }

    fn report(&self, problem: &impl std::error::Error) {
        tracing::warn!("{problem}");
        self.client.send_now(rpc::notice(&problem.to_string()));
    }
}
