//! `docs_architect`: what a project has, and which pages it lacks.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::authoring::reachable;
use crate::config;
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::policy::guard::fits;
use crate::policy::shell::Access;

const MAX_FILES: usize = 100_000;
const MAX_NAMED: usize = 30;
const LANGUAGES: [(&str, &str); 16] = [
    ("Rust", "*.rs"),
    ("TypeScript", "*.ts *.tsx"),
    ("JavaScript", "*.js *.jsx *.mjs *.cjs"),
    ("Python", "*.py"),
    ("Go", "*.go"),
    ("Java", "*.java"),
    ("Kotlin", "*.kt"),
    ("C", "*.c *.h"),
    ("C++", "*.cc *.cpp *.hpp"),
    ("C#", "*.cs"),
    ("Ruby", "*.rb"),
    ("PHP", "*.php"),
    ("Swift", "*.swift"),
    ("Elixir", "*.ex"),
    ("Shell", "*.sh"),
    ("SQL", "*.sql"),
];
/// Each with how such a project is tested, where that is a convention.
const MANIFESTS: [(&str, &str); 12] = [
    ("Cargo.toml", "cargo test"),
    ("package.json", ""),
    ("pyproject.toml", ""),
    ("requirements.txt", ""),
    ("go.mod", "go test ./..."),
    ("pom.xml", "mvn test"),
    ("build.gradle*", "gradle test"),
    ("Gemfile", ""),
    ("composer.json", ""),
    ("*.csproj", "dotnet test"),
    ("CMakeLists.txt", ""),
    ("Makefile", ""),
];
const ENTRY_POINTS: &str =
    "main.* lib.rs __main__.py app.py cli.* manage.py index.ts index.js server.* Program.cs";

/// A page; the files that would be it; the files that call for it; and what it should say.
const PAGES: [(&str, &str, &str, &str); 8] = [
    ("README.md", "readme*", "*", "What it is for, how to install it, and one example that runs"),
    (
        "docs/architecture.md",
        "*architecture* *design*",
        ENTRY_POINTS,
        "What each folder holds, and the path of one request from an entry point",
    ),
    (
        "docs/api.md",
        "api*.md reference*.md",
        "openapi.* swagger.* *.proto *.graphql routes.* urls.py lib.rs",
        "Each public operation, with its errors",
    ),
    (
        "docs/configuration.md",
        "*config*.md *settings*.md",
        ".env.example .env.sample config.* settings.*",
        "Each setting and variable, with its default",
    ),
    (
        "docs/deployment.md",
        "*deploy*.md *operations*.md *runbook*",
        "Dockerfile* *compose.y*ml Chart.yaml *.tf Procfile fly.toml",
        "How to deploy, upgrade and roll back",
    ),
    (
        "docs/data-model.md",
        "*schema*.md *data*.md",
        "*.sql schema.prisma models.py",
        "The tables, their relations, and how to migrate",
    ),
    (
        "CONTRIBUTING.md",
        "contributing*",
        "*test* *spec.*",
        "How to build, test and submit a change",
    ),
    (
        "CHANGELOG.md",
        "changelog* changes* history*",
        "Cargo.toml package.json pyproject.toml go.mod pom.xml",
        "What each release changes for users",
    ),
];

#[derive(Deserialize, JsonSchema)]
pub struct SurveyArgs {
    /// The project's folder
    target_dir: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// Without those that git ignores. The count stops at 100,000.
    files: usize,
    /// The number of files in each.
    languages: BTreeMap<&'static str, usize>,
    /// The number of files under each top folder.
    layout: BTreeMap<String, usize>,
    manifests: Vec<String>,
    entry_points: Vec<String>,
    /// For building and testing.
    commands: Vec<String>,
    /// The pages that it has.
    docs: Vec<String>,
    /// Missing pages first.
    plan: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    page: String,
    /// write, expand or review.
    action: &'static str,
    covers: &'static str,
    /// Files to read for it.
    sources: Vec<String>,
}

