//! The sidecar's WebSocket: who is admitted, and what their messages mean.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::{
    Callback, ErrorResponse, Request, Response,
};
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::tungstenite::http::uri::Authority;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::error::VoiceError;
use super::playback::{Queue, Utterance};
use super::transcription::{MAX_AUDIO_BYTES, Transcriber};

const MAX_TEXT_CHARS: usize = 10_000;
/// The largest recording in base64, with room for the JSON around it.
const MAX_MESSAGE_BYTES: usize = MAX_AUDIO_BYTES / 3 * 4 + (1 << 20);
/// Sockets that are not admitted yet, or are being turned away.
const MAX_ARRIVING: usize = 64;
/// For a handshake, and for a client to take a reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// A client that is silent for this long is pinged, and after as long again it is dropped.
const HEARTBEAT: Duration = Duration::from_secs(30);

type Socket = WebSocketStream<TcpStream>;

pub(super) struct Sidecar {
    pub token: Option<String>,
    pub max_connections: u16,
    pub speaks_with: &'static str,
    pub transcriber: Option<Transcriber>,
    pub queue: Queue,
    pub started: Instant,
}

#[derive(Deserialize)]
struct Chunk {
    text: Option<String>,
    persona: Option<String>,
    flush: Option<bool>,
}

impl Callback for &Sidecar {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        let header = |name: &str| request.headers().get(name)?.to_str().ok();
        let host = header("host").and_then(|host| host.parse::<Authority>().ok());
        let is_local = host.is_some_and(|host| {
            ["127.0.0.1", "localhost"].iter().any(|own| host.host().eq_ignore_ascii_case(own))
        });
        let bearer = header("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let query = url::form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes());
        let mut offered = query
            .filter_map(|(name, value)| (name == "token").then_some(value))
            .chain(bearer.map(|(_, token)| token.trim().into()));
        // These hashes are compared in constant time.
        let hash = |token: &str| blake3::hash(token.as_bytes());
        let (status, why) = if !is_local || request.headers().contains_key("origin") {
            (StatusCode::FORBIDDEN, "only programs on this machine are served, and no web page")
        } else if self.token.as_ref().is_some_and(|own| !offered.any(|t| hash(&t) == hash(own))) {
            (StatusCode::UNAUTHORIZED, "give the token as a Bearer header or as ?token=")
        } else {
            return Ok(response);
        };
        let mut refusal = ErrorResponse::new(Some(why.into()));
        *refusal.status_mut() = status;
        Err(refusal)
    }
}

