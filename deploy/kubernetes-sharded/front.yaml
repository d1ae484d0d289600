# Turns the workers of ../kubernetes into one front.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec
spec:
  # Each front has shards of its own, so a new one can start only when the old one has left them.
  replicas: 1
  strategy:
    $patch: replace
    type: Recreate
  template:
    spec:
      containers:
        - name: worker
          args: [worker, --cluster, "tcp://streamrec-scheduler:8786"]
          env:
            # shards.yaml must have as many replicas at least.
            - name: STREAMREC_PARTITIONS
              value: "4"
