//! Why something was not said or not heard, from services and from programs.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio_tungstenite::tungstenite;

use crate::managers::sessions::clip;
use crate::outbound::{self, OutboundError};

/// Of a service's answer.
pub(super) const MAX_REPLY_BYTES: u64 = 64 << 20;
const MAX_QUOTED: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum VoiceError {
    #[error("{0}")]
    Request(String),
    #[error("{0}")]
    Voices(String),
    #[error("too much is waiting to be said; try again later")]
    Busy,
    #[error("the speech service failed: {0}")]
    Service(String),
    #[error("{0} failed: {1}")]
    Program(String, String),
    #[error("a file of audio or text cannot be used: {0}")]
    File(#[from] std::io::Error),
}

impl VoiceError {
    pub fn service(cause: impl std::fmt::Display) -> Self {
        Self::Service(clip(&cause.to_string(), MAX_QUOTED))
    }
}

impl From<reqwest::Error> for VoiceError {
    fn from(error: reqwest::Error) -> Self {
        Self::service(OutboundError::from(error))
    }
}

impl From<tungstenite::Error> for VoiceError {
    fn from(error: tungstenite::Error) -> Self {
        Self::service(error)
    }
}

/// The body of a success. That of a failure says why.
pub(super) async fn body(response: reqwest::Response) -> Result<Vec<u8>, VoiceError> {
    let status = response.status();
    let body = outbound::read_body(response, MAX_REPLY_BYTES).await.map_err(VoiceError::service)?;
    if status.is_success() {
        return Ok(body);
    }
    Err(VoiceError::service(format!("{status} {}", String::from_utf8_lossy(&body))))
}

/// Runs a program, which must succeed in time.
pub(super) async fn finish(command: &mut Command, patience: Duration) -> Result<(), VoiceError> {
    let ran = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let cause = match tokio::time::timeout(patience, ran).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said.trim().lines().last().unwrap_or_default();
            clip(&format!("{} {last}", output.status), MAX_QUOTED)
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("it took over {} seconds", patience.as_secs()),
    };
    Err(VoiceError::Program(command.as_std().get_program().display().to_string(), cause))
}
