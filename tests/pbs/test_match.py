"""`match` and `offers`, held against the real scheduler."""

import json
import random
import re
import shlex
from collections import Counter

import pytest

from ..standins.gpus import A100, T4
from ..support import write_tree
from .cluster import USER, wait_for

TERMS = {
    "ncpus": [1, 1, 2],
    "gpu_cap": ["sm_70", "sm_80", "compute_70", "compute_80", "SM_70"],
    "gpu_mem": ["7gb", "15gb", "16gb", "20GB", "41gb"],
    "gpu_mem_min": ["15gb", "16gb"],
    "gpu_count": [1, 2],
    "spec": [2, 2.5, 5],
    "singularity": ["True", "false"],
    "cuda_version": ["12.4", "12.40"],
    "cpu_flag": ["sse2", "sse2", "sse"],
    "host": ["node1", "NODE2"],
}


def test_match_agrees_with_the_scheduler(site):
    site.plug(site.moms[0], T4, T4)
    site.plug(site.moms[1], A100)
    site.split_into_vnodes(site.moms[0])
    site.install("--no-job-hooks", spec={"1": 5, "2": 2.5}, overrides={"2": {"singularity": True}})
    site.wait_for_value("node1[1]", "gpu_cap", "sm_75")
    generator, outcomes = random.Random(7), []

    def chunk():
        names = generator.sample(sorted(TERMS), generator.randint(1, 2))
        terms = (f"{name}={generator.choice(TERMS[name])}" for name in names)
        return ":".join([generator.choice("1112"), *terms])

    for _ in range(60):
        select = "select=" + "+".join(chunk() for _ in range(generator.choice([1, 1, 1, 2])))
        place = "place=" + generator.choice(["free", "free", "scatter", "pack", "vscatter"])
        found, hosts = site.json("match", select, place), site.placement("-l", select, "-l", place)
        assert found["matches"] == bool(hosts), (select, place)
        assert hosts <= {host for each in found["chunks"] for host in each["hosts"]}
        outcomes.append(found["matches"])
    assert 15 < sum(outcomes) < 45


@pytest.mark.parametrize("keys", [{}, {"publish": ["gpu_cap"]}], ids=["whole", "trimmed"])
def test_match_agrees_with_the_submit_hook_for_a_user_with_no_config(site, keys):
    site.plug(site.moms[0], T4, T4)
    site.plug(site.moms[1], A100)
    site.install(gpu={"set_ngpus": True}, **keys)
    site.wait_for_value("node2", "gpu_cap", "sm_80")
    site.command("bundle", "-o", site.folder / "bundle.PY")
    for request, hosts in [
        ("gpu_model=A100|h100", ["node2"]),
        ("select=2:gpu_mem=15GB:host=^node2", ["node1"]),
    ]:
        assert as_a_user(site, "match", request)["chunks"][0]["hosts"] == hosts
        job = site.submit("-l", request)
        assert as_a_user(site, "match", job)["chunks"][0]["hosts"] == hosts
        wait_for(lambda job=job: "exec_host" in site.job(job), f"a host for {request}")
        assert site.job(job)["exec_host"].startswith(hosts[0])
    (reason,) = as_a_user(site, "match", "gpu_model=!t4")["reasons"]
    assert reason in site.qsub("-l", "gpu_model=!t4", check=False).stderr
    assert all(kind["qsub"] for kind in as_a_user(site, "offers")["kinds"])


