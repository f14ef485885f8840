name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  # This runs `make dist` too, so what is published is what it built.
  ci:
    uses: ./.github/workflows/ci.yml
  publish:
    needs: ci
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - name: Check the files against the tag
        run: |
          sha256sum --check SHA256SUMS
          ls "mirrorhook-${GITHUB_REF_NAME#v}-image.tar" "mirrorhook-${GITHUB_REF_NAME#v}.tgz"
      - name: Push the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v} owner=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all --preserve-digests "oci-archive:mirrorhook-$version-image.tar" "docker://$owner/mirrorhook:$version"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "mirrorhook-$version.tgz" "oci://$owner/charts"
      - name: Publish the files
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes mirrorhook-* SHA256SUMS
