//! `.env`, by the rules of Node's dotenv, which EVOKORE's files follow: a `$` is literal and an
//! unquoted value may hold spaces. Rust's libraries differ on both.

use super::Environment;

pub fn parse_dotenv(text: &str) -> Environment {
    let (mut variables, text) = (Environment::new(), text.replace("\r\n", "\n"));
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if let Some((written, plain)) = line.split_once('=')
            && let name = written.trim().trim_start_matches("export ").trim()
            && !name.is_empty()
            && is_name(name)
        {
            let value = rest[written.len() + 1..].trim_start_matches([' ', '\t']);
            let quote = value.chars().next().filter(|c| "\"'`".contains(*c));
            let value = match quote.and_then(|quote| value[1..].split_once(quote)) {
                Some((quoted, after)) => {
                    next = after.split_once('\n').map_or("", |(_, next)| next);
                    if quote == Some('"') { quoted.replace("\\n", "\n") } else { quoted.into() }
                }
                None => plain.split('#').next().unwrap_or_default().trim().into(),
            };
            variables.insert(name.into(), value);
        }
        rest = next;
    }
    variables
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
}
