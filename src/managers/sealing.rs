//! Encrypting what work must keep in order to go on without its client.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::evidence::obtain_key;
use crate::store::{Seal, StoreError, Tx, View};

pub struct Sealer {
    path: PathBuf,
    key: OnceLock<LessSafeKey>,
}

impl Sealer {
    /// The key at `path` is made on first use.
    pub fn new(path: PathBuf) -> Self {
        Self { path, key: OnceLock::new() }
    }

    fn key(&self) -> io::Result<&LessSafeKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = UnboundKey::new(&AES_256_GCM_SIV, &obtain_key(&self.path)?)
            .map_err(io::Error::other)?;
        Ok(self.key.get_or_init(|| LessSafeKey::new(key)))
    }

    pub fn put(&self, tx: &mut Tx, seal: Seal, content: &impl Serialize) -> Result<(), StoreError> {
        let (nonce, mut bytes): ([u8; NONCE_LEN], _) =
            (rand::random(), serde_json::to_vec(content).map_err(io::Error::other)?);
        self.key()?
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(seal.name()),
                &mut bytes,
            )
            .map_err(io::Error::other)?;
        bytes.extend(nonce);
        tx.put_sealed(seal, bytes)
    }

    /// `None` if it has been wiped, or the key is another.
    pub fn get<T: DeserializeOwned>(
        &self,
        view: &View,
        seal: Seal,
    ) -> Result<Option<T>, StoreError> {
        let Some(mut bytes) = view.sealed(seal)? else { return Ok(None) };
        let Some((bytes, nonce)) = bytes.split_last_chunk_mut() else { return Ok(None) };
        let plain = self.key()?.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(seal.name()),
            bytes,
        );
        Ok(plain.ok().and_then(|plain| serde_json::from_slice(plain).ok()))
    }
}
