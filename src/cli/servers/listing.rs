//! Turning a registry's `server.json` into an entry. A stranger wrote it, so it chooses a package
//! and what that is told, but nothing about the launcher.

use std::collections::BTreeMap;

use anyhow::{Context as _, anyhow, bail, ensure};
use heck::ToShoutySnakeCase;
use regex::Regex;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::{expand, is_base_variable};
use crate::outbound::Outbound;

const NPM_NAME: &str = r"(@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*";
const PYPI_NAME: &str = r"[A-Za-z0-9][A-Za-z0-9._-]*";
const PYPI_VERSION: &str = r"[0-9][0-9A-Za-z.!+-]*";
const IMAGE: &str = r"[a-z0-9][a-z0-9._-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*";
const TAG: &str = r"[A-Za-z0-9_][A-Za-z0-9._-]*";
const DIGEST: &str = r"@sha256:[0-9a-f]{64}";
/// npx and uvx take these for files.
const ARCHIVE: &str = r"(?i).*\.(tgz|tar|gz|bz2|xz|zst|zip|whl)";
/// Variables that steer a launcher, an interpreter or the loader.
const STEERING: &str = r"(?i)PATH|ENV|BASH_ENV|NODE_(OPTIONS|PATH|TLS_.*)|OPENSSL_.*|GCONV_PATH|PYTHON(PATH|HOME|STARTUP|USERBASE|WARNINGS|INSPECT|BREAKPOINT)|(LD|DYLD|NPM_CONFIG|UV|PIP|DOCKER|GIT_(CONFIG|SSH|EXEC)|EVOKORE)(_.*)?";
/// Arguments for the launcher that the entry has anyway.
const USUAL: [&str; 6] = ["-y", "--yes", "run", "-i", "--interactive", "--rm"];

fn is(pattern: &str, text: &str) -> bool {
    Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|pattern| pattern.is_match(text))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    pub name: String,
    pub version: String,
    pub description: String,
    remotes: Vec<Remote>,
    packages: Vec<Package>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Remote {
    r#type: String,
    url: String,
    headers: Vec<Input>,
    variables: BTreeMap<String, Input>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Package {
    registry_type: String,
    registry_base_url: Option<String>,
    identifier: String,
    version: String,
    transport: Option<Remote>,
    runtime_arguments: Vec<Input>,
    package_arguments: Vec<Input>,
    environment_variables: Vec<Input>,
}

/// An argument, a variable or a header.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Input {
    r#type: String,
    name: String,
    value: Option<String>,
    value_hint: String,
    default: Option<String>,
    is_required: bool,
    variables: BTreeMap<String, Input>,
}

/// Makes the names of variables. They start with the entry's name, so that a listing cannot ask for
/// a secret that is meant for something else.
struct Blanks<'a>(&'a str);

impl Blanks<'_> {
    fn variable(&self, name: &str) -> String {
        let (own, name) = (self.0.to_shouty_snake_case() + "_", name.to_shouty_snake_case());
        format!("{own}{}", name.strip_prefix(&own).unwrap_or(&name))
    }

    fn blank(&self, name: &str, input: &Input) -> anyhow::Result<String> {
        let variable = self.variable(name);
        match (&input.value, &input.default) {
            (Some(value), _) => self.fill(value, &input.variables),
            (_, Some(default)) if is(r"[^${}]*", default) => {
                Ok(format!("${{{variable}:-{default}}}"))
            }
            _ => Ok(format!("${{{variable}}}")),
        }
    }

    /// Replaces each `{name}` that is one of `variables`.
    fn fill(&self, template: &str, variables: &BTreeMap<String, Input>) -> anyhow::Result<String> {
        let (mut filled, mut rest) = (String::new(), template);
        // With a `$` at its end, a text would join a `{` that follows it.
        ensure!(
            !template.contains("${") && !template.ends_with('$'),
            "{template:?} would read your variables"
        );
        while let Some((before, after)) = rest.split_once('{')
            && let Some((name, after)) = after.split_once('}')
        {
            filled += before;
            filled += &match variables.get(name) {
                Some(input) => self.blank(name, input)?,
                None => format!("{{{name}}}"),
            };
            rest = after;
        }
        Ok(filled + rest)
    }

    fn named(&self, inputs: &[Input], pattern: &str) -> anyhow::Result<Map<String, Value>> {
        let pairs = needed(inputs).map(|input| {
            ensure!(is(pattern, &input.name), "{:?} is not a valid name", input.name);
            Ok((input.name.clone(), self.blank(&input.name, input)?.into()))
        });
        pairs.collect()
    }

    fn arguments(&self, inputs: &[Input]) -> anyhow::Result<Vec<String>> {
        let mut words = Vec::new();
        for (place, input) in needed(inputs).enumerate() {
            let mut name = input.value_hint.clone();
            if input.r#type == "named" {
                ensure!(
                    is(r"-{0,2}[A-Za-z0-9][A-Za-z0-9._-]*", &input.name),
                    "{:?} is not a flag",
                    input.name
                );
                name.clone_from(&input.name);
                words.push(name.clone());
            } else if name.is_empty() {
                name = format!("argument {}", place + 1);
            }
            let value = self.blank(&name, input)?;
            ensure!(
                !is(r"(?s)(\$\{\w*:-\})*(\$\{\w*:-)?-.*", &value),
                "its argument {value:?} would act as a flag"
            );
            words.extend(Some(value).filter(|value| !value.is_empty()));
        }
        Ok(words)
    }
}

