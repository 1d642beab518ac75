apiVersion: apps/v1
kind: Deployment
metadata:
  name: ingress
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: ingress}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingress}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: ingress}
      containers:
        - name: tallyhook
          image: tallyhook
          args: [ingress, --host, 0.0.0.0, --port, "8000", --metrics-port, "9100"]
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until the load balancer hears that the pod is leaving.
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: ingress
spec:
  selector: {app.kubernetes.io/component: ingress}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ingress
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: ingress}
---
# The only public route. It uses the cluster's default ingress class.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: callbacks
spec:
  tls:
    - hosts: [callbacks.example.com]
      secretName: callbacks-tls
  rules:
    - host: callbacks.example.com
      http:
        paths:
          - path: /webhooks
            pathType: Prefix
            backend:
              service:
                name: ingress
                port: {name: http}
