name: Publish

on:
  push:
    branches: [main]
    paths: ["images/**", "profiles/**", "!images/*/image.toml"]
  workflow_dispatch:

permissions:
  contents: read

concurrency: publish

env:
  ENVBUILD_DEBIAN_MIRROR: ${{ vars.DEBIAN_MIRROR }}

jobs:
  profiles:
    runs-on: ubuntu-24.04
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: list
        run: |
          names=$(basename --suffix .toml profiles/[!_]*.toml | jq --raw-input . | jq --slurp --compact-output .)
          echo "names=$names" >> "$GITHUB_OUTPUT"

  publish:
    needs: profiles
    strategy:
      fail-fast: false
      matrix:
        profile: ${{ fromJSON(needs.profiles.outputs.names) }}
    # The variable GPU_RUNNERS maps profiles to runners' labels, as in {"t4-cu121": "gpu-t4"}.
    runs-on: ${{ fromJSON(vars.GPU_RUNNERS || '{}')[matrix.profile] || 'ubuntu-24.04' }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      PROFILE: ${{ matrix.profile }}
      HAS_HARDWARE: ${{ fromJSON(vars.GPU_RUNNERS || '{}')[matrix.profile] && 'yes' || '' }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/envbuild
      - run: envbuild make "$PROFILE" --locked --markdown "$GITHUB_STEP_SUMMARY" ${HAS_HARDWARE:+--require-hardware}
      - run: envbuild push "$PROFILE" "$IMAGES" --locked

  # On another machine, so that a recorded digest is one that two builds agree on.
  verify:
    needs: [profiles, publish]
    if: ${{ !cancelled() && needs.profiles.result == 'success' }}
    strategy:
      fail-fast: false
      matrix:
        profile: ${{ fromJSON(needs.profiles.outputs.names) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: read
    env:
      PROFILE: ${{ matrix.profile }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/envbuild
      - run: |
          envbuild verify "$PROFILE" "$IMAGES"
          install -D --mode 644 "images/$PROFILE/image.toml" "$RUNNER_TEMP/record/$PROFILE/image.toml"
      - uses: actions/upload-artifact@v6
        with:
          name: record-${{ matrix.profile }}
          path: ${{ runner.temp }}/record

  record:
    needs: verify
    if: ${{ !cancelled() && needs.verify.result != 'skipped' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: record-*
          merge-multiple: true
          path: images
      - uses: ./.github/actions/pull-request
        with:
          branch: automatic/digests
          title: Record the published images' digests
          body: A pull refuses any other image for these inputs.
          token: ${{ secrets.PULL_REQUEST_TOKEN || github.token }}
