//! The MCP requests that the gateway answers itself, with their payloads left raw.

use std::sync::Arc;

use rmcp::model::{ErrorCode, SubscriptionFilter};
use tokio_util::sync::CancellationToken;

use super::passthrough::{self, PROMPTS, RESOURCES, TASKS, TEMPLATES};
use super::pipeline::{self, Context, Failure};
use super::session::Session;
use super::{exchange, skills, toolbox};
use crate::proxy::{Asker, Era, in_subscription};
use crate::rpc::{self, Object, Raw};

pub(super) fn handles(method: &str) -> bool {
    [
        "tools/",
        "resources/",
        "prompts/",
        "completion/",
        "logging/",
        "tasks/",
        "subscriptions/",
        "skills/",
    ]
    .iter()
    .any(|family| method.starts_with(family))
}

pub(super) struct Request {
    pub id: Raw,
    pub method: String,
    pub params: Object,
    pub era: Era,
    pub cancelled: CancellationToken,
}

pub(super) async fn answer(session: Arc<Session>, request: Request) -> Result<Raw, Failure> {
    let Request { id, method, mut params, era, cancelled } = request;
    // Some servers match keys in any case, and would take a `Name` for the `name` that was judged.
    let is_disguised = |key: &str| {
        ["name", "arguments", "uri"]
            .iter()
            .any(|judged| key != *judged && key.eq_ignore_ascii_case(judged))
    };
    params.0.retain(|key, _| key.is_ascii() && !is_disguised(key));
    let may_need_input = era == Era::Inline
        && ["tools/call", "resources/read", "prompts/get"].contains(&method.as_str());
    let result = if may_need_input {
        let work = |params, context| {
            let (session, method) = (Arc::clone(&session), method.clone());
            async move { dispatch(&session, &method, params, &context).await }
        };
        Box::pin(exchange::run(&session, &method, params, &cancelled, work)).await
    } else {
        let context = Context {
            cancelled,
            script: None,
            asker: Asker { client: Arc::clone(&session.client), inline: None },
        };
        match (era, method.as_str()) {
            (Era::Inline, "subscriptions/listen") => {
                Box::pin(listen(&session, &id, &params, &context)).await
            }
            _ => dispatch(&session, &method, params, &context).await,
        }
    };
    Ok(era.complete(&method, result?))
}

async fn dispatch(
    session: &Arc<Session>,
    method: &str,
    mut params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    // Input reaches a child only as the answer to what it asked.
    params.0.retain(|field, _| field != "inputResponses" && field != "requestState");
    match method {
        "tools/call" => pipeline::call(session, params, context).await,
        // Boxed, so that a call's future, which is copied several times, stays small.
        _ => Box::pin(dispatch_other(session, method, params, context)).await,
    }
}

async fn dispatch_other(
    session: &Arc<Session>,
    method: &str,
    params: Object,
    context: &Context,
) -> Result<Raw, Failure> {
    if let Some(list) =
        [RESOURCES, TEMPLATES, PROMPTS, TASKS].iter().find(|list| list.method == method)
    {
        return Ok(passthrough::list(session, list, skills::listed(session, method).await).await);
    }
    match method {
        "tools/list" => Ok(toolbox::list(session, params.get("cursor")).await?),
        "skills/list" | "skills/get" => Ok(skills::extension(session, method, &params).await?),
        "resources/read" => passthrough::read_resource(session, params, context).await,
        "resources/subscribe" => {
            passthrough::subscribe(session, &params.text("uri")?, true, context).await
        }
        "resources/unsubscribe" => {
            passthrough::subscribe(session, &params.text("uri")?, false, context).await
        }
        "prompts/get" => passthrough::get_prompt(session, params, context).await,
        "completion/complete" => passthrough::complete(session, params, context).await,
        "tasks/get" | "tasks/result" | "tasks/cancel" => {
            passthrough::of_task(session, method, params, context).await
        }
        "logging/setLevel" => {
            session.client.state.lock().log_level = Some(params.text("level")?);
            session.setup().children.pass_log_level(&session.client).await;
            Ok(rpc::raw(&Object::default()))
        }
        _ => Err(rpc::Error::new(ErrorCode::METHOD_NOT_FOUND, "unknown method", None).into()),
    }
}

/// Stays open until the client cancels it or the connection winds down.
async fn listen(
    session: &Session,
    id: &Raw,
    params: &Object,
    context: &Context,
) -> Result<Raw, Failure> {
    let filter: SubscriptionFilter = params
        .get("notifications")
        .ok_or_else(|| rpc::Error::invalid_params("`notifications` must say what to send", None))?;
    let uris = filter.resource_subscriptions.clone().unwrap_or_default();
    session.client.listen(id, filter);
    let following = async {
        for uri in &uris {
            let _ = passthrough::subscribe(session, uri, true, context).await;
        }
        session.winding_down.cancelled().await;
    };
    context.cancelled.run_until_cancelled(following).await;
    session.client.state.lock().listens.retain(|(other, _)| other.get() != id.get());
    for uri in uris.iter().filter(|_| !session.winding_down.is_cancelled()) {
        let is_followed = session.client.state.lock().listens.iter().any(|(_, other)| {
            other.resource_subscriptions.iter().flatten().any(|other| other == uri)
        });
        if !is_followed {
            let _ = passthrough::subscribe(session, uri, false, context).await;
        }
    }
    Ok(rpc::raw(&in_subscription(Object::default(), id)))
}
