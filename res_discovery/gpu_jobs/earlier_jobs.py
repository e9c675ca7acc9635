"""The jobs that were running when a host began to give out GPUs. Nobody knows which they have."""

import os

from ..model.resources import NGPUS
from ..pbs import exec_vnode
from ..system.files import load, save
from ..system.hints import Any, Dict, Optional
from .records import Records

_FILE = "earlier_jobs"
_SUBSTATE_EXITING = 50


def gpus_by_job(
    listed_jobs: Optional[Dict[str, Any]], records: Records, node: str
) -> Dict[str, int]:
    """Return the `ngpus` that each has here. `listed_jobs` is None in a run that is not told them.

    They are picked out once, and then only dropped. A later job can lack a record too, since a MoM
    may go on listing it long after its end.
    """
    path = f"{records.folder}/{_FILE}"
    stored = load(path)
    if listed_jobs is None:
        return dict(stored) if isinstance(stored, dict) else {}
    candidates = stored if isinstance(stored, dict) else listed_jobs
    earlier = {}
    for job_id in candidates:
        job = listed_jobs.get(job_id)
        if job is None or _has_ended(job) or records.get(job_id):
            continue
        count = _ngpus_here(job, node)
        if count:
            earlier[job_id] = count
    if earlier != stored:
        save(path, earlier)
    return earlier


def _has_ended(job: Any) -> bool:
    return int(job.substate or 0) >= _SUBSTATE_EXITING


def _ngpus_here(job: Any, node: str) -> int:
    own_names = [node, os.uname().nodename]
    terms = exec_vnode.terms_here(str(job.exec_vnode), str(job.exec_host2), own_names)
    return exec_vnode.counts(terms, [NGPUS]).get(NGPUS, 0)
