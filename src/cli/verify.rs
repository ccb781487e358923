//! `evokore verify`, `checkpoint` and `export`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use serde_json::json;

use super::archive::{Archive, describe_loss, flush};
use super::context::Context;
use super::output::warn;
use super::{Misuse, answer, summarize};
use crate::config::{self, Home};
use crate::managers::evidence::export::{self, Header, Writer};
use crate::managers::evidence::{Fault, Findings, audit_store, signer};
use crate::managers::history::HistoryArgs;
use crate::store::merkle::Prover;
use crate::store::{Checkpoint, Reader, Seq, StoreError, TenantId};

const EXPORT_PAGE: usize = 1000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// An export, or - for stdin [default: the home's store]
    file: Option<PathBuf>,
    /// A checkpoint that was kept elsewhere: its file, or its text
    #[arg(long, value_name = "CHECKPOINT")]
    against: Option<String>,
    /// The public key that must have signed, in hex
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    folders: summarize::Folders,
}

fn open(home: &Home) -> Result<Reader, Fault> {
    match home.store().exists() {
        true => Ok(Reader::open(&home.store())?),
        false => Err(Fault::Other(format!("{} does not exist", home.store().display()))),
    }
}

/// Checks the log, and beside that every page of the file and the log's index.
pub(super) fn check_store(home: &Home, kept: Option<Checkpoint>) -> Result<Findings, Fault> {
    let (log, rest) = std::thread::scope(|scope| {
        let rest =
            scope.spawn(|| Reader::open_checked(&home.store())?.read(|view| view.misindexed()));
        (
            open(home).and_then(|mut reader| audit_store(&mut reader, kept, |_, _| {})),
            rest.join().unwrap_or(Err(StoreError::Closed)),
        )
    });
    match (log, rest) {
        (Err(Fault::Store(cause @ StoreError::Damaged(_))), _) => {
            let salvaged = Reader::salvage(&home.store(), &cause)?;
            Err(Fault::Other(salvaged.loss().map(describe_loss).unwrap_or_default()))
        }
        (Err(fault), _) => Err(fault),
        (_, Err(error)) => Err(Fault::Other(format!(
            "the log is whole, but the store is damaged: {}",
            error.cause()
        ))),
        (_, Ok(Some(first))) => Err(Fault::at(
            first,
            "or one soon after it is hidden from questions: the log's index was changed",
        )),
        (Ok((findings, _)), Ok(None)) => Ok(findings),
    }
}

fn kept_checkpoint(given: &str) -> anyhow::Result<Checkpoint> {
    let text = if given.trim_start().starts_with('{') {
        Some(given.into())
    } else {
        config::read_file(Path::new(given)).map_err(Misuse)?
    };
    // A file that checkpoints were added to means its last.
    let all: Result<Vec<Checkpoint>, _> = serde_json::Deserializer::from_str(
        &text.ok_or_else(|| Misuse(format!("{given} does not exist")))?,
    )
    .into_iter()
    .collect();
    Ok(all
        .ok()
        .and_then(|mut all| all.pop())
        .ok_or_else(|| Misuse("--against must be what `evokore checkpoint` printed".into()))?)
}

fn describe(found: &Findings) -> Vec<String> {
    let remarks = [
        (
            found.key.as_ref().map_or(0, |_| found.unsigned),
            "at the end are not signed yet, so only the chain holds them".into(),
        ),
        (found.erased, "have had their bodies erased".into()),
        (found.imported, "are imported, and prove only what was in their files".into()),
        (found.gaps, format!("tell of gaps in the recording: {:?}", found.gap_events)),
    ];
    let key = found
        .key
        .as_ref()
        .map_or("Nothing is signed yet.".into(), |key| format!("Signed by the key {key}."));
    let remarks = remarks
        .into_iter()
        .filter(|(count, _): &(u64, String)| *count > 0)
        .map(|(count, remark)| format!("{count} {remark}."));
    [format!("{} events are whole. The head is {}.", found.events, found.head), key]
        .into_iter()
        .chain(remarks)
        .collect()
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    if args.file.is_none() {
        args.folders.announce(context);
    }
    if let Some(root) = args.folders.recorders(context).filter(|_| args.file.is_none()) {
        ensure!(
            args.against.is_none() && args.key.is_none(),
            Misuse("--against and --key are not for Evidra's folders".into())
        );
        return summarize::verify_recorders(context, &root, &args.folders);
    }
    let (kept, context) =
        (args.against.as_deref().map(kept_checkpoint).transpose()?, &args.folders.home(context));
    let pinned = args
        .key
        .map(|key| {
            hex::FromHex::from_hex(key.trim())
                .map(hex::encode::<[u8; 32]>)
                .map_err(|_| Misuse("--key must be 64 hex digits".into()))
        })
        .transpose()?;
    let own = || {
        anyhow::Ok(
            signer(&context.home)?
                .filter(|_| args.file.is_none())
                .map(|signer| hex::encode(signer.public_key())),
        )
    };
    let (is_pinned, expected) = (
        pinned.is_some(),
        pinned
            .or(kept.as_ref().map(|kept| hex::encode(&kept.key)))
            .map_or_else(own, |key| Ok(Some(key)))?,
    );
    let checked = match &args.file {
        Some(dash) if dash == "-" => export::check(io::stdin().lock(), kept),
        Some(file) => export::check(
            BufReader::with_capacity(
                1 << 16,
                File::open(file).with_context(|| file.display().to_string())?,
            ),
            kept,
        ),
        None => {
            flush(context);
            check_store(&context.home, kept)
        }
    };
    let checked = checked.and_then(|found| match (&found.key, expected) {
        (Some(key), Some(expected)) if *key != expected => {
            Err(Fault::Other(format!("it is signed by the key {key}, not by {expected}")))
        }
        (None, Some(expected)) if is_pinned && found.events > 0 => {
            Err(Fault::Other(format!("nothing in it is signed, by {expected} or any other key")))
        }
        _ => Ok(found),
    });
    match &checked {
        Ok(found) => {
            let mut shown = json!(found);
            shown["ok"] = true.into();
            context.output().only(&shown, || describe(found))?;
        }
        Err(fault) => {
            warn(&format!("it does not verify: {fault}"));
            let seq = if let Fault::Event { seq, .. } = fault { Some(seq) } else { None };
            context
                .output()
                .only(&json!({"ok": false, "seq": seq, "error": fault.to_string()}), || [""; 0])?;
        }
    }
    Ok(answer(checked.is_ok()))
}

