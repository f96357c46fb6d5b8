# Plimsoll's scheduler beside a cluster's own. It places the pods that say `schedulerName: plimsoll`.
# docs/replacing.md says how to build the image, and how to make it the only scheduler.
apiVersion: v1
kind: ServiceAccount
metadata: {name: plimsoll-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-scheduler}
rules:
# Reading the objects that scheduling depends on.
- apiGroups: [""]
  resources: [pods, nodes, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
# Binding a pod, or reporting why it is unschedulable.
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# Preemption. Leave it out if DefaultPreemption is turned off.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
# Binding claims whose StorageClass has WaitForFirstConsumer.
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [patch]}
# Authenticating and authorising requests for /metrics.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-scheduler}
subjects: [{kind: ServiceAccount, name: plimsoll-scheduler, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: plimsoll-scheduler, namespace: kube-system}
rules:
# The right to create can't be limited to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plimsoll-scheduler], verbs: [get, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: plimsoll-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-scheduler}
subjects: [{kind: ServiceAccount, name: plimsoll-scheduler, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plimsoll-scheduler, namespace: kube-system}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      resourceName: plimsoll-scheduler
    profiles:
    - schedulerName: plimsoll
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: plimsoll-scheduler, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: plimsoll-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plimsoll-scheduler}
    spec:
      serviceAccountName: plimsoll-scheduler
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: scheduler
        # Replace this with the image that you built.
        image: plimsoll.local/plimsoll:0.1.0
        command: [/usr/local/bin/plimsoll, scheduler, --config=/etc/plimsoll/config.yaml]
        ports: [{name: https, containerPort: 10259}]
        resources:
          requests: {cpu: 20m, memory: 64Mi}
        livenessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts: [{name: config, mountPath: /etc/plimsoll, readOnly: true}]
      volumes: [{name: config, configMap: {name: plimsoll-scheduler}}]
