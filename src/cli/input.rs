//! Text on stdin, for an argument that is `-`.

use std::io::{self, Read};

use anyhow::{Context as _, ensure};

use crate::config::without_bom;
use crate::rpc::MAX_FRAME_BYTES;

pub(super) fn stdin_text() -> anyhow::Result<String> {
    let mut stdin = io::stdin().take(MAX_FRAME_BYTES as u64 + 1);
    let text = io::read_to_string(&mut stdin);
    ensure!(stdin.limit() > 0, "stdin has over {} MiB", MAX_FRAME_BYTES >> 20);
    Ok(without_bom(&text.context("stdin cannot be read")?).into())
}
