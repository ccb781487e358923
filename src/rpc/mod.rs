//! JSON-RPC as lines of text. Only a frame's envelope is parsed; payloads stay raw.

mod client;
mod lines;
mod outbox;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
pub use rmcp::ErrorData as Error;
use rmcp::model::ErrorCode;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

pub use self::client::{CallError, Client};
pub use self::lines::{Line, LineReader, MAX_FRAME_BYTES};
pub use self::outbox::Outbox;

pub type Raw = Box<RawValue>;

#[derive(Debug, Deserialize)]
pub struct Frame<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

/// Keeps an explicit `null`, which `Option` would take for an absent field.
fn present<'a, D: Deserializer<'a>>(input: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(input).map(Some)
}

/// A line that is not a frame, and the request that it seems to have been.
#[derive(Debug)]
pub struct Malformed {
    pub id: Option<Raw>,
    pub error: Error,
}

impl Malformed {
    pub fn reply(&self) -> String {
        error(self.id.as_deref().unwrap_or(RawValue::NULL), &self.error)
    }
}

impl Line {
    pub fn frame(&self) -> Result<Frame<'_>, Malformed> {
        let refuse = |code, message: String| Malformed {
            id: self.salvage_id().filter(|id| is_id(id)),
            error: Error::new(code, message, None),
        };
        let invalid = |message: &str| refuse(ErrorCode::INVALID_REQUEST, message.into());
        let Some(bytes) = self.bytes() else {
            return Err(invalid(&format!("the frame is over {} MiB", MAX_FRAME_BYTES >> 20)));
        };
        if bytes.starts_with(b"[") {
            return Err(invalid("batches are not supported; send one JSON object a line"));
        }
        let frame: Frame = serde_json::from_slice(bytes).map_err(|error| {
            let code =
                if error.is_data() { ErrorCode::INVALID_REQUEST } else { ErrorCode::PARSE_ERROR };
            refuse(code, format!("the line is not a JSON-RPC frame: {error}"))
        })?;
        if frame.id.is_some_and(|id| !is_id(id)) {
            return Err(invalid("`id` must be a string or an integer"));
        }
        if frame.method.is_none() && frame.result.is_none() && frame.error.is_none() {
            return Err(invalid("the frame has no `method`"));
        }
        Ok(frame)
    }
}

fn is_id(id: &RawValue) -> bool {
    serde_json::from_str::<rmcp::model::RequestId>(id.get()).is_ok()
}

/// The same text for every spelling of an id, to match a reply to its request.
pub fn id_key(id: &RawValue) -> String {
    let parsed = serde_json::from_str::<serde_json::Value>(id.get());
    parsed.map_or_else(|_| id.get().to_owned(), |id| id.to_string())
}

impl<'a> Frame<'a> {
    pub fn params<P: Deserialize<'a>>(&self) -> Result<P, Error> {
        let params = self.params.map_or("{}", RawValue::get);
        serde_json::from_str(params)
            .map_err(|error| Error::invalid_params(format!("invalid params: {error}"), None))
    }

    /// The text of a [`NOTICE`].
    pub fn notice(&self) -> Option<String> {
        self.method.as_ref().filter(|method| *method == NOTICE)?;
        self.params::<[String; 1]>().ok().map(|[text]| text)
    }

    /// The request that this frame cancels.
    pub fn cancelled_id(&self) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cancelled {
            request_id: Raw,
        }
        self.method.as_ref().filter(|method| *method == CANCELLED)?;
        Some(id_key(&self.params::<Cancelled>().ok()?.request_id))
    }
}

pub const CANCELLED: &str = "notifications/cancelled";
/// From the server to its own clients: a line for their stderr, where hosts keep a server's log.
pub const NOTICE: &str = "evokore/notice";
/// The size of read buffers: a full pipe.
pub const READ_BYTES: usize = 64 << 10;

pub fn notice(text: &str) -> String {
    notification(NOTICE, &raw(&[text]))
}

pub fn raw(value: &(impl Serialize + ?Sized)) -> Raw {
    serde_json::value::to_raw_value(value).expect("our messages have only text keys")
}

/// JSON text from anywhere, fit to go into a frame.
pub fn parse(json: &str) -> Option<Raw> {
    serde_json::from_str(json).ok().map(on_one_line)
}

/// A JSON object whose fields stay raw. It is empty for anything but an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Object(pub indexmap::IndexMap<String, Raw>);

impl Object {
    pub fn of(json: Option<&RawValue>) -> Self {
        json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }

    pub fn raw(&self, field: &str) -> Option<&RawValue> {
        self.0.get(field).map(|value| &**value).filter(|value| value.get() != "null")
    }

    pub fn get<T: serde::de::DeserializeOwned>(&self, field: &str) -> Option<T> {
        serde_json::from_str(self.raw(field)?.get()).ok()
    }

    /// A string that a request's params must have.
    pub fn text(&self, field: &str) -> Result<String, Error> {
        self.get(field)
            .ok_or_else(|| Error::invalid_params(format!("`{field}` must be a string"), None))
    }

    pub fn set(&mut self, field: &str, value: &(impl Serialize + ?Sized)) {
        self.0.insert(field.into(), raw(value));
    }

    pub fn with(mut self, field: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(field, value);
        self
    }

    pub fn take(&mut self, field: &str) -> Option<Raw> {
        self.0.shift_remove(field)
    }
}

/// JavaScript cuts an emoji in two without complaint. The half becomes U+FFFD.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)").expect("it is valid")
    });
    if !json.contains(r"\ud") && !json.contains(r"\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &Captures| {
        found.get(1).map_or_else(|| found[0].to_owned(), |_| "\u{fffd}".into())
    })
}

/// Puts JSON on one line. A line break in valid JSON is never inside a string.
pub fn on_one_line(json: &RawValue) -> Raw {
    RawValue::from_string(json.get().replace(['\n', '\r'], " ")).expect("only spacing changed")
}

pub fn request(id: impl std::fmt::Display, method: &str, params: &RawValue) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#, raw(method)) + "\n"
}

pub fn notification(method: &str, params: &RawValue) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, raw(method)) + "\n"
}

pub fn result(id: &RawValue, result: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id.get(), r#","result":"#, result, "}\n"].concat()
}

pub fn error(id: &RawValue, error: &(impl Serialize + ?Sized)) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id.get(), r#","error":"#, raw(error).get(), "}\n"].concat()
}
