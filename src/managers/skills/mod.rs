//! Skills: finding and serving them, installing them, running their blocks, and watching them for drift.

mod authoring;
pub mod drift;
mod execute;
pub mod install;
mod interpreter;
mod library;
mod remote;
mod resolve;
mod scan;
mod shelves;
mod skill;
mod survey;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

pub use self::authoring::{SkillCreator, SkillDrift};
pub use self::execute::ExecuteSkill;
pub use self::install::stored_baseline;
pub use self::library::{Library, Listed};
pub use self::remote::{FetchSkill, ListRegistry};
pub use self::shelves::Shelves;
pub use self::survey::DocsArchitect;
pub use self::tools::{
    GetSkillHelp, RefreshSkills, ResolveWorkflow, SearchArgs, SearchSkills, help, workflow,
};
use super::Services;
use super::tool::{Call, ToolError};
use crate::config::{Registry, SandboxSettings};
use crate::store::StoreError;

/// Beside the config file.
pub const LIBRARY: &str = "SKILLS";

/// What a caller's workspace and environment say about skills.
#[derive(Clone)]
pub struct Setting {
    pub config: PathBuf,
    pub registries: Vec<Registry>,
    pub allows_private: bool,
    pub sandbox: SandboxSettings,
    pub role: Option<String>,
}

impl Setting {
    pub fn library(&self) -> PathBuf {
        self.config.with_file_name(LIBRARY)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SkillError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn fault<E: ToString>(path: &Path) -> impl Fn(E) -> SkillError {
    move |cause| SkillError::File { path: path.into(), cause: cause.to_string() }
}

fn refusal(message: impl ToString) -> ToolError {
    ToolError::Refused { message: message.to_string(), details: json!({}) }
}

impl From<SkillError> for ToolError {
    fn from(error: SkillError) -> Self {
        if let SkillError::Store(error) = error { error.into() } else { refusal(error) }
    }
}

/// Runs `work` beside the server's own thread, on the skills that the caller can see.
pub fn with_library<T, F>(
    call: &Call,
    work: F,
) -> impl Future<Output = Result<T, ToolError>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&Services, Arc<Library>) -> Result<T, ToolError> + Send + 'static,
{
    let (tenant, roots) = (call.caller.tenant, scan::roots(call));
    call.in_background(move |services| {
        work(services, services.skills.library(&services.store, tenant, roots)?)
    })
}
