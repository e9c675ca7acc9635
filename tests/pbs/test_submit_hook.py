"""The submit hook in the real server."""

import pytest

from res_discovery.bundle import builder, contents

from ..pbs_texts.test_select_spec import CASES
from ..submit_cases import ALTERATIONS, MOVES, QUEUES, SUBMITS, agrees
from ..support import COMMAND, write_tree
from .cluster import USER, wait_for


@pytest.fixture
def hooked(site):
    site.qmgr("create resource ngpus type=long,flag=nh")
    site.install("--job-hooks")
    return site


def refusal(site, *options):
    done = site.qsub("-h", *options, check=False)
    assert done.returncode
    return done.stderr


def qalter(site, job, request):
    return site.head.run("qalter", "-l", request, job, user=USER, check=False)


def test_a_request_that_can_never_match_is_refused_with_the_fix(hooked):
    for wrong in ("gpu_cap=70", "select=1:ncpus=1+1:gpu_cap=7.0"):
        assert "Write sm_70 to run such a binary" in refusal(hooked, "-l", wrong)
    for wrong in ('cpu_flag="avx2,fma"', 'select=1:cpu_flag="avx2,fma"'):
        assert "write cpu_flag=avx2:cpu_flag=fma for all" in refusal(hooked, "-l", wrong)
    assert "shared, exclusive, prohibited" in refusal(hooked, "-l", "gpu_cmode=fast")
    job = hooked.submit("-h", "-l", "gpu_cap=sm_120")
    assert "Write sm_80" in qalter(hooked, job, "gpu_cap=80").stderr


def test_a_request_beside_select_moves_into_the_chunks(hooked):
    select = "select=1:ncpus=1+2:ngpus=1"
    job = hooked.submit("-h", "-l", select, "-l", "gpu_cap=sm_70,singularity=false,gpu_mem=1gb")
    moved = "1:ncpus=1:singularity=False+2:ngpus=1:gpu_cap=sm_70:gpu_mem_min=1gb:singularity=False"
    found = hooked.job(job)
    assert found["Resource_List.select"] == moved
    assert "Resource_List.gpu_cap" not in found
    assert qalter(hooked, job, "gpu_cap=sm_80").returncode == 0
    assert hooked.job(job)["Resource_List.select"] == moved.replace("sm_70", "sm_80")
    assert hooked.placement("-l", "select=1:host=node2", "-l", "cpu_flag=sse2") == {"node2"}

    plain = hooked.submit("-h", "-l", "gpu_cap=sm_70")
    assert qalter(hooked, plain, "gpu_cap=sm_80").returncode == 0
    assert "gpu_cap=sm_80" in hooked.job(plain)["schedselect"]


def test_other_jobs_pass_unchanged_and_an_invalid_config_changes_nothing(hooked):
    def requests(*options):
        job = hooked.job(hooked.submit("-h", *options))
        return {key: text for key, text in job.items() if "Resource_List" in key or "select" in key}

    options = ["-l", "select=ncpus=1:os=el9+2:mem=1gb", "-l", "walltime=10,place=scatter"]
    with_hook = requests(*options)
    hooked.qmgr("set hook res_discovery_submit enabled=false")
    assert requests(*options) == with_hook

    write_tree(hooked.folder, {"broken": "{"})
    hooked.qmgr(f"import hook res_discovery application/x-config default {hooked.folder}/broken")
    seen = len(hooked.head.log("server"))  # The server's hook may be the first to submit.
    hooked.qmgr("set hook res_discovery_submit enabled=true")
    for _ in range(3):
        assert requests("-l", "nodes=1,os=el9")["Resource_List.select"] == "1:ncpus=1:os=el9"
    assert hooked.head.log("server")[seen:].count("the config is invalid") == 1


def test_an_upgrade_needs_no_restart(hooked, monkeypatch):
    assert "can never match" in refusal(hooked, "-l", "gpu_cap=Volta")
    server, files = hooked.head.pid("server"), dict(contents.everything())
    module = "res_discovery/requests/reading.py"
    files[module] = files[module].replace(b"can never match", b"is from the future")
    monkeypatch.setattr(contents, "everything", lambda: files)
    write_tree(hooked.folder, {"next.py": builder.script("submit_hook", "server")})
    load = f"import hook res_discovery_submit application/x-python default {hooked.folder}/next.py"
    hooked.qmgr(load)
    assert "is from the future" in refusal(hooked, "-l", "gpu_cap=Volta")
    assert hooked.head.pid("server") == server


def test_doctor_install_and_uninstall_know_the_job_hooks(hooked):
    def hooks():
        return set(hooked.listing("qmgr", "-c", "list hook")) - {"pbs_cgroups"}

    assert len(hooks()) == 5
    assert not hooked.json("install")["changed"]
    assert hooked.json("doctor")["ok"]
    hooked.qmgr("set hook res_discovery_gpu_start order=1")
    (fault,) = (check for check in hooked.json("doctor")["checks"] if check["status"] == "fail")
    assert fault["fix"] == ["res-discovery install --job-hooks"]
    hooked.command("install", "--no-job-hooks")
    assert hooks() == {"res_discovery", "res_discovery_server"}
    hooked.command("install", "--job-hooks")
    hooked.command("uninstall", "--purge")
    assert hooks() == set()
    assert set(hooked.listing("qmgr", "-c", "list resource")) == {"ngpus"}


