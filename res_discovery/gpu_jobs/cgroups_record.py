"""Which GPUs a job has on this host. They come from the record of pbs_cgroups, which is root's."""

import os
import re
from typing import List

from ..host.live import Host
from ..pbs.exec_vnode import gpus_in_all
from ..pbs.paths import cgroups_record
from ..system.errors import JobError
from ..system.files import is_trusted

_UUID = re.compile(r"(GPU|MIG)-[A-Za-z0-9/-]{1,100}")


def job_gpus(home: str, job_id: str, exec_vnode: str, count: int) -> List[str]:
    """`count` is how many it has asked for on this host. A host where that is 0 gives none."""
    path = cgroups_record(home, job_id)
    if os.path.exists(path) and not is_trusted(path):
        raise JobError(f"users other than root can change {path}, so its GPUs are not known")
    lines = (line.partition("=") for line in (Host().read(path) or "").splitlines())
    listed = [value for key, _, value in lines if key == "CUDA_VISIBLE_DEVICES"]
    gpus = listed[0].split(",") if listed else []
    if gpus and all(map(_UUID.fullmatch, gpus)):
        return gpus
    if not gpus_in_all(exec_vnode):
        raise JobError("the job has no GPUs; add ngpus to its select")
    if not count:
        return []
    raise JobError(
        "its GPUs are not known, because pbs_cgroups has recorded none; "
        "enable that hook with its devices subsystem, or set gpu.assign"
    )
