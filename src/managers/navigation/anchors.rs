//! The `@AI:NAV` anchors that are written in a file, paired into sections.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::map::{Anchor, AnchorType, MAX_DESCRIPTION_CHARS, Map, Section};
use crate::managers::sessions::clip;

static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"@AI:NAV\[(SEC|END|INS):([a-z0-9-]{1,200})\](.*)").expect("the pattern is fixed")
});

pub(super) fn map(text: &str) -> Map {
    let anchors: Vec<_> = text.lines().zip(1..).filter_map(anchor_on).collect();
    let (mut first, mut sections, mut warnings) = (HashMap::new(), Vec::new(), Vec::new());
    for Anchor { id, kind, line, .. } in &anchors {
        first.entry((*kind, id)).or_insert(*line);
    }
    for anchor @ Anchor { id, kind, line, .. } in &anchors {
        let line_of = |kind| first.get(&(kind, id)).copied();
        let mut warn = |fault: &str| warnings.push(format!("{kind}:{id} on line {line} {fault}"));
        if let Some(earlier) = line_of(*kind).filter(|earlier| earlier != line) {
            warn(&format!("repeats the one on line {earlier}"));
            continue;
        }
        match (kind, line_of(AnchorType::Sec), line_of(AnchorType::End)) {
            (AnchorType::Sec, _, None) => warn("has no END"),
            (AnchorType::End, None, _) => warn("has no SEC"),
            (AnchorType::Sec, _, Some(end)) if end < *line => {
                warn(&format!("comes after its END on line {end}"));
            }
            (AnchorType::Sec, _, Some(end)) => sections.push(Section::new(anchor, end)),
            _ => {}
        }
    }
    Map { anchors, sections, warnings, is_derived: false }
}

fn anchor_on((text, line): (&str, usize)) -> Option<Anchor> {
    let (_, [kind, id, rest]) = ANCHOR.captures(text)?.extract();
    let kind = match kind {
        "SEC" => AnchorType::Sec,
        "END" => AnchorType::End,
        _ => AnchorType::Ins,
    };
    let rest = rest.trim_end();
    let words = ["-->", "*/}", "*/"].iter().find_map(|end| rest.strip_suffix(end)).unwrap_or(rest);
    Some(Anchor { id: id.into(), kind, line, description: clip(words, MAX_DESCRIPTION_CHARS) })
}
