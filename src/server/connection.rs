//! One client's connection: its greeting, then its frames, each routed to where it is answered.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::greeting::{Greeting, HELLO, Role, Versioned, Welcome};
use super::lifecycle::Lifecycle;
use super::pipeline::Failure;
use super::session::Session;
use super::{Server, methods, operator};
use crate::managers::access::Principal;
use crate::managers::claims;
use crate::managers::telemetry::Counter;
use crate::platform::{self, AsyncSocket, Process};
use crate::rpc::{self, Frame, Line, LineReader, Object, Outbox, Raw};

/// A remote client has sent all that it will, and its claims are to end.
pub const GOODBYE: &str = "evokore/goodbye";
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// How long calls may go on after the client has left or the server has begun to stop.
const FINISH_PATIENCE: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
/// Past this many requests in progress, a client's further ones wait unread. A large request
/// counts as several, which bounds memory.
const MAX_REQUESTS: u32 = 1024;
const BYTES_PER_REQUEST: usize = 64 << 10;

pub(super) struct Connection {
    session: Arc<Session>,
    outbox: Outbox,
    lifecycle: Lifecycle,
    requests: Arc<Mutex<HashMap<String, Arc<Request>>>>,
    room: Arc<Semaphore>,
}

struct Request {
    cancelled: CancellationToken,
    /// The client cancelled it, and so expects no reply.
    withdrawn: AtomicBool,
}

pub(super) async fn serve(server: &Arc<Server>, socket: AsyncSocket) {
    let start_lock = server.home.start_lock();
    let proof =
        tokio::time::timeout(GREETING_PATIENCE, platform::receive_writable(&socket, &start_lock));
    let proven = server.stopping.run_until_cancelled(proof).await;
    let Some(Ok(Ok(proven))) = proven else { return };
    let process = Process::of_peer(&socket);
    let (input, output) = socket.into_split();
    let mut lines = LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, input));
    let (outbox, writing) = Outbox::new(output);

    if let Some(greeting) = greet(server, proven, None, &mut lines, &outbox).await {
        let mut connection = Connection::new(
            Arc::new(Session::new(server, greeting, process, outbox.clone())),
            outbox.clone(),
        );
        let mut refusing = false;
        loop {
            tokio::select! {
                line = lines.next() => match line {
                    Ok(Some(line)) => connection.receive(line).await,
                    _ => break,
                },
                () = server.stopping.cancelled(), if !refusing => {
                    platform::refuse_further_input(lines.get_ref().get_ref().as_ref());
                    refusing = true;
                }
            }
        }
        connection.finish(!refusing).await;
    }
    flush(outbox, writing).await;
}

/// The same for a client on another machine. A connection that only breaks leaves its claims standing.
pub(super) async fn serve_remote(
    server: &Arc<Server>,
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    principal: Principal,
    expiry: impl Future<Output = ()>,
) {
    let (input, output) = tokio::io::split(stream);
    let (mut lines, (outbox, writing)) =
        (LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, input)), Outbox::new(output));
    if let Some(greeting) = greet(server, true, Some(&principal), &mut lines, &outbox).await {
        let session = Arc::new(Session::new(server, greeting, None, outbox.clone()));
        let (mut connection, mut dismissed) = (
            Connection::new(Arc::clone(&session), outbox.clone()),
            std::pin::pin!(async {
                tokio::select! { () = server.until_dismissed(&principal) => {}, () = expiry => {} }
            }),
        );
        let is_goodbye = |line: &Line| {
            line.as_sent().len() < 100
                && line.frame().is_ok_and(|frame| frame.method.as_deref() == Some(GOODBYE))
        };
        let has_left = loop {
            tokio::select! {
                line = lines.next() => match line {
                    Ok(Some(line)) if is_goodbye(&line) => break true,
                    Ok(Some(line)) => connection.receive(line).await,
                    _ => break false,
                },
                () = &mut dismissed => break false,
            }
        };
        connection.finish(has_left).await;
        let Greeting { role, inherited, .. } = session.greeting;
        if has_left
            && !inherited
            && matches!(role, Role::Relay | Role::Run)
            && !server.services.scripts.acts_for(session.holder())
        {
            let _ = claims::release_unbound(&server.services, &session.caller(), "its holder left")
                .await;
        }
    }
    flush(outbox, writing).await;
}

async fn flush(outbox: Outbox, writing: tokio::task::JoinHandle<()>) {
    drop(outbox);
    let abort = writing.abort_handle();
    if tokio::time::timeout(FLUSH_PATIENCE, writing).await.is_err() {
        abort.abort();
    }
}

