//! The headings of Markdown. Each reaches to the next one of its level or above.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::map::Part;

pub(super) fn parts(text: &str) -> Vec<Part> {
    let breaks: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let last_line = text.lines().count();
    let (mut parts, mut open, mut is_in_heading) = (Vec::<Part>::new(), Vec::new(), false);
    // Without this option, the end of front matter would underline a heading.
    let parser = Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS);
    for (event, bytes) in parser.into_offset_iter() {
        let words = match &event {
            Event::Start(Tag::Heading { level, .. }) => {
                let start_line = breaks.partition_point(|&at| at < bytes.start) + 1;
                while let Some((_, ended)) = open.pop_if(|(above, _)| *above >= *level) {
                    let ended: &mut Part = &mut parts[ended];
                    ended.end_line = ended.start_line.max(start_line - 1);
                }
                open.push((*level, parts.len()));
                let description = "#".repeat(*level as usize) + " ";
                parts.push(Part {
                    name: String::new(),
                    description,
                    start_line,
                    end_line: last_line,
                });
                is_in_heading = true;
                continue;
            }
            Event::End(TagEnd::Heading(_)) => {
                is_in_heading = false;
                continue;
            }
            Event::Text(words) | Event::Code(words) => words.as_ref(),
            Event::SoftBreak | Event::HardBreak => " ",
            _ => continue,
        };
        if let Some(heading) = parts.last_mut().filter(|_| is_in_heading) {
            heading.name += &words.to_lowercase();
            heading.description += words;
        }
    }
    parts
}
