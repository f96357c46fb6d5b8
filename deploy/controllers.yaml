# Lets `plimsoll controllers` run beside kube-controller-manager, with the same identity and a Lease of its own:
#   --leader-elect-resource-name=plimsoll-controllers
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: plimsoll-controllers, namespace: kube-system}
rules:
# The default role of that identity may create any Lease, but renew only its own.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plimsoll-controllers], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: plimsoll-controllers, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-controllers}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-controller-manager"}]
