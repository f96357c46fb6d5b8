# A workload for `plimsoll load custom examples/workload.yaml --iterations 10 --set replicas=2`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings-{{.Iteration}}-{{.Replica}}
  annotations: {plimsoll.io/copies: "2"}
data:
  iteration: "{{.Iteration}}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-{{.Iteration}}
spec:
  replicas: {{.replicas}}
  selector:
    matchLabels: {app: web-{{.Iteration}}}
  template:
    metadata:
      labels: {app: web-{{.Iteration}}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: {{.PauseImage}}
        envFrom:
        - configMapRef: {name: settings-{{.Iteration}}-1}
