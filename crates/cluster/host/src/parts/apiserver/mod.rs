//! The API server's safe defaults, fitted around the flags that the user gives.
//!
//! It takes one file for each of authentication, admission and auditing. Where the user names one
//! that leaves our concern open, it gets a copy of that file with our part added.

mod admission;
mod audit;
mod authentication;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plimsoll_config::document::ParsedFile;
use serde_json::Value;

pub use self::admission::PodSecurity;
use super::{ExtraArgs, Part};
use crate::cluster::Cluster;

const AUTHENTICATION_FLAG: &str = "authentication-config";

/// The flags to run with, and the files that they name.
#[derive(Debug, Default)]
struct Setup {
    /// Ours, which the user's override.
    defaults: Vec<String>,
    given: ExtraArgs,
    /// A flag, the name of its file in `config/`, and the contents.
    files: Vec<(&'static str, &'static str, Value)>,
}

impl Setup {
    fn plan(pod_security: PodSecurity, audit_log: &Path, given: ExtraArgs) -> Result<Self> {
        let mut setup = Self {
            defaults: vec!["--profiling=false".into()],
            given,
            files: vec![],
        };
        authentication::limit_anonymous(&mut setup)?;
        admission::set_pod_security(&mut setup, pod_security)?;
        audit::log_writes(&mut setup, audit_log);
        Ok(setup)
    }

    /// Gives `flag` a file of ours, in place of any that the user named.
    fn use_file(&mut self, flag: &'static str, name: &'static str, contents: Value) {
        self.given.take(flag);
        self.files.push((flag, name, contents));
    }

    /// The file that the user named with `flag`, and its contents.
    fn given_file(&self, flag: &str) -> Result<Option<(PathBuf, Value)>> {
        let Some(path) = self.given.value(flag).filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let path = std::path::absolute(path)?;
        let source = ParsedFile::read(&path)
            .with_context(|| format!("cannot use the API server's --{flag}"))?;
        let contents = source.root.to_json();
        ensure!(
            contents.is_object(),
            "cannot use the API server's --{flag}: {} holds no object",
            path.display()
        );
        Ok(Some((path, contents)))
    }
}

/// Writes the files, and returns the flags for them, followed by the user's.
pub fn prepare(cluster: &Cluster, given: ExtraArgs) -> Result<Vec<String>> {
    let layout = &cluster.layout;
    let audit_log = layout.log(Part::Apiserver).with_file_name("audit.log");
    let Setup {
        defaults: mut args,
        given,
        files,
    } = Setup::plan(cluster.node.pod_security, &audit_log, given)?;
    for (flag, name, contents) in files {
        let path = layout.config(name);
        layout.write(&path, &format!("{contents:#}\n"))?;
        args.push(format!("--{flag}={path}"));
    }
    args.extend(given.0);
    Ok(args)
}

/// The API server reloads its authentication file when that changes, so our copy has to follow the
/// user's.
pub fn refresh(cluster: &Cluster) -> Result<()> {
    let given = ExtraArgs::from_environment(Part::Apiserver);
    if given.has(AUTHENTICATION_FLAG) {
        prepare(cluster, given)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
