# kubectl apply -k deploy/kubernetes-sharded, with an image that has Dask; see docs/guides/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - scheduler.yaml
  - shards.yaml
  - policies.yaml
patches:
  - path: front.yaml
# Dask needs the same code in all of its processes.
replacements:
  - source:
      kind: Deployment
      name: streamrec
      fieldPath: spec.template.spec.containers.0.image
    targets:
      - select: {kind: Deployment, name: streamrec-scheduler}
        fieldPaths: [spec.template.spec.containers.0.image]
      - select: {kind: Deployment, name: streamrec-shards}
        fieldPaths: [spec.template.spec.containers.0.image]
