//! The native tools. Adding one means implementing [`Tool`] and naming it here.

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::schema;
use crate::managers::claims::{ClaimAcquire, ClaimList, ClaimRelease, ClaimSweep};
use crate::managers::history::HistorySearch;
use crate::managers::memory::{MemoryForget, MemoryList, MemorySearch, MemoryStore};
use crate::managers::tool::{Call, Effect, Tool, ToolError};
use crate::rpc::{self, Raw};

pub(super) static TOOLS: LazyLock<Vec<Native>> = LazyLock::new(|| {
    vec![
        Native::of::<MemoryStore>(),
        Native::of::<MemorySearch>(),
        Native::of::<MemoryList>(),
        Native::of::<MemoryForget>(),
        Native::of::<ClaimAcquire>(),
        Native::of::<ClaimRelease>(),
        Native::of::<ClaimList>(),
        Native::of::<ClaimSweep>(),
        Native::of::<HistorySearch>(),
    ]
});

pub(super) fn find(name: &str) -> Option<&'static Native> {
    TOOLS.iter().find(|tool| tool.name == name)
}

/// A [`Tool`] with its types erased.
pub(super) struct Native {
    pub name: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub private: bool,
    pub input_schema: Value,
    pub result_schema: fn() -> Value,
    /// Takes checked arguments, and gives a JSON object.
    pub run: for<'a> fn(&'a Call, &'a Raw) -> BoxFuture<'a, Result<Raw, ToolError>>,
}

impl Native {
    fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            title: T::TITLE,
            description: T::DESCRIPTION,
            effect: T::EFFECT,
            private: T::PRIVATE,
            input_schema: schema::of_arguments::<T::Args>(),
            result_schema: schema::of_result::<T::Output>,
            run: |call, arguments| {
                Box::pin(async {
                    let args = serde_json::from_str(arguments.get());
                    let args = args.map_err(|error| {
                        ToolError::argument("arguments", format!("are not valid: {error}"))
                    })?;
                    Ok(rpc::raw(&T::run(call, args).await?))
                })
            },
        }
    }

    /// Its entry in `tools/list`.
    pub fn listing(&self) -> Raw {
        rpc::raw(&json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema,
            "annotations": {
                "title": self.title,
                "readOnlyHint": self.effect == Effect::Reads,
                "destructiveHint": self.effect == Effect::Destroys,
                "idempotentHint": true,
                "openWorldHint": false,
            },
        }))
    }
}
