"""A real Slurm on loopback. One machine plays three nodes, so that they can be compared."""

import os

from runtime.clusters.daemons import Daemons, free_ports, output

NODES = ("n1", "n2", "n3")
# Slurm listens on the address of the host's name.
_AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh")


class SlurmCluster(Daemons):
    def begin(self):
        folder, (port, *ports) = self.folder, free_ports(1 + len(NODES))
        (folder / "state").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        nodes = "\n".join(
            f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={number} CPUs=2 RealMemory=16000"
            + " Gres=gpu:tesla_t4:2 Features=big" * (name == "n3")
            for name, number in zip(NODES, ports, strict=True)
        )
        (folder / "slurm.conf").write_text(f"""
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=task=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=3
GresTypes=gpu
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
""")
        # Slurm needs a file for each GPU, and never opens it.
        (folder / "gres.conf").write_text("NodeName=n3 Name=gpu Type=tesla_t4 File=/dev/tty[0-1]\n")
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        places = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self.start("munged", "munged", "-Ff", *(f"--{k}={folder}/munge.{v}" for k, v in places.items()))
        self.until((folder / "munge.sock").exists)
        self.start("slurmctld", *_AS_LOCALHOST, "slurmctld", "-D", "-f", folder / "slurm.conf")
        for name in NODES:
            self.start(name, *_AS_LOCALHOST, "slurmd", "-D", "-N", name, "-f", folder / "slurm.conf")
        self.until(self.idle)
        self.callback(self.clear)

    def idle(self):
        return self.run("sinfo", "-hNp", "main", "-o%T", check=False).split() == ["idle"] * len(NODES)

    def run(self, *command, **options):
        return output(*command, env=os.environ | self.env, cwd=self.folder, **options)

    def jobs(self, *filters):
        return self.run("squeue", "--noheader", "--format=%j", *filters).split()

    def clear(self):
        self.run("scancel", "--user=root")
        self.until(lambda: not self.jobs())
