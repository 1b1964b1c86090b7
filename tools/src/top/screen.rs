//! Takes over the terminal, and gives it back as it was.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::frame::{Line, Tone};

/// The alternate screen, with no cursor.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";

/// `q`, Ctrl-C and Ctrl-D
const QUIT_KEYS: &[u8] = b"qQ\x03\x04";

pub struct Screen {
    /// How the keyboard was set up, if there is one.
    keyboard: Option<Termios>,
    is_signalled: Arc<AtomicBool>,
    drawn: String,
}

impl Screen {
    pub fn open() -> io::Result<Screen> {
        let is_signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        let stdin = io::stdin();
        let keyboard = stdin.is_terminal().then(|| termios::tcgetattr(&stdin)).transpose()?;
        let screen = Screen { keyboard, is_signalled, drawn: String::new() };
        if let Some(mut keys) = screen.keyboard.clone() {
            keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            // A read returns with the first key, or with nothing after a tenth of a second.
            keys.special_codes[SpecialCodeIndex::VMIN] = 0;
            keys.special_codes[SpecialCodeIndex::VTIME] = 1;
            termios::tcsetattr(&stdin, OptionalActions::Now, &keys)?;
        }
        write(ENTER)?;
        Ok(screen)
    }

    /// Cuts the lines to fit. It writes only if they or the terminal's size have changed.
    pub fn draw(&mut self, lines: &[Line]) -> io::Result<()> {
        let size =
            termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_row > 0 && it.ws_col > 0);
        let (rows, columns) = size.map_or((24, 80), |it| (it.ws_row.into(), it.ws_col.into()));
        let mut text = String::new();
        for row in 0..rows {
            text.push_str(&format!("\x1b[{};1H\x1b[2K", row + 1));
            let (content, tone) = match lines.get(row) {
                Some(_) if row + 1 == rows && lines.len() > rows => ("…", Tone::Normal),
                Some(line) => (line.text.as_str(), line.tone),
                None if row + 1 == rows => ("q quits", Tone::Normal),
                None => continue,
            };
            let content = console::truncate_str(content, columns, "…");
            let style = match tone {
                Tone::Normal => console::Style::new(),
                Tone::Heading => console::Style::new().bold(),
                Tone::Alarm => console::Style::new().red().bold(),
            };
            text.push_str(&style.apply_to(content).to_string());
        }
        if text != self.drawn {
            write(&text)?;
            self.drawn = text;
        }
        Ok(())
    }

    /// Whether the user asks to quit within a tenth of a second.
    pub fn wait_for_quit(&self) -> io::Result<bool> {
        let mut keys = [0; 64];
        let count = if self.keyboard.is_some() {
            match io::stdin().read(&mut keys) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                read => read?,
            }
        } else {
            std::thread::sleep(Duration::from_millis(100));
            0
        };
        // A terminal that has hung up reads as empty, at once and for ever.
        let is_gone = !io::stdout().is_terminal();
        let has_quit = keys[..count].iter().any(|key| QUIT_KEYS.contains(key));
        Ok(has_quit || is_gone || self.is_signalled.load(Relaxed))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = write(LEAVE);
        if let Some(keyboard) = &self.keyboard {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, keyboard);
        }
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
