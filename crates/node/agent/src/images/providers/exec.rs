//! Runs a credential provider's program once: a request on its input, a response on its output.
//!
//! No error quotes what the program wrote, and its standard error is discarded, since either may
//! hold a password or the pod's token.

use std::{
    collections::BTreeMap,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use plimsoll_config::duration;
use plimsoll_node_config::CredentialProvider;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("can't run its program: {0}")]
    Io(#[from] io::Error),
    #[error("its program didn't end within {TIMEOUT:?}")]
    TimedOut,
    #[error("its program wrote more than {MAX_OUTPUT} bytes")]
    TooMuchOutput,
    #[error("its program ended with {0}")]
    Failed(ExitStatus),
    #[error("its output is not a CredentialProviderResponse, at line {line} and column {column}")]
    Malformed { line: usize, column: usize },
    #[error("its response has an invalid {0}")]
    InvalidField(&'static str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    /// The image's full name, without its tag or digest.
    pub image: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_token: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub service_account_annotations: &'a BTreeMap<String, String>,
}

pub struct Response {
    pub cache_key_type: CacheKeyType,
    pub cache_duration: Duration,
    /// By a pattern of images.
    pub auth: BTreeMap<String, Login>,
}

/// For which images a response may be used again.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq)]
pub enum CacheKeyType {
    Image,
    Registry,
    Global,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Login {
    pub username: String,
    pub password: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawResponse {
    api_version: String,
    kind: String,
    cache_key_type: Option<CacheKeyType>,
    cache_duration: Option<String>,
    auth: Option<BTreeMap<String, Login>>,
}

pub async fn run(
    provider: &CredentialProvider,
    request: Request<'_>,
) -> Result<Response, ExecError> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed<'a> {
        kind: &'a str,
        api_version: &'a str,
        #[serde(flatten)]
        request: Request<'a>,
    }

    let request = Typed {
        kind: "CredentialProviderRequest",
        api_version: &provider.api_version,
        request,
    };
    let input = format!("{}\n", serde_json::json!(request));
    let output = tokio::time::timeout(TIMEOUT, exchange(provider, &input)).await;
    parse(provider, &output.map_err(|_| ExecError::TimedOut)??)
}

/// A running program. Dropping it kills the program, and whatever that has started.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // There is no ID once the program has been waited for, and its number may be another's.
        if let Some(group) = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn exchange(provider: &CredentialProvider, input: &str) -> Result<Vec<u8>, ExecError> {
    let child = Command::new(&provider.program)
        .args(&provider.args)
        .envs(provider.env.iter().map(|(name, value)| (name, value)))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let mut group = ProcessGroup(child);
    let (stdin, stdout) = (group.0.stdin.take(), group.0.stdout.take());
    let write = async {
        if let Some(mut stdin) = stdin {
            // A program may answer without reading.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(())
    };
    let read = async {
        let mut output = Vec::new();
        if let Some(stdout) = stdout {
            let one_too_many = (MAX_OUTPUT as u64).saturating_add(1);
            stdout.take(one_too_many).read_to_end(&mut output).await?;
        }
        if output.len() > MAX_OUTPUT {
            return Err(ExecError::TooMuchOutput);
        }
        Ok(output)
    };
    let ((), output) = tokio::try_join!(write, read)?;
    match group.0.wait().await? {
        status if status.success() => Ok(output),
        status => Err(ExecError::Failed(status)),
    }
}

fn parse(provider: &CredentialProvider, output: &[u8]) -> Result<Response, ExecError> {
    let raw: RawResponse = serde_json::from_slice(output).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        ExecError::Malformed { line, column }
    })?;
    let invalid = ExecError::InvalidField;
    if raw.kind != "CredentialProviderResponse" {
        return Err(invalid("kind"));
    }
    if raw.api_version != provider.api_version {
        return Err(invalid("apiVersion"));
    }
    let cache_duration = match raw.cache_duration.as_deref().map(duration::parse) {
        None => provider.default_cache_duration,
        Some(Ok(nanos)) => Duration::from_nanos(nanos.try_into().unwrap_or(0)),
        Some(Err(_)) => return Err(invalid("cacheDuration")),
    };
    Ok(Response {
        cache_key_type: raw.cache_key_type.ok_or(invalid("cacheKeyType"))?,
        cache_duration,
        auth: raw.auth.unwrap_or_default(),
    })
}
