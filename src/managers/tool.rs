//! What a native tool is. Its schema, dispatch, shell form and reference derive from this.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::discovery::Toolbox;
use super::guarding::{Owner, Post};
use super::projects::Place;
use super::remote::{self, RemoteSite};
use super::{Caller, Services};
use crate::index::IndexError;
use crate::policy::guard::Finding;
use crate::rpc::Raw;
use crate::store::{Actor, EventKind, NewEvent, StoreError};

pub trait Tool: 'static {
    const NAME: &'static str;
    const TITLE: &'static str;
    const DESCRIPTION: &'static str;
    const EFFECT: Effect;
    /// Whether it is in the default tool list. It can be called either way.
    const LISTED: bool = true;
    /// Whether it acts on a project, and so takes `cwd`.
    const IN_PROJECT: bool = true;
    /// Whether its arguments and errors stay out of the log, as the text of notes must.
    const PRIVATE: bool = false;
    const IDEMPOTENT: bool = true;
    /// Whether it takes its arguments as they come, to refuse wrong ones in words of its own.
    const CHECKS_ITSELF: bool = false;
    const ASKS: Asks = Asks::Never;
    /// Whether all that it does is make other calls, each of which is judged. It never asks.
    const DELEGATES: bool = false;
    /// Whether it reads or writes the server's files, or launches programs there.
    const USES_HOST: bool = false;
    /// Whether it reaches other machines.
    const OPEN_WORLD: bool = false;

    type Args: DeserializeOwned + JsonSchema + Send;
    type Output: Serialize + JsonSchema + 'static;

    /// For a tool whose result is text alone only for some arguments.
    fn as_prose(_: &Self::Output) -> Option<Prose> {
        None
    }

    /// For a tool that may ask: settles what the call would do, before policy judges it.
    fn prepare(
        _: &Call,
        _: Self::Args,
    ) -> impl Future<Output = Result<Option<Prepared>, ToolError>> + Send {
        async { Ok(None) }
    }

    fn run(
        call: &Call,
        args: Self::Args,
    ) -> impl Future<Output = Result<Self::Output, ToolError>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Reads,
    Changes,
    Destroys,
}

/// When a call needs a person's approval, with no rule for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Asks {
    Never,
    Always,
    /// When it has this argument.
    With(&'static str),
}

pub struct Prepared {
    /// What a person sees and approves, and the tool then gets.
    pub arguments: Raw,
    /// It refuses the call, or makes it ask whatever the rules say.
    pub finding: Option<Finding>,
}

/// A result that is text alone, as a whole MCP result.
#[derive(Serialize, JsonSchema)]
pub struct Prose(Value);

impl From<String> for Prose {
    fn from(text: String) -> Self {
        Self(serde_json::json!({"content": [{"type": "text", "text": text}]}))
    }
}

impl Prose {
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("`{field}` {problem}")]
    Argument { field: String, problem: String },
    /// A negative answer to a sound request. `details` is an object that says the same for programs.
    #[error("{message}")]
    Refused { message: String, details: Value },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error("the call failed inside evokore; the cause is in the home's server.log")]
    Internal,
}

impl ToolError {
    pub fn refusal(message: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), details: serde_json::json!({}) }
    }

    pub fn argument(field: &str, problem: impl Into<String>) -> Self {
        Self::Argument { field: field.into(), problem: problem.into() }
    }
}

/// One call of a tool.
pub struct Call {
    pub services: Arc<Services>,
    pub caller: Arc<Caller>,
    pub toolbox: Arc<dyn Toolbox>,
    pub place: Arc<Place>,
    pub tool: &'static str,
    /// Set when the caller no longer wants the answer, or the server is stopping.
    pub cancelled: CancellationToken,
    pub recorded: AtomicBool,
}

/// Taken for reading much of the log, so that such reads leave threads for hooks and searches.
pub async fn turn_to_scan() -> impl Sized + Send + 'static {
    static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(3);
    TURNS.acquire().await
}

impl Call {
    pub fn event(&self, kind: EventKind, body: &Value) -> NewEvent {
        let event = NewEvent::new(kind, self.caller.actor(&self.place), body);
        NewEvent { tool: Some(self.tool.into()), ..event }
    }

    /// Agents see what was started in their own project, and commands all of their tenant's.
    pub fn may_see(&self, started_by: &Actor) -> bool {
        started_by.scope == self.place.scope
            || !self.caller.holder.has_agents && started_by.scope.tenant == self.caller.tenant
    }

    /// Where the caller is, if this call is about another machine's files.
    pub fn remote_site(&self) -> Option<&RemoteSite> {
        self.caller.site.as_ref().filter(|_| remote::is_remote(&self.place.dir))
    }

    /// The same call, made in another real directory.
    pub async fn at(&self, dir: &Path) -> Result<Self, StoreError> {
        Ok(Self {
            place: self.services.projects.place(&self.caller, dir, true).await?,
            services: Arc::clone(&self.services),
            caller: Arc::clone(&self.caller),
            toolbox: Arc::clone(&self.toolbox),
            tool: self.tool,
            cancelled: self.cancelled.clone(),
            recorded: false.into(),
        })
    }

    /// The guard's rules for `dir`. It reads files.
    pub fn post(&self, dir: &Path) -> Post {
        let (config, user_home) =
            (self.toolbox.surroundings().config, self.caller.user_home.as_deref());
        Post::new(
            Owner {
                home: &self.services.home,
                config: &config,
                user_home,
                policy_files: Vec::new(),
            },
            dir,
            None,
        )
    }

    /// Says that the tool has logged an event of its own, which stands for the call.
    pub fn mark_recorded(&self) {
        self.recorded.store(true, Ordering::Relaxed);
    }

    /// Starts slow reading on another thread at once, so that it holds up no other call.
    pub fn in_background<T, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, ToolError>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Services) -> Result<T, ToolError> + Send + 'static,
    {
        let services = Arc::clone(&self.services);
        let task = tokio::task::spawn_blocking(move || work(&services));
        async { task.await.unwrap_or(Err(ToolError::Internal)) }
    }
}
