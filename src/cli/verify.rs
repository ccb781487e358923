//! `evokore verify`.

use std::process::ExitCode;

use anyhow::Context as _;
use serde_json::json;

use super::context::Context;
use crate::store::{Cursor, Reader};

const PAGE: usize = 10_000;

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let reader = context.reader(Reader::open_checked)?;
    let mut reader =
        reader.with_context(|| format!("{} does not exist", context.home.store().display()))?;
    let mut checked = Cursor::default();
    loop {
        let reached = reader.read(|view| view.verify_chain(checked, PAGE))?;
        if std::mem::replace(&mut checked, reached) == reached {
            break;
        }
    }
    let (events, head) = (checked.seq.0, hex::encode(checked.hash));
    let said = format!("The chain of {events} events is whole. Its head is {head}.");
    context.output().only(&json!({"ok": true, "events": events, "head": head}), || [said])?;
    Ok(ExitCode::SUCCESS)
}
