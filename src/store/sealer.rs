//! Encrypting what must be kept but not be read: credentials, and work that goes on without its client.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use hex::FromHex;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Key;
use super::tables::Table;
use super::{Actor, EventKind, NewEvent, Seal, Store, StoreError, Tx, View};
use crate::config;

type Secret = [u8; 32];

pub struct Sealer {
    /// A key on each line. There are several only during a rotation, or after a crash in one.
    path: PathBuf,
    /// The first seals, and any opens. Retired ones stay here, for snapshots that are still being read.
    keys: Mutex<Vec<Secret>>,
    rotating: tokio::sync::Mutex<()>,
}

fn cipher(key: &Secret) -> io::Result<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM_SIV, key).map(LessSafeKey::new).map_err(io::Error::other)
}

impl Sealer {
    /// The key at `path` is made on first use.
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, keys: Mutex::default(), rotating: tokio::sync::Mutex::default() })
    }

    /// Never empty.
    fn keys(&self) -> io::Result<Vec<Secret>> {
        let mut keys = self.keys.lock();
        if keys.is_empty() {
            let text = config::read_file(&self.path).map_err(io::Error::other)?.unwrap_or_default();
            let read: Result<_, _> = text.split_whitespace().map(Secret::from_hex).collect();
            *keys = read.map_err(|_| {
                io::Error::other(format!("{} is not 64 hex digits", self.path.display()))
            })?;
        }
        if keys.is_empty() {
            let first = rand::random();
            self.write_keys(&[first])?;
            keys.push(first);
        }
        Ok(keys.clone())
    }

    fn write_keys(&self, keys: &[Secret]) -> io::Result<()> {
        let lines: Vec<_> = keys.iter().map(hex::encode).collect();
        config::write_file(&self.path, &lines.join("\n"))?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    fn seal(&self, name: &[u8], mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        cipher(&self.keys()?[0])?
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut bytes,
            )
            .map_err(io::Error::other)?;
        bytes.extend(nonce);
        Ok(bytes)
    }

    fn open(&self, name: &[u8], sealed: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Some((sealed, &nonce)) = sealed.split_last_chunk() else { return Ok(None) };
        for key in self.keys()? {
            let (nonce, mut bytes) = (Nonce::assume_unique_for_key(nonce), sealed.to_vec());
            if let Ok(plain) = cipher(&key)?.open_in_place(nonce, Aad::from(name), &mut bytes) {
                return Ok(Some(plain.to_vec()));
            }
        }
        Ok(None)
    }

    pub fn put(&self, tx: &mut Tx, seal: Seal, content: &impl Serialize) -> Result<(), StoreError> {
        let plain = serde_json::to_vec(content).map_err(io::Error::other)?;
        tx.put_sealed(seal, self.seal(&seal.name(), plain)?)
    }

    /// `None` if it has been wiped, or the key is another.
    pub fn get<T: DeserializeOwned>(
        &self,
        view: &View,
        seal: Seal,
    ) -> Result<Option<T>, StoreError> {
        let Some(sealed) = view.sealed(seal)? else { return Ok(None) };
        Ok(self.open(&seal.name(), &sealed)?.and_then(|plain| serde_json::from_slice(&plain).ok()))
    }

    /// Seals every tenant's records under a new key, and returns their number. The file has both
    /// keys from before the first use of the new one until after the last record under the old.
    pub async fn rotate(self: &Arc<Self>, store: &Store, by: Actor) -> Result<usize, StoreError> {
        let _rotating = self.rotating.lock().await;
        let new: Secret = rand::random();
        let all = [vec![new], self.keys()?].concat();
        self.write_keys(&all)?;
        *self.keys.lock() = all;
        let sealer = Arc::clone(self);
        let resealed = store.write(move |tx| sealer.reseal(tx, &by)).await?;
        self.write_keys(&[new])?;
        Ok(resealed)
    }

    fn reseal(&self, tx: &mut Tx, by: &Actor) -> Result<usize, StoreError> {
        let names =
            tx.range(Table::Sealed, &Key::new(), None)?.map(|row| Ok(Key(row?.key().into())));
        let (names, mut resealed) = (names.collect::<Result<Vec<_>, StoreError>>()?, 0);
        for name in names {
            let sealed: Vec<u8> = tx.get(Table::Sealed, &name)?.unwrap_or_default();
            if let Some(plain) = self.open(&name.0, &sealed)? {
                tx.put(Table::Sealed, &name, &self.seal(&name.0, plain)?)?;
                resealed += 1;
            }
        }
        let body = serde_json::json!({"resealed": resealed});
        tx.append(NewEvent::new(EventKind::KeyRotate, by.clone(), &body))?;
        Ok(resealed)
    }
}
