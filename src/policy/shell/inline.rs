//! Scripts in other languages, given on the command line. Only calls with plain text in them are
//! understood: enough for the one-liners that agents write.

use std::collections::HashMap;

use super::words::decode_escapes;
use super::{Flow, Hazard, Walker, Word, is_among, sql};

const RUNS: &str = "system popen Popen run call check_call check_output getoutput exec execSync \
    execFileSync spawn spawnSync shell_exec passthru";
const DELETES_TREE: &str = "rmtree rmSync rmdirSync rm_rf rm_r remove_tree removeSync rimraf rm";
const DELETES: &str = "unlink unlinkSync";
const READS: &str = "readFileSync readFile readTextFileSync file_get_contents read_text read_bytes";
const WRITES: &str =
    "writeFileSync writeFile appendFileSync file_put_contents write_text write_bytes";
const FETCHES: &str = "urlopen fetch requests file_get_contents";
const MAX_ARGUMENT_TOKENS: usize = 64;
/// What is kept of a variable, which one expression can repeat many times.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(PartialEq)]
pub(in crate::policy) enum Token<'a> {
    Name(&'a str),
    Text(String),
    Mark(char),
}

/// Also where each token starts. `comments` are the marks that start one.
pub(in crate::policy) fn tokens<'a>(
    code: &'a str,
    comments: &[&str],
) -> (Vec<Token<'a>>, Vec<usize>) {
    let (mut tokens, mut starts, mut rest) = (Vec::new(), Vec::new(), code.trim_start());
    while let Some(first) = rest.chars().next() {
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let quote =
            ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|quote| rest.starts_with(quote));
        let len = if let Some(quote) = quote {
            let inner = &rest[quote.len()..];
            let is_close = |&(at, _): &(usize, _)| {
                inner[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0
            };
            let end = inner.match_indices(quote).find(is_close).map_or(inner.len(), |(at, _)| at);
            tokens.push(Token::Text(decode_escapes(&inner[..end])));
            (end + 2 * quote.len()).min(rest.len())
        } else if let Some(&mark) = comments.iter().find(|mark| rest.starts_with(**mark)) {
            let end =
                if mark == "/*" { rest.find("*/").map(|end| end + 2) } else { rest.find('\n') };
            end.unwrap_or(rest.len())
        } else if is_name(first) {
            let len = rest.find(|c| !is_name(c)).unwrap_or(rest.len());
            tokens.push(Token::Name(&rest[..len]));
            len
        } else {
            tokens.push(Token::Mark(if first == '\n' { ';' } else { first }));
            first.len_utf8()
        };
        starts.resize(tokens.len(), code.len() - rest.len());
        rest = rest[len..].trim_start_matches([' ', '\t', '\r']);
    }
    (tokens, starts)
}

/// The values in the expression that `tokens` start with: up to the end of the first argument, or
/// with `all`, of the call.
pub(in crate::policy) fn values(
    tokens: &[Token],
    all: bool,
    known: &HashMap<&str, String>,
) -> Vec<String> {
    let (mut values, mut depth) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate().take(MAX_ARGUMENT_TOKENS) {
        match token {
            Token::Mark('(' | '[' | '{') => depth += 1,
            Token::Mark(')' | ']' | '}') if depth > 0 => depth -= 1,
            Token::Mark(',') if depth > 0 || all => {}
            Token::Mark(')' | ']' | '}' | ',' | ';') => break,
            Token::Name(_) if tokens.get(at + 1) == Some(&Token::Mark('=')) => break,
            Token::Name("home" | "homedir" | "HOME") => values = vec!["~".into()],
            Token::Text(text) if text == "HOME" => values = vec!["~".into()],
            Token::Name("mkdtemp" | "mkdtempSync" | "gettempdir" | "tmpdir") => {
                values = vec!["/tmp/made".into()]
            }
            Token::Name(name) => values.extend(known.get(name).cloned()),
            Token::Text(text) => values.push(text.clone()),
            Token::Mark(_) => {}
        }
    }
    values
}

