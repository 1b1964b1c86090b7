//! Writes records out: byte for byte to a file or a pipe, and as harmless text to a terminal.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use serde_json::{Value, json};
use tailrace_engine::Record;

use crate::admin::layout::Partition;
use crate::content::record_json;
use crate::output::{plain, write_json};

#[derive(Clone)]
pub struct Format(Vec<Piece>);

#[derive(Clone)]
enum Piece {
    Literal(char),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
}

impl std::str::FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Format, String> {
        let (mut chars, mut pieces) = (text.chars(), Vec::new());
        while let Some(first) = chars.next() {
            let second = matches!(first, '%' | '\\').then(|| chars.next().unwrap_or(' '));
            pieces.push(match (first, second) {
                (_, None) | ('%', Some('%')) | ('\\', Some('\\')) => Piece::Literal(first),
                ('\\', Some('n')) => Piece::Literal('\n'),
                ('\\', Some('r')) => Piece::Literal('\r'),
                ('\\', Some('t')) => Piece::Literal('\t'),
                ('\\', Some('0')) => Piece::Literal('\0'),
                ('%', Some('t')) => Piece::Topic,
                ('%', Some('p')) => Piece::Partition,
                ('%', Some('o')) => Piece::Offset,
                ('%', Some('T')) => Piece::Timestamp,
                ('%', Some('k')) => Piece::Key,
                ('%', Some('s' | 'v')) => Piece::Value,
                ('%', Some('h')) => Piece::Headers,
                (_, Some(second)) => {
                    return Err(format!(
                        r"`{first}{second}` is none of %t %p %o %T %k %s %h %% \n \r \t \0 \\"
                    ));
                }
            });
        }
        Ok(Format(pieces))
    }
}

pub struct Printer {
    pub printed: u64,
    limit: Option<u64>,
    /// `None` for JSON.
    format: Option<Format>,
    is_terminal: bool,
    out: BufWriter<StdoutLock<'static>>,
}

impl Printer {
    pub fn new(format: Option<Format>, limit: Option<u64>) -> Printer {
        let out = io::stdout().lock();
        let is_terminal = out.is_terminal();
        Printer {
            printed: 0,
            limit,
            format,
            is_terminal,
            out: BufWriter::with_capacity(64 << 10, out),
        }
    }

    pub fn is_done(&self) -> bool {
        self.limit.is_some_and(|limit| self.printed >= limit)
    }

    pub fn print(&mut self, partition: &Partition, record: &Record<'_>) -> io::Result<()> {
        self.printed += 1;
        let Some(Format(pieces)) = &self.format else {
            return write_json(&mut self.out, &as_json(partition, record));
        };
        let out = &mut self.out;
        let content = |out: &mut dyn Write, bytes: Option<&[u8]>| match bytes.unwrap_or_default() {
            bytes if self.is_terminal => bytes.utf8_chunks().try_for_each(|chunk| {
                write!(out, "{}{}", plain(chunk.valid()), chunk.invalid().escape_ascii())
            }),
            bytes => out.write_all(bytes),
        };
        pieces.iter().try_for_each(|piece| match piece {
            Piece::Literal(it) => write!(out, "{it}"),
            Piece::Topic => content(out, Some(partition.topic.as_bytes())),
            Piece::Partition => write!(out, "{}", partition.index),
            Piece::Offset => write!(out, "{}", record.offset.0),
            Piece::Timestamp => write!(out, "{}", record.timestamp),
            Piece::Key => content(out, record.key),
            Piece::Value => content(out, record.value),
            Piece::Headers => {
                record.headers().enumerate().try_for_each(|(index, (name, value))| {
                    out.write_all(if index == 0 { b"" } else { b"," })?;
                    content(out, Some(name))?;
                    out.write_all(b"=")?;
                    content(out, value)
                })
            }
        })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn as_json(partition: &Partition, record: &Record<'_>) -> Value {
    let mut json = record_json(record);
    if let Some(fields) = json.as_object_mut() {
        fields.shift_insert(0, "topic".into(), json!(partition.topic));
        fields.shift_insert(1, "partition".into(), json!(partition.index));
    }
    json
}
