#!/bin/bash
# Installs what `pytest -m fleet tests/runtime` needs. Run it as root on Debian, with micromamba on PATH.
set -euo pipefail
tools=${ENVBUILD_FLEET_TOOLS:-$(cd "$(dirname "$0")/../.." && pwd)/.nox/fleet-tools}

packages=(slurmctld slurmd slurm-client munge containerd runc docker-registry)
if ! dpkg-query --show --showformat='${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u | cmp -s - <(echo installed); then
    # The tests start their own daemons, so the system's must not start.
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        trap 'rm /usr/sbin/policy-rc.d' EXIT
        install -m 755 <(printf '#!/bin/sh\nexit 101\n') /usr/sbin/policy-rc.d
    fi
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${packages[@]}"
fi

if [ ! -x "$tools/bin/kubelet" ]; then
    micromamba create -qy -p "$tools" -c conda-forge \
        apptainer=1.4 etcd cni-plugins kubernetes-{server,node,client}=1.34
fi
