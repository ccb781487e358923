//! `evokore model`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::Subcommand;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Misuse;
use super::context::Context;
use super::link::PATIENCE;
use super::output::{confirm, warn};
use crate::config::{self, SettingsFile};
use crate::index::{ModelFiles, TOKENIZER_FILE, WEIGHT_FILES};
use crate::server::operator::STATUS;
use crate::server::status::Status;

const HUB: &str = "https://huggingface.co";
const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
/// Each with its size and SHA-256.
const FILES: [(&str, u64, &str); 2] = [
    (
        WEIGHT_FILES[0],
        22_972_370,
        "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    ),
    (TOKENIZER_FILE, 711_661, "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"),
];

#[derive(Subcommand)]
pub(super) enum Command {
    /// Download all-MiniLM-L6-v2 (24 MB, Apache-2.0) from Hugging Face, or from $HF_ENDPOINT
    Pull,
    /// Use the model in a folder instead: tokenizer.json, and model.onnx or model_quantized.onnx
    Use { folder: PathBuf },
}

/// Where a pulled model is. All of a user's homes share it.
pub(super) fn cache(context: &Context) -> PathBuf {
    let named = context
        .env()
        .get("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let usual = || context.user_home.as_deref().unwrap_or(context.home.path()).join(".cache");
    named.unwrap_or_else(usual).join("evokore/all-MiniLM-L6-v2")
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    let folder = match command {
        Command::Pull => pull(context)?,
        Command::Use { folder } => {
            let folder = context.dir.join(folder);
            let files = ModelFiles::find(&folder).ok_or_else(|| {
                Misuse(format!(
                    "{} needs {TOKENIZER_FILE} and one of {}",
                    folder.display(),
                    WEIGHT_FILES.join(", ")
                ))
            })?;
            files.try_out()?;
            crate::platform::create_private_dir(context.home.path())?;
            let mut settings =
                SettingsFile::open(&context.home.config()).map_err(anyhow::Error::msg)?;
            settings
                .set(&["modelFolder"], &json!(folder))
                .and_then(|()| settings.save())
                .map_err(anyhow::Error::msg)?;
            folder
        }
    };
    // Asking is what makes a running server look.
    if let Some(mut link) = context.link_if_running(PATIENCE)? {
        link.client.call::<Status>(STATUS, &json!({}))?;
    }
    let said =
        format!("The model is in {}. Notes are embedded in the background.", folder.display());
    context.output().only(&json!({"folder": folder}), || [said])?;
    Ok(ExitCode::SUCCESS)
}

/// A person at a terminal is asked; a script is only told.
pub(super) fn offer(context: &Context, may_ask: bool) -> anyhow::Result<Option<String>> {
    let is_named = config::read_file(&context.home.config())
        .ok()
        .flatten()
        .is_some_and(|text| text.contains("modelFolder"));
    if is_named || ModelFiles::find(&cache(context)).is_some() {
        return Ok(None);
    }
    let is_wanted = may_ask
        && io::stdin().is_terminal()
        && confirm("Download a 24 MB model from Hugging Face, to search by meaning too?")?;
    let is_pulled =
        is_wanted && pull(context).inspect_err(|error| warn(&format!("{error:#}"))).is_ok();
    Ok((!is_pulled).then(|| "To search by meaning too, run `evokore model pull` (24 MB).".into()))
}

fn pull(context: &Context) -> anyhow::Result<PathBuf> {
    let folder = cache(context);
    let is_whole = |(name, _, digest): &(&str, u64, &str)| {
        fs::read(folder.join(name)).is_ok_and(|bytes| hex::encode(Sha256::digest(bytes)) == *digest)
    };
    if FILES.iter().all(is_whole) {
        return Ok(folder);
    }
    let hub = context
        .env()
        .get("HF_ENDPOINT")
        .filter(|hub| !hub.is_empty())
        .map_or(HUB, |hub| hub.trim_end_matches('/'));
    let progress = ProgressBar::new(FILES.iter().map(|(_, size, _)| size).sum());
    progress.set_style(ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}")?);
    let runtime = crate::cli::runtime()?;
    // Held in memory until all has been checked, so that a failure leaves nothing behind.
    let mut contents = Vec::new();
    for (name, size, digest) in FILES {
        let url = format!("{hub}/{REPOSITORY}/resolve/main/{name}");
        let bytes = runtime
            .block_on(download(&url, size, &progress))
            .with_context(|| format!("{name} could not be downloaded"))?;
        ensure!(
            hex::encode(Sha256::digest(&bytes)) == digest,
            "{name} does not have its pinned checksum; nothing was kept"
        );
        contents.push((folder.join(name), bytes));
    }
    progress.finish_and_clear();
    contents
        .iter()
        .try_for_each(|(path, bytes)| place(path, bytes))
        .with_context(|| folder.display().to_string())?;
    Ok(folder)
}

async fn download(url: &str, size: u64, progress: &ProgressBar) -> anyhow::Result<Vec<u8>> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(120))
        .build()?;
    let (mut response, mut bytes) = (client.get(url).send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(&chunk);
        ensure!(bytes.len() as u64 <= size, "it is larger than the pinned file");
        progress.inc(chunk.len() as u64);
    }
    Ok(bytes)
}

fn place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
