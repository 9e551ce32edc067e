name: Refresh

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: refresh

jobs:
  # This job runs packages that nobody has reviewed yet, so it may not write to the repository.
  refresh:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      image: python:3.11-bookworm  # The container has no sandbox, so it must bring its own apt.
      volumes: ["/mnt/scratch:/scratch"]
    env:
      ENVBUILD_CACHE_DIR: /scratch/cache
      TMPDIR: /scratch
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pip install --quiet --require-hashes --requirement requirements-dev.txt
      - run: nox -s stacks
      - run: nox -s locks
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git add --all
          git diff --cached --binary > refresh.patch
      - uses: actions/upload-artifact@v6
        with:
          name: changes
          path: refresh.patch

  propose:
    needs: refresh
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
          name: changes
          path: ${{ runner.temp }}
      - run: git apply --allow-empty --exclude '.github/*' "$RUNNER_TEMP/refresh.patch"
      - uses: ./.github/actions/pull-request
        with:
          branch: automatic/refresh
          title: Refresh the locks
          body: These are the newest versions that the compatibility rules allow.
          token: ${{ secrets.PULL_REQUEST_TOKEN || github.token }}
