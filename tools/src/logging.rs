//! The broker's log on stderr. An event is always one line, whatever names a client put in it.

use std::fmt::{self, Write};

use tracing::{Level, Subscriber};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::output::plain;

pub fn init() {
    subscriber(std::io::stderr).init();
}

fn subscriber(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> impl Subscriber {
    let levels = Targets::new().with_target("tailrace", Level::INFO).with_default(Level::ERROR);
    let fields = debug_fn(|line, field, value| match field.name() {
        "message" => write!(Plain(line), "{value:?}"),
        name => write!(Plain(line), "{name}={value:?}"),
    });
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(fields.delimited(" "))
        .with_writer(writer)
        .with_target(false)
        .with_ansi(false);
    tracing_subscriber::registry().with(lines.with_filter(levels))
}

/// Spells out the characters that end a line, command a terminal or reverse the text.
struct Plain<W>(W);

impl<W: Write> Write for Plain<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(&plain(text))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn names_cannot_forge_a_line_or_reach_the_terminal() {
        let (reader, writer) = std::io::pipe().unwrap();
        let name = "é\nERROR forged\r\x1b[2J\u{9b}\u{202e}";
        tracing::subscriber::with_default(subscriber(Mutex::new(writer)), || {
            tracing::error!(client = %name, "topic {name}");
        });
        let log = std::io::read_to_string(reader).unwrap();
        let plain = r"é\nERROR forged\r\u{1b}[2J\u{9b}\u{202e}";
        assert!(log.ends_with(&format!("ERROR topic {plain} client={plain}\n")), "{log}");
    }
}
