//! Appending to the event log, reading it, and checking its chain.

use serde::{Deserialize, Serialize};

use super::codec::{self, Key};
use super::event::{hash_body, hash_record};
use super::tables::{Rows, Table};
use super::{Body, Digest, Envelope, NewEvent, Seq, StoreError, Tx, View};

/// A place in one particular log: the hash tells it from the same number in another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub seq: Seq,
    pub hash: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum ChainFault {
    #[error("event {} {cause}", seq.0)]
    Broken { seq: Seq, cause: &'static str },
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn key(seq: Seq) -> Key {
    Key::new().number(seq.0)
}

fn body_key(seq: Seq) -> Key {
    key(seq).bytes([1])
}

impl View<'_> {
    fn envelope_rows(&self, after: Seq) -> Result<impl Rows<'_>, StoreError> {
        let rows = self.range(Table::Events, &key(after.next()), None)?;
        Ok(rows.filter(|row| row.as_ref().map_or(true, |row| row.key().len() == size_of::<Seq>())))
    }

    pub fn head(&self) -> Result<Cursor, StoreError> {
        let Some(row) = self.envelope_rows(Seq::default())?.next_back().transpose()? else {
            return Ok(Cursor::default());
        };
        Ok(Cursor { seq: Seq(codec::last_number(row.key())?), hash: hash_record(row.bytes()) })
    }

    pub fn holds(&self, cursor: Cursor) -> Result<bool, StoreError> {
        let hash = self.envelope(cursor.seq)?.map(|envelope| envelope.hash());
        Ok(cursor == Cursor::default() || hash == Some(cursor.hash))
    }

    pub fn envelope(&self, seq: Seq) -> Result<Option<Envelope>, StoreError> {
        self.get(Table::Events, &key(seq))
    }

    pub fn body(&self, seq: Seq) -> Result<Option<Body>, StoreError> {
        self.get(Table::Events, &body_key(seq))
    }

    pub fn envelopes_after(
        &self,
        seq: Seq,
    ) -> Result<impl Iterator<Item = Result<Envelope, StoreError>>, StoreError> {
        Ok(self.envelope_rows(seq)?.map(|row| row?.record()))
    }

    /// Checks up to `count` events after `cursor`, and returns the last that was checked.
    pub fn verify_chain(&self, mut cursor: Cursor, count: usize) -> Result<Cursor, ChainFault> {
        for row in self.envelope_rows(cursor.seq)?.take(count) {
            let (row, seq) = (row?, cursor.seq.next());
            let broken = |cause| ChainFault::Broken { seq, cause };
            let envelope: Envelope = row.record().map_err(|_| broken("cannot be read"))?;
            if envelope.seq != seq {
                return Err(broken("is missing"));
            }
            if envelope.previous != cursor.hash {
                return Err(broken("does not follow from the event before it"));
            }
            if !self.body_is_honest(&envelope)? {
                return Err(broken("has a changed or missing body"));
            }
            cursor = Cursor { seq, hash: hash_record(row.bytes()) };
        }
        Ok(cursor)
    }

    fn body_is_honest(&self, envelope: &Envelope) -> Result<bool, StoreError> {
        Ok(match self.body(envelope.seq)? {
            Some(Body::Kept { salt, json }) => hash_body(&salt, &json) == envelope.body_hash,
            Some(Body::Erased { by }) => self.envelope(by)?.is_some_and(|eraser| {
                eraser.kind.erases_subjects() && eraser.subjects.contains(&envelope.seq)
            }),
            None => false,
        })
    }
}

impl Tx<'_> {
    fn cursor(&self) -> Result<Cursor, StoreError> {
        self.head.map_or_else(|| View::head(self), Ok)
    }

    /// The number that the next appended event will get.
    pub fn next_seq(&self) -> Result<Seq, StoreError> {
        Ok(self.cursor()?.seq.next())
    }

    pub fn append(&mut self, event: NewEvent) -> Result<Seq, StoreError> {
        let NewEvent { kind, actor, tool, paths, subjects, body: json } = event;
        let Cursor { seq, hash: previous } = self.cursor()?;
        let (seq, time, salt) = (seq.next(), self.now, rand::random());
        let body_hash = hash_body(&salt, &json);
        let envelope =
            Envelope { seq, time, kind, actor, tool, paths, subjects, body_hash, previous };
        let bytes = codec::encode(&envelope);
        self.put_bytes(Table::Events, &key(seq), &bytes)?;
        self.put(Table::Events, &body_key(seq), &Body::Kept { salt, json })?;
        if kind.erases_subjects() {
            for &subject in &envelope.subjects {
                self.put(Table::Events, &body_key(subject), &Body::Erased { by: seq })?;
            }
        }
        self.head = Some(Cursor { seq, hash: hash_record(&bytes) });
        self.index_finished_block(seq)?;
        Ok(seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Actor, EventKind, ProjectId, Scope, SessionId, Store, TenantId};

    /// Five events, of which the last erases the second; then `tamper`; then the verdict.
    async fn verdict(tamper: fn(&mut Tx) -> Result<(), StoreError>) -> Result<u64, String> {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("state.redb")).unwrap();
        let scope = Scope { tenant: TenantId::LOCAL, project: ProjectId::GLOBAL };
        let session = SessionId::generate();
        let actor = Actor { scope, session, agent: "a".into(), root: "/".into() };
        let event = NewEvent::new(EventKind::Call, actor, &serde_json::json!({}));
        let written = store.write(move |tx| {
            for _ in 0..4 {
                tx.append(event.clone())?;
            }
            let (kind, subjects) = (EventKind::MemoryForget, vec![Seq(2)]);
            tx.append(NewEvent { kind, subjects, ..event.clone() })?;
            tamper(tx)
        });
        written.await.unwrap();
        let checked = store.read(|view| view.verify_chain(Cursor::default(), 100));
        checked.map(|cursor| cursor.seq.0).map_err(|fault| fault.to_string())
    }

    #[tokio::test]
    async fn the_chain_allows_a_declared_erasure_and_nothing_else() {
        assert_eq!(verdict(|_| Ok(())).await, Ok(5));
        let removed = verdict(|tx| tx.delete(Table::Events, &key(Seq(3)))).await;
        assert_eq!(removed.unwrap_err(), "event 3 is missing");
        let hidden =
            verdict(|tx| tx.put(Table::Events, &body_key(Seq(3)), &Body::Erased { by: Seq(5) }));
        assert_eq!(hidden.await.unwrap_err(), "event 3 has a changed or missing body");
        let rewritten = verdict(|tx| {
            let mut envelope = tx.envelope(Seq(3))?.unwrap();
            envelope.actor.agent = "someone else".into();
            tx.put(Table::Events, &key(Seq(3)), &envelope)
        });
        assert!(rewritten.await.unwrap_err().starts_with("event 4 does not follow"));
    }
}
