//! The API server's flags, and its safe defaults combined with the flags that the user gives.
//!
//! The API server takes one file each for authentication, admission and auditing. If the user's
//! file doesn't cover what we would set, the server gets a copy of that file with our settings
//! added.

mod admission;
mod audit;
mod authentication;
mod base_args;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plimsoll_config::document::ParsedFile;
use serde_json::Value;

pub use self::base_args::args;
use crate::config::{ExtraArgs, HostConfig, Part, PodSecurity};

const AUTHENTICATION_FLAG: &str = "authentication-config";

/// The flags to run with, and the files that they name.
#[derive(Debug, Default)]
struct Setup {
    /// Our flags. They come first, so that the user's override them.
    defaults: Vec<String>,
    given: ExtraArgs,
    files: Vec<GeneratedFile>,
}

/// A file that we write, and the flag that names it.
#[derive(Debug)]
struct GeneratedFile {
    flag: &'static str,
    /// Its name in `config/`.
    name: &'static str,
    contents: Value,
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
        self.files.push(GeneratedFile {
            flag,
            name,
            contents,
        });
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

/// Writes the files, and returns our flags followed by the user's.
pub fn prepare(config: &HostConfig, given: ExtraArgs) -> Result<Vec<String>> {
    let layout = &config.layout;
    let audit_log = layout.log(Part::Apiserver).with_file_name("audit.log");
    let Setup {
        defaults: mut args,
        given,
        files,
    } = Setup::plan(config.node.pod_security, &audit_log, given)?;
    for GeneratedFile {
        flag,
        name,
        contents,
    } in files
    {
        let path = layout.config_file(name);
        layout.write(&path, &format!("{contents:#}\n"))?;
        args.push(format!("--{flag}={path}"));
    }
    args.extend(given.0);
    Ok(args)
}

/// Updates our copy of the user's authentication file. The API server reloads that file when it
/// changes, so the copy has to follow the user's edits.
pub fn refresh(config: &HostConfig) -> Result<()> {
    let given = ExtraArgs::from_environment(Part::Apiserver);
    if given.has(AUTHENTICATION_FLAG) {
        prepare(config, given)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
