# A default StorageClass of folders on nodes, and the rights of local-volume-controller.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: plimsoll.io/local
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-local-volumes}
rules:
- {apiGroups: [""], resources: [persistentvolumes], verbs: [create, patch, delete]}
# To have the scheduler choose another node.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
# To ask a node's agent to remove a folder.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-local-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-local-volumes}
subjects: [{kind: ServiceAccount, name: plimsoll-local-volumes, namespace: kube-system}]
