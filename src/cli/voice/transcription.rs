//! Audio to text, by OpenAI's transcription endpoint or the `whisper` program.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Url};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::error::{VoiceError, body, finish};

pub(super) const MAX_AUDIO_BYTES: usize = 25 << 20;
const LOCAL_PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Transcriber {
    Api { client: Client, url: Url, key: String, model: String },
    Local { program: PathBuf, model: String },
}

#[derive(Deserialize)]
pub(super) struct Recording {
    /// A WAV file, in base64.
    audio: String,
    language: Option<String>,
    model: Option<String>,
}

/// Read as the endpoint and the program both write it.
#[derive(Serialize, Deserialize)]
pub(super) struct Transcript {
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<f64>,
    #[serde(skip_serializing)]
    segments: Option<Vec<Segment>>,
}

#[derive(Deserialize)]
struct Segment {
    avg_logprob: Option<f64>,
}

impl Transcriber {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Api { .. } => "whisper-api",
            Self::Local { .. } => "local-whisper",
        }
    }

    pub async fn transcribe(&self, recording: Recording) -> Result<Transcript, VoiceError> {
        let refused = |why: &str| VoiceError::Request(why.into());
        let audio = STANDARD.decode(recording.audio).map_err(|_| refused("audio is not base64"))?;
        if !(1..=MAX_AUDIO_BYTES).contains(&audio.len()) {
            return Err(refused("audio must have between 1 byte and 25 MiB"));
        }
        let (Self::Api { model, .. } | Self::Local { model, .. }) = self;
        let chosen = recording.model.as_ref().unwrap_or(model);
        let json = match self {
            Self::Api { client, url, key, .. } => {
                // The GPT models refuse the verbose form.
                let format = if chosen.starts_with("gpt-") { "json" } else { "verbose_json" };
                let mut form = Form::new()
                    .text("model", chosen.clone())
                    .text("response_format", format)
                    .part("file", Part::bytes(audio).file_name("audio.wav").mime_str("audio/wav")?);
                if let Some(language) = recording.language {
                    form = form.text("language", language);
                }
                body(client.post(url.clone()).bearer_auth(key).multipart(form).send().await?)
                    .await?
            }
            // whisper would load a path as a checkpoint, which can hold code.
            Self::Local { .. } if chosen != model && chosen.contains('/') => {
                return Err(refused("model must be a name, not a path"));
            }
            Self::Local { program, .. } => {
                let folder = tempfile::tempdir()?;
                fs::write(folder.path().join("audio.wav"), audio)?;
                let mut whisper = Command::new(program);
                whisper.current_dir(&folder).arg("audio.wav").arg(format!("--model={chosen}"));
                whisper.args(["--output_format=json", "--output_dir=."]);
                whisper.args(recording.language.map(|language| format!("--language={language}")));
                finish(&mut whisper, LOCAL_PATIENCE).await?;
                // It exits 0 when it skips a file that it cannot decode.
                fs::read(folder.path().join("audio.json")).map_err(|_| {
                    VoiceError::Program("whisper".into(), "it wrote no transcript".into())
                })?
            }
        };
        let heard: Transcript = serde_json::from_slice(&json).map_err(VoiceError::service)?;
        let logs: Vec<_> =
            heard.segments.iter().flatten().filter_map(|segment| segment.avg_logprob).collect();
        let mean = (!logs.is_empty()).then(|| logs.iter().sum::<f64>() / logs.len() as f64);
        let confidence = mean.map(|mean| mean.exp().min(1.0));
        Ok(Transcript { text: heard.text.trim().into(), confidence, ..heard })
    }
}
