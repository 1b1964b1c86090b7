//! Java's properties syntax, as editors really save it.
//!
//! Beyond `java.util.Properties`, this reads UTF-8, honours a byte-order mark, and takes a
//! backslash with only blanks after it as a continuation. The `java-properties` crate is not used
//! because it fails on `\u` in a comment, and drops a last line that ends in a backslash.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// One logical line.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Property {
    /// Where it starts, counted from 1.
    pub line: usize,
    /// The key and its trimmed value, or why the line cannot be read.
    pub pair: Result<(String, String), &'static str>,
}

/// Why a key or value cannot be read. Its bytes are not shown, since they may be a secret's.
const NOT_UTF8: &str = "this holds bytes that are not UTF-8; save it as UTF-8";

/// `None` if the file is longer than `max_bytes`.
pub(super) fn read(path: &Path, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let len = File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    Ok((len as u64 <= max_bytes).then_some(bytes))
}

/// The text of a file that a setting names. The error begins with its path.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    const MAX_BYTES: u64 = 1 << 20;
    let text = || {
        let bytes = read(path, MAX_BYTES).map_err(|error| error.to_string())?;
        Ok(decode(&bytes.ok_or("it is larger than 1 MiB")?)?)
    };
    text().map_err(|why: String| format!("{}: {why}", path.display()))
}

/// Decoded text that is all one value, without the line ending that an editor or `echo` adds.
pub(super) fn whole_value(text: &str) -> Result<String, &'static str> {
    match text.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(NOT_UTF8),
        false => Ok(trim(text).to_owned()),
    }
}

/// Decodes a file as UTF-8, or as its byte-order mark says. [`parse`] finds what did not decode.
pub(super) fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err("this is not a text file: it holds NUL bytes; save it as UTF-8");
    }
    Ok(text.into_owned())
}

/// Splits text into its properties, in order, duplicates included.
pub(super) fn parse(text: &str) -> Vec<Property> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(trim).zip(1..);
    let mut properties = Vec::new();
    while let Some((mut part, line)) = lines.next() {
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = String::new();
        while part.bytes().rev().take_while(|&b| b == b'\\').count() % 2 == 1 {
            logical.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(next, _)| next);
        }
        logical.push_str(part);
        if !trim(&logical).is_empty() {
            properties.push(Property { line, pair: split(trim(&logical)) });
        }
    }
    properties
}

fn split(line: &str) -> Result<(String, String), &'static str> {
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err(NOT_UTF8);
    }
    let mut escaped = false;
    let ends_key = |c: char| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = trim(rest);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    Ok((unescape(key)?, trim(&unescape(value)?).to_owned()))
}

fn unescape(text: &str) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str = r"\u must start a character such as \u00e9; write \\ for a backslash";
    // UTF-16, because a character outside the basic plane is written as two escapes.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match c {
            '\\' => match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let unit =
                        (0..4).try_fold(0, |n, _| Some(n * 16 + chars.next()?.to_digit(16)?));
                    units.push(unit.ok_or(BAD_ESCAPE)? as u16);
                    continue;
                }
                Some(other) => other,
                None => break,
            },
            plain => plain,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}

/// Writes a value so that [`parse`] reads it back.
pub(super) fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r")
}

/// Strips what cannot be seen, including what arrives when text is pasted from a web page.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

fn is_blank(c: char) -> bool {
    c <= ' ' || c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}
