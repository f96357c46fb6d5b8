# Two small web servers behind a Service. Every sandbox has the image, so no registry is needed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 2
  selector:
    matchLabels: { app: hello }
  template:
    metadata:
      labels: { app: hello }
    spec:
      containers:
        - name: web
          image: plimsoll.local/busybox:1
          command:
            - sh
            - -c
            - |
              echo "Hello from $HOSTNAME" >/tmp/index.html
              trap 'exit 0' TERM
              httpd -f -v -p 8080 -h /tmp &
              wait
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: { port: 8080 }
            periodSeconds: 1
          resources:
            requests: { cpu: 10m, memory: 8Mi }
            limits: { memory: 32Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  type: NodePort
  selector: { app: hello }
  ports:
    - port: 80
      targetPort: 8080
      nodePort: 30080
