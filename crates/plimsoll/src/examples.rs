//! An example at the end of each command's help. Those that aren't here bring their own.

/// A command gets the first that begins with its name.
const ALL: [&str; 22] = [
    "sudo plimsoll sandbox --offline -- kubectl get nodes",
    "sudo plimsoll sandbox list",
    "sudo plimsoll sandbox status ci -o json",
    "sudo plimsoll sandbox exec ci -- kubectl get pods",
    "sudo plimsoll sandbox load ci app.tar",
    "sudo plimsoll sandbox publish ci 8080:30080",
    "sudo plimsoll sandbox stop ci",
    "sudo plimsoll sandbox stop-part ci apiserver --kill",
    "sudo plimsoll sandbox start-part ci node --program upstream",
    "sudo plimsoll sandbox stop-node ci node1",
    "sudo plimsoll sandbox start-node ci node1",
    "sudo plimsoll node --config /var/lib/kubelet/config.yaml --kubeconfig \
     /etc/kubernetes/kubelet.conf",
    "plimsoll scheduler --kubeconfig /etc/kubernetes/scheduler.conf",
    "plimsoll controllers --kubeconfig /etc/kubernetes/controller-manager.conf \
     --use-service-account-credentials",
    "plimsoll metrics-api --tls-cert-file serving.crt --tls-private-key-file serving.key",
    "plimsoll top pods --watch",
    "plimsoll top nodes",
    "plimsoll top cpus",
    "plimsoll why web-0 --namespace shop",
    "plimsoll profile check profile.yaml --host",
    "plimsoll profile render profile.yaml --vendor amd --cpus 0-63",
    "plimsoll completions bash",
];

/// `path` is the command's own name, after those above it.
pub fn add(command: clap::Command, path: &str) -> clap::Command {
    let is_within = |example: &&&str| {
        format!("{} ", example.trim_start_matches("sudo ")).starts_with(&format!("{path} "))
    };
    let command = match ALL.iter().find(is_within) {
        Some(example) => {
            let before = command
                .get_after_help()
                .map(|text| format!("{text}\n\n"))
                .unwrap_or_default();
            command.after_help(format!("{before}Example:\n  {example}"))
        }
        None => command,
    };
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        add(inner, &path)
    })
}

#[cfg(test)]
mod tests {
    fn check(command: &clap::Command) {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        assert!(
            help.contains("Example"),
            "{} has no example",
            command.get_name()
        );
        command
            .get_subcommands()
            .filter(|inner| !inner.is_hide_set())
            .for_each(check);
    }

    #[test]
    fn every_command_has_one_and_they_parse() {
        check(&crate::command());
        for example in super::ALL {
            let parsed = crate::command()
                .try_get_matches_from(example.trim_start_matches("sudo ").split(' '));
            parsed.unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
