//! The files that common programs read, write and delete.

use std::path::Path;

use super::options::Options;
use super::{Access, Touch, Word, is_among};
use crate::policy::paths::MAX_PATH_BYTES;

/// The flags of grep and its kin that take a value, and those with which they print no line.
pub(in crate::policy) const SEARCH_VALUED: &str =
    "-e -f -g -t -T -m -A -B -C --regexp --glob --iglob --type --include --exclude --exclude-dir";
pub(in crate::policy) const SEARCH_QUIETLY: &str =
    "-q -c -l -L --quiet --count --files --files-with-matches";

/// They show the content of every operand.
const VIEWERS: &str = "cat tac bat less more most head tail nl od xxd hexdump strings base64 base32 \
    sort uniq cut paste rev fold column diff sdiff comm zcat view vi vim nano pbcopy xclip Get-Content gc";
const CURL_FLAGS: &str = "-o -d -F -T -H -X -u -A -b -c -e -E -K -m -w -x --output --data --data-binary \
    --data-urlencode --data-ascii --json --form --upload-file --header --request";

struct Touches<'a> {
    dir: Option<&'a Path>,
    found: Vec<Touch>,
}

impl Touches<'_> {
    fn add<'w>(
        &mut self,
        access: Access,
        paths: impl IntoIterator<Item = &'w Word>,
        is_tree: bool,
    ) {
        let paths = paths.into_iter().filter(|path| !path.text.is_empty() && path.text != "-");
        self.found.extend(paths.map(|path| Touch { access, path: path.clone(), is_tree }));
    }
}

pub(super) fn touches(program: &str, args: &[Word], dir: Option<&Path>) -> Vec<Touch> {
    let (mut all, parse) =
        (Touches { dir, found: Vec::new() }, |valued| Options::parse(args, valued));
    match program {
        "rm" | "unlink" | "shred" | "srm" | "rimraf" | "trash" | "del-cli" | "Remove-Item" => {
            let options = parse(if program == "shred" { "-n -s" } else { "" });
            let is_tree = options.has("-r -R --recursive") || !is_among(program, "rm unlink shred");
            all.add(Access::Delete, &options.operands, is_tree);
        }
        "find"
            if args.iter().any(|arg| arg.text == "-delete")
                && !args.iter().any(|arg| is_among(&arg.text, "-empty -xtype")) =>
        {
            all.add(Access::Delete, &found(args), true);
        }
        "cp" | "mv" | "install" | "ln" | "scp" | "rsync" => copies(program, args, &mut all),
        "tee" | "sponge" => all.add(
            if parse("").has("-a --append") { Access::Write } else { Access::Replace },
            &parse("").operands,
            false,
        ),
        "truncate" => all.add(Access::Replace, &parse("-s -r --size --reference").operands, false),
        "touch" => all.add(Access::Write, &parse("-d -r -t").operands, false),
        "patch" => all.add(Access::Write, parse("-p -i -d -o -F").operands.first(), false),
        "chmod" | "chown" | "chgrp" | "chattr" | "setfacl" => {
            // A mode such as `-x` looks like a flag.
            let options = parse("");
            all.add(
                Access::Mode,
                options.after(usize::from(options.operands.len() > 1)),
                options.has("-R --recursive"),
            );
        }
        "dd" => {
            for (key, access) in [("if=", Access::Read), ("of=", Access::Replace)] {
                let named =
                    args.iter().find_map(|arg| Some(arg.with_text(arg.text.strip_prefix(key)?)));
                all.add(access, &named, false);
            }
        }
        "sed" | "gsed" | "awk" | "gawk" | "jq" | "yq" | "perl" | "ruby" | "sd" => {
            edits(program, args, &mut all)
        }
        "grep" | "egrep" | "fgrep" | "rg" | "ag" => {
            let options = parse(SEARCH_VALUED);
            let files = options.after(usize::from(!options.has("-e -f --regexp")));
            if !options.has(SEARCH_QUIETLY) {
                all.add(
                    Access::Read,
                    files,
                    options.has("-r -R --recursive") || !program.contains("grep"),
                );
                let chosen = options
                    .values("-g --glob --iglob --include")
                    .filter(|glob| !glob.text.starts_with('!'));
                all.add(
                    Access::Read,
                    &chosen.map(|glob| Word::new(&glob.text)).collect::<Vec<_>>(),
                    false,
                );
            }
        }
        "tar" | "zip" | "7z" => {
            let options = parse("-f -C -x --file --directory --exclude");
            let mode = args.first().map_or("", |mode| &mode.text);
            if program != "tar"
                || mode.contains('c') && !mode.starts_with("--")
                || options.has("-c --create")
            {
                let paths = all_beneath(options.value("-C --directory"), &options.operands);
                all.add(Access::Read, &paths, true);
            }
        }
        "curl" | "wget" | "http" | "https" | "xh" => {
            let options = parse(CURL_FLAGS);
            let sent = options
                .values("-d -F --data --data-binary --data-urlencode --data-ascii --json --form");
            let attached = sent
                .chain(options.operands.iter().filter(|word| !word.text.contains("://")))
                .filter_map(|word| {
                    let (name, file) = word.text.split_once(['@', '<'])?;
                    (!name.contains(['"', ' ']))
                        .then(|| word.with_text(file.split(';').next().unwrap_or(file)))
                });
            all.add(Access::Read, &attached.collect::<Vec<_>>(), false);
            all.add(Access::Read, options.values("-T --upload-file"), false);
            all.add(
                Access::Read,
                parse("--post-file --body-file").values("--post-file --body-file"),
                false,
            );
            all.add(Access::Replace, &downloads(program, args), false);
        }
        "aws" | "gsutil" | "gcloud" | "rclone" | "kubectl" | "docker" => {
            let options = parse("--exclude --include");
            let from = options
                .operands
                .iter()
                .position(|verb| is_among(&verb.text, "cp sync mv copy rsync"));
            all.add(Access::Read, from.and_then(|verb| options.operands.get(verb + 1)), true);
        }
        "gh" if args.first().is_some_and(|verb| verb.text == "gist") => {
            all.add(Access::Read, parse("-d -f").after(2), false)
        }
        "gh" | "mail" | "mutt" => all.add(
            Access::Read,
            parse("-a -A -F --body-file").values("-a -A -F --body-file"),
            false,
        ),
        "git" => git(args, &mut all),
        "prettier" | "eslint" | "gofmt" | "clang-format" | "rustfmt" | "black" => {
            let options = parse("-c --config --edition --ignore-path");
            let rewrites = options.has("-w -i --write --fix")
                || is_among(program, "rustfmt black") && !options.has("--check --diff");
            all.add(Access::Write, options.operands.iter().filter(|_| rewrites), false);
        }
        _ if is_among(program, VIEWERS) => {
            let options = parse(if program == "sort" { "-o -k -t" } else { "" });
            all.add(Access::Read, &options.operands, false);
            all.add(Access::Replace, options.values("-o"), false);
        }
        _ => {}
    }
    all.found
}

