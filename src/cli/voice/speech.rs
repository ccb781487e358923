//! Text to audio, by ElevenLabs' streaming socket or OpenAI's speech endpoint.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt};
use reqwest::{Client, RequestBuilder, StatusCode, Upgraded, Url};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::error::{MAX_REPLY_BYTES, VoiceError, body};
use super::personas::Voice;

const PATIENCE: Duration = Duration::from_secs(120);

pub(super) enum Speaker {
    ElevenLabs { client: Client, url: Url, key: String },
    OpenAi { client: Client, url: Url, key: Option<String>, model: String, voice: String },
}

impl Speaker {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ElevenLabs { .. } => "elevenlabs",
            Self::OpenAi { .. } => "openai-compat",
        }
    }

    pub async fn speak(&self, text: &str, voice: &Voice) -> Result<Vec<u8>, VoiceError> {
        let audio = match self {
            Self::ElevenLabs { client, url, key } => {
                let mut url = url.clone();
                if let Ok(mut path) = url.path_segments_mut() {
                    path.extend([voice.voice_id.as_str(), "stream-input"]);
                }
                let query = [("model_id", &voice.model), ("output_format", &voice.output_format)];
                let socket = upgrade(client.get(url).query(&query).header("xi-api-key", key));
                let streamed = tokio::time::timeout(PATIENCE, stream(socket.await?, text, voice));
                streamed.await.map_err(|_| VoiceError::service("it took too long"))??
            }
            Self::OpenAi { client, url, key, model, voice: name } => {
                let mut request = client.post(url.clone()).json(&json!({
                    "model": voice.openai_model.as_ref().unwrap_or(model),
                    "input": text,
                    "voice": voice.openai_voice.as_ref().unwrap_or(name),
                    "response_format": "mp3",
                    "speed": voice.speed.clamp(0.25, 4.0),
                }));
                if let Some(key) = key {
                    request = request.bearer_auth(key);
                }
                body(request.send().await?).await?
            }
        };
        if audio.is_empty() { Err(VoiceError::service("it sent no audio")) } else { Ok(audio) }
    }
}

/// Through reqwest, which brings TLS and proxies.
async fn upgrade(request: RequestBuilder) -> Result<WebSocketStream<Upgraded>, VoiceError> {
    let request = request.header("connection", "Upgrade").header("upgrade", "websocket");
    let request = request.header("sec-websocket-version", "13");
    let response = request.header("sec-websocket-key", generate_key()).send().await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        body(response).await?;
        return Err(VoiceError::service("it is not a WebSocket"));
    }
    Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
}

async fn stream(
    mut socket: WebSocketStream<Upgraded>,
    text: &str,
    voice: &Voice,
) -> Result<Vec<u8>, VoiceError> {
    // The service takes no other speeds, and EVOKORE's own file asks for 2.
    let settings = json!({"stability": voice.stability, "similarity_boost": voice.similarity_boost, "speed": voice.speed.clamp(0.7, 1.2)});
    // A space opens the text, each piece ends in one, and an empty piece closes it.
    for message in [
        json!({"text": " ", "voice_settings": settings}),
        json!({"text": format!("{text} ")}),
        json!({"text": ""}),
    ] {
        socket.send(Message::text(message.to_string())).await?;
    }
    let mut audio = Vec::new();
    while let Some(message) = socket.next().await.transpose()? {
        let reply: Value = match message {
            Message::Text(text) => serde_json::from_str(&text).map_err(VoiceError::service)?,
            Message::Close(Some(frame)) if u16::from(frame.code) != 1000 => {
                return Err(VoiceError::service(frame));
            }
            Message::Close(_) => break,
            _ => continue,
        };
        if !reply["error"].is_null() {
            return Err(VoiceError::service(reply));
        }
        let piece = reply["audio"].as_str().unwrap_or_default();
        STANDARD.decode_vec(piece, &mut audio).map_err(VoiceError::service)?;
        if audio.len() as u64 > MAX_REPLY_BYTES {
            return Err(VoiceError::service("it sent too much audio"));
        } else if reply["isFinal"] == true {
            break;
        }
    }
    Ok(audio)
}
