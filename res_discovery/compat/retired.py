"""Names of releases 1.0.0 and 1.1.0 that nothing else needs any more."""

import json
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

from ..admin.fit import request, wording
from ..admin.fit.advice import Adviser, Obstacle
from ..admin.fit.explanation import Answer, ChunkAnswer, JobSummary, explain_job, explain_request
from ..admin.fit.matching import Cluster
from ..admin.fit.request import Submission
from ..admin.pbs import job_changes
from ..admin.pbs.job_status import Job
from ..base.errors import CommandError
from ..bundle import builder
from ..discovery.settings import Settings
from ..model.site_facts import SiteFacts
from ..model.values import to_text
from ..requests.qsub_options import Options
from ..rules.select_spec import Chunk

Sample = Tuple[Dict[str, str], float]
GREETING = b"ReplyHello"


def config_for_one_host(name: str, settings: Settings) -> bytes:
    """It knows the keys of that release. `Config.excerpt` knows all."""
    given = settings._asdict()
    resources = settings.all_resources()
    overrides = {k: to_text(resources[k].kind, value) for k, value in settings.overrides.items()}
    excluded = given["excluded_cgroups"]
    as_they_are = ("timeout", "os_aliases", "search_path", "cpu_flag_filter", "rename")
    config = {
        **{key: given[key] for key in as_they_are},
        "disable": settings.left_alone,
        "overrides": {"^": overrides},
        "spec": {} if given["spec"] is None else {"^": given["spec"]},
        "cgroup_exclude_hosts": [name] if "all" in excluded else [],
        "cgroup": {key: {"exclude_hosts": [name]} for key in excluded if key != "all"},
        "gpu": {"exclude": given["gpu_exclude"], "set_ngpus": given["set_ngpus"]},
        "custom": {
            key: {**source, "command": source["command"][:1]} if "command" in source else source
            for key, source in given["custom"].items()
        },
    }
    return json.dumps(config, indent=2).encode()


def parse_request(
    text: str, is_of_hosts: Callable[[str], bool] = bool
) -> Tuple[List[Chunk], Optional[str]]:
    """Gives the chunks as they are written, and how `place` arranges them."""
    asked = request.read_options([text]).resources
    if not asked or "nodes" in asked:
        raise CommandError("give a request, such as select=1:ngpus=1:gpu_cap=sm_70")
    outside = request.of_hosts(asked, is_of_hosts if "select" in asked else bool)
    place = request.read_place(asked.get("place", "free"))
    return request.written_chunks(asked, outside), place.arrangement


def obstacles(cluster: Cluster, chunk: Chunk, arrangement: Optional[str]) -> List[Obstacle]:
    return Adviser(cluster.pool(usable_only=False), chunk, arrangement).obstacles()


def of_options(options: Options, submission: Submission) -> Dict[str, Any]:
    return explain_request(options, submission).to_json()


def of_job(job: Job, submission: Submission, reserved: Optional[List[str]]) -> Dict[str, Any]:
    return explain_job(job, submission, reserved).to_json()


def describe(answer: Dict[str, Any]) -> Iterator[str]:
    """Does what `wording.lines` does, for an answer in its JSON form."""
    chunks = []
    for each in answer["chunks"]:
        chunk = ChunkAnswer._make(each[field] for field in ChunkAnswer._fields)
        chunks.append(chunk._replace(obstacles=[Obstacle(**k) for k in each["obstacles"]]))
    job = answer["job"] and JobSummary(**answer["job"])
    return wording.lines(Answer(**answer)._replace(chunks=chunks, job=job))


def touch_jobs(jobs: Sequence[str], priority: str) -> None:
    with job_changes.connected() as alter:
        for job in jobs:
            alter(job, {"Priority": priority})


def plain_script(entry_point: str, subject: str) -> bytes:
    """Its one use was the gate's hook, whose subject is the site's name for `degraded`."""
    return builder.script(entry_point, "server", SiteFacts(health_names={"degraded": subject}))
