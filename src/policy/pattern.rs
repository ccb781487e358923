//! Path patterns, and whether some path could match two of them.
//!
//! `*`, `?` and `[a-z]` match within a name, `**` as a whole name matches any number of folders,
//! and `\` makes the next character literal. A final `/` covers a folder and all beneath it.

use std::borrow::Cow;

/// Bounds what `{a,b}{c,d}…` can multiply into.
pub const MAX_ALTERNATIVES: usize = 256;

const SPECIAL: &[char] = &['*', '?', '[', ']', '{', '}', '\\'];

#[derive(Debug, thiserror::Error)]
#[error("its braces expand to more than {MAX_ALTERNATIVES} patterns")]
pub struct TooManyAlternatives;

#[derive(Debug)]
pub struct Pattern(Vec<Step<Name>>);

/// One element of a sequence, or a wildcard for any number of them.
#[derive(Debug, PartialEq)]
enum Step<T> {
    One(T),
    Any,
}

#[derive(Debug)]
pub struct Name {
    /// As written, without escapes.
    text: String,
    /// `None` for a name without wildcards.
    letters: Option<Vec<Step<Letters>>>,
}

/// Inclusive ranges of code points.
type Letters = Vec<(u32, u32)>;

pub fn escape(literal: &str) -> Cow<'_, str> {
    if !literal.contains(SPECIAL) {
        return literal.into();
    }
    literal
        .chars()
        .flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// Expands `{a,b}`. As in a shell, braces without a comma are literal.
pub fn expand_braces(pattern: &str) -> Result<Vec<String>, TooManyAlternatives> {
    let (mut done, mut pending) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(text) = pending.pop() {
        match first_choice(&text) {
            None => done.push(text),
            Some(marks) => {
                let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
                let choices = marks.windows(2).map(|pair| &text[pair[0] + 1..pair[1]]);
                pending.extend(choices.rev().map(|choice| [before, choice, after].concat()));
            }
        }
        if done.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(TooManyAlternatives);
        }
    }
    Ok(done)
}

/// The offsets of `{`, the commas and `}` of the outermost choice that ends first.
fn first_choice(text: &str) -> Option<Vec<usize>> {
    let (mut open, mut found) = (Vec::<Vec<usize>>::new(), None);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', _) => open.push(vec![at]),
            (b',', Some(marks)) => marks.push(at),
            (b'}', Some(marks)) => {
                marks.push(at);
                found = open.pop().filter(|marks| marks.len() > 2).or(found);
                if open.is_empty() && found.is_some() {
                    break;
                }
            }
            _ => {}
        }
    }
    found
}

impl Name {
    pub fn parse(source: &str) -> Self {
        if !source.contains(SPECIAL) {
            return Self { text: source.into(), letters: None };
        }
        let chars: Vec<char> = source.chars().collect();
        let (mut text, mut letters, mut wild) = (String::new(), Vec::new(), false);
        let mut rest = chars.as_slice();
        while let [first, after @ ..] = rest {
            let wildcard = match first {
                '*' => Some((Step::Any, 1)),
                '?' => Some((Step::One(complement(Vec::new())), 1)),
                '[' => parse_class(after).map(|(class, len)| (Step::One(class), len + 1)),
                _ => None,
            };
            wild |= wildcard.is_some();
            if wildcard.is_none() && *first == '\\' && !after.is_empty() {
                rest = after;
            }
            let (step, len) = wildcard.unwrap_or_else(|| (only(rest[0]), 1));
            text.extend(&rest[..len]);
            letters.push(step);
            rest = &rest[len..];
        }
        Self { text, letters: wild.then_some(letters) }
    }

    pub fn literal(&self) -> Option<&str> {
        self.letters.is_none().then_some(&self.text)
    }

    fn meets(&self, other: &Self) -> bool {
        // A folder really named `[id]` meets the pattern `[id]`, which was meant as that name.
        self.text == other.text
            || match (&self.letters, &other.letters) {
                (None, None) => false,
                (Some(ours), Some(theirs)) => sequences_meet(ours, theirs, letters_meet),
                (Some(wild), None) => matches_text(wild, &other.text),
                (None, Some(wild)) => matches_text(wild, &self.text),
            }
    }
}

fn only(letter: char) -> Step<Letters> {
    Step::One(vec![(letter.into(), letter.into())])
}

fn matches_text(wild: &[Step<Letters>], text: &str) -> bool {
    sequences_meet(wild, &text.chars().map(only).collect::<Vec<_>>(), letters_meet)
}

