//! `execute_skill`: one block of a skill, in a sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::install::widened;
use super::interpreter::{Job, LANGUAGES, Language};
use super::library::Listed;
use super::resolve::next_steps;
use super::skill::digest;
use super::{SkillError, fault, refusal, with_library};
use crate::config::Environment;
use crate::managers::tool::{Asks, Call, Effect, Prepared, Prose, Tool, ToolError};
use crate::platform;
use crate::rpc::{self, Object};
use crate::store::generate_secret;

const FIXED_VARIABLES: [&str; 8] =
    ["PATH", "HOME", "TMPDIR", "NODE_OPTIONS", "PYTHONPATH", "BASH_ENV", "SYSTEMROOT", "COMSPEC"];

/// Each fenced block's language and text.
fn blocks(body: &str) -> Vec<(String, String)> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in Parser::new(body) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) => {
                open = Some((
                    label.split_whitespace().next().unwrap_or("text").to_lowercase(),
                    String::new(),
                ))
            }
            Event::Text(text) => open.iter_mut().for_each(|(_, code)| *code += &text),
            Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

#[derive(serde::Serialize, Deserialize, JsonSchema)]
pub struct ExecuteArgs {
    /// Its exact name
    skill_name: String,
    /// The block to run, from 0. Without it, the blocks are listed
    step: Option<usize>,
    /// Variables for the block
    #[serde(default)]
    env: BTreeMap<String, serde_json::Value>,
    /// From [`ExecuteSkill::pin`].
    #[schemars(skip)]
    digest: Option<String>,
}

pub struct ExecuteSkill;

impl Tool for ExecuteSkill {
    const NAME: &str = "execute_skill";
    const USES_HOST: bool = true;
    const TITLE: &str = "Execute Skill Steps";
    const DESCRIPTION: &str = "List a skill's code blocks, or run one in a sandbox that has a copy of the skill's files, but no network and none of yours.";
    const EFFECT: Effect = Effect::Destroys;
    const LISTED: bool = false;
    const IDEMPOTENT: bool = false;
    const ASKS: Asks = Asks::With("step");

    type Args = ExecuteArgs;
    type Output = Prose;

    /// Adds the block and the skill's digest, so that a person sees what they approve, and approves no later version.
    async fn prepare(call: &Call, args: ExecuteArgs) -> Result<Option<Prepared>, ToolError> {
        let Some(step) = args.step else { return Ok(None) };
        let library = with_library(call, |_, library| Ok(library)).await?;
        let skill = library.named(&args.skill_name).next();
        let block = skill
            .and_then(|skill| blocks(&skill.page.body).into_iter().nth(step))
            .map(|(_, code)| code);
        let digest = skill.map(|skill| digest(&skill.stored)).unwrap_or_default();
        let arguments =
            Object::of(Some(&rpc::raw(&args))).with("block", &block).with("digest", &digest);
        Ok(Some(Prepared { arguments: rpc::raw(&arguments), finding: None }))
    }