async fn greet(
    server: &Server,
    proven: bool,
    principal: Option<&Principal>,
    lines: &mut LineReader<BufReader<impl AsyncRead + Unpin>>,
    outbox: &Outbox,
) -> Option<Greeting> {
    let line = tokio::time::timeout(GREETING_PATIENCE, lines.next()).await.ok()?.ok()??;
    let frame = line.frame().ok()?;
    let id = frame.id.unwrap_or(RawValue::NULL);
    if !proven || frame.method.as_deref() != Some(HELLO) {
        let rule = "only evokore's own clients, with write access to its home, may connect";
        outbox.send_now(rpc::error(id, &rpc::Error::invalid_request(rule, None)));
        return None;
    }
    // Jobs end with their server, so an upgrade waits for them.
    if principal.is_none()
        && frame.params::<Versioned>().is_ok_and(|client| client.is_newer())
        && !server.services.fleet.is_busy()
    {
        server.stopping.cancel();
    }
    let handing_over = server.stopping.is_cancelled();
    let welcome = Welcome {
        pid: std::process::id(),
        started_itself: server.options.started_itself,
        handing_over,
    };
    let greeting =
        frame.params::<Greeting>().and_then(|greeting| match (principal, &greeting.tenant) {
            (Some(principal), _) => Ok(greeting.admitted(&server.home, principal.clone())),
            (None, Some(name))
                if !matches!(server.services.store.read(|view| view.tenant(name)), Ok(Some(_))) =>
            {
                Err(rpc::Error::invalid_params(
                    format!("there is no tenant {name}; `evokore token create --tenant` makes one"),
                    None,
                ))
            }
            (None, _) => Ok(greeting),
        });
    outbox.send_now(match &greeting {
        Err(error) if !handing_over => rpc::error(id, error),
        _ => rpc::result(id, rpc::raw(&welcome).get()),
    });
    greeting.ok().filter(|_| !handing_over)
}

impl Connection {
    pub fn new(session: Arc<Session>, outbox: Outbox) -> Self {
        session.server.follow_retention();
        if session.is_relay() {
            session.server.hooks.add_relay(&session);
            let counters = if session.greeting.resumed {
                &[Counter::SessionResumed][..]
            } else {
                &[Counter::SessionStarted, Counter::SessionCreated]
            };
            counters.iter().for_each(|&counter| {
                session.server.services.telemetry.count(session.tenant, counter)
            });
        }
        let (lifecycle, room) = (
            Lifecycle::new(Arc::clone(&session), outbox.clone()),
            Arc::new(Semaphore::new(MAX_REQUESTS as usize)),
        );
        Self { lifecycle, session, outbox, requests: Arc::default(), room }
    }

    pub async fn receive(&mut self, line: Line) {
        let frame = match line.frame() {
            Ok(frame) => frame,
            Err(malformed) => return self.outbox.send(malformed.reply()).await,
        };
        if let Some(request) = frame.cancelled_id().and_then(|id| self.requests.lock().remove(&id))
        {
            request.withdrawn.store(true, Ordering::Relaxed);
            return request.cancelled.cancel();
        }
        if self.session.client.settle(&frame) {
            return;
        }
        let routed = match frame.id.zip(frame.method.as_deref()) {
            Some((id, method)) if methods::handles(method) => {
                self.start_request(id, method, &frame).await
            }
            Some((id, method)) if !self.session.is_relay() => {
                let (session, method, params) = (
                    Arc::clone(&self.session),
                    method.to_owned(),
                    frame.params.map(RawValue::to_owned),
                );
                self.spawn(id, &frame, |_| async move {
                    operator::answer(&session, &method, params).await
                })
                .await;
                Ok(())
            }
            _ => self.lifecycle.receive(&frame, line.bytes().unwrap_or_default()).await,
        };
        if let Some((id, error)) = frame.id.zip(routed.err()) {
            self.outbox.send(rpc::error(id, &error)).await;
        }
    }

    async fn start_request(
        &self,
        id: &RawValue,
        method: &str,
        frame: &Frame<'_>,
    ) -> Result<(), rpc::Error> {
        let params: Object = frame.params()?;
        let era = self.lifecycle.era(params.raw("_meta"))?;
        let request = |cancelled| methods::Request {
            id: id.to_owned(),
            method: method.into(),
            params,
            era,
            cancelled,
        };
        self.spawn(id, frame, |cancelled| {
            methods::answer(Arc::clone(&self.session), request(cancelled))
        })
        .await;
        Ok(())
    }

    /// Answers a request beside the others.
    async fn spawn<F>(
        &self,
        id: &RawValue,
        frame: &Frame<'_>,
        work: impl FnOnce(CancellationToken) -> F,
    ) where
        F: Future<Output = Result<Raw, Failure>> + Send + 'static,
    {
        let cancelled = self.session.ended.child_token();
        let weight = 1 + frame.params.map_or(0, |params| params.get().len() / BYTES_PER_REQUEST);
        let room = Arc::clone(&self.room).acquire_many_owned(weight as u32).await;
        let work = work(cancelled.clone());
        let request = Arc::new(Request { cancelled, withdrawn: AtomicBool::new(false) });
        let (id, key) = (id.to_owned(), rpc::id_key(id));
        self.requests.lock().insert(key.clone(), Arc::clone(&request));
        let (requests, outbox) = (Arc::clone(&self.requests), self.outbox.clone());
        tokio::spawn(async move {
            let reply = match work.await {
                Ok(result) => rpc::result(&id, result.get()),
                Err(Failure(error)) => rpc::error(&id, &error),
            };
            requests.lock().remove(&key);
            if !request.withdrawn.load(Ordering::Relaxed) {
                outbox.send(reply).await;
            }
            drop(room);
        });
    }

    /// Claims are released only after the calls that may rely on them have finished.
    pub async fn finish(self, client_left: bool) {
        if self.session.is_relay() {
            self.session
                .server
                .services
                .telemetry
                .count(self.session.tenant, Counter::SessionEnded);
        }
        self.session.winding_down.cancel();
        self.session.client.leave();
        let all_done = || self.room.acquire_many(MAX_REQUESTS);
        if tokio::time::timeout(FINISH_PATIENCE, all_done()).await.is_err() {
            self.session.ended.cancel();
            let _ = tokio::time::timeout(FLUSH_PATIENCE, all_done()).await;
        }
        self.session.end(client_left).await;
    }
}
