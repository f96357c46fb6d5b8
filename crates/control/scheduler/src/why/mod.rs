//! `plimsoll why`: what keeps a pod from being Ready.

mod bound;
mod unbound;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use plimsoll_api::{Client, ClientOptions, escape};
use serde_json::Value;

/// Say why a pod isn't Ready
#[derive(Debug, clap::Args)]
pub struct Args {
    /// NAME, pod/NAME or NAMESPACE/NAME
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pod: String,
    /// [default: the kubeconfig's]
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// The cluster to look at [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error("there is no pod {name:?} in the namespace {namespace:?}")]
    NoPod { namespace: String, name: String },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub fn run(args: Args) -> ExitCode {
    let explain = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let lines = runtime.block_on(Box::pin(explain(args)))?;
        // Messages hold what containers printed, which must not reach the terminal as commands.
        let text: String = lines
            .iter()
            .map(|line| line.replace(char::is_control, " ") + "\n")
            .collect();
        match std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::Io(error)),
            _ => Ok(()),
        }
    };
    plimsoll_serving::component::exit("why", explain())
}

async fn explain(args: Args) -> Result<Vec<String>, Error> {
    let client = Client::connect(args.kubeconfig.as_deref(), ClientOptions::default()).await?;
    let (namespace, name) = match args.pod.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (args.namespace, name),
        Some((namespace, name)) => (Some(namespace.into()), name),
        None => (args.namespace, &*args.pod),
    };
    let namespace = namespace
        .or_else(|| client.namespace())
        .unwrap_or_else(|| "default".into());
    let within = format!("/api/v1/namespaces/{}", escape(&namespace));
    let pod: Option<Value> = client
        .get_opt(&format!("{within}/pods/{}", escape(name)))
        .await?;
    let pod = pod.filter(|pod| pod["kind"] == "Pod");
    let pod = pod.ok_or_else(|| Error::NoPod {
        namespace: namespace.clone(),
        name: name.into(),
    })?;
    let (title, node) = (
        format!("{namespace}/{name}"),
        text(&pod["spec"]["nodeName"]),
    );
    if node.is_empty() {
        return Ok(unbound::explain(&client, &title, &pod).await);
    }
    // Both only add to the answer, and not everyone may read them.
    let about = format!(
        "{within}/events?fieldSelector=involvedObject.uid%3D{}",
        escape(text(&pod["metadata"]["uid"]))
    );
    let events: Value = client.get(&about).await.unwrap_or_default();
    let node = client
        .get_opt(&format!("/api/v1/nodes/{}", escape(node)))
        .await
        .unwrap_or(Some(Value::Null));
    Ok(bound::explain(
        &title,
        &pod,
        node.as_ref(),
        list(&events["items"]),
        Timestamp::now(),
    ))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    list(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// "Reason: message", with whichever of the two there is.
fn reason(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"]).trim()];
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ")
}
