# Dask workers. Each takes one partition, and gets its settings from the front.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec-shards
spec:
  # One for each partition, and a spare, on which a lost shard starts at once.
  replicas: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: streamrec-shards
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamrec-shards
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: streamrec-shards
      containers:
        - name: shard
          image: streamrec
          # Kubernetes limits the memory and restarts the process, so Dask does neither.
          args:
            - dask
            - worker
            - tcp://streamrec-scheduler:8786
            - --host=$(POD_IP)
            - --no-nanny
            - --nthreads=1
            - --memory-limit=0
            - --death-timeout=60
            - --no-dashboard
            - --dashboard-address=$(POD_IP):8787
          livenessProbe:
            httpGet: {path: /health, port: 8787}
            initialDelaySeconds: 60
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          # See the sizing table in docs/guides/scaling.md.
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 8Gi}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
