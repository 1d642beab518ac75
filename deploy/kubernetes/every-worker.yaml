# A worker or scheduler is restarted when it stops completing work, even if its process still runs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  minReadySeconds: 10
  template:
    spec:
      containers:
        - name: tallyhook
          livenessProbe:
            exec: {command: [tallyhook, alive]}
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
