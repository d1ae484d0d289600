apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec-scheduler
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: streamrec-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamrec-scheduler
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scheduler
          image: streamrec
          args:
            - dask
            - scheduler
            - --host=$(POD_IP)
            - --port=8786
            - --no-dashboard
            - --dashboard-address=$(POD_IP):8787
          ports:
            - {name: dask, containerPort: 8786}
          readinessProbe:
            httpGet: {path: /health, port: 8787}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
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
---
apiVersion: v1
kind: Service
metadata:
  name: streamrec-scheduler
spec:
  selector:
    app.kubernetes.io/name: streamrec-scheduler
  ports:
    - {name: dask, port: 8786, targetPort: dask}
