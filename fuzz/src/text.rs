//! The parsers that need nothing but their input.

use std::io::BufReader;

use evokore::config::{Environment, Page, Settings, parse_dotenv};
use evokore::policy::drift::{self, Content, Files};
use evokore::policy::permissions::{Level, Permissions, Subject, with_always};
use evokore::policy::redact::{Redactor, printable, printable_json};
use evokore::rpc::{self, Line, LineReader};
use serde_json::Value;

/// Lines do not depend on how the stream is cut, and each refusal is itself one frame.
pub fn frames(bytes: &[u8]) {
    let lines = |chunk| {
        let mut reader = LineReader::with_limit(BufReader::with_capacity(chunk, bytes), 200);
        Vec::from_iter(std::iter::from_fn(|| reader.blocking_next().unwrap()))
    };
    let whole = lines(rpc::READ_BYTES);
    assert_eq!(format!("{whole:?}"), format!("{:?}", lines(7)));
    for line in whole {
        let sent = match line.frame() {
            Ok(frame) => {
                let _ = (frame.notice(), frame.cancelled_id(), frame.id.map(rpc::id_key));
                let params = rpc::raw(&rpc::Object::of(frame.params));
                rpc::notification(&frame.method.unwrap_or_default(), &rpc::on_one_line(&params))
            }
            Err(malformed) => malformed.reply(),
        };
        assert_eq!(sent.find('\n'), Some(sent.len() - 1));
        Line::Whole(sent.into()).frame().unwrap();
    }
    let text = String::from_utf8_lossy(bytes);
    if let Ok(value) = serde_json::from_str::<Value>(&text) {
        assert_eq!(value, rpc::without_lone_surrogates(&text).parse::<Value>().unwrap());
    }
}

/// Approving a tool for good stops it asking, and changes nothing else.
pub fn permissions(text: &str) {
    let Ok(before) = Permissions::parse(text) else { return };
    let settings = Settings::from_environment(&Environment::new());
    let _ = before.check(&settings);
    let Ok(edited) = with_always(text, "fs_write", "s1") else { return };
    let after = Permissions::parse(&edited).unwrap();
    for name in ["fs_write", "fs_read", "git_push"] {
        let tool = Subject {
            name,
            alias: None,
            plain_name: name,
            native: false,
            read_only: false,
            destructive: true,
            asks: false,
            uses_host: false,
            signature: "s1",
            indirect: false,
        };
        let expected = match before.decide(tool, &settings).level {
            Level::Ask if name == "fs_write" => Level::Allow,
            level => level,
        };
        assert_eq!(after.decide(tool, &settings).level, expected, "{name} in {edited:?}");
    }
}

/// A known secret never stays, wherever the text is cut. Each `§` stands for it.
pub fn redaction(text: &str) {
    let (name, secret) = ("MY_TOKEN".to_owned(), "\u{e000}0123456789".to_owned());
    let redactor = Redactor::knowing([(&name, &secret)]);
    let text = &text.replace('\u{e000}', "").replace('§', &secret);
    let cut = text.len() / 2;
    for kept in [redactor.whole(text), redactor.text_within(text, cut), redactor.tail(text, cut)] {
        assert!(!kept.contains('\u{e000}'), "{kept:?}");
    }
    assert!(!redactor.json(text).to_string().contains(&secret));
    assert!(!printable(text).contains(char::is_control));
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        assert_eq!(value, printable_json(text).parse::<Value>().unwrap());
    }
}

/// Every variable is one that a program can be given.
pub fn dotenv(text: &str) {
    for (name, value) in parse_dotenv(text) {
        assert!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?}={value:?}");
    }
}

/// Front matter and drift: a skill does not differ from itself. Form feeds separate its files.
pub fn skill(text: &str) {
    let mut parts = text.split('\x0c');
    let Ok(page) = Page::parse(parts.next().unwrap_or_default()) else { return };
    for key in ["name", "description", "version", "allowed-tools"] {
        let _ = (page.text(key), page.list(key), page.flag(key));
        assert!(page.line_of(key) <= text.lines().count());
    }
    let files = ["run.sh", "run.py", "run.js", "notes.md"].into_iter().zip(parts);
    let files: Files =
        files.map(|(name, text)| (name.into(), Content::Text(text.into()))).collect();
    let [before, now] = [(); 2].map(|()| drift::surface("SKILL.md", &page, &files));
    assert!(drift::changes(&before, &now).iter().all(|change| change.tool == drift::UNCHECKED));
}