def test_each_case_that_the_double_is_given(site):
    site.qmgr("create resource ngpus type=long,flag=nh")
    site.install()
    for name, attributes in QUEUES.items():
        kind = "r" if "route_destinations" in attributes else "e"
        site.qmgr(f"create queue {name} queue_type={kind}")
        site.qmgr(*(f'set queue {name} {key}="{text}"' for key, text in attributes.items()))
        site.qmgr(f"set queue {name} enabled=t,started=t")

    def check(expected, done, job):
        select = "" if done.returncode else site.job(job)["Resource_List.select"]
        assert agrees(expected, done.stderr, select), (expected, done.stderr, select)

    def stored(expected, queue, request):
        job = site.submit("-h", "-q", queue, "-l", request)
        assert {k: site.job(job)[f"Resource_List.{k}"] for k in expected} == expected
        return job

    for queue, request, expected in SUBMITS:
        options = ["-h", "-q", queue or "workq"]
        done = site.qsub(*options, "-l", request, check=False)
        check(expected, done, done.stdout.strip())
        if "; use " in done.stderr:
            fix = done.stderr.partition("; use ")[2].split()
            asked = request.split("gpu_")[1].split(",")[0]
            assert "gpu_" + asked in site.job(site.submit(*options, *fix))["schedselect"]
    for earlier, source, request, change, expected in ALTERATIONS:
        job = stored(earlier, source, request)
        check(expected, qalter(site, job, change), job)
    for earlier, source, request, queue, expected in MOVES:
        job = stored(earlier, source, request)
        done = site.head.run("qmove", queue, job, user=USER, check=False)
        check(expected, done, job)
        if "qalter -l" in done.stderr:
            qalter(site, job, "select=" + earlier["select"])
            check(earlier["select"], site.head.run("qmove", queue, job, user=USER), job)

    site.qmgr("set server scheduling=false")
    request = ["-R", "209901010000", "-D", "60", "-l", "select=2:ncpus=1", "-l", "gpu_cap=sm_90"]
    site.head.run("pbs_rsub", *request, user=USER)
    assert "select = 2:ncpus=1:gpu_cap=sm_90" in site.head.run("pbs_rstat", "-f").stdout
    request = ["-R", "209901010000", "-D", "60", "-l", "nodes=2:ppn=2,os=el9"]
    site.head.run("pbs_rsub", *request, user=USER)
    assert "select = 2:ncpus=2:mpiprocs=2:os=el9" in site.head.run("pbs_rstat", "-f").stdout


def test_our_reading_of_nodes_is_pbss_own(site):
    site.qmgr("create resource big type=boolean,flag=h")
    for text, ncpus, select, place in CASES:
        total = ["-l", f"ncpus={ncpus}"] if ncpus else []
        job = site.job(site.submit("-h", "-l", f"nodes={text}", *total))
        assert job["Resource_List.select"] == select
        assert job["Resource_List.place"] == place


def test_a_value_on_a_host_that_is_left_out_can_be_asked_for(site):
    site.command("install", "--freq", "3600", "--config", site.config(exclude_hosts="node2"))
    assert site.job(site.submit("-h", "-l", "gpu_model=V100"))["Resource_List.gpu_model"] == "v100"
    site.qmgr("set node node2 resources_available.gpu_model=V100")
    assert site.placement("-l", "gpu_model=V100") == {"node2"}


def test_qalter_unsets_a_term_of_a_plain_jobs_word(site):
    site.install()
    job = site.submit("-h", "-l", "os=^el8,spec=4.8,gpu_mem=40gb")
    for change, select in (
        ("os=", "1:discovery_match=spec~4.8:gpu_mem_min=40gb:ncpus=1"),
        ("gpu_mem=", "1:discovery_match=spec~4.8:ncpus=1"),
        ("spec=", "1:ncpus=1"),
    ):
        assert qalter(site, job, change).stderr == ""
        assert site.job(job)["Resource_List.select"] == select


def test_a_group_that_is_a_queues_default_needs_a_value_too(site):
    site.command("install", "--freq", "2", "--wait")
    site.qmgr(
        "create queue mpi queue_type=e,enabled=t,started=t",
        'set queue mpi resources_default.place="scatter:group=fabric_switch"',
    )

    def select():
        return site.job(site.submit("-h", "-q", "mpi", "-l", "select=2"))["Resource_List.select"]

    wait_for(lambda: select() == "2:discovery_match=fabric_switch~^None", "the summary")
    plain = site.submit("-h", "-q", "mpi", "-l", "os=^el8")
    qalter(site, plain, "select=1:ncpus=2,place=free")
    assert site.job(plain)["Resource_List.select"] == "1:ncpus=2:discovery_match=os~^el8"


BARE_CLIENT = """
import ctypes, sys
from res_discovery.pbs import libpbs
library = libpbs._library()
library.pbs_submit.restype = ctypes.c_char_p
checkpoint = ctypes.pointer(libpbs._attribute("Checkpoint", "u"))
print(library.pbs_submit(library.pbs_connect(None), checkpoint, sys.argv[1].encode(), None, None))
"""


def test_a_client_that_sends_no_variables(site):
    site.install()
    site.qmgr("set server acl_roots=root")
    script = write_tree(site.folder, {"job.sh": "true\n"}) / "job.sh"
    try:
        assert ".head" in site.head.run(COMMAND[0], "-c", BARE_CLIENT, script).stdout
    finally:
        site.qmgr("unset server acl_roots")


def test_case_is_corrected_from_the_moment_of_the_install(site):
    site.qmgr(
        "create resource feature type=string_array,flag=h",
        'set node node1 resources_available.feature="big,fast"',
    )
    site.command("install")
    job = site.submit("-h", "-l", "select=1:feature=FAST+1:feature=^BIG")
    select = site.job(job)["Resource_List.select"]
    assert select == "1:feature=fast+1:discovery_match=feature~^big"
