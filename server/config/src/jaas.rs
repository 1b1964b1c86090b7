//! JAAS syntax: `MODULE FLAG key="value" ...;`, alone or in a file's `SECTION { ... };`.
//!
//! No error quotes the text, which is secret.

use std::cell::Cell;
use std::collections::HashMap;
use std::iter::Peekable;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub(super) struct LoginModule {
    pub class: String,
    pub options: Vec<(String, String)>,
}

enum Token {
    Text(String),
    Equals,
    End,
    Open,
    Close,
}

/// The value of `sasl.jaas.config`.
pub(super) fn parse(text: &str) -> Result<LoginModule, String> {
    let (tokens, _) = tokens(text, false).map_err(|(_, why)| why)?;
    let mut rest = &tokens[..];
    let module = module(&mut rest)?;
    if rest.is_empty() { Ok(module) } else { Err("nothing may follow the `;`".into()) }
}

/// A file's sections by their names. The error begins with a line's number.
pub(super) fn parse_file(text: &str) -> Result<HashMap<String, Vec<LoginModule>>, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (tokens, lines) = tokens(&text, true).map_err(|(line, why)| format!("{line}: {why}"))?;
    let mut rest = &tokens[..];
    sections(&mut rest).map_err(|why| {
        let line = lines.get(tokens.len() - rest.len()).or(lines.last());
        format!("{}: {why}", line.unwrap_or(&1))
    })
}

/// After an error, `rest` begins where it is.
fn sections(rest: &mut &[Token]) -> Result<HashMap<String, Vec<LoginModule>>, String> {
    use Token::{Close, End, Open, Text};
    let mut sections = HashMap::new();
    while !rest.is_empty() {
        let [Text(name), Open, more @ ..] = *rest else {
            return Err("a section must begin as `KafkaServer {`, and a comment with `//`".into());
        };
        if sections.contains_key(name) {
            return Err("an earlier section has this name".into());
        }
        *rest = more;
        let mut modules = Vec::new();
        *rest = loop {
            match *rest {
                [Close, End, more @ ..] | [Close, more @ ..] => break more,
                [] => return Err("the section must end with `};`".into()),
                _ => modules.push(module(rest)?),
            }
        };
        sections.insert(name.clone(), modules);
    }
    Ok(sections)
}

fn module(rest: &mut &[Token]) -> Result<LoginModule, String> {
    use Token::{Close, End, Equals, Text};
    let [Text(class), Text(flag), more @ ..] = *rest else {
        return Err("it must begin with a login module and `required`".into());
    };
    if !FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag)) {
        return Err(format!("one of {} must follow the login module", FLAGS.join(", ")));
    }
    *rest = more;
    let mut options = Vec::new();
    loop {
        match *rest {
            [Text(key), Equals, Text(value), more @ ..] => {
                options.push((key.clone(), value.clone()));
                *rest = more;
            }
            [End, more @ ..] => {
                *rest = more;
                return Ok(LoginModule { class: class.clone(), options });
            }
            [] | [Close, ..] => return Err("a login module's options must end with `;`".into()),
            _ => return Err(format!("option {} is not key=\"value\"", options.len() + 1)),
        }
    }
}

/// A line's number, and what is wrong there.
type Flaw = (usize, &'static str);

/// The tokens, and the line of each. Braces mean something only in a file.
fn tokens(text: &str, is_file: bool) -> Result<(Vec<Token>, Vec<usize>), Flaw> {
    let line = Cell::new(1);
    let counted = text.chars().inspect(|&c| line.set(line.get() + usize::from(c == '\n')));
    let (mut chars, mut tokens, mut lines) = (counted.peekable(), Vec::new(), Vec::new());
    let ends_word = if is_file { "=;\"'/{}" } else { "=;\"'/" };
    while let Some(first) = chars.next() {
        let at = line.get();
        let token = match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '{' if is_file => Token::Open,
            '}' if is_file => Token::Close,
            '"' | '\'' => Token::Text(quoted(&mut chars, first).map_err(|why| (at, why))?),
            '\u{2018}'..='\u{201f}' if is_file => return Err((at, "quotes must be straight ones")),
            '/' => {
                skip_comment(&mut chars).map_err(|why| (at, why))?;
                continue;
            }
            _ if first.is_whitespace() => continue,
            _ => {
                let mut word = String::from(first);
                while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !ends_word.contains(c))
                {
                    word.push(c);
                }
                Token::Text(word)
            }
        };
        match &token {
            Token::Text(text) if is_file && text.contains(char::REPLACEMENT_CHARACTER) => {
                return Err((at, "this holds bytes that are not UTF-8; save it as UTF-8"));
            }
            Token::Text(text) if is_file && text.contains('\n') && line.get() > at => {
                return Err((at, "a quote is not closed"));
            }
            _ => {}
        }
        tokens.push(token);
        lines.push(at);
    }
    Ok((tokens, lines))
}

fn skip_comment(chars: &mut Peekable<impl Iterator<Item = char>>) -> Result<(), &'static str> {
    match chars.next() {
        Some('/') => while chars.next_if(|&c| c != '\n').is_some() {},
        Some('*') => loop {
            chars.find(|&c| c == '*').ok_or("a comment is not closed")?;
            if chars.next_if_eq(&'/').is_some() {
                break;
            }
        },
        _ => return Err("a value with `/` needs quotes"),
    }
    Ok(())
}

/// The escapes are those of Java's `StreamTokenizer`.
fn quoted(
    chars: &mut Peekable<impl Iterator<Item = char>>,
    quote: char,
) -> Result<String, &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or(UNCLOSED)? {
            c if c == quote => return Ok(text),
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first as u8 - b'0';
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        if let Some(digit) = chars.next_if(|c| c.is_digit(8)) {
                            code = code * 8 + (digit as u8 - b'0');
                        }
                    }
                    code.into()
                }
                other => other,
            },
            c => c,
        });
    }
}
