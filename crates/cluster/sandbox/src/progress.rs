//! What the user sees while a sandbox starts.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::plan::Plan;
use super::publish::Published;

/// Unlike `eprintln!`, it survives a closed pipe or terminal, after which there is still cleaning
/// up to do.
pub fn print(line: impl Display) {
    let _ = writeln!(stderr(), "{line}");
}

pub struct Progress {
    quiet: bool,
    spinner: Option<ProgressBar>,
    began: Instant,
    waiting: Vec<String>,
}

impl Progress {
    pub fn start(name: &str, quiet: bool, waiting: Vec<String>) -> Self {
        let mut progress = Self {
            quiet,
            spinner: None,
            began: Instant::now(),
            waiting,
        };
        progress.say(format_args!("Starting sandbox {name}"));
        if !quiet && stderr().is_terminal() {
            progress
                .spinner
                .insert(ProgressBar::new_spinner())
                .enable_steady_tick(Duration::from_millis(100));
        }
        progress.show_waiting();
        progress
    }

    pub fn part_ready(&mut self, part: &str) {
        self.waiting.retain(|other| other != part);
        self.show_waiting();
        if self.spinner.is_none() {
            self.say(format_args!(
                "  {:4.1} s  {part}",
                self.began.elapsed().as_secs_f32()
            ));
        }
    }

    pub fn ready(&mut self, plan: &Plan, published: &[Published]) {
        self.clear();
        self.say(format_args!(
            "Sandbox {} is ready after {:.1} s.",
            plan.name,
            self.began.elapsed().as_secs_f32()
        ));
        self.say(format_args!(
            "  From another terminal: export KUBECONFIG={}",
            plan.cluster.layout.file("kubeconfig")
        ));
        published
            .iter()
            .for_each(|port| self.say(format_args!("  Published: {port}")));
        match &plan.command {
            None => self.say(format_args!(
                "  To end it: plimsoll sandbox stop {}",
                plan.name
            )),
            Some(command) if command.is_empty() => self.say("  It ends when you leave this shell."),
            Some(_) => {}
        }
    }

    fn clear(&mut self) {
        self.spinner
            .take()
            .iter()
            .for_each(ProgressBar::finish_and_clear);
    }

    fn show_waiting(&self) {
        if let Some(spinner) = &self.spinner {
            spinner.set_message(format!("Waiting for {}", self.waiting.join(", ")));
        }
    }

    fn say(&self, line: impl Display) {
        if !self.quiet {
            print(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
