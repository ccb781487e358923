//! The home folder and the names of what it holds.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `path` is absolute.
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("state.redb")
    }

    pub fn index(&self) -> PathBuf {
        self.0.join("index")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("mcp.config.json")
    }

    /// Another tenant's config file, with its other files beside it.
    pub fn tenant_config(&self, name: &str) -> PathBuf {
        let is_plain = name.len() <= 64
            && name.bytes().all(|byte| {
                byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte)
            });
        let folder = if is_plain {
            name.into()
        } else {
            format!("@{}", &blake3::hash(name.as_bytes()).to_hex()[..32])
        };
        if name == "local" {
            self.config()
        } else {
            self.0.join("tenants").join(folder).join("mcp.config.json")
        }
    }

    /// The token that is made when none is configured.
    pub fn http_token(&self) -> PathBuf {
        self.0.join("http.token")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("server.sock")
    }

    pub fn server_log(&self) -> PathBuf {
        self.0.join("server.log")
    }

    /// Locked by the server for as long as it runs.
    pub fn server_lock(&self) -> PathBuf {
        self.0.join("server.lock")
    }

    /// Locked by whoever is starting a server. A client that opens it for writing thereby proves
    /// that it may write to the home.
    pub fn start_lock(&self) -> PathBuf {
        self.0.join("start.lock")
    }

    pub fn signing_key(&self) -> PathBuf {
        self.0.join("signing.key")
    }

    /// Keys the fingerprints that stand in for payloads.
    pub fn digest_key(&self) -> PathBuf {
        self.0.join("digest.key")
    }

    /// Seals what jobs keep until they end.
    pub fn sealing_key(&self) -> PathBuf {
        self.0.join("sealing.key")
    }

    /// Locked for as long as a process of a server's jobs could be alive.
    pub fn jobs_lock(&self) -> PathBuf {
        self.0.join("jobs.lock")
    }

    /// There while work is halted, so that a hook knows it with no server. It holds what to say.
    pub fn halt(&self) -> PathBuf {
        self.0.join("halt")
    }

    /// The halt that another machine's server last told of.
    pub fn remote_halt(&self) -> PathBuf {
        self.0.join("halt.remote")
    }

    /// Lists the hook events that could not be recorded.
    pub fn unrecorded(&self) -> PathBuf {
        self.0.join("unrecorded")
    }

    /// Names the newest executable that has served this home.
    pub fn executable_record(&self) -> PathBuf {
        self.0.join("executable.json")
    }
}
