# A fifth of a node's pods, for incident E.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fill-{{.Iteration}}
spec:
  replicas: 25
  selector:
    matchLabels: {app: fill-{{.Iteration}}}
  template:
    metadata:
      labels: {app: fill-{{.Iteration}}}
    spec:
      containers:
      - name: main
        image: {{.PauseImage}}
