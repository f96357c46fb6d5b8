//! What the terminal can show, and how a screenful is written to it.

use std::io::{self, IsTerminal, Write};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
    Blue,
}

#[derive(Clone, Copy)]
pub struct Terminal {
    pub width: usize,
    /// It is `None` if the output may scroll.
    pub height: Option<usize>,
    pub colour: bool,
    pub unicode: bool,
}

impl Terminal {
    /// Describes standard output as it is now, if that is a terminal that can be drawn on.
    pub fn detect() -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if !io::stdout().is_terminal() || variable("TERM").as_deref() == Some("dumb") {
            return None;
        }
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let size = size.filter(|size| size.ws_col > 0 && size.ws_row > 0);
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .find_map(variable);
        let locale = locale.unwrap_or_default().to_lowercase().replace('-', "");
        Some(Self {
            width: size.map_or(80, |size| size.ws_col.into()),
            height: size.map(|size| size.ws_row.into()),
            colour: variable("NO_COLOR").is_none(),
            unicode: locale.contains("utf8"),
        })
    }

    /// Wraps text in a style's escape codes, if the terminal has colour.
    pub fn paint(self, style: Style, text: &str) -> String {
        let code = match style {
            _ if !self.colour || text.is_empty() => return text.into(),
            Style::Plain => return text.into(),
            Style::Bold => 1,
            Style::Dim => 2,
            Style::Red => 31,
            Style::Green => 32,
            Style::Yellow => 33,
            Style::Blue => 34,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// With `overwrite`, each line replaces one of the previous screen. Clearing the whole screen first
/// would flicker.
pub fn write_lines(lines: &[String], overwrite: bool) -> io::Result<()> {
    const CURSOR_HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";

    let text: String = if overwrite {
        let body: String = lines
            .iter()
            .map(|line| format!("{CLEAR_LINE}{line}\n"))
            .collect();
        format!("{CURSOR_HOME}{body}{CLEAR_BELOW}")
    } else {
        lines.iter().map(|line| format!("{line}\n")).collect()
    };
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}
