//! Skills on the web: `fetch_skill` and `list_registry`.

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::install::{self, Order, Outcome};
use super::scan::{MAX_PAGE_BYTES, sha256};
use super::{Setting, SkillError, refusal};
use crate::config::{Registry, without_bom};
use crate::index::analysis::key_terms;
use crate::managers::tool::{Asks, Call, Effect, Tool, ToolError};
use crate::outbound::Outbound;
use crate::store::Origin;

const MAX_INDEX_BYTES: u64 = 8 << 20;
const MAX_SHOWN: usize = 200;

async fn get(setting: &Setting, url: &str, limit: u64) -> Result<Vec<u8>, String> {
    async { Outbound::shared(setting.allows_private)?.get(url, limit).await }
        .await
        .map_err(|error| error.to_string())
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Offer {
    name: String,
    /// For `fetch_skill`.
    url: String,
    version: Option<Value>,
    description: Option<String>,
    category: Option<String>,
    author: Option<Value>,
    tags: Option<Value>,
    /// SHA-256, which `fetch_skill` checks.
    checksum: Option<String>,
    registry: String,
}

fn address(registry: &Registry, path: &str) -> Result<String, String> {
    let base = Url::parse(&format!("{}/", registry.base_url.trim_end_matches('/')));
    base.and_then(|base| base.join(path.trim_start_matches('/')))
        .map(String::from)
        .map_err(|error| error.to_string())
}

async fn offers(setting: &Setting, registry: &Registry) -> Result<Vec<Offer>, String> {
    let read = async {
        let bytes = get(setting, &address(registry, &registry.index)?, MAX_INDEX_BYTES).await?;
        let index: Value = serde_json::from_str(without_bom(&String::from_utf8_lossy(&bytes)))
            .map_err(|error| format!("its index is not JSON: {error}"))?;
        let entries = [&index, &index["entries"], &index["skills"]]
            .into_iter()
            .find_map(Value::as_array)
            .ok_or("its index has no `entries`")?;
        let offers = entries
            .iter()
            .filter_map(|entry| Offer::deserialize(entry).ok())
            .filter(|offer| !offer.name.is_empty() && !offer.url.is_empty());
        Ok(offers
            .filter_map(|offer| {
                Some(Offer {
                    url: address(registry, &offer.url).ok()?,
                    registry: registry.name.clone(),
                    ..offer
                })
            })
            .collect())
    };
    read.await.map_err(|cause: String| format!("the registry {}: {cause}", registry.name))
}

/// A page, checked against `checksum` and against what any registry says of it. Also that registry's entry.
pub(super) async fn fetch(
    setting: &Setting,
    origin: &Origin,
    checksum: Option<&str>,
) -> Result<(Vec<u8>, Offer), SkillError> {
    let (Origin::Url(wanted)
    | Origin::Registry(wanted)
    | Origin::Git(wanted)
    | Origin::Folder(wanted)) = origin;
    let (by_name, mut listed) = (matches!(origin, Origin::Registry(_)), None);
    let exact = Url::parse(wanted).map_or(wanted.clone(), String::from);
    for registry in &setting.registries {
        let is_it = |offer: &Offer| {
            if by_name {
                [offer.name.clone(), format!("{}/{}", offer.registry, offer.name)]
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(wanted))
            } else {
                offer.url == exact
            }
        };
        match offers(setting, registry).await {
            Ok(offers) => listed = offers.into_iter().find(is_it),
            // Its checksum would go unchecked.
            Err(cause) if by_name || exact.starts_with(&registry.base_url) => {
                return Err(SkillError::Other(cause));
            }
            Err(_) => {}
        }
        if listed.is_some() {
            break;
        }
    }
    let unlisted = || (!by_name).then(|| Offer { url: wanted.clone(), ..Offer::default() });
    let offer = listed.or_else(unlisted).ok_or_else(|| {
        SkillError::Other(format!(
            "`{wanted}` is not a folder, a URL or an entry of a configured registry"
        ))
    })?;
    let page = get(setting, &offer.url, MAX_PAGE_BYTES)
        .await
        .map_err(|cause| SkillError::Other(format!("the skill was not fetched: {cause}")))?;
    let (actual, mut expected) = (
        sha256(&page),
        checksum.into_iter().chain(offer.checksum.as_deref()).filter(|sum| !sum.is_empty()),
    );
    match expected
        .find(|sum| !sum.trim().trim_start_matches("sha256:").eq_ignore_ascii_case(&actual))
    {
        Some(expected) => Err(SkillError::Other(format!(
            "its checksum is {actual}, not {expected}; nothing was written"
        ))),
        None => Ok((page, offer)),
    }
}

