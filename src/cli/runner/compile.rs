//! Checking a script's syntax and names, and stripping its types.

use std::path::Path;

use oxc_allocator::Allocator;
use oxc_ast::ast::{self, Expression};
use oxc_ast_visit::{Visit, walk};
use oxc_codegen::{Codegen, CodegenOptions};
use oxc_diagnostics::OxcDiagnostic;
use oxc_parser::{ParseOptions, Parser};
use oxc_semantic::{Scoping, SemanticBuilder};
use oxc_span::{GetSpan, SourceType};
use oxc_transformer::{TransformOptions, Transformer};

use crate::config::{closest, without_bom};
use crate::managers::scripts::runner::{Namespaces, Start};
use crate::managers::scripts::{Code, Fault};

/// Its name in the engine's stack traces.
pub(super) const FILE: &str = "script.js";
const NO_IMPORTS: &str = "A script has no imports or exports. It is the body of an async function, and each server is a global.";

pub(super) struct Compiled {
    pub source: String,
    /// An async function, whose body starts on the second line.
    pub code: String,
    /// Lines and columns in the body, in order, each with the same in the source.
    places: Vec<((usize, usize), (usize, usize))>,
}

impl Compiled {
    /// Where in the source a stack trace's first frame of the script is.
    pub fn position(&self, stack: &str) -> Option<(usize, usize)> {
        let mut numbers = stack
            .split_once(&format!("{FILE}:"))?
            .1
            .split(|c: char| !c.is_ascii_digit())
            .map(str::parse::<usize>);
        let (line, column) =
            (numbers.next()?.ok()?.checked_sub(2)?, numbers.next()?.unwrap_or(1).saturating_sub(1));
        let on_line = || self.places.iter().filter(|(place, _)| place.0 == line);
        Some(on_line().rfind(|(place, _)| place.1 <= column).or(on_line().next())?.1)
    }
}

fn fault(source: &str, offset: usize, message: &str) -> Fault {
    let before = &source[..source.floor_char_boundary(offset)];
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
    Fault::at(Code::TypeError, message, source, (before.matches('\n').count(), column))
}

fn diagnosed<'a>(
    source: &str,
    diagnostics: impl IntoIterator<Item = &'a OxcDiagnostic>,
) -> Result<(), Fault> {
    Fault::all(diagnostics.into_iter().map(|diagnostic| {
        let label = diagnostic
            .labels
            .iter()
            .find(|label| label.primary())
            .or(diagnostic.labels.iter().next());
        fault(source, label.map_or(0, |label| label.offset() as usize), &diagnostic.message)
    }))
}

pub(super) fn compile(start: &Start, is_global: &dyn Fn(&str) -> bool) -> Result<Compiled, Fault> {
    let (source, allocator) = (without_bom(&start.code), Allocator::default());
    let options = ParseOptions { allow_return_outside_function: true, ..ParseOptions::default() };
    let parsed = Parser::new(&allocator, source, SourceType::ts().with_module(true))
        .with_options(options)
        .parse();
    diagnosed(source, parsed.diagnostics.iter())?;
    let mut program = parsed.program;
    program.hashbang = None;
    let analysed = SemanticBuilder::new_compiler()
        .with_enum_eval(true)
        .with_check_syntax_error(true)
        .build(&program);
    diagnosed(source, analysed.diagnostics.iter())?;
    let scoping = analysed.semantic.into_scoping();
    let mut names = Names {
        scoping: &scoping,
        namespaces: start.is_new.then_some(&start.namespaces),
        is_global,
        tries: 0,
        wrong: Vec::new(),
    };
    names.visit_program(&program);
    Fault::all(
        names.wrong.iter().map(|(offset, message)| fault(source, *offset as usize, message)),
    )?;

    let path = Path::new("script.ts");
    diagnosed(
        source,
        Transformer::new(&allocator, path, &TransformOptions::default())
            .build_with_scoping(scoping, &mut program)
            .diagnostics
            .iter(),
    )?;
    program.body.retain(|statement| !statement.is_module_declaration());
    let generated = Codegen::new()
        .with_options(CodegenOptions {
            source_map_path: Some(path.into()),
            ..CodegenOptions::default()
        })
        .build(&program);
    let tokens = generated.map.iter().flat_map(|map| map.get_tokens());
    let places = tokens.map(|token| {
        (
            (token.get_dst_line() as usize, token.get_dst_col() as usize),
            (token.get_src_line() as usize, token.get_src_col() as usize),
        )
    });
    Ok(Compiled {
        source: source.into(),
        code: format!("(async function () {{\n{}\n}})", generated.code),
        places: places.collect(),
    })
}

