//! One simple command: the shell's own, an interpreter, or any other program.

use std::path::PathBuf;

use super::options::Options;
use super::syntax::COMMAND_COST;
use super::{Command, Flow, Hazard, Taint, Walker, Word, files, is_among, joined, sql, weight};
use crate::config;
use crate::policy::paths::MAX_PATH_BYTES;

const SHELLS: &str = "sh bash zsh dash ksh ash fish csh tcsh pwsh powershell";
/// Each with the flags that carry a program's text.
const INTERPRETERS: [(&str, &str); 5] = [
    ("python pypy", "-c"),
    ("node nodejs bun deno tsx ts-node", "-e -p --eval --print"),
    ("perl", "-e -E"),
    ("ruby lua osascript Rscript", "-e"),
    ("php", "-r"),
];
const SENDERS: &str = "curl wget http https xh nc ncat netcat socat telnet openssl mail sendmail";
/// They choose the policy that a command is held to.
const POLICY_VARIABLES: [&str; 6] = [
    "EVOKORE_SANDBOX_MODE",
    "EVOKORE_HTTP_ALLOW_PRIVATE",
    "EVOKORE_ROLE",
    "EVOKORE_STEERING_MODE",
    "EVOKORE_SECURITY_DEFAULT_DENY",
    "EVOKORE_MCP_CONFIG_PATH",
];

/// `/usr/bin/python3.12` is `python`, and `prisma@latest` is `prisma`.
fn program_name(word: &str) -> String {
    let name = word.rsplit('/').next().unwrap_or(word).trim();
    let name = name.split_once('@').map_or(name, |(name, _)| name).trim_end_matches(".exe");
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let name = if is_among(family, "python pypy perl ruby php lua pip") { family } else { name };
    // Where the file system ignores case, so does the search for a program.
    if crate::platform::FOLDS_CASE { name.to_lowercase() } else { name.into() }
}

