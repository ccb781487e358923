//! Turns the guard's rules into JSON without their examples. A hook reads them at every launch,
//! and YAML would cost more than all the rest of its work.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value};

fn main() -> Result<(), Box<dyn Error>> {
    // Relocating the program would be a third of each hook's time, and a megabyte of each client's memory.
    if env::var("TARGET")?.ends_with("linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=data/guard");
    let mut files = fs::read_dir("data/guard")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut sections = Map::new();
    for file in files {
        let parsed: Map<String, Value> = serde_saphyr::from_str(&fs::read_to_string(&file)?)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        for (name, mut items) in parsed {
            let items = items.as_array_mut().ok_or("a section must be a list")?;
            for rule in items.iter_mut().filter_map(Value::as_object_mut) {
                rule.retain(|field, _| field != "stops" && field != "passes");
            }
            let section = sections.entry(name).or_insert(Value::Array(Vec::new()));
            section.as_array_mut().ok_or("a section must be a list")?.append(items);
        }
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("guard.json"),
        Value::from(sections).to_string(),
    )?)
}
