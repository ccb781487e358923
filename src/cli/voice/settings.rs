//! The sidecar's variables, checked once. The environment comes before the workspace's `.env`.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::bail;
use reqwest::Url;

use super::playback::{PLAYERS, Playback};
use super::speech::Speaker;
use super::transcription::Transcriber;
use crate::cli::Misuse;
use crate::cli::context::Context;
use crate::config::Environment;

const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Settings {
    pub port: u16,
    pub max_connections: u16,
    pub token: Option<String>,
    /// Of announcements.
    pub persona: Option<String>,
    pub voices: PathBuf,
    pub speaker: Speaker,
    pub transcriber: Option<Transcriber>,
    pub playback: Playback,
}

struct Source<'a>(&'a Context, Environment);

impl Settings {
    pub fn read(context: &Context) -> anyhow::Result<Self> {
        let beside = |name| context.config_path().with_file_name(name);
        let source = Source(context, context.settings());
        // A redirect would take a key to another host, and only HTTP/1 upgrades to a WebSocket.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.http1_only().timeout(PATIENCE).build()?;
        Ok(Self {
            port: source.parsed("VOICE_SIDECAR_PORT", "8888")?,
            max_connections: source.parsed("VOICE_SIDECAR_MAX_CONNECTIONS", "5")?,
            token: source.given("VOICE_SIDECAR_TOKEN"),
            persona: source.given("VOICE_SIDECAR_PERSONA"),
            voices: beside("voices.json"),
            speaker: source.speaker(client.clone())?,
            transcriber: source.transcriber(client)?,
            playback: Playback {
                player: source.player()?,
                artifacts: source.given("VOICE_SIDECAR_ARTIFACT_DIR").map(PathBuf::from),
            },
        })
    }
}

impl Source<'_> {
    fn given(&self, name: &str) -> Option<String> {
        self.1.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn or(&self, name: &str, default: &str) -> String {
        self.given(name).unwrap_or_else(|| default.into())
    }

    fn is_true(&self, name: &str) -> bool {
        crate::config::is_yes(self.given(name))
    }

    fn key(&self, name: &str) -> Result<String, Misuse> {
        self.given(name).ok_or_else(|| {
            Misuse(format!("set {name}, in the environment or in .env beside the config file"))
        })
    }

    fn parsed<T: FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
        default: &str,
    ) -> Result<T, Misuse> {
        self.or(name, default).parse().map_err(|error| Misuse(format!("{name}: {error}")))
    }

    /// People give a base both with and without `/v1`.
    fn endpoint(&self, name: &str, default: &str, path: &str) -> Result<Url, Misuse> {
        let mut url: Url = self.parsed(name, default)?;
        if !["http", "https"].contains(&url.scheme()) {
            return Err(Misuse(format!("{name} must be an http or https URL")));
        }
        let base = url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        url.set_path(&format!("{base}/v1/{path}"));
        Ok(url)
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        match name.contains('/') {
            true => Some(self.0.dir.join(name)).filter(|path| path.is_file()),
            false => self.0.find_program(name),
        }
    }

    fn speaker(&self, client: reqwest::Client) -> anyhow::Result<Speaker> {
        Ok(match self.or("EVOKORE_TTS_PROVIDER", "elevenlabs").to_lowercase().as_str() {
            "elevenlabs" => Speaker::ElevenLabs {
                client,
                url: self.endpoint(
                    "ELEVENLABS_API_BASE_URL",
                    "https://api.elevenlabs.io",
                    "text-to-speech",
                )?,
                key: self.key("ELEVENLABS_API_KEY")?,
            },
            "openai-compat" | "openai" => Speaker::OpenAi {
                client,
                url: self.endpoint(
                    "EVOKORE_TTS_BASE_URL",
                    "http://127.0.0.1:8880",
                    "audio/speech",
                )?,
                key: self.given("EVOKORE_TTS_API_KEY"),
                model: self.or("EVOKORE_TTS_MODEL", "tts-1"),
                voice: self.or("EVOKORE_TTS_VOICE", "nova"),
            },
            _ => bail!(Misuse("EVOKORE_TTS_PROVIDER must be elevenlabs or openai-compat".into())),
        })
    }

    fn transcriber(&self, client: reqwest::Client) -> anyhow::Result<Option<Transcriber>> {
        if !self.is_true("EVOKORE_STT_ENABLED") {
            return Ok(None);
        }
        Ok(Some(match self.or("EVOKORE_STT_PROVIDER", "whisper-api").to_lowercase().as_str() {
            "whisper-api" => Transcriber::Api {
                client,
                url: self.endpoint(
                    "OPENAI_API_BASE_URL",
                    "https://api.openai.com",
                    "audio/transcriptions",
                )?,
                key: self.key("OPENAI_API_KEY")?,
                model: self.or("EVOKORE_STT_MODEL", "whisper-1"),
            },
            "local-whisper" | "local" => Transcriber::Local {
                program: self.program(&self.or("EVOKORE_WHISPER_PATH", "whisper")).ok_or_else(
                    || {
                        Misuse(
                            "whisper is not found; install it, or set EVOKORE_WHISPER_PATH".into(),
                        )
                    },
                )?,
                model: self.or("EVOKORE_STT_LOCAL_MODEL", "base"),
            },
            _ => bail!(Misuse("EVOKORE_STT_PROVIDER must be whisper-api or local-whisper".into())),
        }))
    }

    fn player(&self) -> Result<Option<(PathBuf, Vec<String>)>, Misuse> {
        if self.is_true("VOICE_SIDECAR_DISABLE_PLAYBACK") {
            return Ok(None);
        }
        let installed = |line: &str| {
            let words = shlex::split(line)?;
            let (program, args) = words.split_first()?;
            Some((self.program(program)?, args.to_vec()))
        };
        let found = match self.given("VOICE_SIDECAR_PLAYER") {
            Some(line) => {
                installed(&line).ok_or("the program of VOICE_SIDECAR_PLAYER is not found")
            }
            None => PLAYERS.into_iter().find_map(installed).ok_or(
                "no player is found; install mpg123, mpv or ffplay, or set VOICE_SIDECAR_PLAYER",
            ),
        };
        found.map(Some).map_err(|problem| Misuse(problem.into()))
    }
}