@pytest.fixture
def busy(site):
    """Five hosts: two racks, a queue with its own node, a degraded host, and a job that runs."""
    site.grow(5)
    for mom, cards in zip(site.moms, ([T4, T4], [A100], [A100, A100], [], [T4])):
        site.plug(mom, *cards)
    site.qmgr(
        "create resource rack type=string,flag=h",
        "create resource retired type=boolean,flag=h",
        "create resource matlab type=long",
        "create queue tied queue_type=e,enabled=t,started=t",
        "create queue small queue_type=e,enabled=t,started=t,default_chunk.rack=r1",
        "set queue small resources_max.nodect=2,resources_default.place=scatter",
        'create queue any queue_type=r,enabled=t,started=t,route_destinations="small,workq"',
        *(f"set node node{n} resources_available.rack=r{(n + 1) // 2}" for n in (1, 2, 3, 4)),
        "set node @default resources_available.ncpus=2",
        "set node node5 queue=tied",
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, rack"'))
    site.install("--gate", gpu={"set_ngpus": True}, expect={"node2": {"gpu_count": 2}})
    site.wait_for_value("node2", "degraded", "True")
    site.running = site.submit("-l", "select=1:ncpus=1:ngpus=1:host=node1", script="sleep 900")
    wait_for(lambda: site.job(site.running)["job_state"] == "R", "the job")
    site.command("bundle", "-o", site.folder / "bundle.PY")
    return site


def as_a_user(site, *arguments):
    command = ("python3", site.folder / "bundle.PY", *arguments, "--json")
    return json.loads(site.head.run(*command, user=USER, check=False).stdout)


def generated(generator):
    terms = {
        "ncpus": [1, 2],
        "ngpus": [1, 1, 2],
        "gpu_model": ["a100", "t4", "h100"],
        "gpu_mem_min": ["15gb", "40gb"],
        "rack": ["r1", "r2"],
        "retired": ["False"],
    }
    names = generator.sample(sorted(terms), generator.randint(1, 2))
    chunk = ":".join(f"{name}={generator.choice(terms[name])}" for name in names)
    places = ["free", "scatter", "excl", "pack", "scatter:group=rack", "group=rack"]
    options = [
        "-l",
        generator.choice([f"select={n}:{chunk}" for n in "1123"] + [chunk.replace(":", ",")]),
    ]
    options += generator.choice([[], ["-l", f"place={generator.choice(places)}"]])
    return options + generator.choice([[], [], *(["-q", q] for q in ("tied", "small", "any"))])


def fate(site, options):
    """The job, and whether it has run. With neither, qsub has refused it."""
    job = site.qsub(*options, check=False).stdout.strip()

    def decided():
        found = site.job(job)
        return found if found["job_state"] == "F" or "Run" in found.get("comment", "") else None

    return job, bool(job) and "exec_host" in wait_for(decided, f"a decision on {options}")


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [
            "set sched default only_explicit_psets=True,do_not_span_psets=True",
            "set queue workq node_group_key=rack",
            "set server node_group_enable=True",
        ],
    ],
    ids=["spanning", "confined"],
)
def test_each_verdict_is_what_the_scheduler_does(busy, settings):
    """A job waits for exactly what its verdict names, and runs once that is mended."""
    site, generator, waiting, seen = busy, random.Random(len(settings)), {}, Counter()
    site.qmgr(*settings)
    site.take_down(site.moms[3])
    for _ in range(45):
        options = generated(generator)
        found = site.json("match", *options)
        job, has_run = fate(site, options)
        seen[found["verdict"]] += 1
        assert (has_run, bool(job)) == (found["verdict"] == "free", not found["reasons"]), options
        if job and not has_run:
            assert as_a_user(site, "match", job)["verdict"] == found["verdict"], options
            site.head.run("qdel", job)
            waiting[tuple(options)] = found["verdict"]
    assert min(seen[each] for each in ("free", "busy", "unavailable", "never")) >= 1, seen

    site.head.run("qdel", site.running)
    wait_for(lambda: site.job(site.running)["job_state"] == "F", "the job's end")
    for options in (k for k, verdict in waiting.items() if verdict != "never"):
        assert bool(site.placement(*options)) == (waiting[options] == "busy"), options
    site.moms[3].run("pbs_mom")
    site.plug(site.moms[1], A100, A100)
    site.wait_until_up()
    site.wait_for_value("node2", "degraded", "False")
    for options in (k for k, verdict in waiting.items() if verdict != "busy"):
        assert bool(site.placement(*options)) == (waiting[options] == "unavailable"), options


