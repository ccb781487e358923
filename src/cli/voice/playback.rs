//! One line for all that is to be said. The next utterance is fetched while this one plays.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::mpsc;

use super::error::{VoiceError, finish};
use super::personas;
use super::speech::Speaker;
use crate::cli::output::warn;

/// Those that play MP3, in the order in which they are looked for.
pub(super) const PLAYERS: [&str; 4] = [
    "afplay",
    "mpg123 -q",
    "mpv --no-video --really-quiet",
    "ffplay -nodisp -autoexit -loglevel error",
];
const MAX_WAITING: usize = 64;
/// Longer than the longest text takes to say.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

pub(super) struct Utterance {
    pub text: String,
    pub persona: Option<String>,
    /// The client, which is told of a failure if it is still there.
    pub failures: Option<mpsc::Sender<VoiceError>>,
}

impl Utterance {
    fn fail(&self, error: VoiceError) {
        warn(&error.to_string());
        if let Some(client) = &self.failures {
            let _ = client.try_send(error);
        }
    }
}

#[derive(Clone)]
pub(super) struct Queue(mpsc::Sender<Utterance>);

impl Queue {
    pub fn start(voices: PathBuf, speaker: Speaker, playback: Playback) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Utterance>(MAX_WAITING);
        let (fetched, mut ready) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some(utterance) = waiting.recv().await {
                let audio = async {
                    let voice = personas::voice(&voices, utterance.persona.as_deref())?;
                    let audio = speaker.speak(&utterance.text, &voice).await?;
                    Ok::<_, VoiceError>((audio, voice.post_process_tempo))
                };
                match audio.await {
                    Ok(audio) => drop(fetched.send((utterance, audio)).await),
                    Err(error) => utterance.fail(error),
                }
            }
        });
        tokio::spawn(async move {
            while let Some((utterance, (audio, tempo))) = ready.recv().await {
                playback.play(&audio, tempo).await.unwrap_or_else(|error| utterance.fail(error));
            }
        });
        Self(queue)
    }

    pub fn add(&self, utterance: Utterance) -> Result<(), VoiceError> {
        self.0.try_send(utterance).map_err(|_| VoiceError::Busy)
    }
}

pub(super) struct Playback {
    /// The program, and the arguments before the file.
    pub player: Option<(PathBuf, Vec<String>)>,
    pub artifacts: Option<PathBuf>,
}

impl Playback {
    async fn play(&self, audio: &[u8], tempo: Option<f64>) -> Result<(), VoiceError> {
        let folder = tempfile::tempdir()?;
        let mut file = folder.path().join("speech.mp3");
        fs::write(&file, audio)?;
        if let Some(tempo) = tempo.filter(|&tempo| tempo != 1.0) {
            let (mut ffmpeg, paced) = (Command::new("ffmpeg"), folder.path().join("paced.mp3"));
            ffmpeg.arg("-i").arg(&file).arg("-filter:a").arg(format!("atempo={tempo}")).arg(&paced);
            match finish(&mut ffmpeg, PATIENCE).await {
                Ok(()) => file = paced,
                Err(error) => warn(&format!("postProcessTempo is left out, as {error}")),
            }
        }
        if let Some(artifacts) = &self.artifacts
            && let Err(error) = keep(artifacts, &file)
        {
            warn(&format!("the audio is not kept in {}: {error}", artifacts.display()));
        }
        let Some((player, args)) = &self.player else { return Ok(()) };
        finish(Command::new(player).args(args).arg(&file), PATIENCE).await
    }
}

fn keep(folder: &Path, audio: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut ms = jiff::Timestamp::now().as_millisecond();
    loop {
        match File::create_new(folder.join(format!("evokore-voice-{ms}.mp3"))) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => ms += 1,
            file => return file?.write_all(&fs::read(audio)?),
        }
    }
}
