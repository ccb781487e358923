//! Walking the syntax tree: lists, pipelines, loops and redirections.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser};

use super::{
    Access, Command, Flow, Hazard, MAX_COMMAND_BYTES, Scene, Script, State, Touch, Walker, Word,
};

const MAX_DEPTH: usize = 100;
/// Work is counted in bytes handled, and each command counts as many.
pub(super) const BUDGET: usize = 16 << 20;
pub(super) const COMMAND_COST: usize = 1024;
/// For each byte of a touched path, which is compared with many rules.
const PATH_COST: usize = 32;
const PARSE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn children<'t>(node: Node<'t>) -> Vec<Node<'t>> {
    node.children(&mut node.walk()).collect()
}

pub(super) fn fields<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

pub(super) fn text_of<'s>(node: Node, source: &'s str) -> &'s str {
    source.get(node.byte_range()).unwrap_or_default()
}

/// What the redirections of one command come to.
#[derive(Default)]
struct Redirections {
    input: Option<Flow>,
    touches: Vec<Touch>,
    /// The file that its output goes to.
    output: Option<Word>,
    /// The grammar takes the arguments that follow a redirection for part of it.
    args: Vec<Word>,
    has_socket: bool,
}

impl<'a> Walker<'a> {
    pub(super) fn new(scene: Scene<'a>) -> Self {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar is built in");
        Self {
            scene,
            parser,
            script: Script::default(),
            state: State { dir: Some(scene.dir.to_owned()), ..State::default() },
            functions: Default::default(),
            calling: Vec::new(),
            files: Default::default(),
            nesting: 0,
            depth: 0,
            budget: BUDGET.into(),
        }
    }

    pub(super) fn hazard(&mut self, hazard: Hazard, text: &str) {
        let fits = self.spend(text.len());
        let last = self.script.hazards.iter().rfind(|(kind, _)| *kind == hazard);
        if last.is_none_or(|(_, last)| fits && last != text) {
            self.script.hazards.push((hazard, text.into()));
        }
    }

    fn give_up(&self) {
        self.budget.set(0);
    }

    /// Returns false once there has been too much work.
    pub(super) fn spend(&self, bytes: usize) -> bool {
        self.budget.update(|left| left.saturating_sub(bytes));
        self.has_budget()
    }

    pub(super) fn has_budget(&self) -> bool {
        self.budget.get() > 0
    }

    /// Those of the touches that the budget allows.
    pub(super) fn afford(&self, mut touches: Vec<Touch>) -> Vec<Touch> {
        touches.retain(|touch| self.spend(PATH_COST * (touch.path.text.len() + 8)));
        touches
    }

