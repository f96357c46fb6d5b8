# OpenShift's DeploymentConfig for a cluster that isn't OpenShift, and the rights of deploymentconfig-controller.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: deploymentconfigs.apps.openshift.io}
spec:
  group: apps.openshift.io
  scope: Namespaced
  names: {kind: DeploymentConfig, plural: deploymentconfigs, singular: deploymentconfig, shortNames: [dc], categories: [all]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
    additionalPrinterColumns:
    - {name: Revision, type: integer, jsonPath: .status.latestVersion}
    - {name: Desired, type: integer, jsonPath: .spec.replicas}
    - {name: Available, type: integer, jsonPath: .status.availableReplicas}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          metadata:
            type: object
            # NAME-VERSION is used as a label's value, so the name must leave room for the version.
            properties: {name: {type: string, maxLength: 56}}
          spec:
            type: object
            required: [template]
            properties:
              replicas: {type: integer, format: int32, minimum: 0, maximum: 2147483647, default: 1}
              minReadySeconds: {type: integer, format: int32, minimum: 0}
              revisionHistoryLimit: {type: integer, format: int32, minimum: 0}
              paused: {type: boolean}
              test: {type: boolean}
              selector: {type: object, additionalProperties: {type: string}}
              triggers:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties: {type: {type: string, enum: [ConfigChange, ImageChange]}}
              strategy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type: {type: string, enum: [Rolling, Recreate, Custom]}
                  rollingParams:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      maxSurge: {x-kubernetes-int-or-string: true, pattern: '^[0-9]{1,6}%?$', minimum: 0, maximum: 2147483647}
                      maxUnavailable: {x-kubernetes-int-or-string: true, pattern: '^[0-9]{1,6}%?$', minimum: 0, maximum: 2147483647}
                      timeoutSeconds: {type: integer, minimum: 1}
              template:
                type: object
                required: [spec]
                properties:
                  metadata:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties: {labels: {type: object, additionalProperties: {type: string}}}
                  spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              latestVersion: {type: integer, minimum: 0, maximum: 999999}
              conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-deploymentconfig}
rules:
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs/status, deploymentconfigs/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [create, update, patch, delete]}
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-deploymentconfig}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-deploymentconfig}
subjects: [{kind: ServiceAccount, name: plimsoll-deploymentconfig, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-deploymentconfig-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs, deploymentconfigs/scale], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-deploymentconfig-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- apiGroups: [apps.openshift.io]
  resources: [deploymentconfigs, deploymentconfigs/scale]
  verbs: [create, update, patch, delete, deletecollection]
