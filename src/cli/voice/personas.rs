//! `voices.json`, laid over the built-in voices.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::VoiceError;
use crate::config;

const BUILT_IN: &str = include_str!("../../../data/voices.json");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Voice {
    pub voice_id: String,
    pub model: String,
    pub stability: f64,
    pub similarity_boost: f64,
    pub speed: f64,
    pub output_format: String,
    pub post_process_tempo: Option<f64>,
    pub openai_voice: Option<String>,
    pub openai_model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Voices {
    default: Map<String, Value>,
    personas: HashMap<String, Map<String, Value>>,
}

/// Reads the file afresh, so that an edit is heard at once. An unknown persona gets the default.
pub(super) fn voice(path: &Path, persona: Option<&str>) -> Result<Voice, VoiceError> {
    let invalid =
        |cause: &dyn std::fmt::Display| VoiceError::Voices(format!("{}: {cause}", path.display()));
    let parse = |text: &str| serde_json::from_str::<Voices>(text).map_err(|error| invalid(&error));
    let text = config::read_file(path).map_err(VoiceError::Voices)?;
    let (mut voices, own) = (parse(BUILT_IN)?, parse(text.as_deref().unwrap_or("{}"))?);
    voices.personas.extend(own.personas);
    voices.default.extend(own.default);
    voices
        .default
        .extend(persona.and_then(|name| voices.personas.remove(name)).unwrap_or_default());
    serde_path_to_error::deserialize(Value::Object(voices.default)).map_err(|error| invalid(&error))
}
