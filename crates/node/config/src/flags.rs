//! Builds kubelet's command line for clap, from the table of fields.

use clap::builder::OsStr;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::fields::{self, Field, IGNORED, SUPPORTED};
use crate::value_type::ValueType;

/// The flags that were given, still as text. [`load`](crate::load) checks and interprets them.
#[derive(Clone, Debug, Default)]
pub struct KubeletFlags {
    /// Each flag's field, with the value of each of its uses.
    pub(crate) given: Vec<(&'static Field, Vec<String>)>,
}

impl Args for KubeletFlags {
    fn augment_args(command: Command) -> Command {
        let has_flag = |field: &&Field| !field.flag.is_empty();
        command
            .args(
                SUPPORTED
                    .iter()
                    .filter(has_flag)
                    .map(|field| argument(field).help(help(field))),
            )
            .args(
                IGNORED
                    .iter()
                    .filter(has_flag)
                    .map(|field| argument(field).hide(true)),
            )
            .version(env!("CARGO_PKG_VERSION"))
            .after_help(
                "kubelet's other flags are accepted, with a warning that they have no effect.",
            )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for KubeletFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let uses = |field: &'static Field| {
            Some((
                field,
                matches.get_many::<String>(field.flag)?.cloned().collect(),
            ))
        };
        Ok(Self {
            given: fields::all()
                .filter(|field| !field.flag.is_empty())
                .filter_map(uses)
                .collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.extend(Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}

fn argument(field: &'static Field) -> Arg {
    let mut arg = Arg::new(field.flag)
        .long(field.flag)
        .action(ArgAction::Append)
        .value_name(value_name(field.kind));
    if field.flag.contains('-') {
        // kubelet also accepts underscores. clap needs a static name, so a few kilobytes are
        // leaked, once.
        arg = arg.alias(&*field.flag.replace('-', "_").leak());
    }
    match field.kind {
        // As in Go, a boolean flag takes its value only after `=`.
        ValueType::Bool => arg
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value(OsStr::from("true")),
        _ if field.flag == "v" => arg.short('v'),
        ValueType::Int(..) | ValueType::Duration => arg.allow_hyphen_values(true),
        _ => arg,
    }
}

fn value_name(kind: ValueType) -> &'static str {
    match kind {
        ValueType::Bool => "BOOL",
        ValueType::Int(..) => "NUMBER",
        ValueType::Duration => "DURATION",
        ValueType::Text(_) | ValueType::Any | ValueType::Joined => "TEXT",
        ValueType::Path => "PATH",
        ValueType::List(_) | ValueType::LastList(_) => "LIST",
        ValueType::Map('<', _) => "SIGNAL<AMOUNT,...",
        ValueType::Map(..) | ValueType::FeatureGates => "KEY=VALUE,...",
        ValueType::Taints => "KEY=VALUE:EFFECT,...",
    }
}

fn help(field: &Field) -> String {
    let about = match field.flag {
        "config" => "A KubeletConfiguration file, in YAML or JSON. Flags override it",
        "config-dir" => {
            "A folder of .conf files that override --config, in the order of their names"
        }
        "kubeconfig" => "How to reach the API server. Without it, only static pods run",
        "bootstrap-kubeconfig" => {
            "Credentials to ask for a client certificate with, while --kubeconfig has none"
        }
        "cert-dir" => "Where the node's certificates are kept",
        "root-dir" => "Where pods' volumes are kept",
        "hostname-override" => "The Node's name, in place of the host's",
        "node-ip" => "The node's address, or one of each family",
        "node-labels" => "Labels to register the Node with",
        "pod-infra-container-image" => "An image that garbage collection must keep",
        "image-credential-provider-config" => {
            "A CredentialProviderConfig file, or a folder of them"
        }
        "image-credential-provider-bin-dir" => "Where the credential providers' programs are",
        "kubelet-working-set" => {
            "Count active cache and reclaimable slab in the working set, as kubelet does"
        }
        "offline-cache" => {
            "Keep pods and their Secrets on disk, to start them after a reboot without the API \
             server"
        }
        _ => &format!("Sets {}", field.name),
    };
    match field.default {
        "" => about.to_owned(),
        default if field.name == "evictionHard" => {
            format!("{about} [default: {default}, or none without --config]")
        }
        default => format!("{about} [default: {default}]"),
    }
}
