# For applications: any worker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: streamrec
spec:
  selector:
    app.kubernetes.io/name: streamrec
  ports:
    - {name: http, port: 8377, targetPort: http}
---
# For Prometheus: the address of each worker, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: streamrec-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamrec
  ports:
    - {name: http, port: 8377, targetPort: http}
