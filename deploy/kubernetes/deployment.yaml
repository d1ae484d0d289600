apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: streamrec
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamrec
    spec:
      # The Services would set STREAMREC_PORT=tcp://... and others, which the worker refuses.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 5 s to leave the Service, then up to 25 s for the last snapshot.
      terminationGracePeriodSeconds: 35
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
              app.kubernetes.io/name: streamrec
      containers:
        - name: worker
          image: streamrec
          ports:
            - name: http
              containerPort: 8377
          env:
            - name: STREAMREC_REDIS_URL
              valueFrom:
                secretKeyRef: {name: streamrec, key: redis_url}
            # Read-only, so that an empty redis_url fails instead of giving each pod its own log.
            - name: STREAMREC_DATA_DIR
              value: /etc/streamrec/redis_url-is-empty
            - name: STREAMREC_API_KEY
              valueFrom:
                secretKeyRef: {name: streamrec, key: api_key}
            - name: STREAMREC_READ_KEY
              valueFrom:
                secretKeyRef: {name: streamrec, key: read_key, optional: true}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since a worker may hold the only copy of what Redis has lost.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/streamrec, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: streamrec}
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamrec
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamrec
