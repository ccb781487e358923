//! A connection as HTTP has it: frames come in requests, and each that goes out needs a stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Web;
use crate::managers::access::Principal;
use crate::managers::claims;
use crate::managers::telemetry::Counter;
use crate::proxy::meta;
use crate::rpc::{self, Frame, Line, Object, Outbox, Raw};
use crate::server::connection::Connection;
use crate::server::greeting::Greeting;
use crate::server::session::Session;
use crate::store::Digest;

/// How many frames may wait for a client that is not reading.
const STREAM_ROOM: usize = 256;

pub(super) type Channels = Mutex<HashMap<Digest, Arc<Channel>>>;

/// A frame, and whether it is the reply that ends its stream.
pub(super) type Outgoing = (String, bool);

pub(super) struct Channel {
    pub principal: Principal,
    pub session: Arc<Session>,
    connection: tokio::sync::Mutex<Option<Connection>>,
    streams: Arc<Mutex<Streams>>,
    pub used: Mutex<Instant>,
    /// When its use was last stored.
    pub noted: Mutex<Instant>,
    /// Its client has ended it.
    pub deleted: CancellationToken,
    last_number: AtomicU64,
}

#[derive(Default)]
struct Streams {
    /// By the id that the connection knows, oldest first.
    requests: IndexMap<String, Stream>,
    standing: Option<mpsc::Sender<Outgoing>>,
}

struct Stream {
    frames: mpsc::Sender<Outgoing>,
    /// The client's own id, if the connection knows another.
    id: Option<Raw>,
    /// As the connection knows it, and as the client does.
    progress: Option<(String, Raw)>,
    /// Whether a child may be at work for it.
    is_call: bool,
}

impl Streams {
    fn route(&mut self, line: String) {
        let Ok(frame) = serde_json::from_str::<Frame>(&line) else { return };
        let Some(method) = frame.method.as_deref() else {
            let Some(stream) = frame.id.and_then(|id| self.requests.shift_remove(&rpc::id_key(id)))
            else {
                return;
            };
            let own = stream.id.map(|id| match frame.result {
                Some(result)
                    if result.get().contains(meta::SUBSCRIPTION_ID)
                        && result.get().len() < 1000 =>
                {
                    rpc::result(
                        &id,
                        rpc::raw(&crate::proxy::in_subscription(Object::of(Some(result)), &id))
                            .get(),
                    )
                }
                Some(result) => rpc::result(&id, result.get()),
                None => rpc::error(&id, &frame.error),
            });
            let _ = stream.frames.try_send((own.unwrap_or(line), true));
            return;
        };
        self.requests.retain(|_, stream| !stream.frames.is_closed());
        let params = Object::of(frame.params);
        let subscription = Object::of(params.raw("_meta"))
            .raw(meta::SUBSCRIPTION_ID)
            .and_then(|id| self.requests.get(&rpc::id_key(id)));
        let newest_call = || {
            self.requests
                .values()
                .rfind(|stream| stream.is_call && stream.id.is_none())
                .map(|stream| &stream.frames)
        };
        let (target, line) = match (method, subscription) {
            (rpc::NOTICE, _) => return,
            (_, Some(Stream { frames, id: Some(id), .. })) => (
                Some(frames),
                rpc::notification(method, &rpc::raw(&crate::proxy::in_subscription(params, id))),
            ),
            ("notifications/progress", _) => {
                let token = params.raw("progressToken").map(rpc::id_key);
                let found = self.requests.values().find_map(|stream| {
                    stream
                        .progress
                        .as_ref()
                        .filter(|(known, _)| Some(known) == token.as_ref())
                        .map(|(_, own)| (stream, own))
                });
                let Some((stream, own)) = found else { return };
                (
                    Some(&stream.frames),
                    rpc::notification(method, &rpc::raw(&params.with("progressToken", own))),
                )
            }
            // With no session, a log line can be told to be a request's only while there is just one.
            ("notifications/message", _) if self.requests.len() == 1 => {
                (self.requests.values().next().map(|stream| &stream.frames), line.clone())
            }
            _ if frame.id.is_some()
                || !(method.ends_with("list_changed") || method.ends_with("/updated")) =>
            {
                (newest_call().or(self.standing.as_ref()), line.clone())
            }
            _ => (self.standing.as_ref().or(newest_call()), line.clone()),
        };
        // The last place is the reply's.
        if let Some(frames) = target.filter(|frames| frames.capacity() > 1) {
            let _ = frames.try_send((line, false));
        }
    }
}

