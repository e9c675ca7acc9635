"""A request that names none of our resources fares the same with the submit hook and without."""

import itertools
import re

from .cluster import USER

QUEUES = {
    "limits": ["resources_max.gpu_mem=40gb", "resources_default.os=el9", "resources_max.ncpus=4"],
    "fixed": ['resources_default.select="1:ncpus=2:gpu_cap=sm_70"', "resources_default.place=pack"],
    "chunky": ["default_chunk.ngpus=1", "default_chunk.gpu_vendor=nvidia", "resources_max.ngpus=2"],
    "router": ['route_destinations="limits,fixed"'],
}
REQUESTS = [
    *("walltime=1:00:00", "ncpus=2", "ncpus=8", "ncpus=1,mem=1gb", "mem=1.5gb", "host=node1"),
    *("select=2", "select=1:ncpus=2:mem=1GB+2:mpiprocs=2", "select=1:rack=r1,place=scatter:excl"),
    *("select=1:ngpus=1", "select=1:ncpus=1,place=pack", "select=1,ncpus=2", "select=1,ngpus=1"),
    *(
        "nodes=1",
        "nodes=2:ppn=2,mem=2gb",
        "nodes=node1+1:big#excl",
        "nodes=2,ncpus=3",
        "nodes=x:y=1",
    ),
    *("nodes=1,rack=r1", "nodes=1,place=free", "rack=r1", "big=true", "big=f", "select=1:big=Y"),
    *("licence=2,select=1", "place=free", "select=1:nonesuch=1", "nonesuch=1", "cput=90,pmem=1gb"),
    *("rack=\"'a b'\"", "tags=a", "speed=1.50", "min_walltime=60,max_walltime=120"),
]
OPTIONS = [
    *("-N a.b-c", "-A account", "-P project", "-a 209901010000", "-c n", "-c c=10", "-r n", "-r y"),
    *("-j eo", "-k oe", "-R oe", "-m abe -M a@b,c@d", "-p -5", "-S /bin/sh", "-u pbstester"),
    *("-J 1-6:2", "-J 1-4%2", "-V", "-v A=1,B", "-v \"A='x,y',B=a\\\\b\"", "-v \"A='x y'\""),
    *(
        "-v A=\u00e9",
        "-A \u00e9",
        "-v A=",
        "-v 'A=a=b'",
        "-o head:/tmp/o -e /tmp/e",
        "-W umask=027",
    ),
    *(
        "-W group_list=pbstester",
        "-W sandbox=PRIVATE",
        "-W stagein=a@head:/tmp/b",
        "-W run_count=3",
    ),
    *("-W release_nodes_on_stageout=true", "-W tolerate_node_failures=all", "-W depend=on:1"),
    *("-W create_resv_from_job=false", "-- /bin/echo 'a b' '<&>' ''", "-- /bin/echo \u00e9"),
]
STORED = ["ncpus=1", "select=1:ncpus=2", "nodes=1:ppn=2", "select=1:ngpus=1,place=pack"]
CHANGES = [
    *("qalter -l select=1:ncpus=2", "qalter -l nodes=2", "qalter -l ncpus=2", "qalter -l rack=r1"),
    *(
        "qalter -l walltime=60 -N other -p 3",
        "qalter -l place=scatter",
        "qalter -h n -a 209901010000",
    ),
    *("qmove workq", "qmove limits", "qmove fixed", "qmove chunky", "qmove router"),
]
# Fact of PBS: a hook cannot tell Y from N, and is given no text that is not UTF-8.
LATIN_1 = "$(printf 'caf\\351')"
FORCED = {
    "qsub -h -l big=Y": "write big=True or big=False",
    "qsub -h -l big=N": "write big=True or big=False",
    "qsub -h -W release_nodes_on_stageout=Y": "write release_nodes_on_stageout=True",
    f"qsub -h -v A={LATIN_1}": "this finds it: (env; pwd)",
    f"qsub -h -- /bin/echo {LATIN_1}": "an argument is not UTF-8",
}
_VARYING = re.compile(
    r"[cmqe]time|eligible_time|comment|(Error|Output)_Path = \S*STDIN|Submit_Host"
)


def forms():
    """Each is shell text that prints a job's or reservation's id, and may go on to change it."""
    queues = ["workq", *QUEUES]
    for queue, request in itertools.product(queues, REQUESTS):
        yield f"qsub -h -q {queue} -l {request}", ""
    for option in OPTIONS:
        yield f"qsub -h {option}", ""
    for queue, request, change in itertools.product(queues[:4], STORED, CHANGES):
        yield f"qsub -h -q {queue} -l {request}", change
    for request in REQUESTS:
        yield f"pbs_rsub -R 209901010000 -D 60 -l {request}", ""
    for command in FORCED:
        yield command, ""


def outcomes(site):
    script = ["export B=from_the_shell"]
    for first, change in forms():
        show = "pbs_rstat -f" if first.startswith("pbs_rsub") else "qstat -fw"
        then = f"{change} $id 2>&1; " if change else ""
        script.append(f'echo "#####"; if id=$(echo true | {first} 2>&1); then id=${{id%% *}}')
        script.append(f'{then}{show} $id; else echo "$id"; fi')
    printed = site.head.run("sh", stdin="\n".join(script), user=USER).stdout
    found = {}
    for form, text in zip(forms(), printed.split("#####\n")[1:]):
        text = re.sub(r"\bR?[0-9]+(\[\])?\.head|\bR[0-9]+|\.[eo][0-9]+", "ID", text)
        found[form] = [_in_order(line) for line in text.splitlines() if not _VARYING.search(line)]
    return found


def _in_order(line):
    """PBS's own Python gives a job's variables back in another order."""
    name, _, variables = line.partition("Variable_List = ")
    return name + ",".join(sorted(variables.split(",")))


def test_hundreds_of_forms(site):
    site.qmgr(
        "set server scheduling=false",
        "create resource ngpus type=long,flag=nh",
        "create resource rack type=string,flag=h",
        "create resource tags type=string_array,flag=h",
        "create resource big type=boolean,flag=h",
        "create resource speed type=float,flag=h",
        "create resource licence type=long,flag=q",
    )
    site.install()
    for name, attributes in QUEUES.items():
        site.qmgr(f"create queue {name} queue_type={'r' if name == 'router' else 'e'}")
        site.qmgr(*(f"set queue {name} {each}" for each in [*attributes, "enabled=t,started=t"]))
    seen = len(site.head.log("server"))
    with_hook = outcomes(site)
    assert "res_discovery_submit:" not in site.head.log("server")[seen:]
    site.qmgr("set hook res_discovery_submit enabled=false")
    without = outcomes(site)

    accepted = [form for form, lines in without.items() if len(lines) > 10]
    assert len(without) > 400
    assert len(accepted) > 300
    for command, refusal in FORCED.items():
        assert (command, "") in accepted
        assert refusal in with_hook.pop((command, ""))[0]
    differences = {
        form: sorted(set(lines) ^ set(without[form]))
        for form, lines in with_hook.items()
        if set(lines) != set(without[form])
    }
    assert differences == {}
