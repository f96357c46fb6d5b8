//! `plimsoll top`, which shows what pods or nodes use. Memory is split into what is held and what
//! the kernel can reclaim.
//!
//! `collector.rs` asks the nodes for their summaries, `row.rs` turns those into figures, and
//! `table.rs` or `json.rs` prints them. `top cpus` needs no summaries, and is all in `cpus.rs`.

mod args;
mod bar;
mod collector;
mod columns;
mod cpus;
mod json;
mod row;
mod table;
mod terminal;
mod throttling;

use std::io::{self, Write};
use std::process::ExitCode;

use plimsoll_api::{Client, ClientOptions};

pub use self::args::Args;
use self::args::{Format, Subject};
use self::collector::Collector;
use self::row::{Frame, RowKind};
use self::terminal::Terminal;
use crate::command::{printable, run_async};

pub fn run(args: Args) -> ExitCode {
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    run_async("top", async {
        match top(&args).await {
            Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(()),
            outcome => outcome,
        }
    })
}

async fn top(args: &Args) -> anyhow::Result<()> {
    let client = Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?;
    if let Subject::Cpus { name } = &args.subject {
        return cpus::show(&client, args, name.clone()).await;
    }
    let mut collector = Collector::new(client, args);
    let mut frame = collector.collect().await?;
    let mut previous_notes = Vec::new();
    loop {
        show(args, collector.row_kind(), &frame, &previous_notes)?;
        if !args.watch {
            return Ok(());
        }
        previous_notes = frame.notes;
        tokio::time::sleep(args.interval()).await;
        // What worked once may work again, so a watch shows an error and goes on.
        let next = collector.collect().await;
        frame = next.unwrap_or_else(|error| Frame::of_note(error.to_string()));
    }
}

/// In a pipe, notes go to standard error, but not if the previous frame had them too.
fn show(args: &Args, kind: RowKind, frame: &Frame, previous_notes: &[String]) -> io::Result<()> {
    if args.output == Format::Json {
        return json::write(serde_json::json!(frame.rows), &frame.notes, args.watch);
    }
    if let Some(mut terminal) = Terminal::detect() {
        if !args.watch {
            terminal.height = None;
        }
        return terminal::write_lines(&table::draw(frame, kind, terminal), args.watch);
    }
    for note in frame.notes.iter().filter(|it| !previous_notes.contains(it)) {
        writeln!(io::stderr(), "{}", printable(note))?;
    }
    let mut lines = table::plain(&frame.rows, kind);
    if args.watch {
        lines.push(String::new());
    }
    terminal::write_lines(&lines, false)
}
