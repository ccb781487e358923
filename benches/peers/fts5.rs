//! SQLite FTS5, in this process: WAL, `synchronous=full`, a question's words joined by OR.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rusqlite::Connection;

use crate::corpus::{note, question};
use crate::measure::{Figures, RESULTS, Row, WRITERS, WRITES_EACH, median_ms, per_second, time};

pub const WRITER_FLAG: &str = "--fts5-writer";

fn open(path: &Path) -> Connection {
    let database = Connection::open(path).unwrap();
    database
        .execute_batch(
            "PRAGMA busy_timeout=60000; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        )
        .unwrap();
    database
}

fn store(database: &Connection, number: usize) {
    database
        .prepare_cached("INSERT INTO notes VALUES (?1)")
        .unwrap()
        .execute([note(number)])
        .unwrap();
}

pub fn measure(size: usize) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.db");
    let database = open(&path);
    database
        .execute_batch("CREATE VIRTUAL TABLE notes USING fts5(text, tokenize=porter); BEGIN")
        .unwrap();
    (0..size).for_each(|n| store(&database, n));
    database.execute_batch("COMMIT").unwrap();

    let search = |n| {
        let words = question(n, size).replace(' ', " OR ");
        let mut query =
            database.prepare_cached("SELECT text FROM notes(?1) ORDER BY rank LIMIT ?2").unwrap();
        time(|| {
            assert!(
                query
                    .query_map((words, RESULTS as i64), |row| row.get::<_, String>(0))
                    .unwrap()
                    .count()
                    > 0
            )
        })
    };
    let after_write = |n| {
        store(&database, size + 1000 + n);
        search(1000 + n)
    };
    Figures::from([
        (Row::Search, median_ms(search)),
        (Row::Store, median_ms(|n| time(|| store(&database, size + n)))),
        (Row::SearchAfterWrite, median_ms(after_write)),
        (Row::EightWriters, eight_writers(&path, size + 2000)),
    ])
}

/// Each process opens the database and says so; all begin when their stdin closes.
fn eight_writers(path: &Path, first: usize) -> f64 {
    let start = |first: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg(WRITER_FLAG).arg(path).arg(first.to_string());
        let mut writer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(writer.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        writer
    };
    let mut writers: Vec<_> = (first..).step_by(WRITES_EACH).take(WRITERS).map(start).collect();
    let writing = time(|| {
        writers.iter_mut().for_each(|writer| drop(writer.stdin.take()));
        writers.iter_mut().for_each(|writer| assert!(writer.wait().unwrap().success()));
    });
    per_second(WRITERS * WRITES_EACH, writing)
}

pub fn writer_process(args: &[String]) {
    let (database, first) = (open(Path::new(&args[0])), args[1].parse::<usize>().unwrap());
    println!("ready");
    io::read_to_string(io::stdin()).unwrap();
    (first..first + WRITES_EACH).for_each(|n| store(&database, n));
}
