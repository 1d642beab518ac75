# The other pods start at the same time, and are not ready until the schema is as new as they need.
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  # A Job cannot be changed, so the finished one has to go before the next release is applied.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      containers:
        - name: tallyhook
          image: tallyhook
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