def test_causes_that_are_not_hardware(busy):
    site = busy
    held = site.submit("-h")
    jobs = {
        held: "held by its owner",
        site.submit("-W", f"depend=afterok:{held}"): "depends on another job",
        site.submit("-a", "209901010000"): "may not start before",
    }
    for job, reason in jobs.items():
        found = as_a_user(site, "match", "--job", job.split(".")[0])
        assert (found["verdict"], reason in " ".join(found["reasons"])) == ("other", True), found
    site.qmgr('set queue workq max_run="[u:PBS_GENERIC=1]"')
    found = as_a_user(site, "match", fate(site, ["-J", "1-2"])[0])
    assert (found["verdict"], "limit" in found["job"]["comment"]) == ("other", True), found
    site.qmgr("unset queue workq max_run")
    assert as_a_user(site, "match", site.running)["verdict"] == "running"
    assert as_a_user(site, "match", fate(site, [])[0])["verdict"] == "ended"
    assert "no job 999" in as_a_user(site, "match", "--job", "999")["error"]
    stuck = fate(site, ["-q", "small", "-l", "select=1:gpu_model=a100:ngpus=2"])[0]
    advice = re.search("try +(qmove .*)", site.command("match", stuck, check=False).stdout)
    site.head.run("sh", "-c", advice.group(1), user=USER)
    site.qmgr("set server scheduling=true")
    site.output(stuck)


def test_a_script_is_read_as_qsub_reads_it(busy):
    script = (
        "#!/bin/sh\n#PBS -q small\n  #PBS -q workq -j oe\n##PBS -l place=pack\n\n"
        '#PBS -l select=2:ngpus=1:\\\nrack=r2\n#PBS -l "place=free",select=9,matlab=1\n'
        "true\n#PBS -l select=99\n"
    )
    path = write_tree(busy.work, {"job.sh": script}) / "job.sh"
    for options in ([], ["-l", "nodes=2:ppn=2,mem=2gb"], ["-q", "small", "-l", "select=1:rack=r2"]):
        path.write_text(re.sub("(?s)#PBS -l.*", "", script) if "nodes" in str(options) else script)
        job = busy.submit("-h", *options, path)
        of_job, of_script = busy.json("match", job), as_a_user(busy, "match", path, *options)
        chunks = [
            [
                (
                    set(re.sub("1024mb|1048576kb", "1gb", each["chunk"].lower()).split(":")),
                    each["hosts"],
                )
                for each in k
            ]
            for k in (of_job["chunks"], of_script["chunks"])
        ]
        assert (chunks[0], of_job["queue"]) == (chunks[1], of_script["queue"])


def test_what_qsub_refuses(site):
    site.qmgr("create resource ngpus type=long,flag=nh", "set server resources_max.walltime=60")
    site.qmgr("create resource wd type=boolean")
    site.qmgr("create queue gpu queue_type=e,enabled=t,started=t,resources_min.ngpus=1")
    lines = [
        *("-l select=1 # one", "-l select=1 :ncpus=1", "-l select=1,nodes=2", "-l walltime=1h"),
        *("-l place=pack", "-l walltime=61", "-l walltime=1:00"),
        *("-q gpu -l select=1:ngpus=0", "-q gpu -l select=1", "-N a\n:\n# \\\n#PBS -l walltime=61"),
        *(r"-A a\ b", r"-A it\'s", "-A it's", '-l "select=1', "-n", "-hn", "-hV", "-G", "-N"),
        *("-l ncpus=1,", "-l ncpus=1,,mem=1gb", "-l walltime=50,ncpus=1,mem=1GB,wd"),
        *("-l ncpus=1,undefined", "-l select=1,ngpus=1", "-l select=1 --"),
    ]
    if site.is_openpbs_20:  # Its qsub joins even a comment to the next line.
        lines = [line for line in lines if "# \\" not in line]
    disagreements = []
    for line in lines:
        path = write_tree(site.work, {"job.sh": f"#PBS {line}\ntrue\n"}) / "job.sh"
        done, reasons = site.qsub("-h", path, check=False), site.json("match", path)["reasons"]
        if bool(reasons) != bool(done.returncode):
            disagreements.append((line, done.stderr, reasons))
    site.qmgr("unset server resources_max.walltime")
    assert disagreements == []


