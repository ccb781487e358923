//! The manual is true: its commands run, its links lead somewhere, and its code is the source's.
//!
//! A command in an `sh` block must succeed. One in a `console` block must print what follows it.
//! In that output, and in quoted code, `…` stands for any text.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser as _;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::harness::{PATIENCE, Sandbox, in_checkout, lacks_git, skip, succeeded};

/// The commands that are only parsed, without their variables and comments.
const UNRUN: &[&str] = &[
    // They need the network, or would make a later command need it.
    "model pull",
    "servers add docs --url https://example.com/mcp --header Authorization: Bearer ${DOCS_TOKEN}",
    "servers search weather",
    "servers add weather --from io.github.example/weather",
    "servers login docs",
    "servers logout docs",
    "skills install https://github.com/anthropics/skills --skill pdf",
    // It needs a model.
    "model use FOLDER",
    // They need an id from a real run.
    "approve 3f9a1c02",
    "approve --always 3f9a1c02",
    "approve --run 3f9a1c02",
    "deny 3f9a1c02",
    "token revoke 3f9a1c02d4e5",
    // They never end.
    "log --tool fs_* --follow",
    "proxy -- npx -y @modelcontextprotocol/server-filesystem .",
    "serve --http",
    "voice",
    "voice --announce",
];

/// It stands in for the programs that examples name.
const PROGRAM: &str = r#"#!/bin/sh
echo 'running 1 test'
case $1 in
bench) echo 'test sum ... bench: 10 ns/iter (+/- 1)' && counts='0 passed; 0 failed; 0 ignored; 1 measured' ;;
*) echo 'test sum ... ok' && counts='1 passed; 0 failed; 0 ignored; 0 measured' ;;
esac
echo "test result: ok. $counts; 0 filtered out; finished in 0.00s"
"#;

#[derive(Default)]
struct Page {
    name: String,
    /// Each with its language.
    blocks: Vec<(String, String)>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn all() -> Vec<Self> {
        let names = ["", "docs/"].into_iter().flat_map(|folder| {
            let files = fs::read_dir(in_checkout(folder)).unwrap();
            files.map(move |file| format!("{folder}{}", file.unwrap().file_name().display()))
        });
        names.filter(|name| name.ends_with(".md")).map(|name| Self::read(&name)).collect()
    }

    fn read(name: &str) -> Self {
        let source = fs::read_to_string(in_checkout(name)).unwrap();
        let mut page = Self { name: name.into(), ..Self::default() };
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (language, text) = (info.to_string(), String::new())
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push((std::mem::take(&mut language), text.clone()))
                }
                // As GitHub makes them.
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                    page.anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.0 == language).map(|block| &*block.1)
    }

    fn examples(&self) -> Vec<Example> {
        let mut examples = Vec::new();
        for (language, text) in &self.blocks {
            let text = format!("\n{}", text.replace("\\\n", ""));
            match &**language {
                "sh" | "bash" | "shell" => {
                    examples.extend(text.lines().filter_map(|line| Example::read(line, None)))
                }
                "console" => examples.extend(text.split("\n$ ").filter_map(|step| {
                    let (line, output) = step.split_once('\n').unwrap_or((step, ""));
                    Example::read(line, Some(output))
                })),
                _ => {}
            }
        }
        examples
    }
}

/// No shell runs it, since some hold commands that are only for the guard to judge.
struct Example {
    variables: Vec<(String, String)>,
    args: Vec<String>,
    /// The file after `>` or `>>`.
    into: Option<String>,
    output: Option<String>,
}

impl Example {
    fn read(line: &str, output: Option<&str>) -> Option<Self> {
        let mut words = shlex::split(line).unwrap_or_else(|| panic!("a quote is open in {line}"));
        let start = words.iter().position(|word| word == "evokore")?;
        let mut args = words.split_off(start).split_off(1);
        let variable = |word: &String| {
            let (name, value) = word.split_once('=').unwrap_or_else(|| panic!("split up {line}"));
            (name.to_owned(), value.to_owned())
        };
        let redirect = args.iter().position(|word| word == ">" || word == ">>");
        Some(Self {
            variables: words.iter().map(variable).collect(),
            into: redirect.and_then(|at| args.split_off(at).pop()),
            args,
            output: output.map(String::from),
        })
    }

