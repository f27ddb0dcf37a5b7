name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write  # The GitHub release.
      packages: write  # The image and the chart.
      id-token: write  # Signing with no key.
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Name the release
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"
      - name: Build the wheel, the chart, install.yaml and the SBOM
        run: make release TAG="$GITHUB_REF_NAME" IMAGE="$IMAGE"
      - name: Build and push the image, with its SBOM
        id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.version=${{ env.VERSION }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          sbom: true
          provenance: mode=max
          push: true
      - name: Push the chart, and sign everything
        shell: bash
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          cosign sign --yes --recursive "$IMAGE@$DIGEST"
          helm push "dist/tokenherd-$VERSION.tgz" "oci://$CHARTS" 2>&1 | tee "$RUNNER_TEMP/pushed"
          cosign sign --yes "$CHARTS/tokenherd@$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/pushed")"
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