fn beneath(folder: &Word, name: &str) -> Word {
    let path = if name.starts_with('/') && name.len() <= MAX_PATH_BYTES {
        name.into()
    } else if folder.text.len().max(name.len()) > MAX_PATH_BYTES {
        return Word::unknown("");
    } else {
        format!("{}/{name}", folder.text.trim_end_matches('/'))
    };
    Word { is_glob: folder.is_glob || name.contains(['*', '?']), ..folder.with_text(path) }
}

fn all_beneath(folder: Option<Word>, paths: &[Word]) -> Vec<Word> {
    let each = |folder| paths.iter().map(|path| beneath(folder, &path.text)).collect();
    folder.as_ref().map_or_else(|| paths.to_vec(), each)
}

fn copies(program: &str, args: &[Word], all: &mut Touches) {
    let valued = match program {
        "scp" => "-i -P -o -F -J -c -l",
        "rsync" => "-e --exclude --include --rsh --exclude-from --filter",
        "install" => "-t -m -o -g --target-directory",
        _ => "-t -S --target-directory",
    };
    let mut options = Options::parse(args, valued);
    let into = options.value("-t --target-directory");
    let Some(to) = into.clone().or_else(|| options.operands.pop()) else { return };
    if program == "rsync" && options.has("-n --dry-run") || options.operands.is_empty() {
        return;
    }
    let is_tree = program == "mv" || options.has("-r -R -a --recursive --archive");
    let is_remote = to.text.split('/').next().is_some_and(|host| host.contains(':'));
    let name = |path: &Word| {
        path.text.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default().to_owned()
    };
    let new_name = name(&to);
    // A copy under a name as telling as the old one hides nothing.
    let is_renamed = |from: &&Word| {
        is_remote || !new_name.starts_with(&name(from)) || is_tree && program != "mv"
    };
    all.add(Access::Read, options.operands.iter().filter(is_renamed), is_tree && program != "mv");
    if program == "mv" || options.has("--remove-source-files") {
        all.add(
            if to.text == "/dev/null" { Access::Delete } else { Access::Move },
            &options.operands,
            true,
        );
    }
    if program == "rsync" && args.iter().any(|arg| arg.text.starts_with("--del")) {
        let place = if is_remote {
            beneath(
                &Word::unknown("host"),
                to.text.split_once(':').unwrap_or_default().1.trim_start_matches('/'),
            )
        } else {
            to.clone()
        };
        all.add(Access::Delete, [&place], true);
    }
    let is_folder = into.is_some()
        || options.operands.len() > 1
        || to.text.ends_with('/')
        || all.dir.is_some_and(|dir| dir.join(&to.text).is_dir());
    let access = if options.has("-n --no-clobber") { Access::Write } else { Access::Replace };
    for from in options.operands.iter().filter(|_| !is_remote) {
        all.add(access, [&if is_folder { beneath(&to, &name(from)) } else { to.clone() }], false);
    }
}

