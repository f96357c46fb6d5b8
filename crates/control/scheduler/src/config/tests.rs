//! Loads flags and configuration files as operators write them.

use clap::Parser;
use plimsoll_placement::{SchedulerProfile, ScoringStrategy};

use super::*;

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: Args,
}

/// Returns the error as it is printed, with the file's path replaced by `FILE`.
fn load_with(flags: &str, body: &str) -> Result<SchedulerSettings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{body}"),
    )
    .unwrap();
    let path = file.path().display().to_string();
    let line = CommandLine::try_parse_from(
        ["scheduler", "--config", &path]
            .into_iter()
            .chain(flags.split_whitespace()),
    );
    load(&line.unwrap().args).map_err(|error| error.to_string().replace(&path, "FILE"))
}

#[test]
fn kubeadms_flags_are_accepted_without_a_warning() {
    let flags = "--authentication-kubeconfig=/s.conf --authorization-kubeconfig=/s.conf \
                 --bind-address=127.0.0.1 --kubeconfig=/s.conf --leader-elect=true";
    let settings = load_with(flags, "").unwrap();
    assert_eq!(settings.kubeconfig, Some("/s.conf".into()));
    assert_eq!(settings.qps, 50.0);
    assert_eq!(settings.warnings, [""; 0]);
    assert_eq!(settings.election.unwrap().name, "kube-scheduler");
    assert_eq!(*settings.profiles[0].plugins, SchedulerProfile::default());
}

#[test]
fn election_flags_override_the_file_and_connection_flags_do_not() {
    let body = "clientConnection: {qps: 7}\nleaderElection: {resourceName: a, leaseDuration: \
                137s}\nparallelism: 4";
    let settings = load_with(
        "--kube-api-qps 9 --leader-elect-resource-name b --profiling",
        body,
    )
    .unwrap();
    let election = settings.election.unwrap();
    assert_eq!(settings.qps, 7.0);
    assert_eq!(election.name, "b");
    assert_eq!(election.lease_duration.as_secs(), 137);
    for (warning, about) in
        settings
            .warnings
            .iter()
            .zip(["--profiling", ":5: parallelism", "--kube-api-qps"])
    {
        assert!(warning.contains(about), "{warning}");
    }
    assert_eq!(settings.warnings.len(), 3);
}

#[test]
fn profiles_keep_their_own_plugins() {
    let body = "
profiles:
- schedulerName: default-scheduler
- schedulerName: packer
  plugins:
    score: {disabled: [{name: '*'}], enabled: [{name: NodeResourcesFit, weight: 5}]}
    multiPoint: {disabled: [{name: DefaultPreemption}]}
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy: {type: MostAllocated, resources: [{name: example.com/gpu, weight: 3}]}";
    let [plain, packer] = &load_with("", body).unwrap().profiles[..] else {
        panic!("there should be two")
    };
    assert_eq!(*plain.plugins, SchedulerProfile::default());
    let expected = SchedulerProfile {
        name: "packer".into(),
        weights: plimsoll_placement::ScoreWeights {
            resources_fit: 5.0,
            ..Default::default()
        },
        scoring_strategy: ScoringStrategy::MostAllocated,
        scored_resources: vec![("example.com/gpu".into(), 3)],
        preemption_enabled: false,
        ..SchedulerProfile::default()
    };
    assert_eq!(*packer.plugins, expected);
}

#[test]
fn what_is_lacking_or_wrong_is_refused_by_name() {
    let args =
        |plugin, args| format!("profiles:\n- pluginConfig:\n  - name: {plugin}\n    args: {args}");
    for (body, error) in [
        (
            "extenders: [{urlPrefix: x}]".into(),
            "FILE:3: extenders: extenders are not supported",
        ),
        ("\nprofile: []".into(), "FILE:4: profile: no such field"),
        (
            "leaderElection: {renewDeadline: 20s}".into(),
            "FILE:3: leaderElection.renewDeadline: 20s must lie between",
        ),
        (
            "leaderElection: {retryPeriod: soon}".into(),
            "FILE:3: leaderElection.retryPeriod: \"soon\" is not a duration",
        ),
        (
            "profiles: [{schedulerName: a}, {schedulerName: a}]".into(),
            "profiles[1].schedulerName: is taken",
        ),
        (
            "profiles: [{plugins: {filter: {disabled: [{name: NodePorts}]}}}]".into(),
            "turning off NodePorts at filter",
        ),
        (
            args("Coscheduling", "{wait: 1}"),
            "FILE:5: profiles[0].pluginConfig[0].name: the plugin \"Coscheduling\" is not",
        ),
        (
            args(
                "NodeResourcesFit",
                "{scoringStrategy: {type: RequestedToCapacityRatio}}",
            ),
            "Ratio\" is not supported",
        ),
        (
            args("NodeAffinity", "{hardPodAffinityWeight: 1}"),
            "FILE:6: profiles[0].pluginConfig[0].args.hardPodAff",
        ),
    ] {
        let message = load_with("", &body).unwrap_err();
        assert!(message.contains(error), "{message}");
    }
}
