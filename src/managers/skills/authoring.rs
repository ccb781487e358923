//! Tools for an agent that writes skills: `skill_creator` and `skill_drift`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drift::{Baseline, REPORT_FILE, Report, Subject, write_json};
use super::scan::{self, ENTRY};
use super::{fault, refusal, stored_baseline};
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::policy::guard::Own;
use crate::policy::paths;
use crate::policy::redact::printable_json;
use crate::policy::shell::Access;

/// Where the caller means. Of evokore's own files, only the library is open to these tools.
pub(super) fn reachable(
    call: &Call,
    field: &str,
    text: &str,
    access: Access,
) -> Result<PathBuf, ToolError> {
    let (path, setting) = (
        paths::resolve(text, &call.place.dir, call.caller.user_home.as_deref()),
        call.toolbox.skill_setting(),
    );
    let library = paths::resolve(&setting.library().to_string_lossy(), &call.place.dir, None);
    let is_foreign = access != Access::Read
        && scan::is_in_host_folder(&path)
        && (call.place.is_personal || !path.starts_with(&call.place.root));
    if is_foreign {
        return Err(ToolError::argument(
            field,
            "is among the user's or another project's skills; use this project's folder",
        ));
    }
    match Own::new(&call.services.home, &setting.config, []).is_touched(&path, access, false)
        && !path.starts_with(library)
    {
        true => Err(ToolError::argument(
            field,
            "is among evokore's own files, which are closed to agents",
        )),
        false => Ok(path),
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct CreateArgs {
    /// Lower-case letters, digits and single hyphens, at most 64
    skill_name: String,
    /// The folder to make the skill's folder in, such as .agents/skills
    target_dir: String,
    /// What it does and when to use it, in at most 1,024 characters
    description: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Created {
    /// The new SKILL.md, for you to fill in.
    path: PathBuf,
    /// Whether it is in a folder that is searched.
    indexed: bool,
}

pub struct SkillCreator;

impl Tool for SkillCreator {
    const NAME: &str = "skill_creator";
    const USES_HOST: bool = true;
    const TITLE: &str = "Skill Creator";
    const DESCRIPTION: &str =
        "Start a new skill: its folder, and a valid SKILL.md. It never overwrites.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;

    type Args = CreateArgs;
    type Output = Created;

    async fn run(
        call: &Call,
        CreateArgs { skill_name: name, target_dir, description }: CreateArgs,
    ) -> Result<Created, ToolError> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        if name.len() > 64 || !name.split('-').all(is_word) {
            return Err(ToolError::argument(
                "skill_name",
                "must be lower-case letters, digits and single hyphens, at most 64",
            ));
        } else if !(1..=1024).contains(&description.trim().chars().count()) {
            return Err(ToolError::argument("description", "must have 1 to 1,024 characters"));
        }
        let folder = reachable(
            call,
            "target_dir",
            &format!("{}/{name}", if target_dir.is_empty() { "." } else { &target_dir }),
            Access::Write,
        )?;
        if let Ok(there) = super::drift::entry_of(&folder)
            .and_then(|entry| entry.metadata().map(|_| entry.clone()).map_err(fault(&entry)))
        {
            return Err(refusal(format!(
                "{} already exists, and was left as it is.",
                there.display()
            )));
        }
        // JSON's strings are YAML's too. A name such as `true` or `123` needs the quotes as well.
        let quoted =
            |text: &str| printable_json(&serde_json::Value::from(text).to_string()).into_owned();
        let shown_name = if name.contains('-') && name.starts_with(char::is_alphabetic) {
            name.clone()
        } else {
            quoted(&name)
        };
        let text = format!(
            "---\nname: {shown_name}\ndescription: {}\n---\n\n# {name}\n\n## When to use it\n\n{}\n\n## Steps\n\n1. Write the first step here.\n",
            quoted(description.trim()),
            description.trim()
        );
        let path = folder.join(ENTRY);
        fs::create_dir_all(&folder)
            .and_then(|()| fs::File::create_new(&path)?.write_all(text.as_bytes()))
            .map_err(fault(&path))?;
        call.services.skills.distrust();
        Ok(Created {
            indexed: scan::roots(call)
                .iter()
                .any(|root| root.folder().canonicalize().is_ok_and(|root| path.starts_with(root))),
            path,
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Check,
    Record,
    Report,
}

#[derive(Deserialize, JsonSchema)]
pub struct DriftArgs {
    /// Default check. Only a skill with no baseline can be recorded
    #[serde(default)]
    action: Action,
    /// A SKILL.md, its folder or a MEMORY.md; for report, the report's file
    path: Option<String>,
    /// Default an installed skill's in the store, else the one beside the skill
    baseline: Option<String>,
    /// For record: a file of fixtures
    fixtures: Option<String>,
}

pub struct SkillDrift;

impl Tool for SkillDrift {
    const NAME: &str = "skill_drift";
    const USES_HOST: bool = true;
    const TITLE: &str = "Check Skill Drift";
    const DESCRIPTION: &str = "See whether an edit to a skill or memory file has changed what it lets an agent do. Record a baseline before you edit.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;

    type Args = DriftArgs;
    type Output = Report;

    async fn run(
        call: &Call,
        DriftArgs { action, path, baseline, fixtures }: DriftArgs,
    ) -> Result<Report, ToolError> {
        let at = |field, text: Option<String>, access| {
            text.filter(|text| !text.is_empty())
                .map(|text| reachable(call, field, &text, access))
                .transpose()
        };
        let path = at(
            "path",
            path.or((action == Action::Report).then(|| REPORT_FILE.into())),
            Access::Read,
        )?
        .ok_or_else(|| ToolError::argument("path", "is required"))?;
        let (file, fixtures) = (
            at(
                "baseline",
                baseline,
                if action == Action::Record { Access::Write } else { Access::Read },
            )?,
            at("fixtures", fixtures, Access::Read)?,
        );
        let (tenant, root) = (call.caller.tenant, call.place.root.clone());
        call.in_background(move |services| {
            if action == Action::Report {
                return Ok(Report::read(&path)?);
            }
            let subject = Subject::read(&path)?;
            let stored = services.store.read(|view| stored_baseline(view, tenant, &subject.path))?.filter(|_| file.is_none());
            let file = file.unwrap_or_else(|| subject.usual_baseline());
            let baseline = match action {
                Action::Record if stored.is_some() || file.symlink_metadata().is_ok() || file.extension().is_none_or(|ending| ending != "json") => {
                    return Err(refusal("A baseline must be a new .json file. Replacing one accepts the drift, and is for a person: `evokore skills record`."));
                }
                Action::Record if !file.starts_with(&root) && file != subject.usual_baseline() => return Err(ToolError::argument("baseline", "must be in this project, or left out")),
                Action::Record => subject.baseline(fixtures.as_deref()).and_then(|baseline| write_json(&file, &baseline).map(|()| baseline))?,
                _ => stored.map_or_else(|| Baseline::read(&file), Ok)?,
            };
            Ok(subject.check(&baseline))
        }).await
    }
}
