//! What the operator's commands `why`, `top` and `profile` share: a runtime, and safe output.

use std::io::{self, Write};
use std::process::ExitCode;

/// Runs a command on a runtime of its own, and prints its error.
pub fn run_async(name: &str, command: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let run = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build()?.block_on(Box::pin(command))
    };
    plimsoll_serving::component::exit(name, run())
}

/// Replaces control characters with spaces. Names and messages come from nodes and containers,
/// which must not be able to send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Writes to standard output. It is no error if the reader has gone, as `head` does.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