impl Offer {
    /// For a page that does not say: its name and category.
    pub(super) fn filing(&self) -> (String, Option<String>) {
        let mut names = self.url.split(['?', '#']).next().unwrap_or_default().rsplit('/');
        let file = names
            .find(|name| !name.is_empty() && !super::scan::is_entry(name))
            .unwrap_or_default()
            .trim_end_matches(".md");
        (if self.name.is_empty() { file.into() } else { self.name.clone() }, self.category.clone())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct FetchArgs {
    /// Of one Markdown file with front matter; or the name of a registry's entry
    url: String,
    /// Default the one that it states, else Remote Skills
    category: Option<String>,
    /// Its folder's name; default its own
    name: Option<String>,
    /// Replace a skill that is there, unless the new one can do more
    #[serde(default)]
    overwrite: bool,
    /// The SHA-256 that it must have, in hex
    checksum: Option<String>,
}

pub struct FetchSkill;

impl Tool for FetchSkill {
    const NAME: &str = "fetch_skill";
    const USES_HOST: bool = true;
    const TITLE: &str = "Fetch Remote Skill";
    const DESCRIPTION: &str = "Download a skill into the library. A person must approve.";
    const EFFECT: Effect = Effect::Changes;
    const LISTED: bool = false;
    const ASKS: Asks = Asks::Always;
    const OPEN_WORLD: bool = true;

    type Args = FetchArgs;
    type Output = Outcome;

    async fn run(
        call: &Call,
        FetchArgs { url, category, name, overwrite, checksum }: FetchArgs,
    ) -> Result<Outcome, ToolError> {
        let origin = if url.contains(':') { Origin::Url(url) } else { Origin::Registry(url) };
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let order = Order {
            category: given(category),
            folder_name: given(name),
            checksum,
            replaces: overwrite,
            ..Order::new(origin)
        };
        let outcome = install::install(call, call.toolbox.skill_setting(), order)
            .await?
            .pop()
            .ok_or(ToolError::Internal)?;
        match &outcome.held {
            Some(why) => {
                let changes: String = outcome
                    .changes
                    .iter()
                    .map(|change| format!("\n- {}", change.message))
                    .collect();
                Err(refusal(format!(
                    "{} was not changed: {why}. With `overwrite` you may replace a skill by one that can do no more; all else is for a person, with `evokore skills install`.{changes}",
                    outcome.folder.display()
                )))
            }
            None => Ok(outcome),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RegistryArgs {
    /// Only the registry of this name
    registry: Option<String>,
    /// Only entries with these words
    query: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Offers {
    /// At most 200.
    skills: Vec<Offer>,
    /// How many match.
    total: usize,
    /// Registries that could not be read, with the cause.
    errors: Vec<String>,
}

pub struct ListRegistry;

impl Tool for ListRegistry {
    const NAME: &str = "list_registry";
    const TITLE: &str = "List Registry Skills";
    const DESCRIPTION: &str = "List the skills that the configured registries offer.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;
    const IN_PROJECT: bool = false;
    const OPEN_WORLD: bool = true;

    type Args = RegistryArgs;
    type Output = Offers;

    async fn run(call: &Call, args: RegistryArgs) -> Result<Offers, ToolError> {
        let (setting, mut all) = (call.toolbox.skill_setting(), Offers::default());
        let is_chosen = |registry: &&Registry| {
            args.registry
                .as_ref()
                .is_none_or(|name| name.is_empty() || name.eq_ignore_ascii_case(&registry.name))
        };
        let chosen: Vec<_> = setting
            .registries
            .iter()
            .filter(is_chosen)
            .map(|registry| offers(&setting, registry))
            .collect();
        all.errors.extend(chosen.is_empty().then(|| "no such registry is configured; a person adds one under `skillRegistries` in the config".into()));
        let query = args.query.unwrap_or_default().to_lowercase();
        let words = key_terms(&query);
        let fits = |offer: &Offer| {
            let text = serde_json::json!([
                offer.name,
                offer.description,
                offer.tags,
                offer.category,
                offer.author
            ])
            .to_string();
            let own = key_terms(&text);
            text.to_lowercase().contains(&query) || words.iter().all(|word| own.contains(word))
        };
        for read in futures_util::future::join_all(chosen).await {
            read.map_or_else(
                |error| all.errors.push(error),
                |offers| all.skills.extend(offers.into_iter().filter(fits)),
            );
        }
        all.total = all.skills.len();
        all.skills.truncate(MAX_SHOWN);
        Ok(all)
    }
}
