# One pool for each lane, so that none starves another. autoscaling.yaml sets the number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-funds
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker-funds}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker-funds}
    spec:
      containers:
        - name: tallyhook
          image: tallyhook
          args: [worker, --queues, funds, --concurrency, "2"]
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {cpu: "2", memory: 640Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker-funds
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker-funds}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-warnings
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker-warnings}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker-warnings}
    spec:
      containers:
        - name: tallyhook
          image: tallyhook
          args: [worker, --queues, warnings, --concurrency, "3"]
          resources:
            requests: {cpu: 200m, memory: 320Mi}
            limits: {cpu: "2", memory: 640Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker-warnings
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker-warnings}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-platform
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker-platform}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker-platform}
    spec:
      containers:
        - name: tallyhook
          image: tallyhook
          args: [worker, --queues, platform, --concurrency, "2"]
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {cpu: "2", memory: 640Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker-platform
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker-platform}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-messages
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker-messages}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker-messages}
    spec:
      containers:
        - name: tallyhook
          image: tallyhook
          args: [worker, --queues, messages, --concurrency, "3"]
          resources:
            requests: {cpu: 200m, memory: 320Mi}
            limits: {cpu: "2", memory: 640Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker-messages
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker-messages}
