name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian has the registry and the engines that the tests start. Starting them needs the privilege.
      image: python:3.11-bookworm
      options: --privileged
      volumes: ["/mnt/scratch:/tmp", "/usr/local/lib/android:/spare/android", "/usr/share/dotnet:/spare/dotnet"]
    steps:
      - run: chmod 1777 /tmp && rm -rf /spare/*/*  # The stacks need more than the 14 GB that a runner promises.
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: bash .ci/run
