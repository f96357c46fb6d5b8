# OpenShift's PerformanceProfile for a cluster that isn't OpenShift, and the rights of the node agents and of
# performanceprofile-controller. A profile can set kernel arguments, so whoever may write one is root on its nodes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: performanceprofiles.performance.openshift.io}
spec:
  group: performance.openshift.io
  scope: Cluster
  names: {kind: PerformanceProfile, plural: performanceprofiles, singular: performanceprofile}
  versions:
  - name: v2
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
    - {name: Progressing, type: string, jsonPath: '.status.conditions[?(@.type=="Progressing")].reason'}
    - {name: Degraded, type: string, jsonPath: '.status.conditions[?(@.type=="Degraded")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [cpu, nodeSelector]
            properties:
              additionalKernelArgs: {type: array, maxItems: 512, items: {type: string, maxLength: 1024}}
              cpu:
                type: object
                required: [reserved, isolated]
                properties:
                  reserved: &cpus {type: string, maxLength: 16384, pattern: '^[0-9, -]*$'}
                  isolated: *cpus
                  offlined: *cpus
                  shared: *cpus
                  ovsDpdk: *cpus
                  balanceIsolated: {type: boolean}
              globallyDisableIrqLoadBalancing: {type: boolean}
              hardwareTuning:
                type: object
                properties: {isolatedCpuFreq: {type: integer, minimum: 0}, reservedCpuFreq: {type: integer, minimum: 0}}
              hugepages:
                type: object
                properties:
                  defaultHugepagesSize: {type: string}
                  pages:
                    type: array
                    maxItems: 256
                    items:
                      type: object
                      properties:
                        size: {type: string}
                        count: {type: integer, format: int32, minimum: 0}
                        node: {type: integer, format: int32, minimum: 0}
              kernelPageSize: {type: string, enum: [4k, 64k]}
              machineConfigLabel: &labels {type: object, additionalProperties: {type: string}}
              machineConfigPoolSelector: *labels
              nodeSelector: {type: object, minProperties: 1, maxProperties: 1, additionalProperties: {type: string}}
              net:
                type: object
                properties:
                  userLevelNetworking: {type: boolean}
                  devices:
                    type: array
                    maxItems: 256
                    items:
                      type: object
                      properties: {interfaceName: {type: string}, vendorID: {type: string}, deviceID: {type: string}}
              numa:
                type: object
                properties: {topologyPolicy: {type: string, enum: [none, best-effort, restricted, single-numa-node]}}
              realTimeKernel: {type: object, properties: {enabled: {type: boolean}}}
              workloadHints:
                type: object
                properties:
                  realTime: {type: boolean}
                  highPowerConsumption: {type: boolean}
                  perPodPowerManagement: {type: boolean}
                  mixedCpus: {type: boolean}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-profiles}
rules:
- {apiGroups: [performance.openshift.io], resources: [performanceprofiles/status, performanceprofiles/finalizers], verbs: [update]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-profiles}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-profiles}
subjects: [{kind: ServiceAccount, name: plimsoll-profiles, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: plimsoll-profiles-reader}
rules:
- {apiGroups: [performance.openshift.io], resources: [performanceprofiles], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plimsoll-profiles-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-profiles-reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
