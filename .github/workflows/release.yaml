# A tag such as v0.1.0 publishes the binaries, the image and the chart of that version.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.100.1
      - run: scripts/package.sh dist
      # Two downloads would write the chart to one file at the same time.
      - if: matrix.architecture != 'amd64'
        run: rm dist/klamm-*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: dist

  publish:
    needs: build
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
          merge-multiple: true
      - name: Publish
        run: |
          version=${GITHUB_REF_NAME#v} home=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          test -e "klamm-$version.tgz"
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for machine in x86_64 aarch64; do
            docker load -i "image-$machine.tar"
            docker tag localhost/klamm:dev "$home/klamm:$version-$machine"
            docker push "$home/klamm:$version-$machine"
          done
          docker manifest create "$home/klamm:$version" "$home/klamm:$version"-{x86_64,aarch64}
          docker manifest push "$home/klamm:$version"
          helm push "klamm-$version.tgz" "oci://$home/charts"
          gh release create "$GITHUB_REF_NAME" --generate-notes klamm-*
