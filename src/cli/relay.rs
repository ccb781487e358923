//! `evokore` with no command: relays MCP between an agent host's stdio and the server.
//!
//! Hosts do not restart a stdio server, so the relay outlives its server. When that has gone, the
//! next request starts another and the handshake is repeated.

use std::collections::HashMap;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::process::ExitCode;
use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::context::Context;
use super::link;
use super::output::warn;
use crate::config::Home;
use crate::platform::{self, Socket};
use crate::rpc::{self, Frame, Line, LineReader, Raw};
use crate::server::greeting::{Greeting, Role};

/// How often one request is sent before the relay gives up on it.
const MAX_SENDS: u8 = 5;
const UNKNOWN_OUTCOME: &str = "the connection to the evokore server ended during this call, so its \
    outcome is unknown. The next call connects again; check whether this one took effect before you \
    repeat it";

struct Relay {
    home: Home,
    state: Mutex<State>,
    /// The host's `initialize`, once a server has accepted it.
    handshake: Mutex<Option<Arc<[u8]>>>,
}

struct State {
    greeting: Greeting,
    uplink: Option<Uplink>,
    host_has_left: bool,
}

struct Uplink {
    socket: Socket,
    sent: Arc<Mutex<Sent>>,
}

/// What has been sent on one connection.
#[derive(Default)]
struct Sent {
    unanswered: HashMap<String, Request>,
    /// The id of the last frame, if that was a request.
    last: Option<String>,
    closed: bool,
}

#[derive(Clone)]
struct Request {
    id: Raw,
    line: Arc<[u8]>,
    method: Method,
    sends: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Initialize,
    /// The only kind that may change something, and so is never sent twice.
    CallTool,
    Other,
}

/// Held by every thread that may still have a reply to pass on.
type Busy = Sender<()>;

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let greeting = context.greeting(Role::Relay)?;
    let state = Mutex::new(State { greeting, uplink: None, host_has_left: false });
    let relay = Arc::new(Relay { home: context.home.clone(), state, handshake: Mutex::new(None) });
    let (busy, all_done) = crossbeam_channel::bounded(0);
    relay.uplink(&mut relay.state.lock(), &busy)?;

    let mut lines = LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, io::stdin().lock()));
    while let Some(line) = lines.blocking_next()? {
        match line.frame() {
            Ok(frame) => relay.pass_on(&frame, line.as_sent(), &busy),
            Err(malformed) => to_host(malformed.reply().as_bytes()),
        }
    }
    let mut state = relay.state.lock();
    state.host_has_left = true;
    state.close_if_host_has_left();
    drop((state, busy));
    // The server closes the connection once it has answered and has released our claims.
    let _ = all_done.recv();
    Ok(ExitCode::SUCCESS)
}

pub(super) fn to_host(line: &[u8]) {
    let mut stdout = io::stdout().lock();
    if stdout.write_all(line).and_then(|()| stdout.flush()).is_err() {
        std::process::exit(0);
    }
}

fn fail(request: &Request, message: String) {
    to_host(rpc::error(&request.id, &rpc::Error::internal_error(message, None)).as_bytes());
}

impl State {
    fn close_if_host_has_left(&self) {
        if let Some(uplink) = self.uplink.as_ref().filter(|_| self.host_has_left) {
            let _ = uplink.socket.shutdown(Shutdown::Write);
        }
    }
}

impl Sent {
    /// Returns false if the connection has closed.
    fn add(&mut self, key: &str, request: &Request) -> bool {
        if !self.closed {
            self.unanswered.insert(key.into(), request.clone());
            self.last = Some(key.into());
        }
        !self.closed
    }

    /// The requests that are safe to send again, and those whose outcome is unknown.
    fn close(&mut self, last_was_unread: bool) -> (Vec<Request>, Vec<Request>) {
        self.closed = true;
        let unread = self.last.take().filter(|_| last_was_unread);
        let unread = unread.and_then(|key| self.unanswered.remove(&key));
        let all = std::mem::take(&mut self.unanswered).into_values();
        let (lost, mut safe): (_, Vec<_>) =
            all.partition(|request| request.method == Method::CallTool);
        safe.extend(unread);
        safe.sort_by_key(|request| request.method != Method::Initialize);
        (safe, lost)
    }
}