    fn text(&self) -> String {
        self.args.join(" ")
    }

    /// Gives what it printed. `before` is what the one before it did.
    fn run(&self, sandbox: &Sandbox, dead_end: &str, before: &str) -> Result<String, String> {
        let real = |word: &String| match &**word {
            "HANDLE" => before.split_whitespace().last().unwrap_or_default().to_owned(),
            "PUBLIC_KEY" => sandbox.json(&["checkpoint"])[0]["key"].as_str().unwrap().to_owned(),
            _ => match word.strip_prefix("~/").or(word.strip_prefix('/')) {
                Some(path) => sandbox.root.join(path).display().to_string(),
                None => word.clone(),
            },
        };
        let said = sandbox.root.join("said");
        let stderr = File::create(&said).unwrap();
        let stdout = match &self.into {
            Some(file) => File::create(sandbox.project.join(real(file))),
            None => stderr.try_clone(),
        };
        let mut command = offline(sandbox, dead_end);
        command.args(self.args.iter().map(real)).envs(self.variables.clone());
        command.stdin(File::open(sandbox.write("answer", "y\n")).unwrap());
        let mut child = command.stdout(stdout.unwrap()).stderr(stderr).spawn().unwrap();
        let deadline = Instant::now() + PATIENCE;
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        child.kill().unwrap();
        let (status, said) = (child.wait().unwrap(), fs::read_to_string(said).unwrap());
        match self.output.as_ref().map_or(status.success(), |output| has(&said, output)) {
            true => Ok(said),
            false => Err(format!("`evokore {}` ended with {status}:\n{said}", self.text())),
        }
    }
}

/// The binary, with the stand-ins first on its `PATH`, and `dead_end` for a network.
fn offline(sandbox: &Sandbox, dead_end: &str) -> Command {
    let mut command = sandbox.command(&[]);
    let path = std::env::var("PATH").unwrap();
    command.env("PATH", format!("{}/bin:{path}", sandbox.root.display()));
    command
        .envs(["http_proxy", "https_proxy", "EVOKORE_REGISTRY_URL"].map(|name| (name, dead_end)));
    command.env("EVOKORE_DASHBOARD_PORT", "0").env("ANTHROPIC_API_KEY", "made-up");
    command
}

/// The project that the manual speaks of, after one session, and what this page takes for granted.
fn furnished(page: &str, dead_end: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    (sandbox.home, sandbox.project) = (sandbox.root.join(".evokore"), sandbox.folder("shop"));
    for program in ["cargo", "claude", "make", "npx"] {
        evokore::platform::make_executable(&sandbox.write(&format!("bin/{program}"), PROGRAM))
            .unwrap();
    }
    for file in ["Cargo.toml", "benches/sum.rs", "src/billing/tax.rs"] {
        sandbox.write(&format!("shop/{file}"), "");
    }
    sandbox.write("shop/plan.yml", Page::read("docs/fleet.md").blocks("yaml").next().unwrap());
    for step in [&["init"][..], &["add", "."], &["commit", "-m", "start"]] {
        sandbox.git("shop", step);
    }
    // The server keeps the proxies of whoever starts it.
    succeeded(offline(&sandbox, dead_end).arg("tasks").output().unwrap());
    let agent = sandbox.agent("1a2b3c4d");
    agent.prompt("Rotate a leaked secret");
    agent.reports_edit("src/billing/tax.rs");
    agent.stop("Done");

    let skill = "---\nname: release\ndescription: Fill in a PDF form\n---\nRun `make`.\n";
    let servers = r#"{"mcpServers": {"notes": {"command": "npx"}}}"#;
    match page {
        "README.md" => drop(sandbox.write(".claude.json", servers)),
        "docs/gateway.md" => drop(sandbox.write(".cursor/mcp.json", servers)),
        "docs/data.md" | "docs/migrating.md" => {
            sandbox.write("EVOKORE-MCP/mcp.config.json", servers);
            sandbox.write(".claude/projects/-shop/past.jsonl", "");
        }
        "docs/drift.md" => drop(sandbox.write("shop/skills/release/SKILL.md", skill)),
        "docs/skills.md" => drop(sandbox.write(".evokore/SKILLS/release/SKILL.md", skill)),
        "docs/evidence.md" => drop(sandbox.folder("elsewhere")),
        "docs/log.md" => drop(sandbox.ok(&["backup", "../mnt/copy"])),
        "docs/plugins.md" => {
            let plugin = fs::read(in_checkout("docs/examples/counter.js")).unwrap();
            sandbox.write(".evokore/plugins/counter.js", plugin);
        }
        _ => {}
    }
    sandbox
}

