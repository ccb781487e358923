//! The export format of `docs/evidence.md`: a header, events, and a signature of all those lines.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Audit, Fault, Findings};
use crate::rpc::{self, LineReader, Raw};
use crate::store::{
    Actor, Body, Checkpoint, Digest, Envelope, EventKind, ProjectId, Scope, Seq, SessionId, Signer,
    TenantId, is_signed, merkle,
};

const FORMAT: &str = "evokore.export.1";

#[derive(Serialize, Deserialize)]
pub struct Header {
    format: String,
    /// With a session, only its events follow, each with its proof.
    pub session: Option<String>,
    /// Signed at the time of the export. Absent if the log did not verify.
    pub checkpoint: Option<Checkpoint>,
    /// How many events the server had signed before that.
    pub signed: u64,
    pub projects: BTreeMap<ProjectId, String>,
}

impl Header {
    pub fn new(
        session: Option<String>,
        checkpoint: Option<Checkpoint>,
        signed: u64,
        projects: BTreeMap<ProjectId, String>,
    ) -> Self {
        Self { format: FORMAT.into(), session, checkpoint, signed, projects }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Hash(#[serde(with = "hex")] Digest);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Salt(#[serde(with = "hex")] [u8; 16]);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Line {
    seq: Seq,
    time: jiff::Timestamp,
    kind: String,
    session: SessionId,
    agent: String,
    tenant: TenantId,
    project: ProjectId,
    root: String,
    tool: Option<String>,
    paths: Vec<String>,
    subjects: Vec<Seq>,
    imported: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    salt: Option<Salt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    erased_by: Option<Seq>,
    body_hash: Hash,
    previous: Hash,
    hash: Hash,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<Vec<Hash>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Seal {
    signature: String,
}

fn sealed(lines: Sha256) -> String {
    format!("evokore export 1\n{}\n", hex::encode(lines.finalize()))
}

pub struct Writer<W> {
    output: W,
    lines: Sha256,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self { output, lines: Sha256::new() };
        writer.line(header).map(|()| writer)
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.lines.update(&line);
        self.output.write_all(&line)
    }

    pub fn event(
        &mut self,
        envelope: Envelope,
        body: Option<Body>,
        proof: Option<Vec<Digest>>,
    ) -> io::Result<()> {
        let hash = Hash(envelope.hash());
        let Envelope {
            seq,
            time,
            kind,
            actor,
            tool,
            paths,
            subjects,
            is_imported: imported,
            body_hash,
            previous,
        } = envelope;
        let Actor { scope: Scope { tenant, project }, session, agent, root } = actor;
        let (body, salt, erased_by) = match body {
            Some(Body::Kept { salt, json }) => (rpc::parse(&json), Some(Salt(salt)), None),
            Some(Body::Erased { by }) => (None, None, Some(by)),
            None => (None, None, None),
        };
        let (time, kind, proof) = (
            time.timestamp(),
            kind.name().into(),
            proof.map(|proof| proof.into_iter().map(Hash).collect()),
        );
        let (body_hash, previous) = (Hash(body_hash), Hash(previous));
        self.line(&Line {
            seq,
            time,
            kind,
            session,
            agent,
            tenant,
            project,
            root,
            tool,
            paths,
            subjects,
            imported,
            body,
            salt,
            erased_by,
            body_hash,
            previous,
            hash,
            proof,
        })
    }

    /// With no signer, the export is left unsealed, and does not verify.
    pub fn finish(mut self, signer: Option<&Signer>) -> io::Result<()> {
        let signature =
            signer.map(|signer| hex::encode(signer.sign(sealed(self.lines.clone()).as_bytes())));
        signature.map(|signature| self.line(&Seal { signature })).transpose()?;
        self.output.flush()
    }
}

fn check_event(
    audit: &mut Audit,
    line: Line,
    header: &Header,
    head: &Checkpoint,
    last: &mut Seq,
) -> Result<(), Fault> {
    let seq = if header.session.is_some() { line.seq } else { audit.next_seq() };
    let changed = || Fault::at(seq, "was changed: it does not have its hash");
    let Line { tenant, project, session, agent, root, tool, paths, subjects, .. } = line;
    let envelope = Envelope {
        seq: line.seq,
        time: line.time.into(),
        kind: *EventKind::ALL.iter().find(|kind| kind.name() == line.kind).ok_or_else(changed)?,
        actor: Actor { scope: Scope { tenant, project }, session, agent, root },
        tool,
        paths,
        subjects,
        is_imported: line.imported,
        body_hash: line.body_hash.0,
        previous: line.previous.0,
    };
    let kept = line
        .body
        .zip(line.salt)
        .map(|(body, Salt(salt))| Body::Kept { salt, json: body.get().into() });
    let (hash, body) = (envelope.hash(), kept.or(line.erased_by.map(|by| Body::Erased { by })));
    if hash != line.hash.0 {
        return Err(changed());
    }
    if header.session.is_none() {
        return audit.add(&envelope, hash, body.as_ref());
    }
    if std::mem::replace(last, seq) >= seq {
        return Err(Fault::at(seq, "is out of place"));
    }
    let proof: Vec<_> = line.proof.into_iter().flatten().map(|node| node.0).collect();
    if merkle::root_from_proof(hash, seq.0 - 1, head.size, &proof) != Some(head.root) {
        return Err(Fault::at(seq, "is not in the signed log: its proof fails"));
    }
    audit.note(&envelope, body.as_ref())
}

/// Checks an export with no store. `kept` is a checkpoint that it must agree with.
pub fn check(input: impl BufRead, kept: Option<Checkpoint>) -> Result<Findings, Fault> {
    let (mut lines, mut digest) = (LineReader::new(input), Sha256::new());
    let mut next = || {
        lines
            .blocking_next()
            .map(|line| line.map(|line| (lines.line_number(), line)))
            .map_err(|error| Fault::Other(error.to_string()))
    };
    let first = next()?.and_then(|(_, line)| line.bytes().map(<[u8]>::to_vec)).unwrap_or_default();
    let header =
        serde_json::from_slice::<Header>(&first).ok().filter(|header| header.format == FORMAT);
    let header = header.ok_or_else(|| {
        Fault::Other(format!("its first line is not the header of an {FORMAT} file in UTF-8"))
    })?;
    let head = header.checkpoint.clone().ok_or_else(|| {
        Fault::Other("it is unsigned: its store did not verify, or had no key".into())
    })?;
    if header.session.is_some()
        && kept.as_ref().is_some_and(|kept| (kept.size, kept.root) != (head.size, head.root))
    {
        return Err(Fault::Other("a session's proofs lead to the checkpoint in its header, which is not the kept one; check the store against that".into()));
    }
    let (mut audit, mut last, mut seal) = (Audit::new(vec![head.clone()], kept)?, Seq(0), None);
    digest.update([&first[..], b"\n"].concat());
    while let Some((number, line)) = next()? {
        let bytes = line.bytes().unwrap_or_default();
        match serde_json::from_slice::<Line>(bytes) {
            _ if seal.is_some() => {
                return Err(Fault::Other(format!("line {number} comes after the signature")));
            }
            Ok(event) => check_event(&mut audit, event, &header, &head, &mut last)?,
            Err(error) => {
                let unreadable = |_| match header.session {
                    Some(_) => Fault::Other(format!("line {number} was changed: {error}")),
                    None => Fault::at(
                        audit.next_seq(),
                        format!("was changed: line {number} cannot be read ({error})"),
                    ),
                };
                seal = Some(serde_json::from_slice::<Seal>(bytes).map_err(unreadable)?.signature);
                continue;
            }
        }
        digest.update(bytes);
        digest.update(b"\n");
    }
    let findings = if header.session.is_some() { audit.findings } else { audit.finish(false)? };
    let seal =
        seal.ok_or_else(|| Fault::Other("it has been cut: its signature is missing".into()))?;
    let signature = hex::decode(&seal)
        .ok()
        .filter(|signature| hex::encode(signature) == seal)
        .unwrap_or_default();
    if !is_signed(sealed(digest).as_bytes(), &head.key, &signature) {
        return Err(Fault::Other(
            "its signature does not fit: a line was changed, added or removed".into(),
        ));
    }
    Ok(Findings {
        signed: header.signed,
        unsigned: head.size.saturating_sub(header.signed),
        head: hex::encode(head.head),
        ..findings
    })
}
