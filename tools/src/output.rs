//! What every command prints with: tables, and text that cannot command a terminal.
//!
//! Write to a locked stdout and pass errors up. `main` ends quietly on a closed pipe, where
//! `println!` would panic.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

/// Whether a character ends a line, commands a terminal or reverses the text.
pub fn is_unprintable(character: char) -> bool {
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
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Table {
        Table { rows: vec![headings.iter().map(|it| it.to_string()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|it| plain(it.as_ref()).into_owned()).collect());
    }

    pub fn lines(&self) -> Vec<String> {
        let width_of = |column: usize| {
            self.rows.iter().filter_map(|row| row.get(column)).map(|it| it.width()).max()
        };
        let widths = Vec::from_iter((0..).map_while(width_of));
        let line_of = |row: &Vec<String>| {
            let padded = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.width())));
            padded.collect::<String>().trim_end().to_owned()
        };
        self.rows.iter().map(line_of).collect()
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
    fn json_keeps_its_value_and_holds_no_control_character() {
        let (name, mut out) = ("a\u{9b}2J\u{202e}\n\x7f", Vec::new());
        write_json(&mut out, &name).unwrap();
        assert!(out.trim_ascii_end().iter().all(u8::is_ascii_graphic));
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), name);
    }
}
