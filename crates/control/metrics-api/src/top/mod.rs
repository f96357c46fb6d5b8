//! `plimsoll top`: what pods or nodes use, with memory split into held and reclaimable.

mod args;
mod bar;
mod cpus;
mod gather;
mod row;
mod table;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use plimsoll_api::{Client, ClientOptions};
use serde_json::json;

pub use self::args::Args;
use self::args::{Format, Subject};
use self::gather::{Frame, Gatherer};
use self::table::Terminal;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{}", printable(.0))]
    NoFigures(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(args: Args) -> ExitCode {
    crate::run("top", async {
        match top(&args).await {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    })
}

async fn top(args: &Args) -> Result<(), Error> {
    let client = Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?;
    if let Subject::Cpus { name } = &args.subject {
        return cpus::show(&client, args, name.clone()).await;
    }
    let mut gatherer = Gatherer::new(client, args);
    let mut frame = gatherer.frame().await?;
    let mut said = Vec::new();
    loop {
        show(args, &gatherer, &frame, &mut said)?;
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(args.interval.into())).await;
        // What worked once may work again, so a watch outlasts an outage.
        frame = gatherer.frame().await.unwrap_or_else(|error| Frame {
            rows: Vec::new(),
            notes: vec![error.to_string()],
        });
    }
}

/// `said` holds the notes of the frame before, which aren't repeated on standard error.
fn show(args: &Args, gatherer: &Gatherer, frame: &Frame, said: &mut Vec<String>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let terminal = terminal();
    if args.output == Format::Json {
        return write_json(args, json!(frame.rows), &frame.notes);
    }
    if let Some(terminal) = terminal {
        let terminal = Terminal {
            height: terminal.height.filter(|_| args.watch),
            ..terminal
        };
        return write_screen(
            &table::draw(frame, gatherer.columns(), terminal),
            args.watch,
        );
    }
    for note in frame.notes.iter().filter(|note| !said.contains(note)) {
        writeln!(io::stderr(), "{}", printable(note))?;
    }
    said.clone_from(&frame.notes);
    let mut lines = table::plain(&frame.rows, gatherer.columns());
    lines.extend(args.watch.then(String::new));
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

fn write_json(args: &Args, items: serde_json::Value, notes: &[String]) -> io::Result<()> {
    let time = jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string();
    let document = json!({"time": time, "items": items, "notes": notes});
    if args.watch {
        writeln!(io::stdout(), "{document}")
    } else {
        writeln!(io::stdout(), "{document:#}")
    }
}

/// Each line may be written over the last frame's, since clearing the screen first would flicker.
fn write_screen(lines: &[String], overwrites: bool) -> io::Result<()> {
    let (start, clear, end) = if overwrites {
        ("\x1b[H", "\x1b[2K", "\x1b[J")
    } else {
        ("", "", "")
    };
    let text: String = lines
        .iter()
        .map(|line| format!("{clear}{line}\n"))
        .collect();
    io::stdout().write_all(format!("{start}{text}{end}").as_bytes())?;
    io::stdout().flush()
}

/// Standard output as it is now, if it is a terminal that can be drawn on.
fn terminal() -> Option<Terminal> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if !io::stdout().is_terminal() || variable("TERM").as_deref() == Some("dumb") {
        return None;
    }
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_col > 0 && size.ws_row > 0);
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(variable)
        .unwrap_or_default();
    Some(Terminal {
        width: size.map_or(80, |size| size.ws_col.into()),
        height: size.map(|size| size.ws_row.into()),
        colour: variable("NO_COLOR").is_none(),
        unicode: locale.to_lowercase().replace('-', "").contains("utf8"),
    })
}

/// Containers' names and errors come from nodes, which must not be able to steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
