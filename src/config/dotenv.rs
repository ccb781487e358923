//! `.env`, by the rules of Node's dotenv, which EVOKORE's files follow: a `$` is literal and an
//! unquoted value may hold spaces. Rust's libraries differ on both.

use super::Environment;

const QUOTES: [char; 3] = ['"', '\'', '`'];

pub fn parse_dotenv(text: &str) -> Environment {
    let (mut variables, text) =
        (Environment::new(), text.replace("\r\n", "\n").replace('\r', "\n"));
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some((name, start)) = assignment(line) {
            let written = rest[start..].trim_start_matches([' ', '\t']);
            let value = match quoted_length(written) {
                Some(length) => {
                    next = written[length..].split_once('\n').map_or("", |(_, next)| next);
                    &written[..length]
                }
                None => line[start..].split('#').next().unwrap_or_default().trim(),
            };
            // Ours in another case can mean nothing else, and may be a restriction.
            let upper = name.to_uppercase();
            let name = if upper.starts_with("EVOKORE_") { upper } else { name.into() };
            variables.insert(name, unquoted(value));
        }
        rest = next;
    }
    variables
}

/// The name, and where its value starts.
fn assignment(line: &str) -> Option<(&str, usize)> {
    let end = line
        .find(['=', ':'])
        .filter(|&at| line[at..].starts_with('=') || line[at + 1..].starts_with([' ', '\t']))?;
    let name =
        match line[..end].trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>()[..]
        {
            [name] | ["export" | "set" | "SET", name] => name,
            _ => return None,
        };
    name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)).then_some((name, end + 1))
}

/// With both quotes. The closing one must end its line, but for a comment.
fn quoted_length(text: &str) -> Option<usize> {
    let quote = text.chars().next().filter(|c| QUOTES.contains(c))?;
    let ends_line = |at: usize| {
        text[at..].trim_start_matches([' ', '\t']).chars().next().is_none_or(|c| "#\n".contains(c))
    };
    let mut closing = None;
    for (at, _) in text.match_indices(quote).skip(1) {
        closing = ends_line(at + 1).then_some(at + 1).or(closing);
        if !text[..at].ends_with('\\') {
            break;
        }
    }
    closing
}

fn unquoted(value: &str) -> String {
    match QUOTES
        .iter()
        .find_map(|&quote| Some((quote, value.strip_prefix(quote)?.strip_suffix(quote)?)))
    {
        Some(('"', inner)) => inner.replace("\\n", "\n").replace("\\r", "\r"),
        other => other.map_or(value, |(_, inner)| inner).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_node_reads_them() {
        let text = "# A=0\r\nexport A = two words # note\r\nB=\"x#\\ny\"\r\nC='l1\nD=l2'\nE=pa$s\nF=\n=nameless\nnonsense";
        let expected =
            [("A", "two words"), ("B", "x#\ny"), ("C", "l1\nD=l2"), ("E", "pa$s"), ("F", "")];
        assert_eq!(
            parse_dotenv(text),
            expected.map(|(name, value)| (name.into(), value.into())).into()
        );
    }

    #[test]
    fn quotes_inside_and_other_spellings_lose_nothing() {
        let text = "J=\"{\\\"a\\\":1}\"\rP='it's'\nU=\"open\nR: x\n\u{feff}export\tT=y\nB=\"b\"";
        let expected = [
            ("J", r#"{\"a\":1}"#),
            ("P", "it's"),
            ("U", "\"open"),
            ("R", "x"),
            ("T", "y"),
            ("B", "b"),
        ];
        assert_eq!(
            parse_dotenv(text),
            expected.map(|(name, value)| (name.into(), value.into())).into()
        );
    }
}
