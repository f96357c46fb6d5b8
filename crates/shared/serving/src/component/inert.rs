//! Upstream's flags that are accepted, and have no effect here.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Command};

const SWITCHES: &str = "authentication-tolerate-lookup-failure contention-profiling \
                        disable-http2-serving log-json-split-stream log-text-split-stream \
                        permit-address-sharing permit-port-sharing profiling";
const VALUES: &str = "allow-metric-labels allow-metric-labels-manifest cert-dir disabled-metrics emulated-version \
     feature-gates http2-max-streams-per-connection kube-api-content-type log-flush-frequency \
     log-json-info-buffer-size log-text-info-buffer-size \
     requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix \
     requestheader-group-headers requestheader-uid-headers requestheader-username-headers \
     show-hidden-metrics-for-version tls-sni-cert-key vmodule";

/// A program's own, beside those that all have. Each is a list of names with spaces between.
pub trait InertFlags {
    const SWITCHES: &str = "";
    const VALUES: &str = "";
}

/// Those that were given.
#[derive(Debug)]
pub struct Inert<T>(Vec<&'static str>, PhantomData<fn() -> T>);

impl<T> Inert<T> {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|flag| format!("--{flag}: has no effect here"))
    }
}

fn names(lists: [&'static str; 2]) -> impl Iterator<Item = &'static str> {
    lists.into_iter().flat_map(str::split_whitespace)
}

impl<T: InertFlags> clap::Args for Inert<T> {
    fn augment_args(command: Command) -> Command {
        let flag = |name| {
            Arg::new(name)
                .long(name)
                .action(ArgAction::Append)
                .hide(true)
        };
        let switch = |name| {
            flag(name)
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
        };
        command
            .args(names([VALUES, T::VALUES]).map(flag))
            .args(names([SWITCHES, T::SWITCHES]).map(switch))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: InertFlags> clap::FromArgMatches for Inert<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = names([VALUES, T::VALUES]).chain(names([SWITCHES, T::SWITCHES]));
        Ok(Self(
            all.filter(|name| matches.contains_id(name)).collect(),
            PhantomData,
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|more| self.0.extend(more.0))
    }
}
