# Each lane grows with the items due per replica, or with the age of its oldest one.
# Every API replica reports the same backlog, hence max() and not sum().
# The platform lane stays small: calls are capped per merchant, however many workers there are.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-funds
spec:
  scaleTargetRef: {name: worker-funds}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_due{lane="funds"})
        threshold: "2000"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="funds"})
        threshold: "10"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-warnings
spec:
  scaleTargetRef: {name: worker-warnings}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_due{lane="warnings"})
        threshold: "200"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="warnings"})
        threshold: "5"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-platform
spec:
  scaleTargetRef: {name: worker-platform}
  minReplicaCount: 1
  maxReplicaCount: 2
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_due{lane="platform"})
        threshold: "200"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="platform"})
        threshold: "30"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-messages
spec:
  scaleTargetRef: {name: worker-messages}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_due{lane="messages"})
        threshold: "1000"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="messages"})
        threshold: "30"
