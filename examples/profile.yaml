# For a worker with 24 CPUs and 32 GiB or more that runs a packet-processing pod.
apiVersion: performance.openshift.io/v2
kind: PerformanceProfile
metadata:
  name: packets
  annotations:
    kubeletconfig.experimental: '{"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}'
spec:
  nodeSelector: {node-role.kubernetes.io/worker: ""}
  cpu:
    reserved: 0-1,12-13
    isolated: 2-11,14-23
  numa:
    topologyPolicy: restricted
  hugepages:
    defaultHugepagesSize: 2M
    pages:
      - {size: 2M, count: 8192}
  additionalKernelArgs: [audit=0]
