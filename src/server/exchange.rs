//! Asking a client of 2026-07-28 for input, which takes no requests.
//!
//! Its request is answered with `input_required` while the work waits here. The client's retry
//! brings the input and a handle, and takes the same work up again. So a retry passes no gate
//! twice, and cannot change what runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pipeline::{Context, Failure};
use super::session::Session;
use crate::proxy::{Answer, Ask, Asker, meta};
use crate::rpc::{self, Object, Raw};
use crate::store::generate_secret;

const PATIENCE: Duration = Duration::from_secs(15 * 60);
const INPUT_KEY: &str = "input";

#[derive(Default)]
pub(super) struct Exchanges(Mutex<HashMap<String, (Exchange, oneshot::Sender<Answer>)>>);

struct Exchange {
    /// The method, and the name or URI that it was asked of.
    subject: String,
    work: JoinHandle<Result<Raw, Failure>>,
    asks: mpsc::UnboundedReceiver<Ask>,
    /// Cancels the work if it is given up.
    _cancel: DropGuard,
}

pub(super) async fn run<F>(
    session: &Arc<Session>,
    method: &str,
    params: Object,
    cancelled: &CancellationToken,
    work: impl FnOnce(Object, Context) -> F,
) -> Result<Raw, Failure>
where
    F: Future<Output = Result<Raw, Failure>> + Send + 'static,
{
    let subject =
        format!("{method} {:?}", params.get::<String>("name").or_else(|| params.get("uri")));
    let declared = Object::of(Object::of(params.raw("_meta")).raw(meta::CAPABILITIES));
    let mut exchange = match params.get::<String>("requestState") {
        Some(handle) => resume(session, &handle, &subject, &params)?,
        None => {
            let ((inline, asks), cancel) = (mpsc::unbounded_channel(), session.ended.child_token());
            let asker = Asker { client: Arc::clone(&session.client), inline: Some(inline) };
            let work = tokio::spawn(work(
                params,
                Context { cancelled: cancel.clone(), asker, script: None },
            ));
            Exchange { subject, work, asks, _cancel: cancel.drop_guard() }
        }
    };
    let failed = |cause: &'static str| Failure::from(rpc::Error::internal_error(cause, None));
    let ask = loop {
        let ask = tokio::select! {
        biased;
        done = &mut exchange.work => return done.unwrap_or_else(|_| Err(failed("the call failed inside evokore"))),
        Some(ask) = exchange.asks.recv() => ask,
        () = cancelled.cancelled() => return Err(failed("the call was cut short, and its outcome is unknown"))};
        let capability = ask.method.split('/').next().unwrap_or_default();
        if declared.raw(capability).is_some() {
            break ask;
        }
        let refusal = rpc::Error::new(
            ErrorCode::METHOD_NOT_FOUND,
            format!("the client has not declared `{capability}`"),
            None,
        );
        let _ = ask.answer.send(Err(rpc::raw(&refusal)));
    };
    let handle = generate_secret();
    let request = Object::default().with("method", &ask.method).with("params", &ask.params);
    let result =
        Object::default().with("resultType", "input_required").with("requestState", &handle);
    session.exchanges.0.lock().insert(handle.clone(), (exchange, ask.answer));
    let waiting = Arc::clone(session);
    tokio::spawn(async move {
        let _ = tokio::time::timeout(PATIENCE, waiting.ended.cancelled()).await;
        waiting.exchanges.0.lock().remove(&handle);
    });
    Ok(rpc::raw(&result.with("inputRequests", &Object::default().with(INPUT_KEY, &request))))
}

fn resume(
    session: &Session,
    handle: &str,
    subject: &str,
    params: &Object,
) -> Result<Exchange, rpc::Error> {
    let invalid = |problem: &'static str| rpc::Error::invalid_params(problem, None);
    let input = Object::of(params.raw("inputResponses")).take(INPUT_KEY);
    let input =
        input.ok_or_else(|| invalid("inputResponses lacks the input that was asked for"))?;
    let mut waiting = session.exchanges.0.lock();
    let is_ours = waiting.get(handle).is_some_and(|(exchange, _)| exchange.subject == subject);
    let resumed = is_ours.then(|| waiting.remove(handle)).flatten();
    let (exchange, answer) = resumed.ok_or_else(|| {
        invalid("requestState is unknown, used or expired; send the request afresh")
    })?;
    let _ = answer.send(Ok(input));
    Ok(exchange)
}
