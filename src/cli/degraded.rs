//! What a hook keeps in files for when it cannot reach the server: lost events, and the halt.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use crate::config::{self, Home};
use crate::managers::sessions::Gap;
use crate::platform;
use crate::store::{SessionId, Time};

const MAX_FILE_BYTES: usize = 4 << 20;

/// The second is for a home that cannot be written.
pub(super) fn files(home: &Home) -> [PathBuf; 2] {
    let name = blake3::hash(home.path().as_os_str().as_encoded_bytes()).to_hex();
    [home.unrecorded(), std::env::temp_dir().join(format!("evokore-unrecorded-{}", &name[..16]))]
}

/// Returns a warning, unless this session has had one in this outage.
pub(super) fn note(home: &Home, session: &SessionId, cause: &str) -> Option<String> {
    let own = format!("\"session\":{}", serde_json::Value::from(session.0.as_str()));
    let is_first = files(home).iter().filter(|file| !file.is_symlink()).find_map(|file| {
        let (mut list, listed) =
            (platform::open_private(file).ok()?, config::read_file(file).ok()??);
        let is_first = !listed.contains(&own);
        let gap = Gap {
            time: Time::now(),
            session: session.0.clone(),
            cause: if is_first { cause.into() } else { String::new() },
        };
        if listed.len() < MAX_FILE_BYTES {
            list.write_all(format!("{}\n", serde_json::to_string(&gap).ok()?).as_bytes()).ok()?;
        }
        Some(is_first)
    });
    is_first.unwrap_or(true).then(|| format!("evokore is degraded: {cause}. The guard still works, but nothing is recorded and claims are not checked. Run `evokore doctor`."))
}

/// So that a halt on another machine's server goes on binding while that is out of reach.
pub(super) fn keep_halt(home: &Home, notice: Option<&str>) {
    let _ = match notice {
        Some(notice) => platform::create_private_dir(home.path())
            .and_then(|()| fs::write(home.remote_halt(), notice)),
        None => fs::remove_file(home.remote_halt()),
    };
}

pub(super) fn kept_halt(home: &Home) -> Option<String> {
    fs::read_to_string(home.remote_halt()).ok()
}
