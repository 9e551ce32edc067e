name: Set up envbuild
description: Installs envbuild from this checkout, and logs in to GHCR for this job alone.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - name: Install
      shell: bash
      run: |
        python -m venv "$RUNNER_TEMP/tools"
        "$RUNNER_TEMP/tools/bin/pip" install --quiet --require-hashes --requirement requirements-dev.txt
        "$RUNNER_TEMP/tools/bin/pip" install --quiet --no-deps --editable .
        echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"
    - name: Give a hosted runner room, and user namespaces for the sandbox
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        # A runner promises 14 GB, and /mnt is often on that same disk. A CUDA image needs 12.5 GB.
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet
        sudo install --directory --owner "$USER" /mnt/envbuild
        echo "ENVBUILD_CACHE_DIR=/mnt/envbuild" >> "$GITHUB_ENV"
        sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
    - name: Log in
      shell: bash
      env:
        TOKEN: ${{ github.token }}
      run: |
        install --directory --mode 700 "$RUNNER_TEMP/docker"
        login=$(printf '%s:%s' "$GITHUB_ACTOR" "$TOKEN" | base64 --wrap 0)
        echo "::add-mask::$login"
        printf '{"auths": {"ghcr.io": {"auth": "%s"}}}' "$login" > "$RUNNER_TEMP/docker/config.json"
        echo "DOCKER_CONFIG=$RUNNER_TEMP/docker" >> "$GITHUB_ENV"
        echo "IMAGES=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
