//! Making others' text fit to record and to show: secrets out, size bounded, controls inert.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use crate::config::{Environment, REDACTED, is_base_variable};

const MAX_STRING_BYTES: usize = 512;
const MAX_VALUE_BYTES: usize = 4096;
/// Read past the cut, so that a secret across it is still recognised.
const LOOKAHEAD_BYTES: usize = 512;
/// Shorter values, such as `true`, would blank out ordinary text.
const MIN_KNOWN_SECRET_BYTES: usize = 8;

const PATTERNS: &str = include_str!("../../data/secret-patterns.txt");

static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let lines = PATTERNS.lines();
    let patterns: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let built = RegexBuilder::new(&patterns.join("|")).unicode(false).build();
    built.expect("a test compiles the built-in patterns")
});

/// One pattern for the tokens that are known by their form alone.
pub fn token_forms() -> String {
    let section = PATTERNS.lines().skip_while(|line| *line != "# Tokens with a known form");
    section.skip(1).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("|")
}

/// Whether a field or variable of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    const ENDINGS: &[&str] = &[
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "credentials",
        "authorization",
        "cookie",
        "handle",
        "apikey",
        "accesskey",
        "privatekey",
        "secretkey",
    ];
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether it could move a terminal's cursor, start an escape sequence, reorder a line or hide in it.
fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

fn spelt_out(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { spell(c) } else { c.into() }).collect()
}

/// Text that is safe on one line of a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    spelt_out(text, |c| c.escape_default().to_string())
}

/// The same for JSON, whose value stays as it is.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let escaped = |c: char| match c {
        ..=' ' => c.into(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    if json.is_ascii() { json.into() } else { spelt_out(json, escaped) }
}

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    known: Vec<String>,
}

