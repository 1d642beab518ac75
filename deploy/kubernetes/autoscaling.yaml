# Each lane grows with the items due per replica, or with the age of its oldest one.
# Every API replica reports the same backlog, hence max() and not sum().
# Without Postgres the API reports no backlog at all, which must not read as zero and shrink the pools.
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
        ignoreNullValues: "false"
        threshold: "2000"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="funds"})
        ignoreNullValues: "false"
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
        ignoreNullValues: "false"
        threshold: "200"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="warnings"})
        ignoreNullValues: "false"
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
        ignoreNullValues: "false"
        threshold: "200"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="platform"})
        ignoreNullValues: "false"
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
        ignoreNullValues: "false"
        threshold: "1000"
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(tallyhook_queue_oldest_due_seconds{lane="messages"})
        ignoreNullValues: "false"
        threshold: "30"
