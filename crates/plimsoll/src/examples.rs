//! Adds an example to the end of each command's help. A command that isn't listed here has its own.

/// Each command gets the first example that begins with its name.
const EXAMPLES: [&str; 22] = [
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

/// Adds examples to a command and all its subcommands. `path` is the command's full name, such as
/// `plimsoll sandbox list`.
pub fn add(mut command: clap::Command, path: &str) -> clap::Command {
    let is_for_this_command = |example: &&str| {
        format!("{} ", example.trim_start_matches("sudo ")).starts_with(&format!("{path} "))
    };
    if let Some(example) = EXAMPLES.into_iter().find(is_for_this_command) {
        let help = match command.get_after_help() {
            Some(existing) => format!("{existing}\n\nExample:\n  {example}"),
            None => format!("Example:\n  {example}"),
        };
        command = command.after_help(help);
    }
    command.mut_subcommands(|subcommand| {
        let path = format!("{path} {}", subcommand.get_name());
        add(subcommand, &path)
    })
}

#[cfg(test)]
mod tests {
    fn assert_has_example(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string);
        let has_example = help.is_some_and(|help| help.contains("Example"));
        assert!(has_example, "{} has no example", command.get_name());
        for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
            assert_has_example(subcommand);
        }
    }

    #[test]
    fn every_command_has_one_and_they_parse() {
        assert_has_example(&crate::command_line());
        for example in super::EXAMPLES {
            let words = example.trim_start_matches("sudo ").split(' ');
            if let Err(error) = crate::command_line().try_get_matches_from(words) {
                panic!("{example}: {error}");
            }
        }
    }
}