fn edits(program: &str, args: &[Word], all: &mut Touches) {
    let is_in_place = |arg: &Word| {
        let letters =
            arg.text.strip_prefix('-').unwrap_or_default().split('.').next().unwrap_or_default();
        arg.text.starts_with("--in-place")
            || arg.text == "--inplace"
            || letters.len() < 6 && letters.contains('i') && !letters.starts_with(['-', 'M', 'I'])
    };
    let in_place = program == "sd" || program != "jq" && args.iter().any(is_in_place);
    // A backup's suffix would be read as more flags.
    let args: Vec<_> = args
        .iter()
        .filter(|arg| !arg.text.is_empty() && !arg.text.starts_with("-i.") && arg.text != "inplace")
        .cloned()
        .collect();
    let scripts = if is_among(program, "jq yq") { "-f" } else { "-e -f --expression --file" };
    let options = Options::parse(&args, &format!("{scripts} -F -v"));
    let is_interpreter = is_among(program, "perl ruby");
    let files = options.after(if program == "sd" { 2 } else { usize::from(!options.has(scripts)) });
    if in_place {
        all.add(Access::Write, files, false);
    } else if !is_interpreter || options.has("-p -n") {
        all.add(Access::Read, files, false);
    }
}

fn git(args: &[Word], all: &mut Touches) {
    let global = Options::leading(args, "-C -c --git-dir --work-tree");
    let options = Options::parse(global.after(1), "-s -b -B -m --source --message");
    let within = |paths: &[Word]| all_beneath(global.value("-C"), paths);
    match global.first() {
        _ if options.has("--cached -n --dry-run") => {}
        "rm" if options.has("-f --force") => {
            all.add(Access::Delete, &within(&options.operands), options.has("-r"))
        }
        // Without force, git removes only what it can bring back.
        "rm" => all.add(Access::Move, &within(&options.operands), true),
        "mv" => copies("mv", &within(&options.operands), all),
        "restore" if options.has("-W --worktree") || !options.has("-S --staged") => {
            all.add(Access::Write, &within(&options.operands), true)
        }
        // Without `--`, only the disk can tell a path from a branch.
        "checkout" => {
            let mut paths = within(&options.operands);
            let named = args.split(|arg| arg.text == "--").nth(1).map_or(0, <[_]>::len);
            let named = paths.split_off(paths.len().saturating_sub(named));
            paths.retain(|path| {
                named.is_empty() && all.dir.is_some_and(|dir| dir.join(&path.text).exists())
            });
            all.add(Access::Write, paths.iter().chain(&named), true);
        }
        "stash"
            if is_among(options.first(), " push save")
                || global.after(1).first().is_some_and(|first| first.text == "--") =>
        {
            let paths = options.after(usize::from(options.first() == "push"));
            let everything = [Word::new(".")];
            all.add(
                Access::Shelve,
                &within(if paths.is_empty() || options.first() == "save" {
                    &everything
                } else {
                    paths
                }),
                true,
            );
        }
        "show" | "cat-file" => {
            let stored = options
                .operands
                .iter()
                .filter_map(|object| Some(object.with_text(object.text.split_once(':')?.1)));
            all.add(Access::Read, &stored.collect::<Vec<_>>(), false);
        }
        "diff" if options.has("--no-index") => {
            all.add(Access::Read, &within(&options.operands), false)
        }
        "add" if options.has("-f --force") => {
            all.add(Access::Read, &within(&options.operands), false)
        }
        _ => {}
    }
}

