# yaml-language-server: $schema=../rules.schema.json
# zot's on-demand sync. Turn off its manifest conversion, or images pinned by digest will not be found.
rules:
  - from: docker.io
    to: zot.example.com/docker
  - from: [k8s.gcr.io, registry.k8s.io]
    to: zot.example.com/k8s