impl Walker<'_> {
    pub(super) fn inline(&mut self, code: &str) {
        let (tokens, mut known, mut last_path) =
            (tokens(code, &["#", "// "]).0, HashMap::new(), Vec::new());
        let names = |names: &str| {
            tokens.iter().any(|token| matches!(token, Token::Name(name) if is_among(name, names)))
        };
        let starts_shell =
            ["/bin/sh", "/bin/bash", "sh -i", "\"sh\"", "'sh'", "\"bash\"", "'bash'"]
                .iter()
                .any(|shell| code.contains(shell));
        if names("socket Socket TCPSocket fsockopen net") && (starts_shell || names("dup2")) {
            self.hazard(Hazard::ReverseShell, code);
        }
        let is_whole = |(at, name): (usize, &str)| !code[at + name.len()..].starts_with(['.', '[']);
        if ["os.environ", "process.env"].iter().any(|name| code.match_indices(name).any(is_whole))
            && names("post put fetch urlopen sendall")
        {
            self.hazard(Hazard::SendsSecret, code);
        }
        if ["log(process.env)", "print(os.environ)", "print(dict(os.environ))"]
            .iter()
            .any(|dump| code.contains(dump))
        {
            self.hazard(Hazard::ShowsSecret, code);
        }
        let is_in_memory = code.contains(":memory:");
        for (at, token) in tokens.iter().enumerate() {
            let Token::Name(name) = token else { continue };
            let (next, owner) = (tokens.get(at + 1), at.checked_sub(2).map(|owner| &tokens[owner]));
            if matches!(next, Some(Token::Mark('=') | Token::Name("in" | "of"))) {
                let mut value = values(&tokens[at + 2..], false, &known).join("/");
                if !self.spend(value.len()) {
                    return;
                }
                value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
                known.extend((!value.is_empty()).then_some((*name, value)));
            }
            let args = match next {
                Some(Token::Mark('(')) => &tokens[at + 2..],
                Some(Token::Text(_)) => &tokens[at + 1..],
                _ => continue,
            };
            let [first, all] = [false, true].map(|all| values(args, all, &known));
            // `Path(p).read_text()` and `p.unlink()` name the file before the call.
            let receiver = match owner {
                Some(Token::Name(owner)) => known.get(owner).cloned().into_iter().collect(),
                _ => last_path.clone(),
            };
            if !self.spend(all.iter().chain(&receiver).map(String::len).sum()) {
                return;
            }
            let on_receiver = name.contains("_text")
                || name.contains("_bytes")
                || first.is_empty() && *name == "unlink";
            let path = self.inline_path(if on_receiver { &receiver } else { &first });
            let is_of = |modules: &str| matches!(owner, Some(Token::Name(owner)) if is_among(owner, modules));
            let derived = match *name {
                "Path" | "home" => {
                    last_path = if *name == "home" { vec!["~".into()] } else { all };
                    continue;
                }
                "exec" | "eval"
                    if args.iter().take(8).any(
                        |token| matches!(token, Token::Name(name) if is_among(name, FETCHES)),
                    ) =>
                {
                    self.hazard(Hazard::RunsDownload, code);
                    continue;
                }
                "execute" | "executescript" | "query" if !is_in_memory => {
                    sql::split(&first.join(" "))
                }
                _ if is_among(name, RUNS) => {
                    let words: Vec<_> = all.iter().map(Word::new).collect();
                    self.in_subshell(|walker| {
                        match all.first().is_some_and(|line| line.contains(' ')) {
                            true => walker.script(&all.join(" "), &Flow::default()),
                            false => walker.run(&words, &Flow::default()),
                        }
                    });
                    continue;
                }
                _ if is_among(name, DELETES_TREE) => vec![("rm", vec![Word::new("-r"), path])],
                _ if !path.is_known() => continue,
                _ if is_among(name, DELETES)
                    || is_of("os File Deno") && is_among(name, "remove delete") =>
                {
                    vec![("rm", vec![path])]
                }
                "open"
                    if all
                        .get(first.len())
                        .is_some_and(|mode| mode.starts_with(['w', 'a', 'x'])) =>
                {
                    vec![("touch", vec![path])]
                }
                _ if is_among(name, WRITES) || is_of("File") && *name == "write" => {
                    vec![("touch", vec![path])]
                }
                _ if is_among(name, READS)
                    || *name == "open"
                    || is_of("File") && *name == "read" =>
                {
                    vec![("cat", vec![path])]
                }
                _ => continue,
            };
            self.add_derived(derived);
        }
    }

    fn inline_path(&self, parts: &[String]) -> Word {
        let path = parts.join("/").replacen("$ENV{HOME}", "~", 1);
        match path.strip_prefix('~') {
            Some(rest) => Word::new(super::joined(&self.variable("HOME")).text + rest),
            None if path.is_empty() => Word::unknown(""),
            None => Word { is_glob: path.contains('*'), ..Word::new(path) },
        }
    }
}
