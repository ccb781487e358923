//! Settings as plain types, for every other module.

mod home;
mod servers;

use std::collections::BTreeMap;

pub use self::home::Home;
pub use self::servers::{ConfigError, Launch, ServerEntry, read_servers};

pub type Environment = BTreeMap<String, String>;

/// Whether a variable belongs to the small environment that the server and its children get.
pub fn is_base_variable(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "TMPDIR",
        "TZ",
        "LANG",
        "LANGUAGE",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
    ];
    const PROXIES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    NAMES.contains(&name)
        || PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
        || name.starts_with("XDG_")
        || name.starts_with("LC_")
}

/// Text as an editor saved it, without the byte order mark that some put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}
