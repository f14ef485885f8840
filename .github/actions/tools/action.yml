name: Tools
description: Installs Rust for both architectures, and micromamba for the lab
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - shell: bash
      run: |
        rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt --target aarch64-unknown-linux-gnu
        rustup default 1.95.0
        sudo apt-get update -qq
        sudo apt-get install -y -qq --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross
