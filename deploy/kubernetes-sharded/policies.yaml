# Dask runs any code that it is sent, and the shards hold redis_url. Only streamrec's own pods may
# reach it. This has no effect unless the cluster's network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamrec-dask
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [streamrec-scheduler, streamrec-shards]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [streamrec, streamrec-scheduler, streamrec-shards]
