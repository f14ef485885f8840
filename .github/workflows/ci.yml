name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests read an earlier release from the history.
          fetch-depth: 0
      - uses: ./.github/actions/tools
      # The lab brings its own containerd and runc, which conflict with Docker's.
      - run: sudo apt-get remove -y -qq containerd.io docker-ce
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/tools
      - run: make dist IMAGE="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/mirrorhook"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release
          retention-days: 7
