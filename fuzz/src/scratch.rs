//! A user's home with a project in it, so that no parser meets the real ones.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use evokore::config::Home;

/// `run` gives it a `TMPDIR` that it deletes afterwards.
pub static USER: LazyLock<PathBuf> =
    LazyLock::new(|| tempfile::tempdir().unwrap().keep().canonicalize().unwrap());
pub static PROJECT: LazyLock<PathBuf> = LazyLock::new(|| USER.join("app"));

pub fn home() -> Home {
    Home::new(USER.join(".evokore"))
}

pub fn write(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = USER.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn enter() {
    for file in [".git/HEAD", ".env", "src/a.rs", "src/[id].tsx"] {
        write(&format!("app/{file}"), "text");
    }
    for (target, link) in [("src", "link"), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, PROJECT.join(link)).unwrap();
    }
    fs::create_dir(home().path()).unwrap();
    // SAFETY: libFuzzer has started no thread yet.
    unsafe {
        let names = env::vars_os().map(|(name, _)| name);
        names
            .filter(|name| name.as_encoded_bytes().starts_with(b"EVOKORE_"))
            .for_each(|name| env::remove_var(name));
        env::set_var("HOME", &*USER);
        // No program can be found, not even the `git status` that the guard would ask.
        env::set_var("PATH", USER.join("none"));
    }
}
