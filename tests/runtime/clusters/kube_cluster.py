"""A real Kubernetes on loopback: etcd, the API server, controllers, the scheduler, and one kubelet."""

import json
import os
import shutil
from pathlib import Path

import trustme

from runtime.clusters.daemons import Daemons, free_ports, output

NODE = "127.0.0.1"

# The kubelet and containerd write to fixed places, and the kubelet sets kernel parameters.
# In their own mount and PID namespaces, they touch none of the machine's and leave no process.
_NODE = """
set -e
for place in /run /var/lib /var/log; do mount -t tmpfs tmpfs $place; done
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run); echo "${pair#*=}" >"$file"; mount --bind "$file" "/proc/sys/${pair%=*}"
done
containerd --config containerd.toml &
until [ -S containerd.sock ]; do sleep 0.1; done
"$@" &
wait $!
"""
# A pod has only its own loopback, so it reaches nothing.
_CNI = """#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exit 0
cat >/dev/null
echo '{"cniVersion": "1.0.0", "interfaces": [{"name": "eth0"}],
       "ips": [{"interface": 0, "address": "127.0.0.2/8"}]}'
"""


class KubeCluster(Daemons):
    def __init__(self, folder, tools, pause_image):
        super().__init__(folder)
        self.tools, self.pause_image = tools, pause_image
        self.env = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "kubectl-cache")}

    def begin(self):
        folder, (etcd, peer, api, kubelet) = self.folder, free_ports(4)
        authority, token = trustme.CA(), os.urandom(16).hex()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for name in ("server", "client"):
            leaf = authority.issue_cert("127.0.0.1", common_name=name)
            leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
            leaf.private_key_pem.write_to_path(folder / f"{name}.key")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n{token[::-1]},member,2\n")
        cluster = {"server": f"https://127.0.0.1:{api}", "certificate-authority": str(folder / "ca.pem")}
        users = {"admin": token, "member": token[::-1]}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": secret}} for name, secret in users.items()],
            "contexts": [{"name": name, "context": {"cluster": "tests", "user": name}} for name in users],
            "current-context": "admin",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

        store, peers = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}"
        self._start(
            "etcd",
            f"--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} "
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} "
            f"--initial-cluster=default={peers}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={api} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --tls-cert-file=server.pem "
            "--tls-private-key-file=server.key --token-auth-file=tokens.csv --authorization-mode=RBAC "
            "--service-account-issuer=tests --service-account-key-file=server.key "
            "--service-account-signing-key-file=server.key --service-cluster-ip-range=10.0.0.0/24 "
            "--kubelet-client-certificate=client.pem --kubelet-client-key=client.key",
        )
        self.until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")
        shared = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false"
        # Without the node controller, nodes that tests only describe stay as they are described.
        own = "--controllers=*,-nodelifecycle --flex-volume-plugin-dir=volume-plugins"
        self._start("kube-controller-manager", f"{shared} {own}")
        self._start("kube-scheduler", shared)
        self._start_node(kubelet)
        self.until(lambda: " Ready " in self.kubectl("get", "nodes", check=False))
        self.kubectl("taint", "node", NODE, "node.kubernetes.io/not-ready-")
        self.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        self.until(lambda: self.kubectl("get", "serviceaccount", "default", check=False))

    def _start(self, program, words):
        self.start(program, self.tools / "bin" / program, *words.split(), kill=True)

    def _start_node(self, port):
        folder = self.folder
        (cni := folder / "cni").mkdir()
        shutil.copy(self.tools / "lib/cni/loopback", cni)
        (cni / "unplugged").write_text(_CNI)
        (cni / "unplugged").chmod(0o755)
        network = {"cniVersion": "1.0.0", "name": "tests", "plugins": [{"type": "unplugged"}]}
        (cni / "tests.conflist").write_text(json.dumps(network))
        (folder / "containerd.toml").write_text(f"""
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{self.pause_image}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{cni}", conf_dir = "{cni}" }}
""")
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": port,
            "healthzPort": 0,
            "authentication": {"x509": {"clientCAFile": "ca.pem"}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
            "volumePluginDir": "/run/volume-plugins",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "protectKernelDefaults": True,
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            "evictionHard": {"nodefs.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "resolvConf": "",
        }
        (folder / "kubelet.json").write_text(json.dumps(settings))
        kubelet = [self.tools / "bin/kubelet", "--config=kubelet.json", "--kubeconfig=kubeconfig"]
        kubelet += [f"--hostname-override={NODE}", f"--root-dir={folder}/kubelet"]
        kubelet += [f"--containerd={folder}/containerd.sock"]
        apart = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")
        self.start("node", *apart, "sh", "-c", _NODE, "sh", *kubelet, kill=True)

    def kubectl(self, *words, **options):
        return output(self.tools / "bin/kubectl", *words, env=os.environ | self.env, **options)

    def names(self, kinds="jobs,pods"):
        return self.kubectl("get", kinds, "--output=name").split()

    def create(self, kind, name, version="v1", labels=None, **fields):
        described = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}}
        self.kubectl("create", "--filename=-", input=json.dumps(described | fields))
