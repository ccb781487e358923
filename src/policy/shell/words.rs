//! Expanding a word: quotes, variables, substitutions, braces and `~`.

use std::path::PathBuf;
use std::rc::Rc;

use tree_sitter::Node;

use super::syntax::{BUDGET, children, text_of};
use super::{Flow, Hazard, Taint, UNKNOWN, Walker, Word, is_among, joined, weight};
use crate::policy::pattern::{MAX_ALTERNATIVES, expand_braces};
use crate::policy::redact::is_secret_name;

/// Variables that the agent's shell is sure to share with the hook.
const INHERITED: &str = "USER TMPDIR EVOKORE_HOME EVOKORE_MCP_CONFIG_PATH CLAUDE_PROJECT_DIR \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME";

/// Drops the backslash before each character that `is_escaped`, and a broken line's end with it.
fn unescape(text: &str, is_escaped: fn(char) -> bool) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match chars.next_if(|&next| c == '\\' && (next == '\n' || is_escaped(next))) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

/// The escapes of `$'…'`, `printf` and `echo -e`.
pub(super) fn decode_escapes(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        let (digits, radix, most) =
            after.strip_prefix('x').map_or((after, 8, 3), |hex| (hex, 16, 2));
        let count = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let mut chars = after.chars();
        let (decoded, left) = match u8::from_str_radix(&digits[..count], radix) {
            Ok(byte) => (Some(char::from(byte)), &digits[count..]),
            Err(_) => (chars.next(), chars.as_str()),
        };
        plain.extend(decoded.map(|c| match c {
            'n' if count == 0 => '\n',
            't' if count == 0 => '\t',
            'r' if count == 0 => '\r',
            other => other,
        }));
        rest = left;
    }
    plain + rest
}

/// As the shell joins them: the last word so far and the first of the next part become one.
fn append(words: &mut Vec<Word>, part: Vec<Word>) {
    let mut part = part.into_iter();
    if let Some(last) = words.last_mut()
        && let Some(next) = part.next()
    {
        last.text += &next.text;
        (last.is_glob, last.taint) = (last.is_glob | next.is_glob, last.taint | next.taint);
    }
    words.extend(part);
}

fn split(words: Vec<Word>) -> Vec<Word> {
    let fields = words.iter().flat_map(|word| {
        let field =
            |text: &str| Word { is_glob: text.contains(['*', '?']), ..word.with_text(text) };
        word.text.split_whitespace().map(field)
    });
    fields.collect()
}

