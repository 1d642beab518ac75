# Nothing reaches a pod unless a policy below allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tallyhook}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callbacks
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: ingress}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
---
# For the namespaces of your backend and of Prometheus.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [api, ingress]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {tallyhook-client: "true"}
      ports: [{port: 8001}, {port: 9100}]
