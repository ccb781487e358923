//! EVOKORE's approval socket, which follows the log.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::activity::Follower;
use super::approvals::{Choice, decide, rows};
use super::error::ApiError;
use super::visit::{events, read, require};
use crate::managers::access::{Principal, Rank};
use crate::managers::history::HistoryArgs;
use crate::server::http::auth::{Signed, bearer};
use crate::server::http::{Web, jwt};
use crate::store::{EventKind, Seq, Verdict};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// How long a client that does not read is waited for.
const SEND_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Request {
    Ping,
    Approve(Choice),
    Deny(Choice),
}

pub(super) async fn open(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, ApiError> {
    require(&who, Rank::Developer)?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    let expiry = jwt::expiry(bearer(&headers));
    Ok(upgrade.on_upgrade(move |socket| async move {
        let _attendance = web.attend();
        tokio::select! {
            _ = web.server.stopping.run_until_cancelled(serve(&web, who, socket)) => {}
            () = expiry => {}
        }
    }))
}

/// Ends when the client leaves, or its token is no longer good.
async fn serve(web: &Arc<Web>, who: Principal, mut socket: WebSocket) -> Option<()> {
    let store = &web.server.services.store;
    let (mut seen, mut follower) = (*store.head().borrow(), Follower::new(store, who.tenant));
    let mut replies = vec![json!({"type": "snapshot", "approvals": rows(web, &who).await.ok()?})];
    loop {
        for reply in replies {
            let sending = socket.send(Message::text(reply.to_string()));
            tokio::time::timeout(SEND_PATIENCE, sending).await.ok()?.ok()?;
        }
        let message = tokio::select! {
            () = follower.changed() => None,
            message = socket.recv() => Some(message?.ok()?),
        };
        store.read(|view| who.is_current(view)).ok()?.then_some(())?;
        replies = match message {
            None => news(web, &who, &mut seen).await.ok()?,
            Some(Message::Text(text)) => answer(web, &who, &text).await.unwrap_or_else(|error| {
                vec![json!({"type": "error", "message": error.to_string()})]
            }),
            Some(_) => Vec::new(),
        };
    }
}

/// A verdict has no reply of its own: every listener hears of it from the log.
async fn answer(web: &Arc<Web>, who: &Principal, text: &str) -> Result<Vec<Value>, ApiError> {
    let request = serde_json::from_str(text);
    let (choice, verdict) = match request.map_err(|error| ApiError::Invalid(error.to_string()))? {
        Request::Ping => return Ok(vec![json!({"type": "pong"})]),
        Request::Approve(choice) => (choice, Verdict::Approved),
        Request::Deny(choice) => (choice, Verdict::Denied),
    };
    decide(web, who, choice, verdict).await.map(|_| Vec::new())
}

async fn news(web: &Web, who: &Principal, seen: &mut Seq) -> Result<Vec<Value>, ApiError> {
    let (tenant, after) = (who.tenant, *seen);
    let reading = read(web, move |view| {
        let args = HistoryArgs { kind: Some("approval".into()), ..HistoryArgs::default() };
        let found: Result<Vec<_>, _> =
            events(view, tenant, args)?.oldest_first(view, after)?.collect();
        Ok((found?, view.head()?.seq))
    });
    let (found, head) = reading.await?;
    *seen = head;
    let open = if found.is_empty() { Vec::new() } else { rows(web, who).await? };
    let news = found.into_iter().map(|event| {
        // To EVOKORE, a call is granted when its approval is used.
        let kind = match event.kind {
            EventKind::ApprovalRequest => "approval_requested",
            EventKind::ApprovalGrant => "approval_acknowledged",
            EventKind::ApprovalUse => "approval_granted",
            _ => "approval_denied",
        };
        let id = event.text("id").unwrap_or_default();
        let mut data = match open.iter().find(|row| row.id == id) {
            Some(row) => json!(row),
            None => json!({"token": format!("{id}..."), "toolName": event.tool}),
        };
        data["prefix"] = id.into();
        json!({"type": kind, "data": data})
    });
    Ok(news.collect())
}
