//! The differences from upstream that we intend, each with its reason.
//!
//! A twin may overlook a difference only by naming its row here, and a test holds the tables of
//! `docs/differences.md` to these rows. Some rows are about what no twin looks at, such as timing.

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Intended {
    /// The first cell of its row in the manual, which says what each side does.
    pub case: &'static str,
    pub reason: &'static str,
}

/// Declares a constant for each row, and `ALL`.
macro_rules! intended {
    ($($name:ident: $case:literal because $reason:literal;)*) => {
        $(pub const $name: super::Intended =
            super::Intended { case: $case, reason: $reason };)*
        pub const ALL: &[super::Intended] = &[$($name),*];
    };
}

pub mod controllers {
    intended! {
        API_OUTAGE: "The API server is unreachable, and the leader doesn't change"
            because "No node could report meanwhile, so the silence says nothing of its health";
        REJECTED_PODS: "Nodes reject a ReplicaSet's pods"
            because "Replacing them at once fills etcd with thousands of failed pods in minutes";
        SCALE_DOWN_ORDER: "A ReplicaSet scales down, among pods of equal readiness and deletion cost"
            because "A scale-down shouldn't undo the spread over zones that the scheduler made";
        RESPELLED_TEMPLATE: "A StatefulSet's or a DaemonSet's template is [only spelled differently](controllers.md#templates-that-mean-the-same)"
            because "A change of manager or of version must restart no pod";
        ENDED_POD_DELAY: "A StatefulSet's pod has ended, or a DaemonSet's has succeeded"
            because "A pod that its node always rejects would be replaced in a hot loop";
        RECREATE_SCALED: "A `Recreate` Deployment is scaled while two of its ReplicaSets have replicas"
            because "Upstream's rollout then never ends, and nothing says why";
        ROLLBACK_ANNOTATION: "A Deployment has the annotation `deprecated.deployment.rollback.to`"
            because "Only API versions that are no longer served wrote it";
        LIVE_PODS_OF_A_FAILED_JOB: "A Job fails while some of its pods are alive, and its `podFailurePolicy` has `Ignore` rules"
            because "The cache keeps only that condition of a live pod, and the Job fails either way";
        EVERY_SCHEDULE: "A CronJob has an `@every` schedule, and a `startingDeadlineSeconds` shorter than the period"
            because "A schedule that never runs is not what its user asked for";
        IRREGULAR_SCHEDULE: "A CronJob has missed several times of a schedule whose intervals vary"
            because "The API promises a run for the latest missed time, which upstream only estimates";
        UNRECORDED_RUN: "A CronJob's Job for its latest time exists, and its status shows an earlier time"
            because "The status tells users and monitors when it last ran";
        RAISED_TOLERATION: "A pod's `tolerationSeconds` is raised during the countdown"
            because "Its user has asked for more time, and an eviction can't be undone";
        NAMESPACE_DELETION: "A namespace is deleted"
            because "The wait is for writes that were already under way, and pods needn't share it";
        UNDELETABLE_PODS: "The API server refuses to delete the pods of a deleted namespace"
            because "A pod that runs on must not lose the policies that confine it";
        NAMESPACE_WITH_PODS: "A deleted namespace waits for its pods"
            because "The condition is where an operator looks for what holds a namespace up";
        DELETED_STATEFUL_SET: "A StatefulSet is being deleted, and has lost its revisions"
            because "The new revision would only be collected again";
        DELETED_JOB: "A Job or its namespace is being deleted"
            because "The pods didn't fail, and whether upstream counts them depends on a race";
        SUSPENDED_START_TIME: "A Job is suspended"
            because "The API allows that, and some of its servers refuse to change the time at a resumption";
        TAKEN_POD_NAME: "Another pod has the name of one of a StatefulSet's pods"
            because "Retries alone could use the quota up, and so block other pods";
        QUOTA_AT_REST: "A quota is charged for an object that is never stored, or for more than there are"
            because "A quota that looks full for five minutes keeps pods from being replaced";
        TTL_BOUNDARY: "The number of nodes crosses a boundary of their cache TTL"
            because "Our agent seldom writes its Node, so it would keep the old value for long";
        LATE_COLLECTION: "An object without a namespace loses its reference to a namespaced owner, and its other owners are gone"
            because "Upstream decides the same, but only when something makes it look again";
        NEW_DEPENDENT: "An object gets an owner that is already being deleted in the foreground"
            because "Upstream decides the same, but only when something makes it look again";
        OVERLAPPING_CIDRS: "Two ServiceCIDRs that cover a Service's address are deleted together"
            because "The address is in use";
        ODD_METRICS: "An autoscaler's metrics sum to less than zero, name a pod that doesn't exist, or are averaged over no replicas"
            because "Upstream's numbers there would scale the workload for no reason";
        UNKNOWN_READINESS: "An autoscaler on CPU has a pod whose `Ready` is `Unknown`"
            because "No node agent reports that, and the cache keeps only whether a pod is Ready";
        UNCHECKED_EXPRESSIONS: "An admission policy uses a value whose type isn't known, `type()` or `format`, or has an expression of over 16 KiB"
            because "Such an expression may work, and a very long one takes hundreds of MiB to parse";
        CLAIM_OWNERS: "A StatefulSet is scaled up again or gets another retention policy, while a pod is missing, Terminating or not Ready"
            because "A claim that is wanted again must not be deleted with its pod";
        CLAIMS_OF_REFUSED_PODS: "The API server refuses a pod of a `Parallel` StatefulSet"
            because "Each claim may get a disk that costs money, for a pod that can't be made yet";
        CONDEMNED_PODS_ROLLOUT: "A StatefulSet is scaled down in mid-rollout, and only pods that are to go have been updated"
            because "The wanted pods haven't run the new revision yet, so the old one may be needed";
        ORPHANED_SLICES: "A Service is deleted, and its dependents are to be orphaned"
            because "Its user asked for them to stay";
        ORPHANED_PLACEHOLDER: "A Service without endpoints finds an empty EndpointSlice of an earlier Service"
            because "A slice without an owner would stay for good when the Service is deleted";
        PAUSED_FAILURE: "A paused Deployment's ReplicaSet starts or stops failing to create pods"
            because "A paused Deployment still scales, so its user needs to know";
        UNMERGED_SUBSETS: "Endpoints written by hand have over 1,000 addresses or 100 ports, or the same addresses under two ports of one name"
            because "Merging them would lose addresses, take gigabytes, or make an invalid slice";
        SILENT_AFTER_NOT_READY: "A node that was not Ready falls silent"
            because "Services must not send traffic to a node that is lost";
        ODD_CLOCK_CHANGE: "A CronJob's time zone skips midnight, or shifts by half an hour"
            because "A Job must start at the times that its schedule names, and at no others";
        ROLLOUT_WITHOUT_PROGRESS: "A Deployment starts a `Recreate` rollout or goes back to an earlier ReplicaSet, and makes no progress"
            because "A rollout that hangs there should run into its deadline, as any other does";
        RESERVED_VOLUME: "A volume is reserved for a claim, and a free one has fewer access modes"
            because "The reserved volume has the user's data, and the free one is empty";
        OTHER_HASH: "A ReplicaSet or ControllerRevision is deleted, and the other program makes it again"
            because "Upstream hashes how Go prints a template, which changes between its own versions too";
        TERMINATED_POD_COUNT: "Ended pods are counted for `--terminated-pod-gc-threshold`"
            because "Pods that a finalizer holds would otherwise get newer ones deleted";
        UNREPORTED_NODE: "A node has never reported its status"
            because "No agent would run the pods that it got";
        MISNAMED_OWNER: "An owner reference has the UID of an object that exists, but another name or kind"
            because "The owner is there, and a deletion can't be undone";
        HANDWRITTEN_ENDPOINTS: "A Service is gone, and has Endpoints written by hand"
            because "They are the user's, and may be restored before their Service";
        DELETED_CLAIM: "A claim that is being deleted has no volume yet"
            because "Binding it would only release the volume, whose data may then be deleted";
        CLAIM_WITHOUT_UID: "A bound claim's volume names it, but without its UID"
            because "A restore from a backup leaves them so, and both still name each other";
        BUILT_IN_DELETION: "A released volume has the policy `Delete`, and no external provisioner"
            because "We have no built-in plugins, and must not guess how to delete data";
        STALE_AGGREGATED_RULES: "An aggregated ClusterRole has rules that its user wrote, and selects no others"
            because "The API says that the controller owns them, and they would grant what nothing selects";
        SEVERAL_PEM_BLOCKS: "A signing request holds more than one PEM block"
            because "The approver may have read another block than the signer would";
        WHOLE_SUBJECT: "A signing request's subject has other attributes than the usual ones, such as a user's UID"
            because "The API server reads the UID from it, and the approver agreed to all of it";
        SHORT_CERTIFICATE: "A signing request's certificate expires within an hour of its approval"
            because "One rule for all approved requests is simpler, and an hour costs nothing";
    }
}

