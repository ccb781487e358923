//! A temporary copy of the store that costs only the blocks that differ.
//!
//! redb must write to a crashed file before it will read it. Readers may not write, and a full
//! disk cannot, so they let redb repair this copy, whose changes stay in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use parking_lot::RwLock;
use redb::{BackendError, StorageBackend};

use crate::platform;

const BLOCK: usize = 4096;

#[derive(Debug)]
pub(super) struct Overlay {
    file: File,
    /// As it was at the start. A server changes it before it reuses any page.
    header: Vec<u8>,
    state: RwLock<State>,
}

#[derive(Debug)]
struct State {
    len: u64,
    /// How much of the file still shows through; less than all of it after a truncation.
    file_len: u64,
    /// Written blocks, by offset.
    blocks: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    pub fn new(file: File, header: &[u8]) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self {
            file,
            header: header.to_vec(),
            state: RwLock::new(State { len, file_len: len, blocks: BTreeMap::new() }),
        })
    }

    fn read_file(&self, file_len: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let stored = file_len.saturating_sub(offset).min(out.len() as u64);
        let (stored, beyond) = out.split_at_mut(stored as usize);
        beyond.fill(0);
        platform::read_exact_at(&self.file, stored, offset)?;
        // redb can abort on pages of another commit, even as it closes, but copes with an error.
        let mut header = vec![0; self.header.len()];
        platform::read_exact_at(&self.file, &mut header, 0)?;
        if header == self.header {
            Ok(())
        } else {
            Err(io::Error::other("a server has changed the store"))
        }
    }
}

/// Splits a span at block edges into (the block's offset, the range in it, the range in the span).
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Span, Span)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % BLOCK as u64) as usize;
        let size = (BLOCK - within).min(len - done);
        done += size;
        (size > 0).then(|| (at - within as u64, within..within + size, done - size..done))
    })
}

type Span = std::ops::Range<usize>;

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state.read().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.state.read();
        if offset.saturating_add(out.len() as u64) > state.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.read_file(state.file_len, offset, out)?;
        for (block, in_block, in_out) in pieces(offset, out.len()) {
            if let Some(written) = state.blocks.get(&block) {
                out[in_out].copy_from_slice(&written[in_block]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut state = self.state.write();
        state.len = len;
        state.file_len = state.file_len.min(len);
        // redb's lengths are whole pages, so no block is cut in two.
        state.blocks.split_off(&len);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.state.write();
        for (block, in_block, in_data) in pieces(offset, data.len()) {
            let mut bytes = state.blocks.remove(&block).unwrap_or_default();
            if bytes.is_empty() {
                bytes.resize(BLOCK, 0);
                self.read_file(state.file_len, block, &mut bytes)?;
            }
            bytes[in_block].copy_from_slice(&data[in_data]);
            state.blocks.insert(block, bytes);
        }
        Ok(())
    }
}
