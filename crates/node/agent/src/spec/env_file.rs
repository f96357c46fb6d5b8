//! Reads the files in a pod's emptyDirs that `fileKeyRef` takes variables from.
//!
//! A file has lines such as `NAME='value'`. Errors never quote it, since it may hold secrets.

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{self, Read},
    path::PathBuf,
};

use k8s_openapi::api::core::v1::{FileKeySelector, Pod};
use plimsoll_base::task::blocking;
use plimsoll_config::text::{self, DecodeError};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::{inline_volume_path, open_in_volume};

/// The most that all the files of one container may hold together.
const MAX_BYTES: u64 = 1 << 20;
const BLANKS: [char; 2] = [' ', '\t'];
const NEED_QUOTES: [char; 8] = [' ', '\t', '\'', '"', '`', '\\', '$', '#'];

#[derive(Debug, thiserror::Error)]
#[error("can't take {key:?} from the file {path:?} in the volume {volume:?}: {cause}")]
pub struct EnvFileError {
    key: String,
    path: String,
    volume: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the pod has no such emptyDir")]
    NoVolume,
    #[error("there is no such file")]
    NoFile,
    #[error("the key is missing or empty")]
    NoKey,
    #[error("the files that the container takes variables from are larger than 1 MiB together")]
    TooLarge,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Encoding(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("line {line} {problem}")]
struct SyntaxError {
    line: usize,
    problem: &'static str,
}

/// The files of one start of a container. Each is read once.
pub struct EnvFiles<'a> {
    pod: &'a Pod,
    pod_dir: PathBuf,
    /// By volume and path. `None` stands for a file that doesn't exist.
    files: HashMap<(&'a str, &'a str), Option<EnvFile>>,
    bytes_left: u64,
}

impl<'a> EnvFiles<'a> {
    pub fn new(pod: &'a Pod, pod_dir: PathBuf) -> Self {
        Self {
            pod,
            pod_dir,
            files: HashMap::new(),
            bytes_left: MAX_BYTES,
        }
    }

    /// Returns `None` if the reference is optional, and its file or its key is missing.
    pub async fn get(&mut self, from: &'a FileKeySelector) -> Result<Option<String>, EnvFileError> {
        match self.look_up(from).await {
            Ok(value) => Ok(Some(value)),
            Err(Cause::NoFile | Cause::NoKey) if from.optional == Some(true) => Ok(None),
            Err(cause) => Err(EnvFileError {
                key: from.key.clone(),
                path: from.path.clone(),
                volume: from.volume_name.clone(),
                cause,
            }),
        }
    }

    async fn look_up(&mut self, from: &'a FileKeySelector) -> Result<String, Cause> {
        let file = match self.files.entry((&from.volume_name, &from.path)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let volume = items(&self.pod.spec().volumes)
                    .iter()
                    .find(|volume| volume.name == from.volume_name && volume.empty_dir.is_some())
                    .and_then(|volume| inline_volume_path(&self.pod_dir, volume))
                    .ok_or(Cause::NoVolume)?;
                place.insert(read(volume, from.path.clone(), &mut self.bytes_left).await?)
            }
        };
        let file = file.as_ref().ok_or(Cause::NoFile)?;
        match (file.values.get(&from.key), file.error) {
            (None, Some(error)) => Err(error.into()),
            // As under kubelet, an empty value counts as none.
            (value, _) => value
                .filter(|it| !it.is_empty())
                .cloned()
                .ok_or(Cause::NoKey),
        }
    }
}

/// Reads a file, and takes its size off `bytes_left`.
async fn read(
    volume: PathBuf,
    path: String,
    bytes_left: &mut u64,
) -> Result<Option<EnvFile>, Cause> {
    let limit = bytes_left.saturating_add(1);
    let read = blocking(move || {
        let mut bytes = Vec::new();
        open_in_volume(&volume, &path)?
            .take(limit)
            .read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    });
    let bytes = match read.await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    *bytes_left = (bytes_left.checked_sub(bytes.len() as u64)).ok_or(Cause::TooLarge)?;
    Ok(Some(EnvFile::parse(&text::decode(&bytes)?)))
}

/// As under kubelet, the first value of a key counts, and a bad line spoils only those after it.
struct EnvFile {
    values: HashMap<String, String>,
    error: Option<SyntaxError>,
}

