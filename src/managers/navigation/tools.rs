//! `nav_get_map` and `nav_read_anchor`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::map::{Anchor, AnchorType, InsertPoint, Map, Section};
use super::source::Source;
use crate::config::nearest;
use crate::managers::tool::{Call, Effect, Tool, ToolError};

/// A longer map would cost more to read than most files.
const MAX_LISTED: usize = 1000;
const MAX_INSERT_POINTS: usize = 100;
const MAX_CONTEXT_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 2000;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct MapArgs {
    /// A text file in the project, of up to 4 MiB
    pub path: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FileMap {
    pub file: String,
    pub total_lines: usize,
    pub anchor_count: usize,
    /// The first 1,000. Lines count from 1.
    pub anchors: Vec<Anchor>,
    pub sections: Vec<Section>,
    pub warnings: Vec<String>,
}

pub struct NavGetMap;

impl Tool for NavGetMap {
    const NAME: &str = "nav_get_map";
    const USES_HOST: bool = true;
    const TITLE: &str = "Get Navigation Anchor Map";
    const DESCRIPTION: &str = "Outline a file without reading it: its @AI:NAV anchors, or else its functions, types and headings, with their lines.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = MapArgs;
    type Output = FileMap;

    async fn run(call: &Call, args: MapArgs) -> Result<FileMap, ToolError> {
        Source::with(call, args.path, |source| Ok(file_map(&source))).await
    }
}

fn file_map(source: &Source) -> FileMap {
    let Map { mut anchors, mut sections, mut warnings, .. } = Map::of(source);
    let anchor_count = anchors.len();
    anchors.truncate(MAX_LISTED);
    sections.truncate(MAX_LISTED);
    warnings.truncate(MAX_LISTED);
    if anchor_count > MAX_LISTED {
        warnings.push(format!("Only the first {MAX_LISTED} of {anchor_count} anchors are listed"));
    }
    for section in &mut sections {
        let lines = section.start_line..=section.end_line;
        let inside =
            anchors.iter().filter(|at| at.kind == AnchorType::Ins && lines.contains(&at.line));
        section.insert_points.extend(inside.take(MAX_INSERT_POINTS).map(|at| InsertPoint {
            id: at.id.clone(),
            line: at.line,
            description: at.description.clone(),
        }));
    }
    let (file, total_lines) = (source.path.display().to_string(), source.text.lines().count());
    FileMap { file, total_lines, anchor_count, anchors, sections, warnings }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ReadArgs {
    /// A text file in the project, of up to 4 MiB
    pub path: String,
    /// An id from nav_get_map
    pub anchor_id: String,
    /// Default 20
    #[schemars(range(min = 0, max = 500))]
    pub lines_before: Option<usize>,
    /// Default 10, or to the end of a longer function, type or heading
    #[schemars(range(min = 0, max = 500))]
    pub lines_after: Option<usize>,
    /// Which of the anchors with this id; by default the first
    pub anchor_type: Option<AnchorType>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Window {
    pub start_line: usize,
    pub end_line: usize,
    pub line_count: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Excerpt {
    pub file: String,
    pub anchor_id: String,
    pub anchor_type: AnchorType,
    pub anchor_line: usize,
    pub window: Window,
    /// Each line as its number, a colon, a tab and its text.
    pub content: String,
}

pub struct NavReadAnchor;

impl Tool for NavReadAnchor {
    const NAME: &str = "nav_read_anchor";
    const USES_HOST: bool = true;
    const TITLE: &str = "Read Navigation Anchor Window";
    const DESCRIPTION: &str =
        "Read the lines around one anchor, function, type or heading that nav_get_map lists.";
    const EFFECT: Effect = Effect::Reads;
    const LISTED: bool = false;

    type Args = ReadArgs;
    type Output = Excerpt;

    async fn run(call: &Call, args: ReadArgs) -> Result<Excerpt, ToolError> {
        Source::with(call, args.path.clone(), |source| excerpt(&source, args)).await
    }
}

fn excerpt(source: &Source, args: ReadArgs) -> Result<Excerpt, ToolError> {
    let (map, id) = (Map::of(source), &args.anchor_id);
    let part = map.sections.iter().find(|section| map.is_derived && section.id == *id);
    let (anchor_type, anchor_line, rest) = match (part, args.anchor_type) {
        (Some(part), None | Some(AnchorType::Sec)) => {
            (AnchorType::Sec, part.start_line, part.line_count - 1)
        }
        (Some(part), Some(AnchorType::End)) => (AnchorType::End, part.end_line, 0),
        (_, wanted) => {
            let fits = |at: &&Anchor| at.id == *id && wanted.is_none_or(|kind| kind == at.kind);
            let anchor = map.anchors.iter().find(fits).ok_or_else(|| unknown(&map, &args))?;
            (anchor.kind, anchor.line, 0)
        }
    };
    let after = args.lines_after.unwrap_or(rest.max(10)).min(MAX_CONTEXT_LINES);
    let before = args.lines_before.unwrap_or(20).min(MAX_CONTEXT_LINES);
    let start_line = anchor_line.saturating_sub(before).max(1);
    let shown = source.text.lines().zip(1..=anchor_line + after).skip(start_line - 1);
    let lines: Vec<_> = shown
        .map(|(text, number)| {
            let kept = &text[..text.floor_char_boundary(MAX_LINE_BYTES)];
            format!("{number}:\t{kept}{}", if kept.len() < text.len() { "…" } else { "" })
        })
        .collect();
    Ok(Excerpt {
        file: source.path.display().to_string(),
        anchor_id: args.anchor_id,
        anchor_type,
        anchor_line,
        window: Window {
            start_line,
            end_line: start_line + lines.len() - 1,
            line_count: lines.len(),
        },
        content: lines.join("\n"),
    })
}

fn unknown(map: &Map, ReadArgs { anchor_id, anchor_type, path, .. }: &ReadArgs) -> ToolError {
    let others = map.anchors.iter().take(MAX_LISTED).map(|at| at.id.as_str());
    let advice = nearest(anchor_id, others.filter(|id| id != anchor_id))
        .map_or("nav_get_map lists them".into(), |near| format!("did you mean {near}?"));
    let kind = anchor_type.map_or(String::new(), |kind| format!("{kind} "));
    ToolError::argument("anchor_id", format!("{anchor_id} is no {kind}anchor of {path}; {advice}"))
}
