//! What a restored store takes over from the one that it replaces, so that going back in time
//! revives no token, lifts no halt and repeats no fencing token.

use std::path::Path;

use super::codec::Key;
use super::file::StoreFile;
use super::tables::Table;
use super::{Grant, Halt, StoreError, Tx, View};

/// The default is that of a store which cannot be read: no grant is known to be good.
#[derive(Default)]
pub struct Inheritance {
    grants: Vec<Grant>,
    halts: Vec<(Key, Halt)>,
    last_token: u64,
}

fn lead_key() -> Key {
    Key::new().bytes("token lead")
}

impl View<'_> {
    /// How far fencing tokens are ahead of the numbers of events.
    fn token_lead(&self) -> Result<u64, StoreError> {
        Ok(self.get(Table::Meta, &lead_key())?.unwrap_or_default())
    }

    pub fn inheritance(&self) -> Result<Inheritance, StoreError> {
        let halts = self
            .under(Table::Halts, &Key::new())?
            .map(|row| row.and_then(|row| Ok((Key(row.key().into()), row.record()?))));
        Ok(Inheritance {
            grants: self.grants()?,
            halts: halts.collect::<Result<_, _>>()?,
            last_token: self.head()?.seq.0 + self.token_lead()?,
        })
    }
}

impl Tx<'_> {
    /// The fencing token of a claim that the next event grants.
    pub fn next_token(&self) -> Result<u64, StoreError> {
        Ok(self.next_seq()?.0 + self.token_lead()?)
    }
}

impl Inheritance {
    /// Into a store that nobody has open. Returns how many of its grants are dropped.
    pub fn pass_to(&self, path: &Path) -> Result<usize, StoreError> {
        let (file, mut dropped) = (StoreFile::open(path)?, 0);
        file.transact(|tx| {
            for old in tx.grants()? {
                match self.grants.iter().find(|now| (&now.id, now.tenant) == (&old.id, old.tenant))
                {
                    Some(now) => tx.put_grant(now)?,
                    None => tx.delete_grant(&old.id).map(|()| dropped += 1)?,
                }
            }
            self.halts.iter().try_for_each(|(key, halt)| tx.put(Table::Halts, key, halt))?;
            let lead = tx.token_lead()?.max(self.last_token.saturating_sub(View::head(tx)?.seq.0));
            tx.put(Table::Meta, &lead_key(), &lead).map(|()| true)
        })?;
        file.close().map(|()| dropped)
    }
}
