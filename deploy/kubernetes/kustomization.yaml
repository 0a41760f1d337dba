apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - scaling.yaml
  - archiver.yaml
labels:
  - pairs:
      app.kubernetes.io/name: propense
    includeSelectors: true
images:
  # Add newName to say where you pushed the image.
  - name: propense
    newTag: 0.3.0
patches:
  - path: hardening.yaml
    target:
      kind: Deployment
