//! Seeded notes and questions, with words as unevenly common as in real text.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const VOCABULARY: f64 = 50_000.0;
const SMALL_WORDS: [&str; 12] =
    ["the", "to", "and", "a", "of", "in", "is", "for", "it", "with", "on", "when"];

/// The word of rank r is about as common as 1 / (r + 10).
fn word(random: &mut SmallRng) -> String {
    let mut rank = (10.0 * (VOCABULARY / 10.0).powf(random.random())) as usize;
    let mut word = String::new();
    while rank > 0 {
        word.push(b"bdfgklmnprtvz"[rank % 13].into());
        word.push(b"aiou"[rank / 13 % 4].into());
        rank /= 52;
    }
    word + "k"
}

/// 10 to 30 words, a third of them small ones.
pub fn note(number: usize) -> String {
    let mut random = SmallRng::seed_from_u64(number as u64);
    let words = (0..random.random_range(10..=30)).map(|at| match at % 3 {
        1 => SMALL_WORDS[random.random_range(0..SMALL_WORDS.len())].into(),
        _ => word(&mut random),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// A question about one of the first `size` notes, with one word that the note may lack.
pub fn question(number: usize, size: usize) -> String {
    let mut random = SmallRng::seed_from_u64(u64::MAX - number as u64);
    let note = note(random.random_range(0..size));
    let words: Vec<_> = note.split(' ').collect();
    format!("when is the {} {} for {} {}", words[0], words[2], words[6], word(&mut random))
}

pub fn path(number: usize) -> String {
    format!("src/module{}/file{number}.rs", number % 200)
}
