//! Upstream's flags that we accept, so that existing manifests start, but that have no effect here.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Command};

/// The boolean flags that every component ignores.
const SWITCHES: &str = "\
    authentication-tolerate-lookup-failure contention-profiling disable-http2-serving \
    log-json-split-stream log-text-split-stream permit-address-sharing permit-port-sharing \
    profiling";
/// The flags with a value that every component ignores.
const VALUES: &str = "\
    allow-metric-labels allow-metric-labels-manifest cert-dir disabled-metrics emulated-version \
    feature-gates http2-max-streams-per-connection kube-api-content-type log-flush-frequency \
    log-json-info-buffer-size log-text-info-buffer-size requestheader-allowed-names \
    requestheader-client-ca-file requestheader-extra-headers-prefix requestheader-group-headers \
    requestheader-uid-headers requestheader-username-headers show-hidden-metrics-for-version \
    tls-sni-cert-key vmodule";

/// The flags that one component ignores besides the common ones, with spaces between their names.
pub trait IgnoredFlagNames {
    /// Boolean flags.
    const SWITCHES: &str = "";
    /// Flags that take a value.
    const VALUES: &str = "";
}

/// The ignored flags that were given. Flatten it into a component's arguments.
#[derive(Debug)]
pub struct IgnoredFlags<T> {
    given: Vec<&'static str>,
    names: PhantomData<fn() -> T>,
}

impl<T> IgnoredFlags<T> {
    /// One warning for each flag that was given.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.given
            .iter()
            .map(|flag| format!("--{flag}: has no effect here"))
    }
}

fn names(lists: [&'static str; 2]) -> impl Iterator<Item = &'static str> {
    lists.into_iter().flat_map(str::split_whitespace)
}

impl<T: IgnoredFlagNames> clap::Args for IgnoredFlags<T> {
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

impl<T: IgnoredFlagNames> clap::FromArgMatches for IgnoredFlags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = names([VALUES, T::VALUES]).chain(names([SWITCHES, T::SWITCHES]));
        Ok(Self {
            given: all.filter(|name| matches.contains_id(name)).collect(),
            names: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.extend(Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}
