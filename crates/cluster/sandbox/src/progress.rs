//! What the user sees while a sandbox starts.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use plimsoll_host::util::print_message;

use crate::publish::PublishedPort;
use crate::spec::SandboxSpec;

/// A spinner on a terminal, and elsewhere one line for each part that becomes ready.
pub struct StartProgress {
    quiet: bool,
    spinner: Option<ProgressBar>,
    began: Instant,
    /// The parts or nodes that aren't ready yet.
    pending: Vec<String>,
}

impl StartProgress {
    pub fn start(name: &str, quiet: bool, pending: Vec<String>) -> Self {
        let mut progress = Self {
            quiet,
            spinner: None,
            began: Instant::now(),
            pending,
        };
        progress.print(format_args!("Starting sandbox {name}"));
        if !quiet && stderr().is_terminal() {
            progress
                .spinner
                .insert(ProgressBar::new_spinner())
                .enable_steady_tick(Duration::from_millis(100));
        }
        progress.show_pending();
        progress
    }

    pub fn part_ready(&mut self, part: &str) {
        self.pending.retain(|other| other != part);
        self.show_pending();
        if self.spinner.is_none() {
            self.print(format_args!(
                "  {:4.1} s  {part}",
                self.began.elapsed().as_secs_f32()
            ));
        }
    }

    pub fn ready(&mut self, spec: &SandboxSpec, published: &[PublishedPort]) {
        self.clear();
        self.print(format_args!(
            "Sandbox {} is ready after {:.1} s.",
            spec.name,
            self.began.elapsed().as_secs_f32()
        ));
        self.print(format_args!(
            "  From another terminal: export KUBECONFIG={}",
            spec.config.layout.file("kubeconfig")
        ));
        for port in published {
            self.print(format_args!("  Published: {port}"));
        }
        match &spec.command {
            None => self.print(format_args!(
                "  To end it: plimsoll sandbox stop {}",
                spec.name
            )),
            Some(command) if command.is_empty() => {
                self.print("  It ends when you leave this shell.")
            }
            Some(_) => {}
        }
    }

    fn clear(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    fn show_pending(&self) {
        if let Some(spinner) = &self.spinner {
            spinner.set_message(format!("Waiting for {}", self.pending.join(", ")));
        }
    }

    fn print(&self, line: impl Display) {
        if !self.quiet {
            print_message(line);
        }
    }
}

impl Drop for StartProgress {
    fn drop(&mut self) {
        self.clear();
    }
}
