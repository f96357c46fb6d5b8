//! Shows a run's progress: as a bar on a terminal, and otherwise as an occasional line.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::say;

const REDRAW_PERIOD: Duration = Duration::from_secs(1);
const LOG_PERIOD: Duration = Duration::from_secs(5);

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(pods: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} pods, {elapsed}")?;
        Ok(Self(
            ProgressBar::new(pods as u64)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        ))
    }

    pub fn set(&self, settled: usize) {
        self.0.set_position(settled as u64);
    }

    /// Updates the display on a timer, so that it also changes while no pod does.
    pub async fn keep_showing(&self) -> Infallible {
        let bar = &self.0;
        loop {
            let period = if bar.is_hidden() {
                LOG_PERIOD
            } else {
                REDRAW_PERIOD
            };
            tokio::time::sleep(period).await;
            bar.tick();
            if bar.is_hidden() {
                say(&format!(
                    "{}/{} pods, {}s",
                    bar.position(),
                    bar.length().unwrap_or(0),
                    bar.elapsed().as_secs()
                ));
            }
        }
    }
}
