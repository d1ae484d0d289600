# kubectl apply -k deploy/kubernetes, once the Secret `streamrec` exists; see docs/guides/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - services.yaml
images:
  - name: streamrec
    newName: registry.example.com/streamrec
    newTag: 0.1.0
# Its name holds a hash of the file, so a change of settings rolls the workers.
configMapGenerator:
  - name: streamrec
    files:
      - streamrec.toml
