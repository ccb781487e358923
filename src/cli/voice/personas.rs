//! `voices.json`, laid over the built-in voices.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::VoiceError;
use crate::config;

const BUILT_IN: &str = include_str!("../../../data/voices.json");
const KEYS: [&str; 9] = [
    "voiceId",
    "model",
    "stability",
    "similarityBoost",
    "speed",
    "outputFormat",
    "postProcessTempo",
    "openaiVoice",
    "openaiModel",
];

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
    let parse = |text: &str| {
        let parsed = jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &Default::default());
        let written = parsed.map_err(|error| invalid(&error))?.unwrap_or(json!({}));
        let own = written["personas"]
            .as_object()
            .into_iter()
            .flat_map(Map::values)
            .chain([&written["default"]]);
        config::check_keys(&written, &["default", "personas"])
            .and_then(|()| own.into_iter().try_for_each(|voice| config::check_keys(voice, &KEYS)))
            .map_err(|problem| invalid(&problem))?;
        Voices::deserialize(written).map_err(|error| invalid(&error))
    };
    let text = config::read_file(path).map_err(VoiceError::Voices)?;
    let (mut voices, own) = (parse(BUILT_IN)?, parse(text.as_deref().unwrap_or("{}"))?);
    voices.personas.extend(own.personas);
    voices.default.extend(own.default);
    voices.default.extend(
        voices
            .personas
            .into_iter()
            .filter(|(name, _)| persona.is_some_and(|wanted| wanted.eq_ignore_ascii_case(name)))
            .max_by_key(|(name, _)| Some(name.as_str()) == persona)
            .map(|(_, voice)| voice)
            .unwrap_or_default(),
    );
    serde_path_to_error::deserialize(Value::Object(voices.default)).map_err(|error| invalid(&error))
}
