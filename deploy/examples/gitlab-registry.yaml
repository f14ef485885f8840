# yaml-language-server: $schema=../rules.schema.json
# A GitLab project's registry takes two components below the project at most.
# Fill it with `mirrorhook sync`.
rules:
  - from: "*"
    to: registry.example.com/ops/images
    flatten: true
registries:
  registry.example.com: {pullSecret: gitlab-login}