impl Walker<'_> {
    pub(super) fn run(&mut self, words: &[Word], input: &Flow) -> Flow {
        let Some((name, args)) = words.split_first() else { return Flow::default() };
        // One argument may be the folder of all the others.
        let longest = args.iter().map(|arg| arg.text.len().min(MAX_PATH_BYTES)).max().unwrap_or(0);
        if !self.spend(COMMAND_COST + weight(words) + args.len() * longest + input.weight()) {
            return Flow::default();
        }
        let program = program_name(&name.text);
        let (at, whole) = (self.script.commands.len(), joined(words));
        self.script.commands.push(Command {
            touches: self.afford(files::touches(&program, args, self.state.dir.as_deref())),
            program: program.clone(),
            args: args.to_vec(),
            dir: self.state.dir.clone(),
            machine: self.state.machine,
            ..Command::default()
        });
        self.deeper(|walker| {
            if !name.is_known() && !name.text.contains('/') || name.is_glob && program != "[" {
                walker.check_origin(name.taint, &whole.text);
                walker.hazard(Hazard::Unclear, &whole.text);
            } else if name.text.contains('/') {
                walker.run_written(name, args);
            }
            let wrapped = walker
                .function(&program, args, input)
                .or_else(|| walker.interpret(&program, args, input));
            match wrapped.or_else(|| walker.unwrap(&program, args, input, at)) {
                Some(output) => {
                    walker.script.commands[at].is_wrapper = is_among(&program, SHELLS)
                        && walker.script.commands.len() > at + 1
                        || walker.script.commands[at].is_wrapper;
                    output
                }
                None => {
                    walker.builtin(&program, args, input);
                    walker.check_program(at, input, &whole.text);
                    walker.output(&program, args, input)
                }
            }
        })
    }

    fn check_program(&mut self, at: usize, input: &Flow, text: &str) {
        let command = self.script.commands[at].clone();
        if is_among(&command.program, SENDERS) {
            let is_dump = |word: &Word| word.taint.secret && word.text.ends_with(super::UNKNOWN);
            let is_raw = !is_among(&command.program, "curl wget http https xh mail sendmail");
            let is_offline = command.program == "openssl" && !text.contains("s_client");
            if input.taint.session && is_raw && !is_offline {
                self.hazard(Hazard::ReverseShell, text);
            } else if !is_offline && (input.taint.secret || command.args.iter().any(is_dump)) {
                self.hazard(Hazard::SendsSecret, text);
            }
        }
        let sets_policy =
            POLICY_VARIABLES.iter().any(|name| self.state.variables.contains_key(*name));
        if command.program == "evokore" && sets_policy {
            self.hazard(Hazard::ChangesOwnPolicy, text);
        }
        let applies = command.program == "git"
            && command.args.first().is_some_and(|verb| is_among(&verb.text, "apply am"));
        if (applies || is_among(&command.program, "patch apply_patch applypatch"))
            && !text.contains(" --check")
            && !text.contains(" --dry-run")
        {
            let given = command.args.iter().map(|arg| {
                if arg.text.contains('\n') { Flow::of(arg) } else { self.patch_file(arg) }
            });
            let texts: Vec<_> =
                given.chain([input.clone()]).filter_map(|patch| patch.text).collect();
            let touches = self.afford(files::patched(&texts.join("\n")));
            self.script.commands[at].touches.extend(touches);
        }
        let statements = sql::statements(&command, input.text.as_deref());
        self.add_derived(statements);
    }

    /// The only files that are read from the disk are patches, to learn what they would change.
    pub(super) fn patch_file(&self, file: &Word) -> Flow {
        let path = self.path_of(file).filter(|path| {
            path.extension().is_some_and(|ending| ending == "patch" || ending == "diff")
                && path.is_file()
        });
        let written = self.content(file);
        Flow {
            text: written.text.clone().or_else(|| {
                config::read_file(&path?)
                    .ok()?
                    .filter(|text| self.spend(text.len()))
                    .map(Into::into)
            }),
            ..written
        }
    }

    /// Adds commands that the last one stands for.
    pub(super) fn add_derived(&mut self, derived: Vec<(&str, Vec<Word>)>) {
        let (dir, machine) = (self.state.dir.clone(), self.state.machine);
        for (program, args) in derived {
            if !self.spend(COMMAND_COST + weight(&args)) {
                break;
            }
            self.script.commands.push(Command {
                touches: self.afford(files::touches(program, &args, dir.as_deref())),
                program: program.into(),
                args,
                dir: dir.clone(),
                machine,
                ..Command::default()
            });
        }
    }

    fn function(&mut self, name: &str, args: &[Word], input: &Flow) -> Option<Flow> {
        let body = self.functions.get(name)?.clone();
        if self.calling.iter().any(|caller| caller == name) {
            if body.replace("&&", "").replace(">&", "").contains('&') {
                self.hazard(Hazard::ForkBomb, &body);
            }
            return None;
        }
        self.calling.push(name.into());
        self.set_positional(args);
        let output = self.script(&body, input);
        self.calling.pop();
        Some(output)
    }

    fn set_positional(&mut self, args: &[Word]) {
        (1..10)
            .zip(args)
            .for_each(|(number, arg)| self.set(&number.to_string(), vec![arg.clone()]));
        ["@", "*"].iter().for_each(|all| self.set(all, args.to_vec()));
    }

    fn check_origin(&mut self, taint: Taint, text: &str) {
        if taint.downloaded {
            self.hazard(Hazard::RunsDownload, text);
        } else if taint.decoded {
            self.hazard(Hazard::RunsHiddenCode, text);
        }
    }

    /// Follows shell code, as far as its text is known.
    pub(super) fn run_code(&mut self, code: &Flow, input: &Flow) -> Flow {
        let text = code.text.as_deref().unwrap_or_default();
        // A downloaded value inside known code is judged where it stands.
        if text.trim().is_empty() || text.trim_start().starts_with(super::UNKNOWN) {
            let shown = self.script.commands.last().map(Command::text).unwrap_or_default();
            self.check_origin(code.taint, &shown);
        }
        self.script(text, input)
    }

    /// Runs a file by its path, which tells something only if the script made it.
    fn run_written(&mut self, file: &Word, args: &[Word]) {
        let content = self.content(file);
        let first_line =
            content.text.as_deref().and_then(|text| text.lines().next()).unwrap_or_default();
        if first_line.starts_with("#!") && !first_line.contains("sh") {
            return self.inline(content.text.as_deref().unwrap_or_default());
        }
        if content.text.is_some() || content.taint != Taint::default() {
            self.in_subshell(|walker| {
                walker.set_positional(args);
                walker.run_code(&content, &Flow::default())
            });
        }
    }

    /// What an interpreter reads: the file that it is given, or else its input.
    fn source(&self, file: Option<&Word>, input: &Flow) -> Flow {
        match file.filter(|file| !is_among(&file.text, "- /dev/stdin")) {
            Some(file) => self.content(file),
            None => input.clone(),
        }
    }

    fn interpret(&mut self, program: &str, args: &[Word], input: &Flow) -> Option<Flow> {
        if is_among(program, SHELLS) {
            return Some(self.in_subshell(|walker| walker.shell(args, input)));
        }
        match program {
            "eval" => return Some(self.run_code(&Flow::of(&joined(args)), input)),
            "source" | "." => {
                return Some(self.run_code(&self.source(args.first(), input), &Flow::default()));
            }
            "iex" | "Invoke-Expression" => return Some(self.run_code(input, &Flow::default())),
            "trap" => {
                return Some(self.in_subshell(|walker| {
                    walker.run_code(&Flow::of(args.first().unwrap_or(&Word::default())), input)
                }));
            }
            _ => {}
        }
        let (_, flags) = INTERPRETERS.iter().find(|(names, _)| is_among(program, names))?;
        let options = Options::leading(args, &format!("{flags} -m -W -X -M -I --require --import"));
        if options.has("-m -v -V --version") && program != "perl" {
            return None;
        }
        let given: Vec<_> = options.values(flags).cloned().collect();
        let operands = options.after(usize::from(is_among(options.first(), "run eval")));
        let code = match options.first() {
            _ if !given.is_empty() => Flow::of(&joined(&given)),
            "eval" => Flow::of(&joined(operands)),
            _ if program == "deno" && operands.iter().any(|word| word.text.starts_with("http")) => {
                Flow::tainted(Taint { downloaded: true, ..Taint::default() })
            }
            _ if args.first().is_some_and(|first| first.text == "--") => input.clone(),
            _ => self.source(operands.first(), input),
        };
        let (text, shown) =
            (code.text.as_deref().unwrap_or_default(), format!("{program} {}", joined(args).text));
        if text.is_empty() || text.starts_with(super::UNKNOWN) {
            self.check_origin(code.taint, &shown);
        } else if input.taint.downloaded
            && ["exec(", "eval("].iter().any(|call| text.starts_with(call))
        {
            self.hazard(Hazard::RunsDownload, &shown);
        }
        self.inline(text);
        None
    }

    fn shell(&mut self, args: &[Word], input: &Flow) -> Flow {
        let options = Options::leading(args, "-o -O +o --rcfile --init-file -Command");
        if options.has("-n --version") {
            return Flow::default();
        }
        self.apply_set(args);
        if let Some(code) = options
            .value("-Command")
            .or_else(|| options.operands.first().filter(|_| options.has("-c")).cloned())
        {
            self.set("0", options.after(1).iter().take(1).cloned().collect());
            self.set_positional(options.after(2));
            return self.run_code(&Flow::of(&code), input);
        }
        let file = options.operands.first().filter(|_| !options.has("-s"));
        self.set_positional(options.after(usize::from(file.is_some())));
        let mut output = self.run_code(&self.source(file, input), &Flow::default());
        output.taint.session = file.is_none() && input.text.is_none();
        output
    }

    fn apply_set(&mut self, args: &[Word]) {
        let options = Options::leading(args, "-o");
        self.state.stops_on_error |= options.has("-e");
        self.state.pipes_fail |= options.values("-o").any(|option| option.text == "pipefail");
    }

    pub(super) fn enter(&mut self, folder: &Word) {
        let next = self
            .path_of(folder)
            .filter(|path| folder.is_known() && path.as_os_str().len() <= MAX_PATH_BYTES);
        self.state.previous_dir = std::mem::replace(&mut self.state.dir, next);
    }

    fn builtin(&mut self, program: &str, args: &[Word], input: &Flow) {
        let operands = || Options::parse(args, "-m -d -p -n").operands;
        match program {
            "cd" | "pushd" => match operands().first() {
                Some(folder) if folder.text == "-" => self.enter(&joined(&self.variable("OLDPWD"))),
                Some(folder) => self.enter(folder),
                None => self.enter(&joined(&self.variable("HOME"))),
            },
            "popd" => self.enter(&joined(&self.variable("OLDPWD"))),
            "set" => self.apply_set(args),
            "read" => {
                for name in operands() {
                    let value = if input.names.is_empty() || !self.has_budget() {
                        vec![Word::unknown(&name.text)]
                    } else {
                        input.names.to_vec()
                    };
                    self.set(&name.text, value);
                }
            }
            "alias" => {
                let aliases = args.iter().filter_map(|arg| arg.text.split_once('='));
                self.functions.extend(
                    aliases.map(|(name, body)| (name.into(), format!("{body} \"$@\"").into())),
                );
            }
            "mkdir" => {
                let folders = Options::parse(args, "-m").operands;
                let made: Vec<PathBuf> =
                    folders.iter().filter_map(|folder| self.path_of(folder)).collect();
                self.script.made.extend(made.into_iter().filter(|folder| !folder.exists()));
            }
            _ => {}
        }
    }
}
