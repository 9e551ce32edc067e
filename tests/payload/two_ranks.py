"""Runs a script as two ranks on the CPU, with torchrun's variables."""

import os
import runpy
import subprocess
import sys

if "RANK" in os.environ:
    import torch.distributed as dist

    meeting = f"file://{os.path.abspath('ranks')}"
    dist.init_process_group("gloo", init_method=meeting, rank=int(os.environ["RANK"]), world_size=2)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, *sys.argv], env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    sys.exit(any([rank.wait() for rank in ranks]))  # noqa: C419 (every rank must be waited for)