impl Relay {
    fn pass_on(self: &Arc<Self>, frame: &Frame, line: &[u8], busy: &Busy) {
        let mut state = self.state.lock();
        if let Some((id, method)) = frame.id.zip(frame.method.as_deref()) {
            let method = match method {
                "initialize" => Method::Initialize,
                "tools/call" => Method::CallTool,
                _ => Method::Other,
            };
            let request = Request { id: id.to_owned(), line: line.into(), method, sends: 0 };
            return self.send(&mut state, request, busy);
        }
        // A notification or a response means nothing to a server other than the present one.
        if let Some(uplink) = &mut state.uplink {
            let mut sent = uplink.sent.lock();
            sent.last = None;
            frame.cancelled_id().and_then(|id| sent.unanswered.remove(&id));
            drop(sent);
            let _ = uplink.socket.write_all(line);
        }
    }

    fn send(self: &Arc<Self>, state: &mut State, mut request: Request, busy: &Busy) {
        let key = rpc::id_key(&request.id);
        while request.sends < MAX_SENDS {
            request.sends += 1;
            let uplink = match self.uplink(state, busy) {
                Ok(uplink) => uplink,
                Err(error) => return fail(&request, format!("{error:#}")),
            };
            let is_open = uplink.sent.lock().add(&key, &request);
            if is_open && uplink.socket.write_all(&request.line).is_ok() {
                return;
            }
            // The server did not get it whole, so it is safe to send again.
            uplink.sent.lock().unanswered.remove(&key);
            state.uplink = None;
        }
        fail(&request, "the evokore server keeps ending; see server.log in its home".into());
    }

    /// The connection, made anew if there is none.
    fn uplink<'s>(
        self: &Arc<Self>,
        state: &'s mut State,
        busy: &Busy,
    ) -> anyhow::Result<&'s mut Uplink> {
        if let Some(uplink) = state.uplink.take() {
            return Ok(state.uplink.insert(uplink));
        }
        let link = link::connect_or_start(&self.home, &state.greeting)?;
        let rpc::Client { input, output: mut socket, .. } = link.client;
        state.greeting.resumed = true;
        let handshake = self.handshake.lock().clone();
        if let Some(initialize) = &handshake {
            let initialized =
                rpc::notification("notifications/initialized", &rpc::raw(&serde_json::json!({})));
            // If this fails, so does the request that follows.
            let _ = socket.write_all(&[initialize, initialized.as_bytes()].concat());
        }
        let uplink = Uplink { socket, sent: Arc::default() };
        let (relay, sent, busy) = (Arc::clone(self), Arc::clone(&uplink.sent), busy.clone());
        std::thread::Builder::new().spawn(move || {
            let ended = relay.pass_back(input, &sent, handshake.is_some());
            relay.recover(
                &sent,
                ended.is_err_and(|error| platform::left_data_unread(&error)),
                &busy,
            );
        })?;
        Ok(state.uplink.insert(uplink))
    }

    /// Passes the server's frames to the host, until the server closes the connection.
    fn pass_back(
        &self,
        mut input: LineReader<BufReader<Socket>>,
        sent: &Mutex<Sent>,
        mut replaying: bool,
    ) -> io::Result<()> {
        let answered = |id: &RawValue| sent.lock().unanswered.remove(&rpc::id_key(id));
        while let Some(line) = input.blocking_next()? {
            match line.frame() {
                Ok(frame) if let Some(text) = frame.notice() => warn(&text),
                // The host has had its reply to `initialize`, from an earlier server.
                Ok(Frame { method: None, .. }) if std::mem::take(&mut replaying) => {}
                Ok(frame) => {
                    let request = frame.id.filter(|_| frame.method.is_none()).and_then(answered);
                    let accepted = request.filter(|_| frame.result.is_some());
                    if let Some(Request { method: Method::Initialize, line, .. }) = accepted {
                        *self.handshake.lock() = Some(line);
                    }
                    to_host(line.as_sent());
                }
                Err(rpc::Malformed { id, error }) if matches!(line, Line::TooLong(_)) => {
                    let request = id.as_deref().and_then(answered);
                    request.inspect(|request| {
                        fail(request, format!("the reply is too large: {}", error.message))
                    });
                }
                // Half a frame, from a server that was killed.
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Deals with the requests that a closed connection left unanswered.
    fn recover(self: &Arc<Self>, sent: &Mutex<Sent>, last_was_unread: bool, busy: &Busy) {
        // With this held no write is in progress, so a request that failed to go has been taken back.
        let mut state = self.state.lock();
        let (safe, lost) = sent.lock().close(last_was_unread);
        lost.iter().for_each(|request| fail(request, UNKNOWN_OUTCOME.into()));
        safe.into_iter().for_each(|request| self.send(&mut state, request, busy));
        state.close_if_host_has_left();
    }
}