fn survey(folder: &Path) -> Survey {
    let mut walker = ignore::WalkBuilder::new(folder);
    walker.hidden(false).require_git(false).filter_entry(|found| {
        ![".git", "node_modules", "target", ".venv", "vendor", "__pycache__"]
            .iter()
            .any(|name| found.file_name() == *name)
    });
    let files = walker
        .build()
        .flatten()
        .filter(|found| found.file_type().is_some_and(|kind| kind.is_file()))
        .take(MAX_FILES);
    let mut files: Vec<String> = files
        .filter_map(|found| Some(found.path().strip_prefix(folder).ok()?.to_str()?.into()))
        .collect();
    files.sort_by_key(|path| (path.matches('/').count(), path.clone()));
    let matching = |patterns: &'static str| {
        files.iter().filter(move |path| {
            patterns
                .split(' ')
                .any(|pattern| fits(pattern, path.rsplit('/').next().unwrap_or(path)))
        })
    };
    let named = |patterns, count| matching(patterns).take(count).cloned().collect::<Vec<_>>();
    let mut layout = BTreeMap::new();
    files.iter().for_each(|path| {
        *layout.entry(path.split_once('/').map_or(".", |(top, _)| top).to_owned()).or_default() += 1
    });
    let package: serde_json::Value = config::read_file(&folder.join("package.json"))
        .ok()
        .flatten()
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let scripts = package["scripts"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| format!("npm run {name}"));
    let usual = MANIFESTS
        .iter()
        .filter(|(manifest, test)| !test.is_empty() && matching(manifest).next().is_some())
        .map(|(_, test)| test.to_string());
    let step =
        |&(page, existing, signs, covers): &(&str, &'static str, &'static str, &'static str)| {
            let found = matching(existing).find(|path| {
                [".md", ".rst", ".txt", ".adoc"].iter().any(|ending| path.ends_with(ending))
                    && (page != "README.md" || !path.contains('/'))
            });
            let is_thin =
                |page: &String| folder.join(page).metadata().is_ok_and(|facts| facts.len() < 500);
            let action =
                found.map_or("write", |page| if is_thin(page) { "expand" } else { "review" });
            let step = Step {
                page: found.cloned().unwrap_or(page.into()),
                action,
                covers,
                sources: named(signs, 5),
            };
            (!step.sources.is_empty() || page == "README.md").then_some(step)
        };
    let mut plan: Vec<_> = PAGES.iter().filter_map(step).collect();
    plan.sort_by_key(|step| (step.action != "write", step.action));
    Survey {
        files: files.len(),
        languages: LANGUAGES
            .iter()
            .map(|&(language, endings)| (language, matching(endings).count()))
            .filter(|(_, count)| *count > 0)
            .collect(),
        layout: layout.into_iter().take(4 * MAX_NAMED).collect(),
        manifests: MANIFESTS.iter().flat_map(|(manifest, _)| named(manifest, 5)).collect(),
        entry_points: named(ENTRY_POINTS, MAX_NAMED),
        commands: usual.chain(scripts).take(MAX_NAMED).collect(),
        docs: named("*.md *.mdx *.rst *.adoc", MAX_NAMED),
        plan,
    }
}

pub struct DocsArchitect;

impl Tool for DocsArchitect {
    const NAME: &str = "docs_architect";
    const USES_HOST: bool = true;
    const TITLE: &str = "Documentation Architect";
    const DESCRIPTION: &str = "Survey a project's languages, layout, entry points and docs, and get a plan for the pages that it needs.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = SurveyArgs;
    type Output = Survey;

    async fn run(call: &Call, args: SurveyArgs) -> Result<Survey, ToolError> {
        let folder = Some(reachable(call, "target_dir", &args.target_dir, Access::Read)?)
            .filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| ToolError::argument("target_dir", "is not a folder"))?;
        call.in_background(move |_| Ok(survey(&folder))).await
    }
}
