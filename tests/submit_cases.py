"""What becomes of each request. It is run on the double of PBS, and on the real one."""

# As qmgr commands' attributes.
QUEUES = {
    "fixed": {"resources_default.select": "1:ncpus=1:ngpus=1:os=el8"},
    "gpus": {"default_chunk.ngpus": "1"},
    "old": {"default_chunk.os": "el8"},
    "copies": {"resources_max.gpu_mem": "40gb", "resources_default.os": "el8"},
    "no_gpus": {"resources_default.select": "1:ncpus=1", "resources_max.ngpus": "0"},
    "either": {"route_destinations": "fixed,workq"},
    "onward": {"route_destinations": "fixed"},
    "by_gpus": {"route_destinations": "no_gpus,fixed"},
}

# The queue, the -l values, and the select that results or, after "!", part of the refusal.
SUBMITS = [
    ("", "nodes=1,gpu_cap=sm_90", "1:ncpus=1:gpu_cap=sm_90"),
    ("", "nodes=2:ppn=2,gpu_cap=sm_90", "2:ncpus=2:mpiprocs=2:gpu_cap=sm_90"),
    ("", "nodes=2,mem=2gb,ncpus=4,gpu_cap=sm_90", "2:ncpus=2:gpu_cap=sm_90:mem=1024mb"),
    ("", "nodes=node1:ppn=2+1,os=el9", "1:ncpus=2:host=node1:mpiprocs=2:os=el9+1:ncpus=1:os=el9"),
    ("", "nodes=2,ncpus=3,os=el9", "!ncpus=3 cannot be shared"),
    ("", "nodes=1,gpu_mem=0b", "1:ncpus=1:gpu_mem=0b"),
    ("", "nodes=1,ngpus=1", "1:ncpus=1:ngpus=1"),
    ("", "nodes=2,ngpus=4,gpu_count=2", "2:ncpus=1:ngpus=2:discovery_match=gpu_count~2"),
    ("fixed", "nodes=2,gpu_cap=sm_90", "2:ncpus=1:gpu_cap=sm_90"),
    ("fixed", "gpu_cap=sm_90,os=el9", "1:ncpus=1:ngpus=1:os=el9:gpu_cap=sm_90"),
    ("fixed", "gpu_cap=sm_90,ncpus=2", "1:ncpus=2:ngpus=1:os=el8:gpu_cap=sm_90"),
    ("fixed", "ngpus=2", "1:ncpus=1:ngpus=2:os=el8"),
    ("onward", "gpu_cap=sm_90", "1:ncpus=1:ngpus=1:os=el8:gpu_cap=sm_90"),
    ("either", "gpu_cap=sm_90", "!-l select=1:gpu_cap=sm_90"),
    ("by_gpus", "ngpus=2", "1:ncpus=1:ngpus=2:os=el8"),
    (
        "gpus",
        "select=1:ngpus=2+1:ncpus=2+1:ngpus=0,gpu_cap=sm_90",
        "1:ngpus=2:gpu_cap=sm_90+1:ncpus=2:gpu_cap=sm_90+1:ngpus=0",
    ),
    ("", "select=1:ngpus=2+1:ncpus=2,gpu_cap=sm_90", "1:ngpus=2:gpu_cap=sm_90+1:ncpus=2"),
    ("", "select=1,gpu_mem=0b", "1:gpu_mem=0b"),
    ("", "select=1,spec=0.0", "1:spec=0.0"),
    ("", "select=1,singularity=False", "1:singularity=False"),
    ("", "select=1,singularity=Y", "!write singularity=True or singularity=False"),
    ("", "select=1,gpu_count=0", "1:gpu_count=0"),
    ("", "select=2:os=el9,walltime=10", "2:os=el9"),
    ("", "select=1,cpu_arch=zen3", "1:cpu_arch=zen3"),
    ("", "cpu_arch=milan", "!one of archspec's names"),
    ("", "select=1,gpu_cap=sm70", "1:gpu_cap=sm_70"),
    ("", "gpu_cap=7.0", "!Write sm_70 to run such a binary"),
    ("", "select=2:gpu_mem=40GB", "2:gpu_mem_min=40gb"),
    ("", "select=2,gpu_mem=40", "2:gpu_mem_min=40gb"),
    ("", "gpu_mem=16000", "!write gpu_mem=16000mb"),
    ("", "nodes=node1,host=^node2", "1:ncpus=1:host=node1:discovery_match=host~^node2"),
    ("fixed", "os=^el8", "1:ncpus=1:ngpus=1:discovery_match=os~^el8"),
    ("", "discovery_match=ncpus~9", "!ncpus is not a resource that can be asked for"),
]

