apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: flower}
  template:
    metadata:
      labels: {app.kubernetes.io/component: flower}
    spec:
      containers:
        - name: tallyhook
          image: tallyhook
          args: [flower, --host, 0.0.0.0, --port, "5555"]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            tcpSocket: {port: http}
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 60
---
apiVersion: v1
kind: Service
metadata:
  name: flower
spec:
  selector: {app.kubernetes.io/component: flower}
  ports:
    - {name: http, port: 5555, targetPort: http}