impl Sidecar {
    pub async fn serve(self, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(self.max_connections.into()));
        let (sidecar, doorway) = (Arc::new(self), Arc::new(Semaphore::new(MAX_ARRIVING)));
        let limit = Some(MAX_MESSAGE_BYTES);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        while let Ok(arriving) = Arc::clone(&doorway).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, perhaps, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (sidecar, places) = (Arc::clone(&sidecar), Arc::clone(&places));
            tokio::spawn(async move {
                let shaking = tokio_tungstenite::accept_hdr_async_with_config(
                    stream,
                    &*sidecar,
                    Some(config),
                );
                let Ok(Ok(mut socket)) = timeout(PATIENCE, shaking).await else { return };
                let Ok(_place) = places.try_acquire() else {
                    return close(&mut socket, CloseCode::Again, "too many connections").await;
                };
                drop(arriving);
                sidecar.converse(&mut socket, &places).await;
            });
        }
    }

    async fn converse(&self, socket: &mut Socket, places: &Semaphore) {
        let (failures, mut failed) = mpsc::channel::<VoiceError>(8);
        let (mut draft, mut is_pinged) = (None, false);
        loop {
            let heard = tokio::select! {
                heard = timeout(HEARTBEAT, socket.next()) => Ok(heard),
                Some(error) = failed.recv() => Err(error),
            };
            let reply = match heard {
                Err(error) => Message::text(json!({"error": error.to_string()}).to_string()),
                Ok(Err(_)) if !is_pinged => {
                    is_pinged = true;
                    Message::Ping(Default::default())
                }
                Ok(Ok(Some(Ok(message)))) => {
                    is_pinged = false;
                    if !message.is_text() && !message.is_binary() {
                        continue;
                    }
                    match self.answer(&message.into_data(), &mut draft, &failures, places).await {
                        Ok(None) => continue,
                        Ok(Some(reply)) => Message::text(reply.to_string()),
                        Err(error) => {
                            Message::text(json!({"error": error.to_string()}).to_string())
                        }
                    }
                }
                Ok(Ok(Some(Err(Error::Capacity(_))))) => {
                    return close(socket, CloseCode::Size, "the message is too large").await;
                }
                Ok(_) => return,
            };
            // A client that has begun to close takes no reply, but its last messages still count.
            if timeout(PATIENCE, socket.send(reply)).await.is_err() {
                return;
            }
        }
    }

    async fn answer(
        &self,
        message: &[u8],
        draft: &mut Option<Utterance>,
        failures: &mpsc::Sender<VoiceError>,
        places: &Semaphore,
    ) -> Result<Option<Value>, VoiceError> {
        let message = serde_json::from_slice::<serde_json::Map<_, _>>(message).map(Value::Object);
        let message = message
            .map_err(|error| VoiceError::Request(format!("that is no JSON object: {error}")))?;
        if message["type"] == "transcribe" {
            let heard = self.transcribe(message).await;
            let failure =
                |error: VoiceError| json!({"type": "stt_error", "error": error.to_string()});
            return Ok(Some(heard.unwrap_or_else(failure)));
        } else if message["text"] == "__health" {
            return Ok(Some(json!({
                "type": "health",
                "status": "ok",
                "connections": usize::from(self.max_connections) - places.available_permits(),
                "uptime": self.started.elapsed().as_secs(),
                "sttEnabled": self.transcriber.is_some(),
                "sttProvider": self.transcriber.as_ref().map(Transcriber::name),
                "ttsProvider": self.speaks_with,
            })));
        }
        let Chunk { text, persona, flush } = parse(message)?;
        let mut utterance = draft.take().unwrap_or_else(|| Utterance {
            text: String::new(),
            persona,
            failures: Some(failures.clone()),
        });
        utterance.text += &text.unwrap_or_default();
        if utterance.text.chars().count() > MAX_TEXT_CHARS {
            let why = format!("text is over {MAX_TEXT_CHARS} characters, and is dropped");
            return Err(VoiceError::Request(why));
        } else if flush != Some(true) {
            *draft = Some(utterance);
        } else if !utterance.text.trim().is_empty() {
            self.queue.add(utterance)?;
        }
        Ok(None)
    }

    async fn transcribe(&self, message: Value) -> Result<Value, VoiceError> {
        let off =
            || VoiceError::Request("transcription is off; set EVOKORE_STT_ENABLED=true".into());
        let transcriber = self.transcriber.as_ref().ok_or_else(off)?;
        let mut reply = json!(transcriber.transcribe(parse(message)?).await?);
        reply["type"] = "stt_result".into();
        Ok(reply)
    }
}

fn parse<T: serde::de::DeserializeOwned>(message: Value) -> Result<T, VoiceError> {
    serde_path_to_error::deserialize(message).map_err(|error| {
        VoiceError::Request(crate::managers::sessions::clip(&error.to_string(), 200))
    })
}

/// Waits for the client's answer, since closing on unread data could cost it the reason.
async fn close(socket: &mut Socket, code: CloseCode, reason: &str) {
    let closing = async {
        let _ = socket.close(Some(CloseFrame { code, reason: reason.into() })).await;
        let _ = tokio::io::AsyncWriteExt::shutdown(socket.get_mut()).await;
        tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await
    };
    let _ = timeout(PATIENCE, closing).await;
}
