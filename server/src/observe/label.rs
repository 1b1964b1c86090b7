//! Makes a name that a client chose fit to be a label's value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The longest value.
const MAX_BYTES: usize = 128;

/// An ellipsis and eight hex digits.
const SUFFIX_BYTES: usize = '…'.len_utf8() + 8;

/// Spells out the control characters that the exposition format cannot escape. A long name is cut,
/// and ends in a hash of the whole, so that names which differ late stay apart.
pub fn label(name: &str) -> String {
    let mut text = String::with_capacity(name.len().min(MAX_BYTES));
    for character in name.chars() {
        if character.is_control() && character != '\n' {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
        if text.len() > MAX_BYTES {
            text.truncate(text.floor_char_boundary(MAX_BYTES - SUFFIX_BYTES));
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
            return format!("{text}…{:08x}", hash as u32);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_between_characters_and_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| label(&("é".repeat(10_000) + end)));
        assert!(a != b && a.len() <= MAX_BYTES && a.starts_with("ééé"), "{a} {b}");
        assert_eq!(label(&"x".repeat(MAX_BYTES)), "x".repeat(MAX_BYTES));
    }

    #[test]
    fn terminal_escapes_become_text() {
        assert_eq!(label("a\x1b[2J\r\0\u{9b}"), r"a\u{1b}[2J\r\u{0}\u{9b}");
    }
}
