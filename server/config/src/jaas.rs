//! Kafka's JAAS syntax: `MODULE FLAG key="value" ...;`. No error quotes the text, which is secret.

use std::iter::Peekable;
use std::str::Chars;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub(super) struct LoginModule {
    pub class: String,
    pub options: Vec<(String, String)>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

pub(super) fn parse(text: &str) -> Result<LoginModule, String> {
    use Token::{End, Equals, Text};
    let tokens = tokens(text)?;
    let [Text(class), Text(flag), rest @ ..] = &tokens[..] else {
        return Err("it must begin with a login module and `required`".into());
    };
    if !FLAGS.iter().any(|it| it.eq_ignore_ascii_case(flag)) {
        return Err(format!("one of {} must follow the login module", FLAGS.join(", ")));
    }
    let (mut rest, mut options) = (rest, Vec::new());
    loop {
        match rest {
            [Text(key), Equals, Text(value), more @ ..] => {
                options.push((key.clone(), value.clone()));
                rest = more;
            }
            [End] => return Ok(LoginModule { class: class.clone(), options }),
            [End, ..] => return Err("nothing may follow the `;`".into()),
            [] => return Err("it must end with `;`".into()),
            _ => return Err(format!("option {} is not key=\"value\"", options.len() + 1)),
        }
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, &'static str> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, first)?)),
            '/' => skip_comment(&mut chars)?,
            _ if first.is_whitespace() => {}
            _ => {
                let mut word = String::from(first);
                while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && !"=;\"'/".contains(c))
                {
                    word.push(c);
                }
                tokens.push(Token::Text(word));
            }
        }
    }
    Ok(tokens)
}

fn skip_comment(chars: &mut Peekable<Chars<'_>>) -> Result<(), &'static str> {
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
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, &'static str> {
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