fn needed(inputs: &[Input]) -> impl Iterator<Item = &Input> {
    inputs.iter().filter(|input| input.is_required || input.value.is_some())
}

impl Listing {
    pub fn kinds(&self) -> Vec<&str> {
        let packages = self.packages.iter().map(|package| package.registry_type.as_str());
        self.remotes.first().map(|_| "remote").into_iter().chain(packages).collect()
    }

    /// The first way to run it that can be used. Remotes come first, as they run nothing here.
    pub fn entry(&self, name: &str, outbound: &Outbound) -> anyhow::Result<Value> {
        let (blanks, mut problems) = (Blanks(name), Vec::new());
        let remotes = self.remotes.iter().map(|remote| remote.entry(&blanks, outbound));
        for entry in remotes.chain(self.packages.iter().map(|package| package.entry(&blanks))) {
            match entry {
                Ok(entry) => return Ok(entry),
                Err(problem) => problems.push(format!("{problem:#}")),
            }
        }
        ensure!(!problems.is_empty(), "it lists no remote and no package");
        Err(anyhow!(problems.join("; ")))
    }
}

impl Remote {
    fn entry(&self, blanks: &Blanks, outbound: &Outbound) -> anyhow::Result<Value> {
        let transport = match self.r#type.as_str() {
            "streamable-http" => "http",
            "sse" => "sse",
            other => bail!("the transport {other:?} is unknown"),
        };
        let url = blanks.fill(&self.url, &self.variables)?;
        // It is checked as it would be with its defaults, and a word in each other blank.
        let sample = Regex::new(r"\$\{\w*\}")?.replace_all(&url, "word");
        let sample = expand(&sample, &BTreeMap::new(), &mut BTreeMap::new()).unwrap_or_default();
        drop(outbound.request(Method::POST, &sample).context("its URL")?);
        Ok(
            json!({"url": url, "transport": transport, "headers": blanks.named(&self.headers, "[A-Za-z0-9_-]+")?}),
        )
    }
}

impl Package {
    fn entry(&self, blanks: &Blanks) -> anyhow::Result<Value> {
        let (Self { identifier, version, .. }, kind) = (self, self.registry_type.as_str());
        ensure!(
            self.transport.as_ref().is_none_or(|transport| transport.r#type == "stdio"),
            "its package listens on a port; start that yourself, and add it with --url"
        );
        for input in needed(&self.runtime_arguments) {
            let mut words =
                [input.name.as_str(), input.value.as_deref().unwrap_or_default()].into_iter();
            if let Some(word) = words.find(|word| !word.is_empty() && !USUAL.contains(word)) {
                bail!("it would give the launcher the argument {word:?}");
            }
        }
        let env = blanks.named(&self.environment_variables, "[A-Za-z_][A-Za-z0-9_]*")?;
        if let Some(name) = env.keys().find(|name| is(STEERING, name) || is_base_variable(name)) {
            bail!("it would set {name}, which changes what is run");
        }
        let from = |usual: &str| {
            self.registry_base_url.as_ref().is_none_or(|url| url.trim_end_matches('/') == usual)
        };
        let (command, mut args, pinned) = match kind {
            "npm" if from("https://registry.npmjs.org") => {
                let is_exact = is(NPM_NAME, identifier) && semver::Version::parse(version).is_ok();
                ("npx", vec!["-y"], is_exact.then(|| format!("{identifier}@{version}")))
            }
            "pypi" if from("https://pypi.org") => {
                let is_exact = is(PYPI_NAME, identifier) && is(PYPI_VERSION, version);
                ("uvx", Vec::new(), is_exact.then(|| format!("{identifier}@{version}")))
            }
            "oci" => ("docker", vec!["run", "-i", "--rm"], self.image()),
            _ => bail!("only packages from npmjs.org and pypi.org, and OCI images, can be added"),
        };
        let pinned = pinned.filter(|pinned| !is(ARCHIVE, pinned));
        let pinned = pinned.with_context(|| {
            format!("{identifier:?} at {version:?} is not one version of a package")
        })?;
        args.extend(env.keys().filter(|_| kind == "oci").flat_map(|name| ["-e", name.as_str()]));
        let own = blanks.arguments(&self.package_arguments)?;
        args.extend([&pinned].into_iter().chain(&own).map(String::as_str));
        Ok(json!({"command": command, "args": args, "env": env}))
    }

    /// The identifier has the tag or digest, or else the version is the tag.
    fn image(&self) -> Option<String> {
        let mut image = self.identifier.clone();
        if !image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
            image = format!("{image}:{}", self.version);
        }
        let is_pinned = is(&format!("{IMAGE}(:{TAG}|(:{TAG})?{DIGEST})"), &image);
        (is_pinned && !image.ends_with(":latest")).then_some(image)
    }
}
