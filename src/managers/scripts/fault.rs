//! Why a script, or one of its calls, has failed. The codes are Toolkien's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_EXCERPT_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    TypeError,
    RuntimeError,
    Timeout,
    Memory,
    LimitToolCalls,
    RunnerUnavailable,
    Expired,
    Interrupted,
    ReplayMismatch,
    Suspended,
    UpstreamError,
    InvalidParams,
    UnknownTool,
    AuthRequired,
    Blocked,
    ApprovalRejected,
    OutcomeUnknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub code: Code,
    /// It starts with `script.ts:LINE:COLUMN` where that is known.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), line: None }
    }

    /// `line` and `column` count from 0.
    pub fn at(code: Code, message: &str, source: &str, (line, column): (usize, usize)) -> Self {
        let start = column.saturating_sub(MAX_EXCERPT_CHARS / 2);
        let text = source.lines().nth(line).unwrap_or_default().replace('\t', " ");
        let (excerpt, indent): (String, _) =
            (text.chars().skip(start).take(MAX_EXCERPT_CHARS).collect(), column - start);
        Self {
            code,
            message: format!(
                "script.ts:{}:{}: {message}\n{excerpt}\n{:indent$}^",
                line + 1,
                column + 1,
                ""
            ),
            line: Some(line + 1),
        }
    }

    /// The first 30 as one, if there are any.
    pub fn all(faults: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let joined = faults.into_iter().take(30).reduce(|all, next| Self {
            message: format!("{}\n{}", all.message, next.message),
            ..all
        });
        joined.map_or(Ok(()), Err)
    }
}
