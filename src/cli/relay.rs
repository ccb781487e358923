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

use super::context::Context;
use super::link;
use crate::config::Home;
use crate::platform::Socket;
use crate::rpc::{self, Frame, Line, LineReader, Raw};
use crate::server::greeting::{Greeting, Role};

/// How often one request is sent before the relay gives up on it.
const MAX_SENDS: u8 = 5;
const UNKNOWN_OUTCOME: &str = "the evokore server ended during this call, so its outcome is unknown. \
    The next call starts a new server; check whether this one took effect before you repeat it";

struct Relay {
    home: Home,
    state: Mutex<State>,
    /// The host's `initialize`, once a server has accepted it.
    handshake: Mutex<Option<Request>>,
}

struct State {
    greeting: Greeting,
    uplink: Option<Uplink>,
    host_has_left: bool,
}

struct Uplink {
    socket: Socket,
    unanswered: Unanswered,
}

/// Requests by id; `None` once the server has closed the connection.
type Unanswered = Arc<Mutex<Option<HashMap<String, Request>>>>;

#[derive(Clone)]
struct Request {
    id: Raw,
    /// Kept for a request that changes nothing, and so can be sent again.
    line: Option<Vec<u8>>,
    opens_session: bool,
    sends: u8,
}

/// Held by every thread that may still have a reply to pass on.
type Busy = Sender<()>;

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let state =
        State { greeting: context.greeting(Role::Relay)?, uplink: None, host_has_left: false };
    let relay = Arc::new(Relay {
        home: context.home.clone(),
        state: Mutex::new(state),
        handshake: Mutex::new(None),
    });
    let (busy, all_done) = crossbeam_channel::bounded(0);
    relay.uplink(&mut relay.state.lock(), &busy)?;

    let mut lines = LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, io::stdin().lock()));
    while let Some(line) = lines.blocking_next()? {
        match (line.frame(), &line) {
            (Ok(frame), Line::Whole(bytes)) => relay.pass_on(&frame, bytes, &busy),
            (Err(malformed), _) => to_host(malformed.reply().as_bytes()),
            (Ok(_), Line::TooLong(_)) => {}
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

fn to_host(line: &[u8]) {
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

impl Relay {
    fn pass_on(self: &Arc<Self>, frame: &Frame, line: &[u8], busy: &Busy) {
        let mut state = self.state.lock();
        if let Some((id, method)) = frame.id.zip(frame.method.as_deref()) {
            let line_to_keep = (method != "tools/call").then(|| line.to_vec());
            let request = Request {
                id: id.to_owned(),
                line: line_to_keep,
                opens_session: method == "initialize",
                sends: 0,
            };
            return self.send(&mut state, request, line, busy);
        }
        // A notification or a response means nothing to a server other than the present one.
        if let Some(uplink) = &mut state.uplink {
            if let Some((id, unanswered)) =
                frame.cancelled_id().zip(uplink.unanswered.lock().as_mut())
            {
                unanswered.remove(&id);
            }
            let _ = uplink.socket.write_all(line);
        }
    }

    fn send(self: &Arc<Self>, state: &mut State, mut request: Request, line: &[u8], busy: &Busy) {
        let key = rpc::id_key(&request.id);
        while request.sends < MAX_SENDS {
            request.sends += 1;
            let uplink = match self.uplink(state, busy) {
                Ok(uplink) => uplink,
                Err(error) => return fail(&request, format!("{error:#}")),
            };
            let registered = uplink
                .unanswered
                .lock()
                .as_mut()
                .map(|all| all.insert(key.clone(), request.clone()));
            if registered.is_some() && uplink.socket.write_all(line).is_ok() {
                return;
            }
            // The server did not get it whole, so it is safe to send again, unless the reading
            // thread has dealt with it already.
            let taken_back = uplink.unanswered.lock().as_mut().and_then(|all| all.remove(&key));
            state.uplink = None;
            if registered.is_some() && taken_back.is_none() {
                return;
            }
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
        let rpc::Client { input, output: mut socket, .. } =
            link::connect_or_start(&self.home, &state.greeting)?.client;
        state.greeting.resumed = true;
        let handshake = self.handshake.lock().clone();
        if let Some(line) = handshake.as_ref().and_then(|handshake| handshake.line.as_ref()) {
            let initialized =
                rpc::notification("notifications/initialized", &rpc::raw(&serde_json::json!({})));
            // If this fails, so does the request that follows.
            let _ = socket.write_all(&[line, initialized.as_bytes()].concat());
        }
        let unanswered = Arc::new(Mutex::new(Some(HashMap::new())));
        let (relay, awaited, busy) = (Arc::clone(self), Arc::clone(&unanswered), busy.clone());
        std::thread::Builder::new()
            .spawn(move || relay.pass_back(input, &awaited, handshake.is_some(), &busy))?;
        Ok(state.uplink.insert(Uplink { socket, unanswered }))
    }

    /// Passes the server's frames to the host, until the server closes the connection.
    fn pass_back(
        self: Arc<Self>,
        mut input: LineReader<BufReader<Socket>>,
        unanswered: &Unanswered,
        mut replaying: bool,
        busy: &Busy,
    ) {
        while let Ok(Some(line)) = input.blocking_next() {
            let answered = |id: &serde_json::value::RawValue| {
                unanswered.lock().as_mut()?.remove(&rpc::id_key(id))
            };
            match (line.frame(), &line) {
                (Ok(frame), _) if rpc::print_notice(&frame) => {}
                // The host has had its reply to `initialize`, from an earlier server.
                (Ok(Frame { method: None, .. }), _) if std::mem::take(&mut replaying) => {}
                (Ok(frame), Line::Whole(bytes)) => {
                    let request = frame.id.filter(|_| frame.method.is_none()).and_then(answered);
                    if request
                        .as_ref()
                        .is_some_and(|request| request.opens_session && frame.result.is_some())
                    {
                        *self.handshake.lock() = request;
                    }
                    to_host(bytes);
                }
                (Err(malformed), Line::TooLong(_)) => {
                    let request = malformed.id.as_deref().and_then(answered);
                    request.inspect(|request| {
                        fail(
                            request,
                            format!("the reply is too large: {}", malformed.error.message),
                        )
                    });
                }
                // Half a frame, from a server that was killed.
                _ => {}
            }
        }
        let unanswered = unanswered.lock().take().unwrap_or_default();
        let (repeatable, lost): (Vec<_>, Vec<_>) =
            unanswered.into_values().partition(|request| request.line.is_some());
        lost.iter().for_each(|request| fail(request, UNKNOWN_OUTCOME.into()));
        let mut state = self.state.lock();
        for request in repeatable {
            let line = request.line.clone().unwrap_or_default();
            self.send(&mut state, request, &line, busy);
        }
        state.close_if_host_has_left();
    }
}
