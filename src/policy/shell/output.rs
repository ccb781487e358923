//! What a program prints, as far as that can be known beforehand.

use std::path::Path;

use base64::Engine as _;

use super::options::Options;
use super::syntax::BUDGET;
use super::words::decode_escapes;
use super::{Flow, Taint, Walker, Word, files, is_among, joined};

/// They print some of their input's lines.
const LINE_FILTERS: &str = "grep egrep rg sort uniq head tail tac shuf tr";
const DOWNLOADERS: &str = "curl wget fetch http https xh aria2c iwr irm Invoke-WebRequest \
    Invoke-RestMethod nc ncat netcat telnet";
/// Given a secret, they show it. Other programs only use it.
const SHOWERS: &str = "sort uniq head tail tac less more base64 gzip xxd od tr jq";

fn printf(args: &[Word]) -> Word {
    let Some((format, values)) = args.split_first() else { return Word::default() };
    let (format, mut values, mut text) =
        (decode_escapes(&format.text), values.iter().peekable(), String::new());
    // The format is used again while values are left.
    for _ in 0..64 {
        let mut pieces = format.split("%s");
        text.extend(pieces.next());
        pieces
            .for_each(|piece| text.extend([values.next().map_or("", |value| &value.text), piece]));
        if values.peek().is_none() || !format.contains("%s") || text.len() > BUDGET {
            break;
        }
    }
    joined(args).with_text(text)
}

fn listing(names: Vec<Word>) -> Flow {
    Flow { names: names.into(), ..Flow::default() }
}

fn pattern(text: String) -> Word {
    Word { is_glob: true, ..Word::new(text) }
}

impl Walker<'_> {
    pub(super) fn output(&mut self, program: &str, args: &[Word], input: &Flow) -> Flow {
        let operands = || Options::parse(args, "").operands;
        let path = |path: Option<&Path>| {
            path.map(|path| Flow::of(&Word::new(path.to_string_lossy()))).unwrap_or_default()
        };
        let has = |word: &str| args.iter().any(|arg| arg.text == word);
        let passed_on =
            Taint { secret: input.taint.secret && is_among(program, SHOWERS), ..input.taint };
        match program {
            "echo" => {
                let text = joined(
                    &args[args
                        .iter()
                        .take_while(|arg| is_among(&arg.text, "-n -e -ne -en"))
                        .count()..],
                );
                Flow::of(&if has("-e") { text.with_text(decode_escapes(&text.text)) } else { text })
            }
            "printf" => Flow::of(&printf(args)),
            "cat" => operands()
                .first()
                .filter(|file| file.text != "-")
                .map_or_else(|| input.clone(), |file| self.content(file)),
            "tee" => {
                operands().iter().for_each(|file| self.remember(file, input.clone()));
                input.clone()
            }
            "pwd" => path(self.state.dir.as_deref()),
            "git" if has("--show-toplevel") => path(self.scene.root),
            "git" if has("ls-files") && !has("-i") && !has("--ignored") => {
                let given =
                    operands().into_iter().skip(1).map(|glob| pattern(format!("**/{}", glob.text)));
                listing(
                    Some(given.collect::<Vec<_>>())
                        .filter(|given| !given.is_empty())
                        .unwrap_or(vec![pattern("**/*".into())]),
                )
            }
            "mktemp" => path(Some(Path::new("/tmp/tmp.made-by-mktemp"))),
            "which" | "realpath" | "readlink" => Flow::of(&joined(&operands())),
            "dirname" => path(
                operands()
                    .first()
                    .filter(|word| word.is_known())
                    .and_then(|word| Path::new(&word.text).parent()),
            ),
            "printenv" | "set" | "export" if args.is_empty() => {
                Flow::tainted(Taint { secret: true, ..Taint::default() })
            }
            "gh" if has("auth") && has("token") => {
                Flow::tainted(Taint { secret: true, ..Taint::default() })
            }
            "printenv" => Flow::of(&joined(&self.variable(&args[0].text))),
            "find" => listing(files::found(args)),
            "fd" | "fdfind" => listing(files::found_by_fd(args)),
            "git" if has("diff") && has("--name-only") => listing(vec![pattern("**/*".into())]),
            "ls" => {
                let named = Some(operands())
                    .filter(|named| !named.is_empty())
                    .unwrap_or(vec![Word::new(".")]);
                listing(
                    named
                        .into_iter()
                        .map(|word| {
                            if word.is_glob || has("-d") {
                                word
                            } else {
                                pattern(format!("{}/*", word.text))
                            }
                        })
                        .collect(),
                )
            }
            "base64" | "base32" | "xxd" | "rev" | "openssl"
                if program == "rev" || Options::parse(args, "").has("-d -D -r --decode") =>
            {
                let encoded = input
                    .text
                    .as_deref()
                    .filter(|_| program == "base64")
                    .map(|text| text.replace(char::is_whitespace, ""));
                let decoded = encoded.and_then(|text| {
                    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(text).ok()?).ok()
                });
                Flow {
                    text: decoded.map(Into::into),
                    names: Default::default(),
                    taint: Taint { decoded: true, ..passed_on },
                }
            }
            _ if is_among(program, DOWNLOADERS) || program == "openssl" && has("s_client") => {
                self.download(program, args)
            }
            "grep" | "egrep" | "rg" if input.taint.secret => {
                let asks_for_secrets = ["key", "token", "secret", "pass"]
                    .iter()
                    .any(|word| joined(args).text.to_lowercase().contains(word));
                Flow::tainted(Taint {
                    secret: asks_for_secrets && !Options::parse(args, "").has("-c -q -v"),
                    ..passed_on
                })
            }
            _ if is_among(program, LINE_FILTERS) => {
                Flow { text: None, names: input.names.clone(), taint: passed_on }
            }
            _ => Flow::tainted(passed_on),
        }
    }

    fn download(&mut self, program: &str, args: &[Word]) -> Flow {
        let downloaded = Flow::tainted(Taint { downloaded: true, ..Taint::default() });
        for file in files::downloads(program, args) {
            self.remember(&file, downloaded.clone());
        }
        downloaded
    }
}
