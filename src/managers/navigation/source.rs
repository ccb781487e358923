//! Which files may be navigated, and their text.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::config::without_bom;
use crate::managers::tool::{Call, ToolError};
use crate::policy::paths;
use crate::policy::shell::{Access, Touch, Word};

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
enum SourceError {
    #[error("cannot be read outside a project; pass `cwd` to name one")]
    NoProject,
    #[error("leads outside the project at {}", .0.display())]
    Outside(PathBuf),
    #[error("is not a regular file")]
    NotRegular,
    #[error("is over {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("is not text")]
    Binary,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

pub(super) struct Source {
    /// With links followed.
    pub path: PathBuf,
    /// With LF line ends and no byte order mark.
    pub text: String,
}

impl Source {
    /// Reads the file that a caller names, and does `work` on it, off the server's thread.
    pub async fn with<T: Send + 'static>(
        call: &Call,
        named: String,
        work: impl FnOnce(Self) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let (place, user_home) = (call.place.clone(), call.caller.user_home.clone());
        let (post, env) = (call.post(&place.dir), call.toolbox.surroundings().env);
        let done = call.in_background(move |_| {
            let refuse = |cause| {
                ToolError::argument(
                    "path",
                    format!("{} {cause}", crate::managers::sessions::clip(&named, 500)),
                )
            };
            let path = paths::resolve(&named, &place.dir, user_home.as_deref());
            if place.is_personal {
                return Err(refuse(SourceError::NoProject));
            }
            if !path.starts_with(&place.root) {
                return Err(refuse(SourceError::Outside(place.root.clone())));
            }
            // A rule may protect the name of a link, or what it leads to.
            let touches = [named.as_str(), &path.to_string_lossy()].map(|path| Touch {
                access: Access::Read,
                path: Word::new(path),
                is_tree: false,
            });
            let verdict = post.guard(&place.dir, &env).judge_touches(&touches, false);
            if let Some(finding) = verdict.findings.first() {
                let details = json!({"rule": finding.rule});
                return Err(ToolError::Refused { message: finding.message(), details });
            }
            let text = read(&path, &place.root).map_err(refuse)?;
            work(Self { path, text })
        });
        done.await
    }
}

fn read(path: &Path, root: &Path) -> Result<String, SourceError> {
    // `resolve` gives up on a very long chain of links, which the system might still follow.
    if !path.canonicalize()?.starts_with(root) {
        return Err(SourceError::Outside(root.to_owned()));
    }
    // Checked before opening, since opening a pipe waits for its writer.
    if !path.symlink_metadata()?.is_file() {
        return Err(SourceError::NotRegular);
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(SourceError::TooLarge);
    }
    if bytes.contains(&0) {
        return Err(SourceError::Binary);
    }
    Ok(without_bom(&String::from_utf8_lossy(&bytes)).replace("\r\n", "\n"))
}
