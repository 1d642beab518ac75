# Its label lets an upgrade apply it first. Workers that met an older schema would replace working ones, and wait.
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  labels: {tallyhook-step: migrate}
spec:
  # `migrate` gives up on a database that is away or a table that is locked, so the Job does the waiting.
  backoffLimit: 20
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
