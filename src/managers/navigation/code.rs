//! The functions and types of source code, by its grammar. What is local to a function is left out.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Language, Node, ParseOptions, Parser, Tree};

use super::map::Part;

/// Recovering from errors can take a parser very long.
const PARSE_TIME: Duration = Duration::from_secs(10);
/// Bounds the text that is copied for each part, as in minified code.
const MAX_EXCERPT_BYTES: usize = 400;

/// The kinds of node that matter in one language.
struct Grammar {
    language: Language,
    /// Mapped, and not looked into.
    leaves: &'static [&'static str],
    /// Mapped, with their members under their name.
    containers: &'static [&'static str],
}

const SCRIPT_FUNCTIONS: [&str; 3] = ["arrow_function", "function_expression", "generator_function"];

impl Grammar {
    fn of(extension: &str) -> Option<Self> {
        let script = |language| Self {
            language,
            leaves: &[
                "function_declaration",
                "generator_function_declaration",
                "function_signature",
                "method_definition",
                "abstract_method_signature",
                "interface_declaration",
                "type_alias_declaration",
                "enum_declaration",
            ],
            containers: &[
                "class_declaration",
                "abstract_class_declaration",
                "class",
                "internal_module",
                "module",
            ],
        };
        Some(match extension {
            "rs" => Self {
                language: tree_sitter_rust::LANGUAGE.into(),
                leaves: &[
                    "function_item",
                    "function_signature_item",
                    "struct_item",
                    "enum_item",
                    "union_item",
                    "type_item",
                    "macro_definition",
                ],
                containers: &["impl_item", "trait_item", "mod_item"],
            },
            "py" | "pyi" => Self {
                language: tree_sitter_python::LANGUAGE.into(),
                leaves: &["function_definition", "type_alias_statement"],
                containers: &["class_definition"],
            },
            "go" => Self {
                language: tree_sitter_go::LANGUAGE.into(),
                leaves: &["function_declaration", "method_declaration", "type_spec", "type_alias"],
                containers: &[],
            },
            // `<T>x` is a cast here, and an element in the others.
            "ts" | "mts" | "cts" => script(tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()),
            "tsx" | "js" | "jsx" | "mjs" | "cjs" => {
                script(tree_sitter_typescript::LANGUAGE_TSX.into())
            }
            _ => return None,
        })
    }

    fn parse(&self, text: &str) -> Option<Tree> {
        let (mut parser, deadline) = (Parser::new(), Instant::now() + PARSE_TIME);
        parser.set_language(&self.language).expect("the grammar is built in");
        let mut in_time = |_: &_| match Instant::now() < deadline {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        let options = ParseOptions::new().progress_callback(&mut in_time);
        let mut from = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
        parser.parse_with_options(&mut from, None, Some(options))
    }
}

pub(super) fn parts(extension: &str, text: &str, warnings: &mut Vec<String>) -> Vec<Part> {
    let Some(grammar) = Grammar::of(extension) else {
        warnings.push(
            "The file has no anchors, and is not Rust, JavaScript, TypeScript, Python, Go or Markdown"
                .into(),
        );
        return Vec::new();
    };
    let Some(tree) = grammar.parse(text) else {
        warnings.push(format!("The file was not parsed within {PARSE_TIME:?}"));
        return Vec::new();
    };
    if tree.root_node().has_error() {
        warnings.push("Some of the file did not parse, so the map may be incomplete".into());
    }
    // A stack of its own, since input decides the depth.
    let (mut parts, mut pending) = (Vec::new(), vec![(tree.root_node(), String::new())]);
    while let Some((node, mut within)) = pending.pop() {
        let is_leaf = grammar.leaves.contains(&node.kind()) || names_function(node);
        if is_leaf || grammar.containers.contains(&node.kind()) {
            let (name, for_members) = names(node, text);
            let end = node.end_position();
            parts.push(Part {
                name: format!("{within} {name}"),
                description: signature(node, text).into(),
                start_line: node.start_position().row + 1,
                end_line: end.row + usize::from(end.column > 0),
            });
            within = format!("{within} {for_members}");
            within.truncate(within.floor_char_boundary(MAX_EXCERPT_BYTES));
        }
        if !is_leaf {
            let first = pending.len();
            pending
                .extend(node.named_children(&mut node.walk()).map(|child| (child, within.clone())));
            pending[first..].reverse();
        }
    }
    parts
}

/// As in `const f = () => {}`, `exports.f = function () {}` or `export default () => {}`.
fn names_function(node: Node) -> bool {
    let field = match node.kind() {
        "variable_declarator" | "public_field_definition" | "pair" | "export_statement" => "value",
        "assignment_expression" => "right",
        _ => return false,
    };
    node.child_by_field_name(field).is_some_and(|value| SCRIPT_FUNCTIONS.contains(&value.kind()))
}

/// Its own name, and the one that its members go under.
fn names(node: Node, text: &str) -> (String, String) {
    let field = |name| node.child_by_field_name(name);
    let plain_type = |node| excerpt(node, text).split(['<', '[']).next().unwrap_or_default();
    if node.kind() == "impl_item" {
        let target = field("type").map_or("", plain_type);
        let of_trait = field("trait").map(|name| format!("{} for", plain_type(name)));
        return (format!("impl {} {target}", of_trait.unwrap_or_default()), target.into());
    }
    let receiver =
        field("receiver").and_then(|list| list.named_child(0)?.child_by_field_name("type"));
    let own = ["name", "key", "left"].into_iter().find_map(field);
    let own = own.map_or("default", |name| excerpt(name, text));
    (format!("{} {own}", receiver.map_or("", plain_type)), own.into())
}

fn excerpt<'a>(node: Node, text: &'a str) -> &'a str {
    let whole = text.get(node.byte_range()).unwrap_or_default();
    &whole[..whole.floor_char_boundary(MAX_EXCERPT_BYTES)]
}

/// What comes before its body, or else its first line.
fn signature<'a>(node: Node, text: &'a str) -> &'a str {
    let (start, body) = (excerpt(node, text), node.child_by_field_name("body"));
    let head = body.and_then(|body| start.get(..body.start_byte() - node.start_byte()));
    head.or(start.lines().next()).unwrap_or_default().trim_end_matches([' ', '\n', '\t', '{', ':'])
}
