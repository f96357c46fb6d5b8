//! How far a run is: a bar on a terminal, and now and then a line in a log.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::say;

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

    /// Goes on showing it while no pod moves.
    pub async fn keep_showing(&self) -> Infallible {
        let bar = &self.0;
        loop {
            tokio::time::sleep(if bar.is_hidden() {
                LOG_PERIOD
            } else {
                Duration::from_secs(1)
            })
            .await;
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