/// Whether `text` has the parts of `excerpt` in their order, however they are spaced.
fn has(text: &str, excerpt: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let text = squeezed(text);
    let found = squeezed(excerpt)
        .split('…')
        .try_fold(&*text, |rest, part| rest.split_once(part).map(|(_, after)| after));
    found.is_some()
}

/// What goes wrong for a reader who types the page's commands in their order.
fn follow(page: &Page, dead_end: &str) -> Vec<String> {
    let mut examples = page.examples();
    examples.retain(|example| !UNRUN.contains(&&*example.text()));
    if page.name == "docs/plugins.md" && Command::new("node").arg("-v").output().is_err() {
        skip("the commands of docs/plugins.md", "node is not installed");
        examples.clear();
    }
    if examples.is_empty() {
        return Vec::new();
    }
    let (sandbox, mut before, mut wrong) =
        (furnished(&page.name, dead_end), String::new(), Vec::new());
    for example in examples {
        match example.run(&sandbox, dead_end, &before) {
            Ok(said) => before = said,
            Err(fault) => wrong.push(format!("{}: {fault}", page.name)),
        }
    }
    wrong
}

#[test]
fn the_commands_of_each_page_run() {
    if lacks_git() {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dead_end = &format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    let wrong: Vec<_> = Page::all().iter().flat_map(|page| follow(page, dead_end)).collect();
    assert!(wrong.is_empty(), "mend these, or name them in UNRUN:\n{}", wrong.join("\n"));
}

#[test]
fn the_commands_that_cannot_run_here_are_shown_and_parse() {
    let examples: Vec<_> = Page::all().iter().flat_map(Page::examples).collect();
    for text in UNRUN {
        let example = examples.iter().find(|example| example.text() == *text);
        let args = &example.unwrap_or_else(|| panic!("no page shows `{text}`")).args;
        let words = ["evokore"].into_iter().chain(args.iter().map(String::as_str));
        if let Err(error) = evokore::cli::Cli::try_parse_from(words) {
            panic!("`evokore {text}`: {error}");
        }
    }
}

#[test]
fn each_relative_link_leads_to_a_file_and_heading() {
    let mut wrong = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains(':')) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = Path::new(&page.name);
            let target = if file.is_empty() { here.into() } else { here.with_file_name(file) };
            let target = target.to_str().unwrap();
            let leads = in_checkout(target).exists()
                && (anchor.is_empty() || Page::read(target).anchors.contains(&anchor.into()));
            wrong.extend((!leads).then(|| format!("{}: {link}", page.name)));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// Each block opens with a comment that names its file.
#[test]
fn the_worked_examples_for_contributors_are_the_real_code() {
    let page = Page::read("CONTRIBUTING.md");
    for block in page.blocks("rust").chain(page.blocks("yaml")) {
        let (comment, excerpt) = block.split_once('\n').unwrap();
        let file = comment.trim_start_matches(['/', '#', ' ']);
        let source = fs::read_to_string(in_checkout(file)).unwrap();
        assert!(has(&source, excerpt), "CONTRIBUTING.md misquotes {file}:\n{excerpt}");
    }
}
