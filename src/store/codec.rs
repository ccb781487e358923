//! The bytes of keys and records.
//!
//! A record is a version byte, its bincode, and a CRC-32 of both: redb checks its own checksums
//! only during repair. bincode is positional, so any change to a record's fields is a new version.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Scope, StoreError, TenantId, Time};

/// Far above any record that we write; it stops a damaged length from exhausting memory.
const MAX_RECORD_BYTES: usize = 64 << 20;

pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u8 = 1;
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_RECORD_BYTES>()
}

pub fn encode<R: Record>(record: &R) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(R::VERSION);
    bincode::serde::encode_into_std_write(record, &mut bytes, config())
        .expect("records are plain data, and a Vec accepts every write");
    let checksum = crc32fast::hash(&bytes);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

pub fn decode<R: Record>(bytes: &[u8]) -> Result<R, StoreError> {
    let damaged = |cause: &str| StoreError::Damaged(format!("a record {cause}"));
    let (content, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("is cut short"))?;
    if crc32fast::hash(content) != u32::from_le_bytes(*checksum) {
        return Err(damaged("fails its checksum"));
    }
    match content.split_first() {
        Some((&version, fields)) if version == R::VERSION => {
            let decoded = bincode::serde::decode_from_slice(fields, config());
            Ok(decoded.map_err(|error| damaged(&format!("cannot be decoded: {error}")))?.0)
        }
        _ => Err(damaged("has an unknown version")),
    }
}

/// A table key. Parts are big-endian, so that byte order is their natural order.
#[derive(Clone, Debug, Default)]
pub(super) struct Key(pub Vec<u8>);

impl Key {
    pub fn new() -> Self {
        Self(Vec::with_capacity(64))
    }

    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn tenant(self, tenant: TenantId) -> Self {
        self.bytes(tenant.0.to_be_bytes())
    }

    pub fn scope(self, scope: Scope) -> Self {
        self.bytes(scope.to_bytes())
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(number.to_be_bytes())
    }

    pub fn time(self, time: Time) -> Self {
        self.number(time.0.cast_unsigned() ^ (1 << 63))
    }

    /// Text with an end mark, so that one text is never a prefix of another.
    pub fn text(self, text: &str) -> Self {
        self.bytes(text).bytes([0])
    }

    /// The first key after all that start with this one.
    pub fn successor(&self) -> Option<Self> {
        let last = self.0.iter().rposition(|&byte| byte != u8::MAX)?;
        Some(Self::new().bytes(&self.0[..last]).bytes([self.0[last] + 1]))
    }
}

/// The number that [`Key::number`] put at the end of a key.
pub(super) fn last_number(key: &[u8]) -> Result<u64, StoreError> {
    let bytes = key.last_chunk().ok_or_else(|| StoreError::Damaged("a key is cut short".into()))?;
    Ok(u64::from_be_bytes(*bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Body;

    fn body() -> Body {
        Body::Kept { salt: [7; 16], json: "{}".into() }
    }

    #[test]
    fn record_bytes_are_stable() {
        let expected = format!("0100{}027b7d", "07".repeat(16));
        let bytes = encode(&body());
        assert_eq!(hex::encode(&bytes[..bytes.len() - 4]), expected);
        assert_eq!(decode::<Body>(&bytes).unwrap(), body());
    }

    #[test]
    fn every_changed_or_missing_byte_is_noticed() {
        let bytes = encode(&body());
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x20;
            assert!(decode::<Body>(&changed).is_err(), "changed byte {at}");
            assert!(decode::<Body>(&bytes[..at]).is_err(), "cut at {at}");
        }
    }

    #[test]
    fn times_sort_across_the_epoch() {
        let keys = [-5, -1, 0, 7].map(|ms| Key::new().time(Time(ms)).0);
        assert!(keys.is_sorted());
    }
}