impl Channel {
    /// It lasts until it is deleted or unused for long, its token is revoked, or the server stops.
    pub fn open(
        web: &Arc<Web>,
        key: Digest,
        greeting: Greeting,
        principal: Principal,
        is_stateless: bool,
    ) -> Arc<Self> {
        let ((outbox, mut frames), server) = (Outbox::channel(), &web.server);
        let session = Arc::new(
            Session::new(
                server,
                greeting.admitted(&server.home, principal.clone()),
                None,
                outbox.clone(),
            )
            .stateless(is_stateless),
        );
        let channel = Arc::new(Self {
            principal,
            connection: Some(Connection::new(Arc::clone(&session), outbox)).into(),
            session,
            streams: Arc::default(),
            used: Instant::now().into(),
            noted: Instant::now().into(),
            deleted: CancellationToken::new(),
            last_number: AtomicU64::new(0),
        });
        let streams = Arc::clone(&channel.streams);
        tokio::spawn(async move {
            while let Some((line, _room)) = frames.recv().await {
                streams.lock().route(line);
            }
        });
        web.channels.lock().insert(key, Arc::clone(&channel));
        tokio::spawn(Arc::clone(&channel).keep(Arc::clone(web), key));
        channel
    }

    async fn keep(self: Arc<Self>, web: Arc<Web>, key: Digest) {
        let (_attendance, server, life) = (web.attend(), &web.server, web.settings.session_life);
        let idle = async {
            while self.used.lock().elapsed() < life {
                let due = *self.used.lock() + life;
                tokio::time::sleep_until(due).await;
                if self.streams.lock().requests.values().any(|stream| !stream.frames.is_closed()) {
                    *self.used.lock() = Instant::now();
                }
            }
        };
        let has_left = tokio::select! {
            () = self.deleted.cancelled() => true,
            () = idle => {
                server.services.telemetry.count(self.principal.tenant, Counter::SessionExpired);
                true
            }
            () = server.until_dismissed(&self.principal) => false,
        };
        web.channels.lock().retain(|other, channel| *other != key || !Arc::ptr_eq(channel, &self));
        if has_left {
            let _ = server.services.store.write(move |tx| tx.set_http_session(&key, None)).await;
        }
        let connection = self.connection.lock().await.take();
        if let Some(connection) = connection {
            connection.finish(has_left).await;
        }
        if self.deleted.is_cancelled() && !server.services.scripts.acts_for(self.session.holder()) {
            let _ = claims::release_unbound(
                &server.services,
                &self.session.caller(),
                "its holder left",
            )
            .await;
        }
        // Replies that are on their way get to their streams first.
        tokio::task::yield_now().await;
        *self.streams.lock() = Streams::default();
    }

    pub async fn receive(&self, line: Line) {
        *self.used.lock() = Instant::now();
        if let Some(connection) = &mut *self.connection.lock().await {
            connection.receive(line).await;
        }
    }

    /// Passes a request on, and gives its stream with the id that the connection knows. Clients
    /// that have no session share one connection, so their ids and tokens are replaced.
    pub async fn request(
        &self,
        id: &RawValue,
        method: &str,
        mut params: Object,
        line: Line,
    ) -> (Raw, mpsc::Receiver<Outgoing>) {
        let ((frames, stream), meta) =
            (mpsc::channel(STREAM_ROOM), Object::of(params.raw("_meta")));
        let (token, is_shared) =
            (meta.raw("progressToken").map(RawValue::to_owned), self.session.is_stateless);
        let known = if is_shared {
            rpc::raw(&self.last_number.fetch_add(1, Ordering::Relaxed))
        } else {
            id.to_owned()
        };
        if is_shared && token.is_some() {
            params.set("_meta", &meta.with("progressToken", &known));
        }
        let progress = token.map(|own| (rpc::id_key(if is_shared { &known } else { &own }), own));
        let is_call =
            ["tools/call", "resources/read", "prompts/get", "tasks/result"].contains(&method);
        self.streams.lock().requests.insert(
            rpc::id_key(&known),
            Stream { frames, id: is_shared.then(|| id.to_owned()), progress, is_call },
        );
        self.receive(if is_shared {
            Line::Whole(rpc::request(&known, method, &rpc::raw(&params)).into())
        } else {
            line
        })
        .await;
        (known, stream)
    }

    /// Ends the stream of a request that will get no reply.
    pub fn withdraw(&self, id: &str) {
        self.streams.lock().requests.shift_remove(id);
    }

    /// The stream for what belongs to no request. It replaces an earlier one.
    pub fn listen(&self) -> mpsc::Receiver<Outgoing> {
        let (frames, stream) = mpsc::channel(STREAM_ROOM);
        self.streams.lock().standing = Some(frames);
        stream
    }
}
