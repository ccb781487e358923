//! Stored records. The checksum is added here, since a fuzzer would never guess it.

use evokore::platform::Moment;
use evokore::store::codec::{Record, decode, encode};
use evokore::store::*;

/// What has been decoded is encoded to bytes that stay the same from then on.
fn round_trip<R: Record>(fields: &[u8]) {
    let _ = decode::<R>(fields);
    let mut bytes = [&[R::VERSION], fields].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    if let Ok(record) = decode::<R>(&bytes) {
        let bytes = encode(&record);
        assert_eq!(encode(&decode::<R>(&bytes).unwrap()), bytes);
    }
}

macro_rules! round_trips {
    ($($record:ty),*) => { &[$(round_trip::<$record>),*] };
}

/// The first byte chooses the kind.
pub fn any(bytes: &[u8]) {
    const KINDS: &[fn(&[u8])] = round_trips! {
        Alias, Approval, Body, Checkpoint, Claim, (ClaimId, Footprint), Delivery, Envelope,
        Execution, Grant, Halt, HttpSession, Installation, Job, ModelId, Moment, Note, Operation,
        Orchestration, Reach, (Scope, Project), SessionState, StoredCatalogue, StoredSkill, Task,
        Tenant, Totals, Vector
    };
    if let Some((&kind, fields)) = bytes.split_first() {
        KINDS[usize::from(kind) % KINDS.len()](fields);
    }
}