    /// Runs `work` one level down, unless that is too deep.
    pub(super) fn deeper<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth == MAX_DEPTH {
            self.give_up();
        }
        if !self.spend(16) {
            return T::default();
        }
        self.depth += 1;
        let done = work(self);
        self.depth -= 1;
        done
    }

    pub(super) fn in_subshell<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.state.clone();
        let done = work(self);
        self.state = outer;
        done
    }

    /// Notes that the commands from `first` on may fail unnoticed.
    pub(super) fn mask_from(&mut self, first: usize) {
        self.script.commands[first..].iter_mut().for_each(|command| command.is_masked = true);
    }

    pub(super) fn script(&mut self, source: &str, input: &Flow) -> Flow {
        let started = Instant::now();
        let mut go_on = |_: &_| match started.elapsed() < PARSE_PATIENCE {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        // A carriage return would become part of the last word of its line.
        let source = &source.replace("\r\n", " \n");
        let mut read = |at: usize, _| source.as_bytes().get(at..).unwrap_or_default();
        let options = Some(ParseOptions::new().progress_callback(&mut go_on));
        let fits = source.len() <= MAX_COMMAND_BYTES && self.spend(4 * source.len());
        let Some(tree) =
            fits.then(|| self.parser.parse_with_options(&mut read, None, options)).flatten()
        else {
            self.give_up();
            return Flow::default();
        };
        if tree.root_node().has_error() {
            self.hazard(Hazard::Unclear, source);
        }
        self.nesting += 1;
        let output = self.statement(tree.root_node(), source, input, &[]);
        self.nesting -= 1;
        output
    }

    fn note_prose(&mut self, node: Node) {
        self.script.prose.extend((self.nesting == 1).then(|| node.byte_range()));
    }

    /// The grammar hangs the redirections of `a && b > f` on the whole list, so they are handed
    /// down, as `redirects`, to the last command.
    pub(super) fn statement(
        &mut self,
        node: Node,
        source: &str,
        input: &Flow,
        redirects: &[Node],
    ) -> Flow {
        self.deeper(|walker| match node.kind() {
            "list" => walker.list(node, source, input, redirects),
            "pipeline" => walker.pipeline(node, source, input, redirects),
            "redirected_statement" => walker.redirected(node, source, input, redirects),
            "command" => walker.command(node, source, input, redirects),
            "negated_command" => {
                let first = walker.script.commands.len();
                let inner = node
                    .named_child(0)
                    .map(|inner| walker.statement(inner, source, input, redirects));
                walker.mask_from(first);
                inner.unwrap_or_default()
            }
            _ => {
                let Redirections { input: given, touches, output, .. } =
                    walker.redirections(redirects, source);
                let flow = walker.compound(node, source, given.as_ref().unwrap_or(input));
                walker.touch(touches);
                walker.divert(flow, output)
            }
        })
    }

    fn compound(&mut self, node: Node, source: &str, input: &Flow) -> Flow {
        match node.kind() {
            "comment" => self.note_prose(node),
            "variable_assignment" => self.assign(node, source),
            "declaration_command" => {
                let first = self.script.commands.len();
                self.sequence(node, source, input);
                self.script.commands[first..]
                    .iter_mut()
                    .for_each(|command| command.sets_variables = true);
            }
            "function_definition" => {
                let [name, body] = ["name", "body"].map(|field| {
                    node.child_by_field_name(field).map_or("", |part| text_of(part, source))
                });
                if self.spend(body.len()) {
                    self.functions.insert(name.into(), body.into());
                }
            }
            "for_statement" => self.for_each(node, source, input),
            "subshell" => return self.in_subshell(|walker| walker.sequence(node, source, input)),
            "command_substitution" | "process_substitution" => drop(self.expand(node, source)),
            _ => return self.sequence(node, source, input),
        }
        Flow::default()
    }

    pub(super) fn sequence(&mut self, node: Node, source: &str, input: &Flow) -> Flow {
        let (mut outputs, mut unmasked) = (Vec::new(), self.script.commands.len());
        for part in children(node) {
            let is_statement = part.is_named() && part.kind() != "comment";
            if part.kind() == "&" || is_statement && !self.state.stops_on_error {
                self.mask_from(std::mem::replace(&mut unmasked, self.script.commands.len()));
            }
            if part.is_named() {
                let from = self.state.dir.clone();
                let output = self.statement(part, source, input, &[]);
                outputs.extend(is_statement.then_some(output));
                if part.kind() == "command" && self.state.dir != from && self.has_failed_to_enter()
                {
                    self.state.dir = from;
                }
            }
        }
        self.concatenate(outputs)
    }

    /// After `cd missing; rm -rf *`, it is the old folder that is emptied.
    fn has_failed_to_enter(&self) -> bool {
        let is_missing = |dir: &std::path::PathBuf| {
            let is_ours =
                dir.strip_prefix(self.scene.dir).is_ok_and(|rest| !rest.starts_with(".."));
            is_ours && !dir.exists() && !self.script.made.iter().any(|made| made.starts_with(dir))
        };
        !self.state.stops_on_error && self.state.dir.as_ref().is_some_and(is_missing)
    }

    fn concatenate(&mut self, outputs: Vec<Flow>) -> Flow {
        let texts: Vec<_> = outputs.iter().filter_map(|output| output.text.as_deref()).collect();
        let taint = outputs.iter().fold(Default::default(), |taint, output| output.taint | taint);
        if !outputs.iter().all(|output| self.spend(output.weight())) {
            return Flow::tainted(taint);
        }
        Flow {
            text: (!texts.is_empty()).then(|| Rc::from(texts.join("\n"))),
            names: outputs.iter().flat_map(|output| output.names.iter().cloned()).collect(),
            taint,
        }
    }

    fn list(&mut self, node: Node, source: &str, input: &Flow, redirects: &[Node]) -> Flow {
        // A long list is a deep tree, which leans left.
        let (mut parts, mut left) = (Vec::new(), Some(node));
        while let Some(list) = left.take_if(|left| left.kind() == "list") {
            let own = children(list);
            left = own.first().copied();
            parts.extend(own.into_iter().skip(1).rev());
        }
        parts.extend(left);
        let (mut outputs, mut unmasked) = (Vec::new(), self.script.commands.len());
        while let Some(part) = parts.pop() {
            if part.kind() == "||" {
                self.mask_from(std::mem::replace(&mut unmasked, self.script.commands.len()));
            } else if part.is_named() {
                outputs.push(self.statement(
                    part,
                    source,
                    input,
                    if parts.is_empty() { redirects } else { &[] },
                ));
            }
        }
        self.concatenate(outputs)
    }

    fn pipeline(&mut self, node: Node, source: &str, input: &Flow, redirects: &[Node]) -> Flow {
        let stages: Vec<_> = children(node)
            .into_iter()
            .filter(|part| part.is_named() && part.kind() != "comment")
            .collect();
        let mut flow = input.clone();
        for (at, &stage) in stages.iter().enumerate() {
            let (is_last, first) = (at + 1 == stages.len(), self.script.commands.len());
            flow = self.in_subshell(|walker| {
                walker.statement(stage, source, &flow, if is_last { redirects } else { &[] })
            });
            if !is_last && !self.state.pipes_fail {
                self.mask_from(first);
            }
        }
        flow
    }

    fn redirected(&mut self, node: Node, source: &str, input: &Flow, outer: &[Node]) -> Flow {
        let body = node.child_by_field_name("body");
        let own = children(node).into_iter().filter(|part| part.kind().ends_with("_redirect"));
        let redirects: Vec<_> = own.chain(outer.iter().copied()).collect();
        let first = self.script.commands.len();
        let mut flow = match body {
            Some(body) => self.statement(body, source, input, &redirects),
            None => {
                let touches = self.redirections(&redirects, source).touches;
                self.touch(touches);
                Flow::default()
            }
        };
        // The rest of a here-document's first line is inside its node.
        for &document in redirects
            .iter()
            .filter(|part| part.kind() == "heredoc_redirect" && !outer.contains(part))
        {
            if let Some(rest) =
                children(document).into_iter().find(|part| part.kind() == "pipeline")
            {
                self.mask_from(first);
                flow = self.statement(rest, source, &flow, &[]);
            }
            if let Some(next) = document.child_by_field_name("right") {
                flow = self.statement(next, source, input, &[]);
            }
        }
        flow
    }

    fn for_each(&mut self, node: Node, source: &str, input: &Flow) {
        let name = node.child_by_field_name("variable").map_or("", |name| text_of(name, source));
        let mut values: Vec<_> = fields(node, "value")
            .into_iter()
            .flat_map(|value| self.expand(value, source))
            .collect();
        values.extend(values.is_empty().then(|| Word::unknown(name)));
        for (value, body) in
            values.into_iter().zip(node.child_by_field_name("body").into_iter().cycle())
        {
            if !self.spend(body.byte_range().len()) {
                break;
            }
            self.set(name, vec![value]);
            self.statement(body, source, input, &[]);
        }
    }

    fn command(&mut self, node: Node, source: &str, input: &Flow, outer: &[Node]) -> Flow {
        let (mut words, mut redirects, mut assignments) =
            (Vec::<Word>::new(), Vec::new(), Vec::new());
        let (mut end, mut arguments) = (node.start_byte(), Vec::new());
        for part in children(node) {
            let gap = source.get(end..part.start_byte()).unwrap_or_default();
            end = part.end_byte();
            // The grammar reads a line that starts with `\` as more of the line before.
            if gap.replace("\\\n", "").contains('\n') || text_of(part, source).starts_with('\n') {
                self.script(&source[part.start_byte()..node.end_byte()], input);
                break;
            }
            match part.kind() {
                "variable_assignment" => assignments.push(part),
                "subshell" => drop(self.statement(part, source, input, &[])),
                "number" if source[end..].starts_with(['<', '>']) => {}
                kind if kind.ends_with("_redirect") => redirects.push(part),
                _ => {
                    let mut expanded = self.expand(part, source).into_iter();
                    if let Some(broken) = words.last_mut().filter(|_| gap == "\\\n") {
                        broken.text.extend(expanded.next().map(|rest| rest.text));
                    }
                    words.extend(expanded);
                    arguments.push(part);
                }
            }
        }
        redirects.extend(outer);
        let Redirections { input: given, touches, output, args, has_socket } =
            self.redirections(&redirects, source);
        words.extend(args);
        let (first, variables) = (self.script.commands.len(), Rc::clone(&self.state.variables));
        assignments.iter().for_each(|&assignment| self.assign(assignment, source));
        let flow = self.run(&words, given.as_ref().unwrap_or(input));
        if !assignments.is_empty() {
            self.state.variables = variables;
        }
        let ran = self.script.commands.get(first);
        if ran.is_some_and(Command::only_mentions) {
            let is_text = |part: &Node| {
                part.kind() != "word" || ran.is_some_and(|ran| !ran.program.starts_with('g'))
            };
            let texts: Vec<_> = arguments.into_iter().skip(1).filter(is_text).collect();
            texts.into_iter().for_each(|part| self.note_prose(part));
        }
        let is_exec = words.len() == 1 && words[0].text == "exec";
        if has_socket && (flow.taint.session || is_exec) {
            self.hazard(Hazard::ReverseShell, text_of(node, source));
        } else if has_socket && flow.taint.secret {
            self.hazard(Hazard::SendsSecret, text_of(node, source));
        }
        self.touch(touches);
        self.divert(flow, output)
    }

    /// Records what the shell itself does to files, as a command with no program.
    pub(super) fn touch(&mut self, touches: Vec<Touch>) {
        let touches = self.afford(touches);
        if !touches.is_empty() && self.spend(COMMAND_COST / 4) {
            let (dir, machine) = (self.state.dir.clone(), self.state.machine);
            let command = Command { dir, machine, touches, is_wrapper: true, ..Command::default() };
            self.script.commands.push(command);
        }
    }

    fn divert(&mut self, flow: Flow, output: Option<Word>) -> Flow {
        match output {
            Some(file) => {
                self.remember(&file, flow);
                Flow::default()
            }
            None => flow,
        }
    }

    fn redirections(&mut self, nodes: &[Node], source: &str) -> Redirections {
        let (mut all, mut pending) =
            (Redirections::default(), nodes.iter().rev().copied().collect::<Vec<_>>());
        while let Some(node) = pending.pop() {
            match node.kind() {
                "heredoc_redirect" => {
                    all.input = Some(Flow::of(&self.document(node, source)));
                    children(node)
                        .into_iter()
                        .filter(|part| part.kind() == "heredoc_body")
                        .for_each(|body| self.note_prose(body));
                    all.args.extend(
                        fields(node, "argument")
                            .into_iter()
                            .flat_map(|arg| self.expand(arg, source)),
                    );
                    pending.extend(fields(node, "redirect"));
                }
                "herestring_redirect" => {
                    let text = children(node).pop().inspect(|&text| self.note_prose(text));
                    all.input =
                        text.map(|text| Flow::of(&super::joined(&self.expand(text, source))));
                }
                _ => self.file_redirection(node, source, &mut all),
            }
        }
        all
    }

    fn file_redirection(&mut self, node: Node, source: &str, all: &mut Redirections) {
        let operator =
            children(node).into_iter().find(|part| !part.is_named()).map_or("", |part| part.kind());
        // The grammar may take the `0` of a following `0>&1` for a word.
        let is_word = |word: &Node| {
            word.kind() != "number" || !source[word.end_byte()..].starts_with(['<', '>'])
        };
        let words: Vec<_> = fields(node, "destination")
            .into_iter()
            .filter(is_word)
            .flat_map(|word| self.expand(word, source))
            .collect();
        let mut words = words.into_iter();
        let Some(path) = words.next() else { return };
        all.args.extend(words);
        all.has_socket |= path.text.starts_with("/dev/tcp/") || path.text.starts_with("/dev/udp/");
        let access = match operator {
            _ if operator.ends_with('&') && path.text.parse::<u8>().is_ok() => return,
            "<" => Access::Read,
            ">>" | "&>>" => Access::Write,
            _ => Access::Replace,
        };
        if access == Access::Read {
            all.input = Some(self.patch_file(&path));
        } else if node
            .child_by_field_name("descriptor")
            .is_none_or(|number| text_of(number, source) == "1")
        {
            all.output = Some(path.clone());
        }
        all.touches.push(Touch { access, path, is_tree: false });
    }
}
