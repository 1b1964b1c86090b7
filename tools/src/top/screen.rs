//! Takes over the terminal, and gives it back as it was.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use console::{Term, truncate_str};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::frame::{Line, NORMAL};

pub struct Screen {
    /// Set by a key or a signal.
    must_quit: Arc<AtomicBool>,
    drawn: Vec<u8>,
}

impl Screen {
    pub fn open() -> io::Result<Screen> {
        let screen = Screen { must_quit: Arc::default(), drawn: Vec::new() };
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, screen.must_quit.clone())?;
        }
        if io::stdin().is_terminal() {
            terminal::enable_raw_mode()?;
            // On a thread of its own, since a read never returns once the terminal has hung up.
            let (must_quit, main) = (screen.must_quit.clone(), thread::current());
            thread::spawn(move || {
                while event::read().is_ok_and(|event| !is_quit_key(&event)) {}
                must_quit.store(true, Relaxed);
                main.unpark();
            });
        }
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    /// Cuts the lines to fit. It writes only if they or the terminal's size have changed.
    pub fn draw(&mut self, lines: &[Line]) -> io::Result<()> {
        let (rows, columns) = Term::stdout().size();
        let mut frame = Vec::new();
        for row in 0..rows {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            let (text, style) = match lines.get(usize::from(row)) {
                Some(_) if row + 1 == rows && lines.len() > rows.into() => ("…", NORMAL),
                Some(line) => (line.text.as_str(), line.style.clone()),
                None if row + 1 == rows => ("q quits", NORMAL),
                None => continue,
            };
            queue!(frame, Print(style.apply_to(truncate_str(text, columns.into(), "…"))))?;
        }
        if frame != self.drawn {
            io::stdout().write_all(&frame)?;
            io::stdout().flush()?;
            self.drawn = frame;
        }
        Ok(())
    }

    /// Whether the user asks to quit, or the terminal hangs up, within a tenth of a second.
    pub fn wait_for_quit(&self) -> bool {
        thread::park_timeout(Duration::from_millis(100));
        self.must_quit.load(Relaxed) || !io::stdout().is_terminal()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// `q`, Ctrl-C or Ctrl-D
fn is_quit_key(event: &Event) -> bool {
    let Event::Key(KeyEvent { code: KeyCode::Char(key), modifiers, .. }) = event else {
        return false;
    };
    matches!(
        (modifiers.contains(KeyModifiers::CONTROL), key),
        (false, 'q' | 'Q') | (true, 'c' | 'd')
    )
}