pub mod agent {
    intended! {
        VOLUME_UPDATES: "A changed ConfigMap or Secret reaches its volume"
            because "The agent watches the object anyway, so it needs no timer for each pod";
        QUICK_START: "A quick start"
            because "A pod that starts quickly then costs the API server one write";
        DEFERRED_WRITES: "Normal events, and status updates before a pod is Running"
            because "In a burst, these writes would take the CPU time that the starts need";
        PAUSE_SECCOMP: "The pause process"
            because "Compiling the filter takes a tenth of a pod's start, and protects nothing if no \
                     container can reach the process";
        EARLY_LOGS: "`kubectl logs` in a container's first second"
            because "A pod is Running so soon that a script would read its log before it has any";
        PROBE_TIMES: "Probes"
            because "A container is then probed as soon as its spec allows, and the same way each time";
        FIRST_PROBE: "The first probe with no initial delay"
            because "A container that is up at once is ready at once, and a slower one loses no try";
        EARLY_READINESS: "A new container that isn't ready"
            because "It becomes ready when it is, and not up to a period later";
        PROBE_WARNING: "The `ProbeWarning` event for a redirect to another host"
            because "The body may hold what the event's readers shouldn't see";
        PROBE_RESET: "Probes' connections"
            because "Many probes would otherwise use up the node's ports and connection tracking";
        LARGE_PROBES: "A probe or hook that is [very large, or needs other TLS ciphers](node.md#probes)"
            because "Our HTTP and TLS libraries have these limits, which say nothing of the container";
        UNKNOWN_STATE: "A regular container in an unknown state, in a pod that never restarts"
            because "It may have done its work, and the pod's policy forbids doing that twice";
        DELETED_WHILE_AWAY: "A pod that was deleted while the agent wasn't running"
            because "It was deleted by force, so its replacement may be running. A static pod, such as \
                     etcd, needs time to stop cleanly";
        REPEATED_POST_START: "A postStart hook when the agent restarts"
            because "Kubernetes promises that a hook runs at least once";
        INIT_AFTER_OOM_KILL: "An init container that exits with 0 after the kernel killed one of its processes, in a pod that never restarts"
            because "Nothing more will run in it, and a Job replaces only a pod that has ended";
        READMISSION: "Pods that were admitted before a restart"
            because "A restart or an upgrade of the agent must not end pods that run";
        EMPTY_POD_RESOURCES: "A pod whose own `spec.resources` is empty"
            because "Its containers asked for those resources, and running pods are in that cgroup";
        STATIC_PREEMPTION: "A static pod, when a critical pod of higher priority needs room"
            because "Nothing would start it again, and it may be the control plane";
        DUPLICATES: "Two ready sandboxes, or two running copies of a container"
            because "The newer one works, so the pod need not restart, and two copies must not run";
        LONG_NAMES: "A pod whose name, namespace and UID pass 253 characters together"
            because "The API server accepts such a pod, and only its log folder's name is too long";
        CRASH_LOOP: "`CrashLoopBackOff`"
            because "Users want to know how long to wait, and a restart of the agent shouldn't set \
                     every crashing container off again";
        PARALLEL_PULLS: "Image pulls"
            because "One large or stuck pull would otherwise hold up every pod on the node";
        WAIT_FOR_TERMINATING: "A pod that needs resources which terminating pods still hold"
            because "The room is about to come free, and a rejected pod has to be replaced";
        HANGING_CALL: "A runtime call that hangs"
            because "One pod's trouble must not get all the others evicted";
        DEAD_CONTAINERS: "Dead containers"
            because "It needs no timer, and `kubectl logs --previous` always has a run to show";
        KERNEL_SETTINGS: "`vm.overcommit_memory`, `vm.panic_on_oom`, `kernel.panic`, `kernel.panic_on_oops`, `kernel.keys.root_maxkeys` and `root_maxbytes`"
            because "They affect the whole machine, which the agent may share, as in a sandbox";
        EVICTION_PERIOD: "[Eviction](eviction.md#how-soon-it-notices)"
            because "Memory can run out within 10 seconds, and the kernel then picks the victim";
        HARD_EVICTION: "A pod that is evicted for a hard memory threshold"
            because "The node may not have 2 seconds of memory left";
        THRASHING: "Pods [thrash](eviction.md#thrashing) in the page cache, and no threshold is met"
            because "All pods of the node stall, and nothing else would end that";
        INNOCENT_PODS: "A pod that uses none of the resource that the node is low on"
            because "Evicting it would free nothing";
        RESERVED_PIDS: "`pid.available`, where `pid` is reserved"
            because "Pods run out of process IDs at their cgroup's limit, before the node does";
        IMAGES_UNDER_PRESSURE: "Unused images under disk pressure"
            because "An image that is removed without need has to be pulled again, if it can be";
        SUB_PATH_UPDATES: "A `subPath` folder of a ConfigMap or Secret, after an update"
            because "A running container would otherwise lose its files";
        UNALIGNED_PODS: "A pod that [can't be aligned](pinning.md#memory-and-alignment) on NUMA nodes"
            because "Its replacement would be bound to the same node, and fail there again";
        LOG_ROTATION: "[Rotated logs](node-api.md#rotation)"
            because "A container that writes fast could fill the disk between two checks";
        CLOSED_BY_DEFAULT: "Without `--config`"
            because "Anyone who reached the port could run commands in the node's pods";
        SWAP: "Swap"
            because "Containers get no swap either way, so refusing to start protects nothing";
        WORKING_SET: "The [working set](memory.md#the-working-set)"
            because "Memory that the kernel can take back shouldn't get a pod evicted or scaled";
        VERSION: "The Node's `kubeletVersion`"
            because "Tools read Kubernetes' version from it, and people need ours";
        OWN_ANNOTATIONS: "Annotations on sandboxes and containers in the runtime"
            because "A restarted agent rebuilds its state from the runtime, and from no file";
        GROUP_WITHOUT_USER: "A pod with `runAsGroup` and no `runAsUser`"
            because "The pod is valid, and only the pause process has no user to go with the group";
        NOT_TEXT: "A variable whose value isn't UTF-8, or has a zero byte"
            because "kubelet's errors don't name the variable, or else show the Secret's value";
        DOLLAR_BEFORE_NON_ASCII: "A `$` before a character that isn't ASCII, in a variable or a command"
            because "The pod is valid, and fails only because kubelet cuts the character in two";
        FILE_IN_PROJECTION: "A file that is mounted inside a ConfigMap, Secret, downwardAPI or projected volume"
            because "The pod is valid, and kubelet fails it by making the wrong kind of mount point";
        NESTED_MOUNT_POINTS: "The mount point of a volume inside one of those"
            because "Only then is it known whether it must be a file or a folder";
        SUB_PATH_COPY: "A `subPath` of a ConfigMap, Secret, downwardAPI or projected volume"
            because "An update of the volume would otherwise fail a container that is just starting";
        SLOW_OBJECTS: "The API server takes a moment to give a new pod's objects or token"
            because "The warning would be about something that heals by itself within seconds";
        PULL_SECRETS: "A pull secret that is missing or unusable"
            because "A pod that pulls nothing needs no warning, and one that does needs the cause";
        IMAGE_VERIFICATION: "A pod without credentials asks for a private image that another pod pulled"
            because "One tenant's image must not be open to another by default";
        ALLOWLISTED_PULLS: "An image in `preloadedImagesVerificationAllowlist` that a pod pulled"
            because "A prefix that is meant for preloaded images would otherwise open private ones";
        ACCOUNT_IMAGES: "A container restarts whose image a provider gave to its service account"
            because "Containers must be able to restart while the API server is away";
        MISSING_PROVIDER: "A credential provider's program is missing"
            because "It may be installed later, and pods of other registries don't need it";
        FAILED_PROVIDER: "A credential provider fails"
            because "What the program printed may hold a password or a token";
        DELETED_REQUEST: "A PodCertificateRequest is deleted before its answer"
            because "Our watch starts after the request was made, so its absence is certain";
        REFUSED_REFRESH: "A signer refuses to refresh a pod certificate"
            because "A token in the same volume would otherwise expire";
        WAITING_FOR_VOLUME: "A change to a pod that waits for a volume"
            because "Volumes are set up in a task of their own, so nothing else has to wait for them";
        SIDECAR_PORTS: "A sidecar's `hostPort`"
            because "The scheduler reserves the port, and the pod asked for it";
        LAST_EXIT: "A container that waits to run again when the node ends its pod"
            because "How it last ended is known, and says more than an exit code that never was";
        INIT_LIMITS: "A `resourceFieldRef` that names an init container without that limit"
            because "Kubernetes documents this default, and a program would take 0 for its limit";
        POD_LIMITS_IN_VOLUMES: "A volume's `resourceFieldRef` for a container that has only its pod's limit"
            because "That is the limit that it runs into, and the one that a variable gives";
        UNLIMITED_AFTER_SIDECAR: "An init container or a sidecar without a limit, after a sidecar that has one"
            because "It asked for no limit, and would otherwise get the pod's other containers killed";
        PROBE_GRACE_PERIOD: "A probe with its own `terminationGracePeriodSeconds` fails the last container of a pod that never restarts"
            because "The API says that the probe's period overrides the pod's";
        EARLY_SANDBOX_DEATH: "A sandbox that dies before any regular container was created"
            because "Init containers prepare the sandbox, so a new one needs them all again";
        NO_TARGET: "An ephemeral container whose target has never been created"
            because "Nothing else would tell why it doesn't start";
        EPHEMERAL_START_ERROR: "An ephemeral container that fails to start"
            because "It will never run again, and `kubectl debug` would wait for it";
        RESIZE_WARNINGS: "A resize that has no room"
            because "The patch succeeds, so a user who doesn't read conditions would never know";
        FRACTIONAL_BYTES: "A resize of a container that requests a fraction of a byte"
            because "The resize has been made, and only kubelet's rounding hides that";
        RESIZE_OF_STOPPED: "A resize of a container that isn't running"
            because "The container's next run must have room for its new size";
        FAILED_POST_START: "A container that exits with 0 when it is stopped for a failed postStart hook, under `OnFailure`"
            because "It never did its work, so a Job must not count it as done";
        INIT_RESTART_COUNTS: "Init containers' restart counts after a new sandbox"
            because "Each has run again, and a count must not go back";
        STOPPED_FOR_IMAGE: "A container that exits with 0 when it is stopped for a new image that can't be had, under `OnFailure`"
            because "It was stopped before it had done its work, so a Job must not count it as done";
        STOPPED_FOR_SANDBOX: "A container that exits with 0 when it is stopped for a lost sandbox during its back-off, under `OnFailure`"
            because "It was stopped before it had done its work, so a Job must not count it as done";
        STRANDED_CONTAINER: "A sandbox that dies after one container has started and before another has, in a pod that never restarts"
            because "Nothing more will run in it, and a Job replaces only a pod that has ended";
        PROPAGATED_MOUNTS: "A volume that is mounted inside an emptyDir with `Bidirectional` propagation"
            because "Each such pod would otherwise leave mounts on the node, and its Secrets in them";
        PROPAGATED_SECRETS: "A Secret that is mounted inside a hostPath with `Bidirectional` propagation"
            because "A Secret must not outlast its pod on the node";
        LACKING_RUNTIME: "A pod with a user namespace or an image volume, on a runtime that lacks them"
            because "A pod must not get more of an image than it asked for, and its status should say what is missing";
        OWN_STOP_SIGNAL: "`lifecycle.stopSignal`, on a runtime that lacks it"
            because "With the wrong signal, a program may quit without finishing its work";
        SHOWN_STOP_SIGNAL: "A container's `stopSignal` in its status"
            because "kubelet shows it only with a feature gate, and the agent has none";
        OPTIONAL_ENV_FILE: "An optional `fileKeyRef` whose file is missing"
            because "The API promises that the file is optional too";
        OWN_POLICY_NEVER: "A container with its own policy `Never`, when its pod gets a new sandbox"
            because "Its work may not be safe to repeat, and kubelet repeats it only in a pod without init containers";
        ENDED_PODS: "A change to a pod that has ended"
            because "A final status shouldn't change, least of all to exit codes that never were";
        WORDING: "Some errors' messages"
            because "Ours give one cause in plain words, where kubelet's hide it or list several";
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    const PAGE: &str = include_str!("../../../docs/differences.md");

    /// The first cells of the rows of the table that has this head.
    fn cases_under(head: &str) -> BTreeSet<&'static str> {
        let (_, table) = PAGE
            .split_once(&format!("{head}\n|---|---|---|\n"))
            .unwrap();
        let rows = table.lines().map_while(|line| line.strip_prefix("| "));
        rows.map(|row| row.split_once(" |").unwrap().0).collect()
    }

    #[test]
    fn the_manual_lists_these_differences_and_no_others() {
        for (head, rows) in [
            ("| Case | Upstream | Plimsoll |", super::controllers::ALL),
            ("| | kubelet | This agent |", super::agent::ALL),
        ] {
            let in_code: BTreeSet<_> = rows.iter().map(|row| row.case).collect();
            assert_eq!(in_code.len(), rows.len(), "a case is listed twice");
            let in_one_only = &in_code ^ &cases_under(head);
            assert_eq!(in_one_only, BTreeSet::new(), "{head}");
        }
    }
}
