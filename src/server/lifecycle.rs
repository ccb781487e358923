//! The MCP lifecycle, in both eras. rmcp runs it; what passes to or from a child must stay raw,
//! because rmcp drops the fields that it does not know.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    ClientJsonRpcMessage, Implementation, InitializeRequestParams, ProtocolVersion,
    RequestMetaObject, ServerCapabilities, ServerConfig, ServerJsonRpcMessage,
};
use rmcp::service::NotificationContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{Notify, mpsc};

use super::session::Session;
use crate::proxy::{Era, meta as keys};
use crate::rpc::{self, Frame, Object, Outbox};

/// A client that offers roots but never lists them is not waited for longer.
const ROOTS_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Lifecycle {
    session: Arc<Session>,
    outbox: Outbox,
    initialized: bool,
    to_rmcp: Option<mpsc::Sender<ClientJsonRpcMessage>>,
    answered: Arc<Notify>,
}

impl Lifecycle {
    pub fn new(session: Arc<Session>, outbox: Outbox) -> Self {
        let initialized = !session.is_relay();
        Self { session, outbox, initialized, to_rmcp: None, answered: Arc::default() }
    }

    /// The era of a request with this `_meta`, which is checked as rmcp would check it.
    pub fn era(&self, meta: Option<&RawValue>) -> Result<Era, rpc::Error> {
        let invalid = |problem: String| rpc::Error::invalid_params(problem, None);
        let meta =
            meta.map(|meta| serde_json::from_str::<RequestMetaObject>(meta.get())).transpose();
        let meta =
            meta.map_err(|error| invalid(format!("invalid _meta: {error}")))?.unwrap_or_default();
        let version = meta.protocol_version();
        if let Some(version) =
            version.clone().filter(|version| !ProtocolVersion::KNOWN_VERSIONS.contains(version))
        {
            return Err(rpc::Error::unsupported_protocol_version(
                version,
                ProtocolVersion::KNOWN_VERSIONS,
            ));
        }
        let era = if version.is_some_and(|version| !version.has_initialize()) {
            Era::Inline
        } else {
            Era::Handshake
        };
        if era == Era::Inline || !self.initialized {
            let missing = meta.missing_required_keys(&ProtocolVersion::V_2026_07_28);
            if !missing.is_empty() {
                return Err(invalid(format!(
                    "send `initialize` first, or give these in _meta: {}",
                    missing.join(", ")
                )));
            }
            let capabilities = meta.get(keys::CAPABILITIES).cloned().unwrap_or_default();
            self.session.meet(Era::Inline, meta.client_info().as_ref(), capabilities);
            let level = meta.get(keys::LOG_LEVEL).and_then(|level| level.as_str());
            self.session.client.state.lock().log_level = level.map(str::to_owned);
        }
        Ok(era)
    }

    pub async fn receive(&mut self, frame: &Frame<'_>, json: &[u8]) -> Result<(), rpc::Error> {
        // rmcp ends the session on a response that comes before it has asked anything.
        if frame.method.is_none() && !self.initialized {
            return Ok(());
        }
        let message = serde_json::from_slice(json).map_err(|_| {
            rpc::Error::invalid_request(
                r#"not a JSON-RPC 2.0 message; check "jsonrpc" and "params""#,
                None,
            )
        })?;
        let opens = frame.id.is_some() && frame.method.as_deref() == Some("initialize");
        if opens {
            let hello: InitializeRequestParams = frame.params()?;
            let capabilities = Object::of(frame.params).get("capabilities").unwrap_or_default();
            self.session.meet(Era::Handshake, Some(&hello.client_info), capabilities);
            self.initialized = true;
        }
        let brings_roots = matches!(
            frame.method.as_deref(),
            Some("notifications/initialized" | "notifications/roots/list_changed")
        );
        let is_for_children = |method: &&str| {
            ["roots/list_changed", "tasks/status", "progress"]
                .contains(&method.trim_start_matches("notifications/"))
        };
        if let Some(method) = frame
            .method
            .as_deref()
            .filter(is_for_children)
            .filter(|_| self.initialized && frame.id.is_none())
        {
            self.session.setup().children.notify(method, &Object::of(frame.params));
        }
        if brings_roots
            && self.session.greeting.site.is_none()
            && self.initialized
            && frame.id.is_none()
        {
            self.session.expect_roots();
        }
        let answered = Arc::clone(&self.answered);
        let answered = answered.notified();
        let _ = self.rmcp().send(message).await;
        // Replies that bypass rmcp must not overtake this one.
        if opens {
            let _ = tokio::time::timeout(ROOTS_PATIENCE, answered).await;
        }
        Ok(())
    }

    fn rmcp(&mut self) -> &mpsc::Sender<ClientJsonRpcMessage> {
        self.to_rmcp.take_if(|sender| sender.is_closed());
        self.to_rmcp.get_or_insert_with(|| {
            let (sender, inbox) = mpsc::channel(64);
            let link =
                Link { inbox, outbox: self.outbox.clone(), answered: Arc::clone(&self.answered) };
            let handler = Handler(Arc::clone(&self.session));
            tokio::spawn(async {
                if let Ok(service) = handler.serve(link).await {
                    let _ = service.waiting().await;
                }
            });
            sender
        })
    }
}

struct Link {
    inbox: mpsc::Receiver<ClientJsonRpcMessage>,
    outbox: Outbox,
    answered: Arc<Notify>,
}

impl rmcp::transport::Transport<RoleServer> for Link {
    type Error = Infallible;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        let (outbox, answered) = (self.outbox.clone(), Arc::clone(&self.answered));
        async move {
            outbox.send(format!("{}\n", rpc::raw(&message))).await;
            answered.notify_waiters();
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.inbox.recv().await
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

struct Handler(Arc<Session>);

impl Handler {
    #[expect(
        deprecated,
        reason = "roots are deprecated from 2026-07-28, and older clients use them"
    )]
    async fn learn_roots(&self, context: NotificationContext<RoleServer>) {
        let offered = self.0.greeting.site.is_none()
            && context.peer.peer_info().is_some_and(|client| client.capabilities.roots.is_some());
        let listed = match offered {
            true => tokio::time::timeout(ROOTS_PATIENCE, context.peer.list_roots()).await.ok(),
            false => None,
        };
        let roots = listed.and_then(Result::ok).into_iter().flat_map(|listed| listed.roots);
        self.0.set_roots(roots.map(|root| root.uri));
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        // Children come and go with the config, so all that any could offer is declared.
        let mut capabilities = json!({
            "tools": {"listChanged": true}, "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true}, "logging": {}, "completions": {},
            "extensions": {rmcp::model::SKILLS_EXTENSION_ID: {}},
        });
        if self.0.client.state.lock().era == Some(Era::Handshake) {
            capabilities["tasks"] =
                json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
        }
        ServerConfig::new(
            serde_json::from_value::<ServerCapabilities>(capabilities).unwrap_or_default(),
        )
        .with_server_info(Implementation::new("evokore", crate::VERSION))
        .with_instructions(include_str!("../../data/instructions.txt").trim())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.learn_roots(context).await;
    }

    async fn on_roots_list_changed(&self, context: NotificationContext<RoleServer>) {
        self.learn_roots(context).await;
    }
}
