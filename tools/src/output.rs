//! What every command prints with: tables, and text that cannot command a terminal.
//!
//! Write to a locked stdout and pass errors up. `main` ends quietly on a closed pipe, where
//! `println!` would panic.

use std::borrow::Cow;
use std::io::{self, Write};

use tabwriter::TabWriter;

/// Whether a character ends a line, commands a terminal or reverses the text.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the unprintable characters of a name that someone else chose.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled.into()
}

/// A line on stderr, whether or not anyone listens.
pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", plain(text));
}

/// Whether a reader such as `head` has seen all that it wants.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes one JSON document and a line feed. Unprintable characters become `\u` escapes.
pub fn write_json(mut out: impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    let mut text = String::new();
    for character in serde_json::to_string(value)?.chars() {
        if is_unprintable(character) {
            text.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            text.push(character);
        }
    }
    writeln!(out, "{text}")
}

/// Columns under headings. Every cell goes through [`plain`].
pub struct Table {
    /// A line for each row, and a tab after each cell. No cell holds either.
    text: String,
}

impl Table {
    pub fn new(headings: &[&str]) -> Table {
        let mut table = Table { text: String::new() };
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.text.extend(cells.into_iter().map(|cell| format!("{}\t", plain(cell.as_ref()))));
        self.text.push('\n');
    }

    pub fn lines(&self) -> Vec<String> {
        let mut aligned = Vec::new();
        let mut writer = TabWriter::new(&mut aligned).minwidth(0).padding(2);
        let written = writer.write_all(self.text.as_bytes()).and_then(|()| writer.flush());
        written.expect("a write to memory succeeds");
        String::from_utf8_lossy(&aligned).lines().map(|line| line.trim_end().into()).collect()
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        self.lines().iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_names_stay_text() {
        let mut table = Table::new(&["NAME", "N"]);
        table.row(["日本語", "1"]);
        table.row(["\x1b[2J", "22"]);
        assert_eq!(table.lines(), ["NAME       N", "日本語     1", r"\u{1b}[2J  22"]);
    }

    #[test]
    fn rows_may_be_short_or_empty() {
        let mut table = Table::new(&[]);
        table.row(["a", "", "b"]);
        table.row(["(more)"]);
        assert_eq!(table.lines(), ["", "a         b", "(more)"]);
    }

    #[test]
    fn json_keeps_its_value_and_holds_no_control_character() {
        let (name, mut out) = ("a\u{9b}2J\u{202e}\n\x7f", Vec::new());
        write_json(&mut out, &name).unwrap();
        assert!(out.trim_ascii_end().iter().all(u8::is_ascii_graphic));
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), name);
    }
}