/// Patterns for what `find` would find.
pub(super) fn found(args: &[Word]) -> Vec<Word> {
    let args = &args[args.iter().take_while(|arg| is_among(&arg.text, "-L -H -P -E -x")).count()..];
    let starts = args.iter().take_while(|arg| !arg.text.starts_with(['-', '(', '!'])).count();
    let (starts, tests) = args.split_at(starts);
    let mut names = Vec::new();
    for (at, pair) in tests.windows(2).enumerate() {
        let is_negated = at > 0 && is_among(&tests[at - 1].text, "! -not");
        let is_pruned = tests[at + 2..]
            .iter()
            .take(3)
            .map(|arg| arg.text.as_str())
            .collect::<Vec<_>>()
            .starts_with(&["-prune", "-o"]);
        if is_among(&pair[0].text, "-name -iname -path -ipath") && !is_negated && !is_pruned {
            names.push(pair[1].text.trim_start_matches("./").trim_start_matches("*/"));
        }
    }
    names.extend(names.is_empty().then_some("*"));
    let here = [Word::new(".")];
    let starts = if starts.is_empty() { &here } else { starts };
    let each = starts
        .iter()
        .take(64)
        .flat_map(|start| names.iter().take(64).map(|name| beneath(start, &format!("**/{name}"))));
    each.collect()
}

pub(super) fn found_by_fd(args: &[Word]) -> Vec<Word> {
    let options = Options::parse(args, "-t -e -E -d --type --extension --exclude --max-depth");
    let plain = options.first().replace(['^', '$', '\\'], "");
    let name = match options.value("-e --extension") {
        Some(ending) => format!("*.{}", ending.text),
        None if plain.len() < 2 => "*".into(),
        None if plain.starts_with('.') => format!("*{plain}"),
        None => plain,
    };
    found(&[options.after(1), &[Word::new("-name"), Word::new(name)]].concat())
}

/// The files that a download is saved in.
pub(super) fn downloads(program: &str, args: &[Word]) -> Vec<Word> {
    let is_curl = program == "curl";
    let (valued, naming) = if is_curl {
        (CURL_FLAGS, "-o --output")
    } else {
        ("-O -P --output-document", "-O --output-document")
    };
    let options = Options::parse(args, valued);
    let keeps_name = if is_curl {
        options.has("-O --remote-name")
    } else {
        program == "wget" && !options.has(naming)
    };
    let urls = options.operands.iter().filter(|url| keeps_name && url.text.contains("://"));
    let kept =
        urls.filter_map(|url| Some(url.with_text(url.text.split('?').next()?.rsplit('/').next()?)));
    options.values(naming).cloned().chain(kept).collect()
}

/// The files of a patch, in Codex's format or as a unified diff.
pub fn patched(patch: &str) -> Vec<Touch> {
    let (mut all, mut old) = (Touches { dir: None, found: Vec::new() }, "");
    for line in patch.lines().map(str::trim) {
        let diffed = |name: &str| {
            let name = name.split('\t').next().unwrap_or(name).trim_matches('"');
            Word::new(name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(name))
        };
        match line.strip_prefix("*** ").and_then(|heading| heading.split_once(':')) {
            Some(("Add File", path)) => all.add(Access::Replace, [&Word::new(path.trim())], false),
            Some(("Update File", path)) => all.add(Access::Write, [&Word::new(path.trim())], false),
            Some(("Delete File", path)) => {
                all.add(Access::Delete, [&Word::new(path.trim())], false)
            }
            Some(("Move to", path)) => {
                all.found.last_mut().into_iter().for_each(|from| from.access = Access::Move);
                all.add(Access::Replace, [&Word::new(path.trim())], false);
            }
            _ => match line.strip_prefix("+++ ").filter(|_| !old.is_empty()) {
                Some("/dev/null") => all.add(Access::Delete, [&diffed(old)], false),
                Some(new) => all.add(Access::Write, [&diffed(new)], false),
                None => {}
            },
        }
        old = line.strip_prefix("--- ").unwrap_or_default();
    }
    all.found
}