    async fn run(call: &Call, args: ExecuteArgs) -> Result<Prose, ToolError> {
        let library = with_library(call, |_, library| Ok(library)).await?;
        let skill = library.get(&args.skill_name).map_err(refusal)?;
        let blocks = blocks(&skill.page.body);
        let Some(step) = args.step else {
            let line = |(at, (language, code)): (usize, &(String, String))| {
                format!(
                    "\n- step {at}: {language}, {} lines: {}",
                    code.lines().count(),
                    crate::managers::sessions::clip(code.lines().next().unwrap_or_default(), 100)
                )
            };
            return Ok(format!(
                "{} has {} blocks.{}",
                skill.handle,
                blocks.len(),
                blocks.iter().enumerate().map(line).collect::<String>()
            )
            .into());
        };
        if args.digest != Some(digest(&skill.stored)) {
            return Err(refusal("The skill has just changed; call again."));
        }
        let (label, code) = blocks
            .get(step)
            .ok_or_else(|| {
                ToolError::argument(
                    "step",
                    format!("must be below {}, the number of its blocks", blocks.len()),
                )
            })?
            .clone();
        let language = LANGUAGES.iter().find(|language| language.labels.contains(&label.as_str()));
        let language = language.ok_or_else(|| {
            ToolError::argument(
                "step",
                format!("is a block of {label}; only bash, python, javascript and typescript run"),
            )
        })?;
        let (setting, tenant) = (call.toolbox.skill_setting(), call.caller.tenant);
        let mut env = variables(args.env)?;
        env.extend(
            [
                ("SANDBOX", "true"),
                ("SESSION_ID", &call.caller.session.0),
                ("SESSION_ROLE", setting.role.as_deref().unwrap_or_default()),
            ]
            .map(|(name, value)| (format!("EVOKORE_{name}"), value.into())),
        );
        let (own, uri) = (std::sync::Arc::clone(&library), skill.uri.clone());
        let scratch = call.in_background(move |services| {
            let skill = own.get(&uri).map_err(refusal)?;
            match widened(&services.store, tenant, skill)?.first() {
                Some(change) => Err(refusal(format!("{} has changed since it was installed ({}). A person can accept that with `evokore skills accept`.", skill.handle, change.message))),
                None => Ok(furnish(skill, language, &code)?),
            }
        }).await?;
        let private = [call.services.home.path(), &call.place.root]
            .into_iter()
            .chain(call.caller.user_home.as_deref())
            .filter(|folder| folder.parent().is_some())
            .map(PathBuf::from)
            .collect();
        let job = Job {
            settings: &setting.sandbox,
            language,
            scratch: scratch.path(),
            env,
            private,
            name: format!("evokore-{}", generate_secret()),
        };
        let (text, exit_code) = job.run(call).await?;
        let next: Vec<_> = next_steps(&library, skill).iter().map(|next| json!({"skill": next.handle, "reason": format!("{} refers to it", skill.handle)})).collect();
        match exit_code {
            0 => Ok(Prose::from(text).with("nextSteps", next.into())),
            _ => Err(ToolError::Refused { message: text, details: json!({"exitCode": exit_code}) }),
        }
    }
}

fn variables(given: BTreeMap<String, serde_json::Value>) -> Result<Environment, ToolError> {
    let checked = |(name, value): (String, serde_json::Value)| {
        let (upper, value) =
            (name.to_uppercase(), value.as_str().map_or(value.to_string(), str::to_owned));
        let is_fixed = FIXED_VARIABLES.contains(&upper.as_str())
            || ["LD_", "DYLD_", "EVOKORE_"].iter().any(|start| upper.starts_with(start));
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name && !is_fixed && !value.contains('\0') {
            Ok((name, value))
        } else {
            Err(ToolError::argument("env", format!("may not set {name:?}")))
        }
    };
    given.into_iter().map(checked).collect()
}

/// A scratch folder with the skill's files and the block.
fn furnish(
    skill: &Listed,
    language: &Language,
    code: &str,
) -> Result<tempfile::TempDir, SkillError> {
    let scratch = tempfile::Builder::new()
        .prefix("evokore-")
        .tempdir()
        .map_err(|error| SkillError::Other(format!("there is no scratch folder: {error}")))?;
    platform::make_private(scratch.path()).map_err(fault(scratch.path()))?;
    let sides = skill
        .stored
        .files
        .iter()
        .filter_map(|file| Some((file.path.as_str(), skill.read(&file.path)?)));
    for (name, bytes) in sides.chain([(language.file, Ok(code.into()))]) {
        let (path, bytes) = (scratch.path().join(name), bytes?);
        path.parent()
            .map(fs::create_dir_all)
            .transpose()
            .and_then(|_| fs::write(&path, bytes))
            .and_then(|()| platform::make_executable(&path))
            .map_err(fault(&path))?;
    }
    Ok(scratch)
}