impl Redactor {
    /// Also removes the values of those variables whose names suggest a secret.
    pub fn knowing<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let secrets = variables.into_iter().filter(|(name, value)| {
            let named_secret =
                is_secret_name(name) || name.ends_with("_KEY") || name.ends_with("_PAT");
            named_secret
                && (value.len() >= MIN_KNOWN_SECRET_BYTES
                    || value.len() >= MIN_KNOWN_SECRET_BYTES / 2
                        && value.contains(|c: char| c.is_ascii_digit())
                        && value.contains(char::is_alphabetic))
        });
        Self { known: secrets.map(|(_, value)| value.clone()).collect() }
    }

    /// Also removes the values of these variables whatever their names, paths and locales apart.
    pub fn and(mut self, variables: &Environment) -> Self {
        let may_be_secret = |(name, value): &(&String, &String)| {
            !is_base_variable(name)
                && !value.starts_with('/')
                && value.len() >= MIN_KNOWN_SECRET_BYTES
        };
        self.known.extend(variables.iter().filter(may_be_secret).map(|(_, value)| value.clone()));
        self
    }

    /// Removes only the values that it has been told of, for a text that must otherwise stay as it is.
    pub fn known_only(&self, text: &str) -> String {
        self.known.iter().fold(text.into(), |text: String, secret| text.replace(secret, REDACTED))
    }

    pub fn text(&self, text: &str) -> String {
        self.text_within(text, MAX_STRING_BYTES)
    }

    pub fn whole(&self, text: &str) -> String {
        self.text_within(text, text.len())
    }

    /// The end of a text. Secrets go first, since the cut could take the name that marks one.
    pub fn tail(&self, text: &str, bytes: usize) -> String {
        let end = &text[text.floor_char_boundary(text.len().saturating_sub(16 * bytes))..];
        let end = self.whole(end);
        end[end.ceil_char_boundary(end.len().saturating_sub(bytes))..].into()
    }

    pub fn text_within(&self, text: &str, bytes: usize) -> String {
        let longest_known = self.known.iter().map(String::len).max().unwrap_or(0);
        let window = text.floor_char_boundary(bytes + LOOKAHEAD_BYTES.max(longest_known));
        let window = &text[..window];
        let patterned = SECRETS.captures_iter(window.as_bytes()).filter_map(|found| {
            Some(found.iter().skip(1).flatten().next().or(found.get(0))?.range())
        });
        let known = self.known.iter().flat_map(|secret| window.match_indices(secret));
        let mut secrets: Vec<_> = patterned.chain(known.map(|(at, s)| at..at + s.len())).collect();
        secrets.sort_by_key(|secret| secret.start);

        let cut = text.floor_char_boundary(bytes);
        let (mut kept, mut at) = (String::new(), 0);
        for secret in secrets.into_iter().filter(|secret| secret.start < cut) {
            if secret.start >= at {
                kept.extend([&text[at..text.floor_char_boundary(secret.start).max(at)], REDACTED]);
            }
            at = at.max(text.ceil_char_boundary(secret.end));
        }
        kept += &text[at.min(cut)..cut];
        if at.max(cut) < text.len() {
            kept += &format!("… [cut; {} bytes in all]", text.len());
        }
        kept
    }

    /// [`Self::value`] of JSON text.
    pub fn json(&self, json: &str) -> Value {
        serde_json::from_str(json).map_or_else(
            |error| format!("[not recorded: {error}]").into(),
            |value| self.value(&value),
        )
    }

    pub fn value(&self, value: &Value) -> Value {
        self.within(value, &mut { MAX_VALUE_BYTES })
    }

    fn within(&self, value: &Value, room: &mut usize) -> Value {
        let left_out = |count: usize| Value::from(format!("[cut; {count} more]"));
        *room = room.saturating_sub(8);
        match value {
            Value::String(text) => self.spend(text, room).into(),
            Value::Array(items) => {
                let kept =
                    items.iter().map_while(|item| (*room > 0).then(|| self.within(item, room)));
                let mut kept: Vec<_> = kept.collect();
                kept.extend((kept.len() < items.len()).then(|| left_out(items.len() - kept.len())));
                kept.into()
            }
            Value::Object(fields) => {
                let mut kept = Map::new();
                for (done, (name, field)) in fields.iter().enumerate() {
                    if *room == 0 {
                        kept.insert("…".into(), left_out(fields.len() - done));
                        break;
                    }
                    let field = match field.as_object().filter(|_| name == "env") {
                        _ if is_secret_name(name) => REDACTED.into(),
                        // Any variable may be a secret, whatever its name.
                        Some(variables) => self
                            .within(&variables.keys().map(|name| (name, REDACTED)).collect(), room),
                        None => self.within(field, room),
                    };
                    kept.insert(self.spend(name, room), field);
                }
                kept.into()
            }
            scalar => scalar.clone(),
        }
    }

    fn spend(&self, text: &str, room: &mut usize) -> String {
        let text = self.text(text);
        *room = room.saturating_sub(text.len());
        text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        let token = format!("ghp_{}", "a1".repeat(18));
        for (text, expected) in [
            (format!("use {token} now"), "use [REDACTED] now"),
            ("DB_PASSWORD=hunter2\nPORT=1".into(), "DB_PASSWORD=[REDACTED]\nPORT=1"),
            (r#"{"apiKey": "two words"}"#.into(), r#"{"apiKey": [REDACTED]}"#),
            ("postgres://me:pässword@db/x".into(), "postgres://me:[REDACTED]@db/x"),
            ("Authorization: Basic dXNlcg==".into(), "Authorization: Basic [REDACTED]"),
            ("mysql -uroot -phunter2 shop".into(), "mysql -uroot -p[REDACTED] shop"),
            ("curl -u me:hunter2 x; mkdir -p a".into(), "curl -u me:[REDACTED] x; mkdir -p a"),
            (
                "export STRIPE_KEY=abc; redis-cli -a abc".into(),
                "export STRIPE_KEY=[REDACTED]; redis-cli -a [REDACTED]",
            ),
            (
                "echo abc | docker login --password-stdin".into(),
                "echo [REDACTED] | docker login --password-stdin",
            ),
            (r#"-d "{\"password\":\"abc\"}""#.into(), r#"-d "{\"password\":[REDACTED]\"}""#),
            (
                "the password is Xk29f, the token is gone".into(),
                "the password is [REDACTED] the token is gone",
            ),
            ("rotate the token in .env".into(), "rotate the token in .env"),
        ] {
            assert_eq!(Redactor::default().text(&text), expected);
        }
    }

    #[test]
    fn a_secret_across_the_cut_leaves_no_part_behind() {
        let (name, secret) = ("MY_TOKEN".to_owned(), "opaque-value-0123456789".to_owned());
        let text = format!("{}{secret}{}", "x".repeat(MAX_STRING_BYTES - 10), "y".repeat(900));
        let kept = Redactor::knowing([(&name, &secret)]).text(&text);
        assert!(kept.contains("x[REDACTED]… [cut") && !kept.contains("opaque"), "{kept}");
    }

    #[test]
    fn nested_secrets_go_and_size_is_bounded() {
        let value = json!({"a": [{"client_secret": 7}], "max_tokens": 5, "list": vec![1; 100_000]});
        let kept = Redactor::default().value(&value);
        assert_eq!(
            (&kept["a"][0]["client_secret"], &kept["max_tokens"]),
            (&json!(REDACTED), &json!(5))
        );
        assert!(kept.to_string().len() < MAX_VALUE_BYTES);
    }
}
