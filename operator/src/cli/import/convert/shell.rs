//! Splits a shell command line into words. The line must start exactly one program.

use anyhow::{Context, Result, bail, ensure};

const TOO_MUCH: &str = "its shell line does more than set variables and start one program";

/// The words of the line, with the variables that it exports first, as `NAME=value`. A `cd` sets `folder`.
pub fn words(line: &str, folder: &mut Option<String>) -> Result<Vec<String>> {
    let split = |statement: &String| shlex::split(statement).context("its shell line has a quote that is not closed");
    let mut statements = statements(line)?.iter().map(split).collect::<Result<Vec<_>>>()?;
    statements.retain(|words| !words.is_empty());
    let (last, mut words) = (statements.pop().context("its shell line is empty")?, Vec::new());
    for statement in &statements {
        match (&*statement[0], &statement[1..]) {
            ("export" | "set", variables) if variables.iter().all(|word| word.contains('=')) => {
                words.extend_from_slice(variables)
            }
            ("cd", [path]) => *folder = Some(path.clone()),
            _ => bail!(TOO_MUCH),
        }
    }
    Ok([words, last].concat())
}

/// Splits at `;` and `&&`, and writes each variable that the shell would expand as `${name}`.
fn statements(line: &str) -> Result<Vec<String>> {
    let (mut statements, mut text, mut quote) = (Vec::new(), String::new(), None);
    let mut rest = line.chars().peekable();
    let in_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
    while let Some(c) = rest.next() {
        match (quote, c) {
            (Some(open), _) if open == c => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => {
                text.extend([c].into_iter().chain(rest.next()));
                continue;
            }
            (_, '$') if rest.peek().is_some_and(in_name) => {
                let name: String = std::iter::from_fn(|| rest.next_if(in_name)).collect();
                text += &format!("${{{name}}}");
                continue;
            }
            (_, '$') => ensure!(rest.peek() != Some(&'('), TOO_MUCH),
            (None, '\'' | '"') => quote = Some(c),
            (None, ';' | '\n' | '&') => {
                ensure!(c != '&' || rest.next() == Some('&'), TOO_MUCH);
                statements.push(std::mem::take(&mut text));
                continue;
            }
            (_, '`') | (None, '|' | '<' | '>' | '(' | ')') => bail!(TOO_MUCH),
            _ => {}
        }
        text.push(c);
    }
    statements.push(text);
    Ok(statements)
}