def reserve(site, start, select):
    """Gives the reservation's queue, once PBS has confirmed it."""
    done = site.head.run("pbs_rsub", "-R", start, "-D", "900", "-l", select, user=USER)
    name = done.stdout.split(".")[0]
    wait_for(lambda: "resv_nodes" in site.head.run("pbs_rstat", "-f", name).stdout, "its hosts")
    return name


def test_a_reservation_and_routes(site):
    site.command("bundle", "-o", site.folder / "bundle.PY")
    later = reserve(site, "209901010000", "select=1:ncpus=1:host=node1")
    site.qmgr(
        *(
            f"create queue {name} queue_type=r,enabled=t,started=t,route_destinations={to}"
            for name, to in (("course", later), ("home", "workq@head"), ("away", "workq@node2"))
        )
    )
    for queue in (later, "course"):
        found = as_a_user(site, "match", "-q", queue, "select=1:ncpus=1")
        assert (found["verdict"], found["chunks"][0]["hosts"]) == ("busy", ["node1"]), found
        assert "2099" in found["notes"][0]
        job = site.submit("-q", queue, "-l", "select=1:ncpus=1")
        wait_for(lambda j=job: site.job(j)["queue"] == later, "the job to be routed")
        assert "within reservation" in as_a_user(site, "match", job)["reasons"][0]
    assert site.json("match", "-q", "home")["verdict"] == "free"
    assert site.placement("-q", "home")
    assert site.json("match", "-q", "away")["verdict"] == "other"

    soon = site.head.run("date", "-d", "15 seconds", "+%Y%m%d%H%M.%S").stdout.strip()
    now = reserve(site, soon, "select=1:ncpus=1:host=node2")
    wait_for(lambda: "RESV_RUNNING" in site.head.run("pbs_rstat", "-f", now).stdout, "its start")
    for host, verdict, hosts in (("node2", "free", {"node2"}), ("node1", "never", set())):
        options = ("-q", now, "-l", f"select=1:ncpus=1:host={host}")
        assert (site.json("match", *options)["verdict"], site.placement(*options)) == (
            verdict,
            hosts,
        )


def test_what_pbs_ignores_and_the_select_that_was_meant(site):
    site.qmgr("create resource ngpus type=long,flag=nh")
    site.qmgr("set node @default resources_available.ncpus=2")
    site.qmgr("set node node2 resources_available.ngpus=1")
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, ngpus"'))
    site.qmgr("create queue fixed queue_type=e,enabled=t,started=t,resources_default.select=1")
    for asked, queue, verdict, hosts in [
        ("nodes=1:ppn=2,ngpus=1", "workq", "free", {"node2"}),
        ("ngpus=1", "fixed", "free", {"node2"}),
        ("ncpus=4", "workq", "never", {"node1", "node2"}),
    ]:
        found = site.json("match", "-q", queue, asked)
        job, has_run = fate(site, ["-q", queue, "-l", asked])
        assert (found["verdict"], has_run) == (verdict, verdict == "free"), asked
        assert "ngpus" not in site.job(job)["schedselect"] + found["chunks"][0]["chunk"]
        instead = ",".join(map("=".join, found["instead"].items()))
        assert site.placement("-q", queue, "-l", instead) == hosts, instead


def test_every_line_of_offers_runs(busy):
    site = busy
    site.head.run("qdel", site.running)
    found = as_a_user(site, "offers")
    assert [kind["hosts"] for kind in found["kinds"] if not kind["qsub"]] == [["node2"]]
    for kind in (kind for kind in found["kinds"] if kind["qsub"]):
        hosts = site.placement(*shlex.split(kind["qsub"])[1:])
        assert hosts and hosts <= {*kind["hosts"], *kind["also_reaches"]}, kind
        assert kind["qsub"] in site.command("offers", "--markdown").stdout
        for queue in kind["queues"]:
            assert site.placement("-q", queue, "-l", f"select={kind['select']}"), (queue, kind)
    terms = {each["select"]: each["queue"] for each in found["values"]}
    assert {"1:rack=r1", "1:gpu_model=a100", "1:gpu_mem_min=40gb"} <= set(terms)
    for text, queue in terms.items():
        assert site.placement("-q", queue or "workq", "-l", f"select={text}"), text