pub(super) fn checkpoint(context: &Context) -> anyhow::Result<ExitCode> {
    if let Some(mut link) = context.link_if_running(super::link::PATIENCE)? {
        link.client.call::<()>(crate::server::operator::SIGN, &json!({}))?;
    }
    let (reach, _) = open(&context.home)?.read(|view| view.reach())?;
    let signer = signer(&context.home)?
        .with_context(|| format!("{} does not exist", context.home.signing_key().display()))?;
    writeln!(io::stdout(), "{}", json!(Checkpoint::sign(&reach, &signer)))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub(super) struct ExportArgs {
    /// Only this session's events, each with a proof that it is in the log
    #[arg(long)]
    session: Option<String>,
}

pub(super) fn export(context: &Context, args: ExportArgs) -> anyhow::Result<ExitCode> {
    let mut archive = Archive::open(context)?.context("nothing has been recorded yet")?;
    let (session, mut chosen) =
        (args.session.map(|name| archive.session(&name)).transpose()?, Vec::new());
    if let Some(id) = &session {
        let filter = archive
            .filter(&HistoryArgs { session: session.clone(), ..HistoryArgs::default() })?
            .with_bodies(false);
        archive.scan(&filter, Seq::default(), |events| {
            chosen
                .extend(events.iter().filter(|event| event.session == *id).map(|event| event.seq));
            Ok(())
        })?;
    }
    // Only a log that holds is signed anew.
    let (mut prover, mut projects) =
        (Prover::new(chosen.iter().map(|seq| seq - 1).collect()), HashSet::new());
    let audited = open(&context.home).and_then(|mut reader| {
        audit_store(&mut reader, None, |event, hash| {
            session.iter().for_each(|_| prover.push(hash));
            projects.extend(
                session
                    .as_ref()
                    .is_none_or(|id| *id == event.actor.session.0)
                    .then_some(event.actor.scope),
            );
        })
    });
    let sealing = audited.map_err(anyhow::Error::from).and_then(|audited| {
        Ok((audited, signer(&context.home)?.context("the home has no signing.key")?))
    });
    let sealing = sealing
        .inspect_err(|error| {
            warn(&format!("the export is not signed, and will not verify: {error}"))
        })
        .ok();
    let names = archive
        .read(|view| Ok(view.projects(TenantId::LOCAL)?))?
        .into_iter()
        .filter(|(scope, _)| projects.contains(scope));
    let names = names.map(|(scope, project)| (scope.project, project.name)).collect();
    let head = sealing.as_ref().map(|((_, reach), signer)| Checkpoint::sign(reach, signer));
    let (last, signed) = (
        head.as_ref().map_or(archive.head()?.0, |head| head.size),
        sealing.as_ref().map_or(0, |((found, _), _)| found.signed),
    );
    let mut writer = Writer::new(
        BufWriter::with_capacity(1 << 16, io::stdout().lock()),
        &Header::new(session.clone(), head, signed, names),
    )?;

    let mut seqs =
        chosen.into_iter().chain(1..=if session.is_some() { 0 } else { last }).map(Seq).peekable();
    while seqs.peek().is_some() {
        let page: Vec<_> = seqs.by_ref().take(EXPORT_PAGE).collect();
        let events: Vec<_> = archive.read(|view| {
            page.iter().map(|&seq| Ok((view.envelope(seq)?, view.body(seq)?))).collect()
        })?;
        for (envelope, body) in
            events.into_iter().filter_map(|(envelope, body)| Some((envelope?, body)))
        {
            let proof =
                (session.is_some() && sealing.is_some()).then(|| prover.prove(envelope.seq.0 - 1));
            writer.event(envelope, body, proof)?;
        }
    }
    writer.finish(sealing.as_ref().map(|(_, signer)| signer))?;
    Ok(archive.finish(sealing.is_some()))
}