impl EnvFile {
    fn parse(text: &str) -> Self {
        let mut values = HashMap::new();
        let mut lines = text.lines().enumerate();
        let mut error = None;
        while let Some((index, line)) = lines.next() {
            let line = line.trim_start_matches(BLANKS);
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match assignment(line, lines.by_ref().map(|(_, line)| line)) {
                Ok((key, value)) => _ = values.entry(key.into()).or_insert(value),
                Err(problem) => {
                    let line = index.saturating_add(1);
                    error = Some(SyntaxError { line, problem });
                    break;
                }
            }
        }
        Self { values, error }
    }
}

/// Reads the assignment that starts in `line`. Its value may go on in the `later` lines.
fn assignment<'a>(
    line: &'a str,
    mut later: impl Iterator<Item = &'a str>,
) -> Result<(&'a str, String), &'static str> {
    let (key, rest) = line.split_once('=').ok_or("has no '='")?;
    if key.is_empty() || key.ends_with(BLANKS) {
        return Err("needs a name straight before its '='");
    }
    let mut value = String::new();
    // A shell would set the variable to nothing too.
    if rest.starts_with(BLANKS) {
        return Ok((key, value));
    }
    // Kubernetes 1.34 takes any value without quotes, and later versions take none. A plain word
    // can mean only one thing.
    if !rest.contains(NEED_QUOTES) {
        return Ok((key, rest.into()));
    }
    let mut rest = (rest.strip_prefix('\'')).ok_or("needs single quotes around its value")?;
    let (end, after) = loop {
        if let Some(parts) = rest.split_once('\'') {
            break parts;
        }
        value.extend([rest, "\n"]);
        rest = later.next().ok_or("opens a quote that is never closed")?;
    };
    let after = after.trim_start_matches(BLANKS);
    if !after.is_empty() && !after.starts_with('#') {
        return Err("has text after its closing quote");
    }
    Ok((key, value + end))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_value_is_what_stands_between_single_quotes() {
        let text = "# note\r\n\r\n  A='$x \\n \"#\"' # note\r\nB='one\r\n\r\n# two'\nA='late'\nC= 'x'\nD=a=b";
        let file = EnvFile::parse(text);
        assert_eq!(file.error, None);
        assert_eq!(
            ["A", "B", "C", "D"].map(|key| file.values[key].as_str()),
            ["$x \\n \"#\"", "one\n\n# two", "", "a=b"]
        );
        for bad in ["B", "='x'", "B ='x'", "B=x y", "B=\"x\"", "B='x", "B='x'y"] {
            let file = EnvFile::parse(&format!("A='1\n2'\n{bad}\nC=3 "));
            assert_eq!(
                (file.values.len(), file.error.unwrap().line),
                (1, 3),
                "{bad}"
            );
        }
    }

    #[tokio::test]
    async fn only_a_small_plain_file_inside_the_volume_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let spec = json!({"volumes": [{"name": "v", "emptyDir": {}}]});
        let pod: Pod = from_value(json!({"spec": spec})).unwrap();
        let volume = inline_volume_path(dir.path(), &items(&pod.spec().volumes)[0]).unwrap();
        fs::create_dir_all(&volume).unwrap();
        let outside = volume.with_file_name("outside");
        fs::write(&outside, "KEY='secret'").unwrap();
        fs::write(volume.join("marked"), "\u{feff}KEY='value'\r\n").unwrap();
        fs::write(volume.join("bare"), "KEY=my secret").unwrap();
        let large = fs::File::create(volume.join("large")).unwrap();
        large.set_len(1 << 40).unwrap();
        symlink("marked", volume.join("inside")).unwrap();
        symlink(&outside, volume.join("absolute")).unwrap();
        symlink("../outside", volume.join("up")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, volume.join("pipe"), 0o600.into()).unwrap();
        for (path, expected) in [
            ("marked", "value"),
            ("inside", "value"),
            ("absolute", "there is no such file"),
            ("up", "there is no such file"),
            ("../outside", "there is no such file"),
            ("pipe", "it is not a regular file"),
            ("large", "larger than 1 MiB together"),
            ("bare", "line 1 needs single quotes around its value"),
        ] {
            let from = from_value(json!({"volumeName": "v", "path": path, "key": "KEY"})).unwrap();
            let got = EnvFiles::new(&pod, dir.path().into()).get(&from).await;
            let got = got.map_or_else(|error| error.to_string(), Option::unwrap);
            assert!(got.ends_with(expected) && !got.contains("secret"), "{got}");
        }
    }
}