/// Parses what follows `[`, and returns its length with the `]`. An unclosed `[` is literal.
fn parse_class(chars: &[char]) -> Option<(Letters, usize)> {
    let negated = matches!(chars.first(), Some('!' | '^'));
    let start = usize::from(negated);
    // A `]` that comes first is a member.
    let end = start + 1 + chars.get(start + 1..)?.iter().position(|&c| c == ']')?;
    let (mut members, mut letters) = (&chars[start..end], Letters::new());
    while let [low, after @ ..] = members {
        let (high, after) =
            if let ['-', high, after @ ..] = after { (high, after) } else { (low, after) };
        letters.push((u32::from(*low.min(high)), u32::from(*low.max(high))));
        members = after;
    }
    Some((if negated { complement(letters) } else { letters }, end + 1))
}

fn complement(mut letters: Letters) -> Letters {
    letters.extend([('/'.into(), '/'.into()), (u32::from(char::MAX) + 1, u32::MAX - 1)]);
    letters.sort_unstable();
    let (mut gaps, mut next) = (Letters::new(), 1);
    for (low, high) in letters {
        if next < low {
            gaps.push((next, low - 1));
        }
        next = next.max(high + 1);
    }
    gaps
}

fn letters_meet(ours: &Letters, theirs: &Letters) -> bool {
    ours.iter().any(|a| theirs.iter().any(|b| a.0 <= b.1 && b.0 <= a.1))
}

/// Whether some sequence matches both. If each has a wildcard, only their ends can rule that out:
/// what lies between can hold the middle of one and then the middle of the other.
fn sequences_meet<T>(ours: &[Step<T>], theirs: &[Step<T>], meet: fn(&T, &T) -> bool) -> bool {
    let is_any = |step: &Step<T>| matches!(step, Step::Any);
    let pair_meets =
        |pair: (&Step<T>, &Step<T>)| matches!(pair, (Step::One(a), Step::One(b)) if meet(a, b));
    let is_fixed = |(a, b): &(&Step<T>, &Step<T>)| !is_any(a) && !is_any(b);
    let ends_meet = ours.iter().zip(theirs).take_while(is_fixed).all(pair_meets)
        && ours.iter().rev().zip(theirs.iter().rev()).take_while(is_fixed).all(pair_meets);
    if !ends_meet {
        return false;
    }
    let (wild, fixed) = match (ours.iter().any(is_any), theirs.iter().any(is_any)) {
        (true, true) => return true,
        (false, false) => return ours.len() == theirs.len(),
        (true, false) => (ours, theirs),
        (false, true) => (theirs, ours),
    };
    // Each run between two wildcards goes where it first fits.
    let mut runs = wild.split(is_any);
    let [head, tail] = [runs.next(), runs.next_back()].map(|run| run.map_or(0, <[_]>::len));
    let middle = fixed.len().checked_sub(tail).and_then(|end| fixed.get(head..end));
    let rest = middle.and_then(|middle| {
        runs.filter(|run| !run.is_empty()).try_fold(middle, |rest, run| {
            let at = rest
                .windows(run.len())
                .position(|window| window.iter().zip(run).all(pair_meets))?;
            Some(&rest[at + run.len()..])
        })
    });
    rest.is_some()
}

impl Pattern {
    /// Braces have been expanded already.
    pub fn parse(source: &str) -> Self {
        let names = source.split('/').filter(|name| !matches!(*name, "" | "."));
        let step = |name| if name == "**" { Step::Any } else { Step::One(Name::parse(name)) };
        let mut steps: Vec<_> = names.map(step).collect();
        if let Some(last @ Step::Any) = steps.last_mut() {
            // `a/**` is what lies beneath `a`, not `a` itself.
            *last = Step::One(Name::parse("*"));
            steps.push(Step::Any);
        } else if source.ends_with('/') || steps.is_empty() {
            steps.push(Step::Any);
        }
        Self(steps)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_passed_through_by(other)
            || other.is_passed_through_by(self)
            || sequences_meet(&self.0, &other.0, Name::meets)
    }

    /// A path that another spells out as a folder is one, even if it looks like a file.
    fn is_passed_through_by(&self, other: &Self) -> bool {
        self.0.len() < other.0.len()
            && self.0.iter().zip(&other.0).all(|steps| match steps {
                (Step::One(a), Step::One(b)) => a.literal().is_some() && a.text == b.text,
                _ => false,
            })
    }

    /// Text that every match starts with, when a `/` is added to the match. Two patterns can
    /// overlap only if the anchor of one starts with the anchor of the other.
    pub fn anchor(&self) -> String {
        let mut anchor = String::new();
        for step in &self.0 {
            let Step::One(name) = step else { break };
            if name.literal().is_none() {
                anchor.extend(name.text.split(SPECIAL).next());
                break;
            }
            anchor.extend([name.text.as_str(), "/"]);
        }
        anchor
    }
}
