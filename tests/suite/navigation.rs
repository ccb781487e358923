//! `nav_get_map` and `nav_read_anchor`.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::{Sandbox, succeeded};

/// Each section as `id start-end`.
fn spans(map: &Value) -> Vec<String> {
    let span = |at: &Value| {
        format!("{} {}-{}", at["id"].as_str().unwrap(), at["start_line"], at["end_line"])
    };
    map["sections"].as_array().unwrap().iter().map(span).collect()
}

#[test]
fn written_anchors_are_paired_and_read_whatever_the_line_ends() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let text = "// @AI:NAV[SEC:setup] Set up\nfn a() {}\n/* @AI:NAV[INS:more] Add here */\n\
        // @AI:NAV[END:setup]\n// @AI:NAV[END:late]\n// @AI:NAV[SEC:late]\n// @AI:NAV[SEC:open]\n\
        // @AI:NAV[END:stray]\n// @AI:NAV[INS:more]\n";
    for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let file = sandbox.write("project/a.rs", text);
        let map = client.call("nav_get_map", json!({"path": "a.rs"}));
        assert_eq!([&map["total_lines"], &map["anchor_count"]], [9, 8]);
        assert_eq!(
            map["anchors"][0],
            json!({"id": "setup", "type": "SEC", "line": 1, "description": "Set up"})
        );
        let points = json!([{"id": "more", "line": 3, "description": "Add here"}]);
        assert_eq!(
            map["sections"],
            json!([{"id": "setup", "start_line": 1, "end_line": 4, "line_count": 4, "description": "Set up", "insert_points": points}])
        );
        let warnings = [
            "SEC:late on line 6 comes after its END on line 5",
            "SEC:open on line 7 has no END",
            "END:stray on line 8 has no SEC",
            "INS:more on line 9 repeats the one on line 3",
        ];
        assert_eq!(map["warnings"], json!(warnings));

        let read = json!({"path": file, "anchor_id": "setup", "lines_after": 1});
        let (window, content) = (
            json!({"start_line": 1, "end_line": 2, "line_count": 2}),
            "1:\t// @AI:NAV[SEC:setup] Set up\n2:\tfn a() {}",
        );
        assert_eq!(
            client.call("nav_read_anchor", read),
            json!({"file": file, "anchor_id": "setup", "anchor_type": "SEC", "anchor_line": 1, "window": window, "content": content})
        );
    }
    let end =
        json!({"path": "a.rs", "anchor_id": "setup", "anchor_type": "END", "lines_before": 0});
    assert_eq!(
        client.call("nav_read_anchor", end)["window"],
        json!({"start_line": 4, "end_line": 9, "line_count": 6})
    );
    let said = client.refused("nav_read_anchor", json!({"path": "a.rs", "anchor_id": "setop"}));
    assert!(said.contains("did you mean setup?"), "{said}");
}

#[test]
fn a_file_without_anchors_is_mapped_by_its_structure() {
    let cases: [(&str, &str, &[&str]); 7] = [
        (
            "a.rs",
            "/// fn not_this() {}\nstruct Store<T>(T);\nimpl<T> Store<T> {\n    fn open_file() {\n        fn local() {}\n    }\n}\nimpl Drop for Store<u8> {\n    fn drop(&mut self) {}\n}\nfn store() {}\n",
            &[
                "store 2-2",
                "impl-store 3-7",
                "store-open-file 4-6",
                "impl-drop-for-store 8-10",
                "store-drop 9-9",
                "store-2 11-11",
            ],
        ),
        (
            "a.py",
            "class Cart:\n    @property\n    def total(self):\n        return '''\ndef no(): pass\n'''\n\n\nasync def main():\n    pass\n",
            &["cart 1-6", "cart-total 3-6", "main 9-10"],
        ),
        (
            "a.go",
            "package a\ntype (\n\tList[T any] struct {\n\t}\n\tID = int\n)\nfunc (l *List[T]) PushBack() {\n}\nfunc main() {}\n",
            &["list 3-4", "id 5-5", "list-push-back 7-8", "main 9-9"],
        ),
        (
            "a.ts",
            "export interface Shape {\n}\nexport class Box {\n  area(): number {\n    return <number>this.x;\n  }\n  onClick = () => {};\n}\ntype Id = string;\n",
            &["shape 1-2", "box 3-8", "box-area 4-6", "box-on-click 7-7", "id 9-9"],
        ),
        (
            "a.jsx",
            "const limit = 3;\nexport const App = () => (\n  <p>hi</p>\n);\nexports.run = function () {};\nexport default function () {}\n",
            &["app 2-4", "exports-run 5-5", "default 6-6"],
        ),
        (
            "a.md",
            "---\ntitle: x\n---\n# The `CLI`\n## Use\n```\n# no\n```\n## Use\nÜber\n====\ntext",
            &["the-cli 4-9", "use 5-8", "use-2 9-9", "über 10-12"],
        ),
        ("empty.rs", "", &[]),
    ];
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    for (name, text, expected) in cases {
        sandbox.write(&format!("project/{name}"), text);
        let map = client.call("nav_get_map", json!({"path": name}));
        assert_eq!(spans(&map), expected, "{name}");
        assert_eq!(map["warnings"], json!([]), "{name}");
        for section in map["sections"].as_array().unwrap() {
            for (kind, line) in [("SEC", "start_line"), ("END", "end_line")] {
                let read = json!({"path": name, "anchor_id": section["id"], "anchor_type": kind});
                assert_eq!(client.call("nav_read_anchor", read)["anchor_line"], section[line]);
            }
        }
        sandbox
            .write(&format!("project/{name}"), format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(client.call("nav_get_map", json!({"path": name})), map);
    }

    sandbox.write("project/long.py", format!("def long():\n{}x = 1\n", "    pass\n".repeat(40)));
    let read = client.call("nav_read_anchor", json!({"path": "long.py", "anchor_id": "long"}));
    assert_eq!(read["window"]["end_line"], 41);
    sandbox.write("project/deep.js", format!("function f() {{}}\n{}", "[".repeat(100_000)));
    let map = client.call("nav_get_map", json!({"path": "deep.js"}));
    assert!(map["warnings"][0].as_str().unwrap().contains("did not parse"));
}

#[test]
fn only_unprotected_text_files_of_the_project_are_read() {
    let sandbox = Sandbox::with_git();
    let outside = sandbox.write("outside.md", "# Outside");
    symlink(&outside, sandbox.project.join("out.md")).unwrap();
    symlink(sandbox.write("project/.env", "A=1"), sandbox.project.join("env.md")).unwrap();
    sandbox.write("project/big.md", vec![b'a'; (4 << 20) + 1]);
    sandbox.write("project/binary.md", b"a\0b");
    succeeded(sandbox.program("mkfifo").arg("pipe.md").output().unwrap());
    let mut client = sandbox.client();
    for (path, cause) in [
        ("../outside.md", "outside the project"),
        ("out.md", "outside the project"),
        (".env", "evokore guard"),
        ("env.md", "evokore guard"),
        ("big.md", "over 4 MiB"),
        ("binary.md", "not text"),
        ("pipe.md", "not a regular file"),
        ("missing.md", "No such file"),
    ] {
        let said = client.refused("nav_get_map", json!({"path": path}));
        assert!(said.contains(cause), "{path}: {said}");
        let said = client.refused("nav_read_anchor", json!({"path": path, "anchor_id": "outside"}));
        assert!(said.contains(cause), "{path}: {said}");
    }
    let said = sandbox.client_in(&sandbox.root).refused("nav_get_map", json!({"path": outside}));
    assert!(said.contains("outside a project"), "{said}");
}