/// Finds imports, and calls of tools that do not exist.
struct Names<'s> {
    scoping: &'s Scoping,
    namespaces: Option<&'s Namespaces>,
    is_global: &'s dyn Fn(&str) -> bool,
    /// How many `try` statements it is in. A script may probe for a global there.
    tries: usize,
    wrong: Vec<(u32, String)>,
}

impl Names<'_> {
    fn judge(&self, callee: &Expression) -> Option<String> {
        if let Expression::Identifier(function) = callee.get_inner_expression() {
            let is_unknown =
                self.scoping.get_reference(function.reference_id()).symbol_id().is_none()
                    && !(self.is_global)(&function.name);
            return (is_unknown && self.tries == 0).then(|| format!("`{}` is not defined. A script has no files, network or imports: only tools, as in `evokore.memorySearch(…)`.", function.name));
        }
        let (member, namespaces) =
            (callee.get_inner_expression().as_member_expression()?, self.namespaces?);
        let Expression::Identifier(object) = member.object().get_inner_expression() else {
            return None;
        };
        let (name, method) = (object.name.as_str(), member.static_property_name()?.as_str()?);
        self.scoping.get_reference(object.reference_id()).symbol_id().is_none().then_some(())?;
        let guess = |meant: Option<String>| {
            meant.map_or(" discover_tools finds tools.".into(), |meant| {
                format!(" Did you mean `{meant}`?")
            })
        };
        match namespaces.get(name) {
            Some(Some(methods))
                if methods.iter().all(|known| known != method)
                    && !["hasOwnProperty", "toString"].contains(&method) =>
            {
                Some(format!(
                    "`{name}.{method}` is not a tool.{}",
                    guess(
                        closest(method, methods.iter().map(String::as_str))
                            .map(|meant| format!("{name}.{meant}"))
                    )
                ))
            }
            None if !(self.is_global)(name) => {
                let known: Vec<_> = namespaces.keys().map(String::as_str).collect();
                let meant = closest(name, known.iter().copied())
                    .map_or(String::new(), |meant| format!(" Did you mean `{meant}`?"));
                Some(format!(
                    "`{name}` is not defined.{meant} A script has only tools, under: {}.",
                    known.join(", ")
                ))
            }
            _ => None,
        }
    }
}

impl<'a> Visit<'a> for Names<'_> {
    fn visit_call_expression(&mut self, call: &ast::CallExpression<'a>) {
        self.wrong
            .extend(self.judge(&call.callee).map(|message| (call.callee.span().start, message)));
        walk::walk_call_expression(self, call);
    }

    fn visit_try_statement(&mut self, statement: &ast::TryStatement<'a>) {
        self.tries += 1;
        walk::walk_try_statement(self, statement);
        self.tries -= 1;
    }

    fn visit_module_declaration(&mut self, declaration: &ast::ModuleDeclaration<'a>) {
        self.wrong.push((declaration.span().start, NO_IMPORTS.into()));
    }

    fn visit_import_expression(&mut self, import: &ast::ImportExpression<'a>) {
        self.wrong.push((import.span.start, NO_IMPORTS.into()));
    }
}