# The job as PBS holds it, and the queue and -l values that made it.
_PLAIN = (
    {"gpu_cap": "sm_90", "ncpus": "1", "place": "pack", "select": "1:gpu_cap=sm_90:ncpus=1"},
    *("workq", "gpu_cap=sm_90"),
)
_WRITTEN = ({"ncpus": "2", "place": "free", "select": "2:ncpus=1"}, "workq", "select=2:ncpus=1")
_NODES = (
    {"ncpus": "1", "nodes": "1", "place": "scatter", "select": "1:ncpus=1"},
    "workq",
    "nodes=1",
)
_MOVED = (
    {"ncpus": "1", "place": "scatter", "select": "1:ncpus=1:gpu_cap=sm_90:ngpus=1"},
    *("workq", "nodes=1,ngpus=1,gpu_cap=sm_90"),
)
_DEFAULT = ({"place": "free", "select": "1:ncpus=1:ngpus=1:os=el8"}, "fixed", "walltime=10")
_WITH_COPIES = (
    {"gpu_mem": "40gb", "os": "el8", "place": "pack", "select": "1:gpu_mem=40gb:ncpus=1:os=el8"},
    *("copies", "ncpus=1"),
)
_WITH_A_WORD = (
    {"place": "free", "select": "2:discovery_match=os~^el8/spec~4.8"},
    *("workq", "select=2:os=^el8:spec=4.8"),
)
_PLAIN_WITH_A_WORD = (
    {
        "discovery_match": "host~^n1/spec~4.8",
        "ncpus": "1",
        "place": "pack",
        "select": "1:discovery_match=host~^n1/spec~4.8:ncpus=1",
    },
    *("workq", "host=^n1,spec=4.8"),
)
# Then qalter's -l values, or qmove's queue, and the result. It is empty where PBS is left to act.
ALTERATIONS = [
    (*_PLAIN, "select=2:ncpus=1", "2:ncpus=1:gpu_cap=sm_90"),
    (*_PLAIN, "nodes=2", "2:ncpus=1:gpu_cap=sm_90"),
    (*_PLAIN, "gpu_cap=sm_80", ""),
    (*_WRITTEN, "gpu_cap=sm_80", "2:ncpus=1:gpu_cap=sm_80"),
    (*_WRITTEN, "gpu_count=2", "2:ncpus=1:discovery_match=gpu_count~2"),
    (*_NODES, "gpu_cap=sm_80", "1:ncpus=1:gpu_cap=sm_80"),
    (*_NODES, "ngpus=1", "1:ncpus=1:ngpus=1"),
    (*_MOVED, "nodes=2:ppn=2", "2:ncpus=2:mpiprocs=2:gpu_cap=sm_90:ngpus=1"),
    (*_DEFAULT, "ngpus=2", "1:ncpus=1:ngpus=2:os=el8"),
    (*_WITH_COPIES, "select=1:ncpus=2", "1:ncpus=2"),
    (*_WITH_COPIES, "nodes=2", ""),
    (*_WITH_A_WORD, "os=el9", "2:os=el9:discovery_match=spec~4.8"),
    (*_WITH_A_WORD, "os=", "2:discovery_match=spec~4.8"),
    (*_WITH_A_WORD, "spec=", "2:discovery_match=os~^el8"),
    (*_PLAIN_WITH_A_WORD, "nodes=2", "2:ncpus=1:discovery_match=host~^n1/spec~4.8"),
]
MOVES = [
    (*_PLAIN, "fixed", "!qalter -l select=1:gpu_cap=sm_90:ncpus=1"),
    (*_PLAIN, "gpus", _PLAIN[0]["select"]),
    (*_WRITTEN, "fixed", "2:ncpus=1"),
    (*_WITH_COPIES, "fixed", ""),
    (*_WITH_A_WORD, "old", "!the queue's default, os=el8"),
]


def agrees(expected, refusal, select):
    if expected.startswith("!"):
        return expected[1:] in refusal
    return not refusal and (select == expected or not expected)


# Under "gpu_faults_hold": "gpu_jobs". Each is a queue, a request, and for each of the job's chunks
# whether it must avoid hosts whose GPUs are degraded.
GPU_QUEUES = {
    "each_chunk": {"default_chunk.ngpus": "1"},
    "each_job": {"resources_default.ngpus": "1"},
    "at_most": {"resources_max.ngpus": "1"},
    "a_select": {"resources_default.select": "1:ncpus=1:ngpus=1+1:ncpus=1"},
    "to_gpus": {"route_destinations": "each_chunk"},
}
GPU_REQUESTS = [
    ("workq", "select=1:ncpus=1:ngpus=1+1:ncpus=1+1:ngpus=0", [True, False, False]),
    ("workq", "select=ngpus=1", [True]),
    ("workq", "select=1:ngpus=1:gpu_degraded=True", [False]),
    ("workq", "select=1:ngpus=1+1:ncpus=1,gpu_cap=sm_90", [True, False]),
    ("workq", "ngpus=1", [True]),
    ("workq", "ncpus=1,ngpus=1,gpu_cap=sm_90", [True]),
    ("workq", "ncpus=1", [False]),
    ("workq", "nodes=1:ppn=1", [False]),
    ("each_chunk", "select=1:ncpus=1+1:ngpus=0", [True, False]),
    ("each_chunk", "walltime=60", [True]),
    ("each_job", "walltime=60", [True]),
    ("each_job", "ngpus=0", [False]),
    ("each_job", "select=1:ncpus=1", [False]),
    ("at_most", "ncpus=1", [True]),
    ("a_select", "walltime=60", [True, False]),
    ("to_gpus", "select=1:ncpus=1", [True]),
]
