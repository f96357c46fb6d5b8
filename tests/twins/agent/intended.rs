//! How our agent differs from kubelet on purpose.

plimsoll_twins::intended! {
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
    UNKNOWN_STATE: "A container in an unknown state, in a pod that never restarts"
        because "It may have done its work, and the pod's policy forbids doing that twice";
    DELETED_WHILE_AWAY: "A pod that was deleted while the agent wasn't running"
        because "Its spec is gone. A static pod, such as etcd, needs time to stop cleanly";
    REPEATED_POST_START: "A postStart hook when the agent restarts"
        because "Kubernetes promises that a hook runs at least once";
    INIT_AFTER_OOM_KILL: "An init container that exits with 0 after the kernel killed one of its processes"
        because "Its exit code says that it has done its work";
    READMISSION: "Pods that were admitted before a restart"
        because "A restart or an upgrade of the agent must not end pods that run";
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
    INNOCENT_PODS: "A pod that uses none of the resource that the node is low on"
        because "Evicting it would free nothing";
    RESERVED_PIDS: "`pid.available`, where `pid` is reserved"
        because "Pods run out of process IDs at their cgroup's limit, before the node does";
    IMAGES_UNDER_PRESSURE: "Unused images under disk pressure"
        because "An image that is removed without need has to be pulled again, if it can be";
    SUB_PATH_UPDATES: "A `subPath` folder of a ConfigMap or Secret, after an update"
        because "A running container would otherwise lose its files";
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
    SUB_PATH_COPY: "A `subPath` of a ConfigMap, Secret, downwardAPI or projected volume"
        because "An update of the volume would otherwise fail a container that is just starting";
    SLOW_OBJECTS: "The API server takes a moment to give a new pod's objects or token"
        because "The warning would be about something that heals by itself within seconds";
    PULL_SECRETS: "A pull secret that is missing or unusable"
        because "A pod that pulls nothing needs no warning, and one that does needs the cause";
    WAITING_FOR_VOLUME: "A change to a pod that waits for a volume"
        because "Volumes are set up in a task of their own, so nothing else has to wait for them";
    SIDECAR_PORTS: "A sidecar's `hostPort`"
        because "The scheduler reserves the port, and the pod asked for it";
    LAST_EXIT: "A container that waits to run again when the node ends its pod"
        because "How it last ended is known, and says more than an exit code that never was";
    INIT_LIMITS: "A `resourceFieldRef` that names an init container without that limit"
        because "Kubernetes documents this default, and a program would take 0 for its limit";
    EARLY_SANDBOX_DEATH: "A sandbox that dies before any regular container was created"
        because "Init containers prepare the sandbox, so a new one needs them all again";
    NO_TARGET: "An ephemeral container whose target has never been created"
        because "Nothing else would tell why it doesn't start";
    RESIZE_WARNINGS: "A resize that has no room"
        because "The patch succeeds, so a user who doesn't read conditions would never know";
    RESIZE_OF_STOPPED: "A resize of a container that isn't running"
        because "The container's next run must have room for its new size";
    FAILED_POST_START: "A container that exits with 0 when it is stopped for a failed postStart hook, under `OnFailure`"
        because "It never did its work, so a Job must not count it as done";
    INIT_RESTART_COUNTS: "Init containers' restart counts after a new sandbox"
        because "Each has run again, and a count must not go back";
    ENDED_PODS: "A change to a pod that has ended"
        because "A final status shouldn't change, least of all to exit codes that never were";
    WORDING: "Some errors' messages"
        because "Ours give one cause in plain words, where kubelet's hide it or list several";
}