impl Walker<'_> {
    pub(super) fn expand(&mut self, node: Node, source: &str) -> Vec<Word> {
        let (written, mut words) = (text_of(node, source), self.part(node, source));
        if written.contains(',') && written.contains('{') && !written.ends_with(['"', '\'']) {
            match words.iter().map(|word| self.alternatives(word)).collect::<Option<Vec<_>>>() {
                Some(alternatives) => words = alternatives.concat(),
                None => self.hazard(Hazard::Unclear, source),
            }
        }
        for word in words.iter_mut().filter(|_| written.trim_start().starts_with('~')) {
            let (user, rest) = word.text.split_at(word.text.find('/').unwrap_or(word.text.len()));
            let home = match user.trim_start_matches('~') {
                "" => joined(&self.variable("HOME")).text,
                user => format!("/home/{user}"),
            };
            word.text = home + rest;
        }
        words
    }

    /// `None` if its braces make too much of it.
    fn alternatives(&self, word: &Word) -> Option<Vec<Word>> {
        let most = MAX_ALTERNATIVES * word.text.len();
        let all = (most < BUDGET).then(|| expand_braces(&word.text).ok()).flatten();
        let all = all.map(|all| Vec::from_iter(all.into_iter().map(|text| word.with_text(text))));
        self.spend(all.as_deref().map_or(most, weight)).then_some(all)?
    }

    fn part(&mut self, node: Node, source: &str) -> Vec<Word> {
        let written = text_of(node, source);
        let words: Vec<Word> = self.deeper(|walker| match node.kind() {
            "raw_string" => vec![Word::new(written.trim_matches('\''))],
            "ansi_c_string" => vec![Word::new(decode_escapes(
                written.get(2..written.len() - 1).unwrap_or_default(),
            ))],
            "string" => walker.quoted(node, source, node.start_byte() + 1..node.end_byte() - 1),
            "simple_expansion" | "expansion" | "command_substitution" => {
                split(walker.value(node, source))
            }
            "process_substitution" => {
                let (file, output) = (
                    Word::new(format!("/dev/fd/{}", 63 + walker.files.len())),
                    walker.capture(node, source),
                );
                walker.remember(&file, output);
                vec![file]
            }
            "array" => children(node)
                .into_iter()
                .filter(Node::is_named)
                .flat_map(|item| walker.expand(item, source))
                .collect(),
            "concatenation" | "command_name" | "translated_string" => {
                let mut words = Vec::new();
                children(node)
                    .into_iter()
                    .for_each(|part| append(&mut words, walker.part(part, source)));
                words
            }
            _ if node.named_child_count() > 0 => {
                walker.sequence(node, source, &Flow::default());
                vec![Word::unknown("")]
            }
            _ => vec![Word {
                is_glob: written.contains(['*', '?', '[']),
                ..Word::new(unescape(written, |_| true))
            }],
        });
        let fits = self.spend(weight(&words));
        if fits { words } else { Vec::new() }
    }

    /// Text in double quotes, or a here-document, with what is to be expanded in it.
    fn quoted(&mut self, node: Node, source: &str, range: std::ops::Range<usize>) -> Vec<Word> {
        let literal = |from: usize, to: usize| {
            vec![Word::new(unescape(source.get(from..to).unwrap_or_default(), |c| {
                "\"$`\\".contains(c)
            }))]
        };
        let (mut words, mut at) = (Vec::new(), range.start);
        for part in children(node)
            .into_iter()
            .filter(|part| part.is_named() && !part.kind().ends_with("_content"))
        {
            // The grammar may count the space before an expansion into it.
            let start = part.end_byte() - text_of(part, source).trim_start().len();
            append(&mut words, literal(at, start));
            append(&mut words, self.value(part, source));
            at = part.end_byte();
        }
        append(&mut words, literal(at, range.end));
        words
    }

    pub(super) fn document(&mut self, node: Node, source: &str) -> Word {
        let part = |kind: &str| children(node).into_iter().find(|part| part.kind() == kind);
        let (Some(start), Some(body)) = (part("heredoc_start"), part("heredoc_body")) else {
            return Word::default();
        };
        if text_of(start, source).contains(['\'', '"', '\\']) {
            return Word::new(text_of(body, source));
        }
        // The grammar does not look for backquotes here, but the shell does.
        for inner in text_of(body, source).replace("\\`", "").split('`').skip(1).step_by(2) {
            self.in_subshell(|walker| walker.script(inner, &Flow::default()));
        }
        joined(&self.quoted(body, source, body.byte_range()))
    }

    fn capture(&mut self, node: Node, source: &str) -> Flow {
        let first = self.script.commands.len();
        // `$(< file)` is `$(cat file)`.
        let file = node
            .child_by_field_name("redirect")
            .and_then(|redirect| redirect.child_by_field_name("destination"));
        let output = self.in_subshell(|walker| match file {
            Some(file) => {
                let words = [vec![Word::new("cat")], walker.expand(file, source)].concat();
                walker.run(&words, &Flow::default())
            }
            None => walker.sequence(node, source, &Flow::default()),
        });
        self.mask_from(first);
        if self.spend(output.weight()) { output } else { Flow::tainted(output.taint) }
    }

    /// The value of an expansion, before it is split.
    fn value(&mut self, node: Node, source: &str) -> Vec<Word> {
        if node.kind() == "command_substitution" {
            return self.capture(node, source).into_words();
        }
        let parts = children(node);
        let is_name =
            |part: &&Node| part.kind().ends_with("variable_name") || part.kind() == "subscript";
        let named = parts.iter().find(is_name).filter(|_| node.kind() != "arithmetic_expansion");
        let name =
            named.map_or("", |name| text_of(*name, source).split('[').next().unwrap_or_default());
        let operator =
            node.child_by_field_name("operator").map_or("", |operator| text_of(operator, source));
        let mut rest = Vec::new();
        for part in parts.iter().filter(|part| part.is_named() && Some(*part) != named) {
            append(&mut rest, self.expand(*part, source));
        }
        let value = self.variable(name);
        match operator.trim_start_matches(':') {
            "" | "?" if operator != ":" => value,
            "-" | "=" if value.iter().all(Word::is_known) => value,
            "-" | "=" if rest.iter().any(|word| !word.text.is_empty()) => rest,
            "%" if joined(&rest).text == "/" => value,
            _ => vec![Word::unknown(name)],
        }
    }

    pub(super) fn variable(&self, name: &str) -> Vec<Word> {
        if let Some(value) = self.state.variables.get(name) {
            return if self.has_budget() && self.spend(weight(value)) {
                value.to_vec()
            } else {
                Vec::new()
            };
        }
        let path =
            |path: Option<&std::path::Path>| path.map(|path| path.to_string_lossy().into_owned());
        let known = match name {
            "HOME" => path(self.scene.user_home).or(Some("/home/user".into())),
            "PWD" => path(self.state.dir.as_deref()),
            "OLDPWD" => path(self.state.previous_dir.as_deref()),
            "$" | "RANDOM" => Some("1".into()),
            "IFS" => Some(" ".into()),
            _ => self.scene.env.get(name).filter(|_| is_among(name, INHERITED)).cloned(),
        };
        let secret = name == name.to_uppercase()
            && (is_secret_name(name) || name.ends_with("_KEY") && !name.contains("PUB"));
        let taint = Taint { secret, ..Taint::default() };
        vec![known.map_or_else(|| Word { taint, ..Word::unknown(name) }, Word::new)]
    }

    pub(super) fn set(&mut self, name: &str, value: Vec<Word>) {
        // A subshell copies them all on its first change.
        if self.spend(8 * self.state.variables.len() + weight(&value)) {
            Rc::make_mut(&mut self.state.variables).insert(name.into(), value.into());
        }
    }

    pub(super) fn assign(&mut self, node: Node, source: &str) {
        let name = node.child_by_field_name("name").map_or("", |name| text_of(name, source));
        let given = node.child_by_field_name("value");
        let mut value = given.map(|value| self.expand(value, source)).unwrap_or_default();
        if given.is_none_or(|value| value.kind() != "array") {
            // The name is a clue to what an unknown value is.
            let whole = joined(&value);
            value = vec![if whole.text == UNKNOWN.to_string() {
                whole.with_text(Word::unknown(name).text)
            } else {
                whole
            }];
        }
        if children(node).iter().any(|part| part.kind() == "+=") {
            value = [self.variable(name), value].concat();
        }
        self.set(name, value);
    }

    pub(super) fn path_of(&self, word: &Word) -> Option<PathBuf> {
        let start =
            self.state.dir.clone().or_else(|| word.text.starts_with('/').then(PathBuf::new))?;
        let fits = self.spend(start.as_os_str().len() + word.text.len());
        fits.then(|| start.join(&word.text).components().collect())
    }

    pub(super) fn remember(&mut self, file: &Word, content: Flow) {
        self.files.extend(self.path_of(file).map(|path| (path, content)));
    }

    /// What a file holds, as far as the script itself has put it there.
    pub(super) fn content(&self, file: &Word) -> Flow {
        let content = self.path_of(file).and_then(|path| self.files.get(&path));
        content.filter(|content| self.spend(content.weight())).cloned().unwrap_or_default()
    }
}

impl Flow {
    pub(super) fn into_words(self) -> Vec<Word> {
        if !self.names.is_empty() {
            return self.names.to_vec();
        }
        let word = self
            .text
            .map_or_else(|| Word::unknown(""), |text| Word::new(text.trim_end_matches('\n')));
        vec![Word { taint: self.taint, ..word }]
    }

    /// One word for each name or field, as `xargs` reads them.
    pub(super) fn into_fields(self) -> Vec<Word> {
        if self.names.is_empty() { split(self.into_words()) } else { self.names.to_vec() }
    }
}
