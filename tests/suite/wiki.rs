//! `evokore wiki`, and the list of variables behind it.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Sandbox, each, in_checkout, native_count, skip, succeeded};
use crate::mock::{hinted, with_child};

const SKILL: &str = "---
name: plum-jam
description: 'Boils <b>plums</b> & {{script}}'
tags: [fruit, '\"><i>']
version: 1.10
upstream-sha: abc
---
# Jam

Stir it.

</pre><script>document.title = 'ran'</script>
";

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.project.join("wiki").join(name)).unwrap()
}

fn named(sandbox: &Sandbox, file: &str, list: &str, name: &str) -> Value {
    let data: Value = serde_json::from_str(&read(sandbox, &format!("data/{file}.json"))).unwrap();
    assert!(data["generatedAt"].is_string());
    data[list].as_array().unwrap().iter().find(|item| item["name"] == name).unwrap().clone()
}

#[test]
fn the_site_has_the_running_tools_the_skills_and_the_settings_all_escaped() {
    let (sandbox, _mock) = with_child([hinted("drop", "destructiveHint")]);
    sandbox.write("state/SKILLS/Home Cooking/jam/SKILL.md", SKILL);
    sandbox.write("state/SKILLS/home_cooking/tea/SKILL.md", "Steep it.");
    assert_eq!(sandbox.json(&["wiki"])[0]["tools"], native_count() + 1);

    let tool = named(&sandbox, "tools", "tools", "m_drop");
    assert_eq!((&tool["manager"], &tool["destructive"]), (&json!("m"), &json!(true)));
    assert_eq!(named(&sandbox, "tools", "tools", "memory_list")["readOnly"], true);
    let skill = named(&sandbox, "skills", "skills", "plum-jam");
    assert_eq!(
        ["category", "firstParagraph", "version", "upstreamSha", "relativePath", "slug"]
            .map(|field| skill[field].as_str().unwrap()),
        ["Home Cooking", "Stir it.", "1.10", "abc", "Home Cooking/jam/SKILL.md", "plum-jam"]
    );
    assert_eq!(named(&sandbox, "env", "vars", "EVOKORE_PURPOSE_EVERY")["example"], "10");
    assert_eq!(named(&sandbox, "env", "config", "servers.NAME.command")["type"], "string");

    let shelf = read(&sandbox, "categories/home-cooking.html");
    assert!(shelf.contains("Boils &lt;b&gt;plums&lt;/b&gt; &amp; {{script}}"), "{shelf}");
    assert!(shelf.matches("<script").count() == 1 && !shelf.contains("<i>"));
    assert!(read(&sandbox, "categories/home-cooking-2.html").contains("Steep it."));
    let links = Regex::new(r##"href="([^"#]+)#?([^"]*)""##).unwrap();
    for page in ["index", "skills-index", "categories", "tools", "env-vars"] {
        for link in links.captures_iter(&read(&sandbox, &format!("{page}.html"))) {
            let target = read(&sandbox, &link[1]);
            assert!(link[2].is_empty() || target.contains(&format!("id=\"{}\"", &link[2])));
        }
    }
}

#[test]
fn a_browser_searches_it_from_files_and_runs_no_skill() {
    let sandbox = Sandbox::new();
    if sandbox.program("chromium").arg("--version").output().is_err() {
        return skip("the wiki in a browser", "chromium is not installed");
    }
    sandbox.write("state/SKILLS/food/jam/SKILL.md", SKILL);
    sandbox.ok(&["wiki"]);
    let shown = |page: &str| {
        let mut browser = sandbox.program("chromium");
        browser.args(["--headless", "--no-sandbox", "--disable-background-networking"]);
        browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
        let url = format!("file://{}/wiki/{page}", sandbox.project.display());
        succeeded(browser.arg(url).output().unwrap())
    };
    let found = shown("index.html?q=PLUMS+fruit");
    assert!(found.contains(">1 found<") && found.matches("<article>").count() == 1);
    assert!(shown("categories/food.html").contains("<title>food · evokore</title>"));
}

#[test]
fn only_its_own_folder_is_written_again() {
    let sandbox = Sandbox::new();
    let own = sandbox.write("project/site/index.html", "mine");
    assert!(sandbox.fails(1, &["wiki", "site"]).contains("left alone"));
    assert!(sandbox.fails(1, &["wiki", "site/index.html"]).contains("left alone"));
    assert_eq!(fs::read_to_string(own).unwrap(), "mine");

    sandbox.write("state/SKILLS/food/jam/SKILL.md", SKILL);
    sandbox.folder("project/wiki");
    sandbox.ok(&["wiki"]);
    let added = sandbox.write("project/wiki/categories/notes.html", "mine");
    assert!(added.with_file_name("food.html").exists());
    sandbox.ok(&["stop"]);
    fs::remove_dir_all(sandbox.home.join("SKILLS/food")).unwrap();
    sandbox.ok(&["wiki"]);
    assert!(added.exists() && !added.with_file_name("food.html").exists());
}

#[test]
fn every_variable_in_the_source_is_in_the_list() {
    let list = fs::read_to_string(in_checkout("data/variables.yaml")).unwrap();
    let names = each(&serde_saphyr::from_str::<Vec<Value>>(&list).unwrap(), "name");
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len(), "one is listed twice");
    // Spelt out, or given without its prefix to a method of `Variables`.
    let reads = Regex::new(
        r#"\bEVOKORE_([A-Z0-9_]*[A-Z0-9])\b|(?:\bvars\s*\.\w+|\.(?:text|word|is_on|number|ms))(?:::<\w+>)?\(\s*"(?:EVOKORE_)?([A-Z][A-Z0-9_]+)""#,
    )
    .unwrap();
    let mut read = BTreeSet::new();
    for file in glob::glob(in_checkout("src/**/*.rs").to_str().unwrap()).unwrap() {
        let source = fs::read_to_string(file.unwrap()).unwrap();
        let found = reads.captures_iter(&source).map(|found| found.extract::<1>().1[0]);
        read.extend(found.map(|name| format!("EVOKORE_{name}")));
    }
    assert!(read.contains("EVOKORE_HOME") && read.contains("EVOKORE_SCRIPT_MAX_CALLS"));
    read.retain(|name| !names.contains(name));
    assert!(read.is_empty(), "add {read:?} to data/variables.yaml");
}
