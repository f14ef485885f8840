apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - mirrorhook.yaml
images:
  # Name the place that you pushed the image to, unless it is loaded on the nodes.
  - name: localhost/mirrorhook
    newName: localhost/mirrorhook
