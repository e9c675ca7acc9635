"""The submit hook's entry point, under the double of PBS."""

import itertools
import subprocess

import pytest

from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.requests.matching import Survey
from res_discovery.server import words

from ...job_double import JobPbs, submitted_job
from ...submit_cases import ALTERATIONS, GPU_QUEUES, GPU_REQUESTS, MOVES, QUEUES, SUBMITS, agrees
from ...support import write_config, write_tree


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "hurry", lambda _: None)
    lines = [f"{name} type={resource.kind} flag=h\n" for name, resource in CATALOGUE.items()]
    lines.append("ngpus type=long flag=nh\ndiscovery_match type=string_array flag=h\n")
    return write_tree(tmp_path, {"server_priv": {"resourcedef": "".join(lines), "hooks": {}}})


def job(request, queue="", stored=False):
    pairs = request if stored else dict(part.split("=", 1) for part in request.split(","))
    return submitted_job(pairs, queue, stored)


def result(pbs, holder):
    assert pbs.log == []
    assert pbs.accepted == (not pbs.refusal)
    return pbs.refusal, holder.Resource_List["select"]


@pytest.mark.parametrize(("queue", "asked", "expected"), SUBMITS)
def test_qsub(home, queue, asked, expected):
    new = job(asked, queue)
    pbs = JobPbs(home, "QUEUEJOB", QUEUES, job=new).run("submit.py")
    assert agrees(expected, *result(pbs, new)), result(pbs, new)
    left = [name for name in CATALOGUE if new.Resource_List[name] is not None]
    assert pbs.refusal or not left


@pytest.mark.parametrize(("earlier", "queue", "_", "asked", "expected"), ALTERATIONS)
def test_qalter(home, earlier, queue, _, asked, expected):
    new, old = job(asked, None), job(earlier, queue, stored=True)
    pbs = JobPbs(home, "MODIFYJOB", QUEUES, job=new, job_o=old).run("submit.py")
    assert expected or new.Resource_List["select"] is None
    assert agrees(expected, *result(pbs, new)), result(pbs, new)


@pytest.mark.parametrize("select", ["1:ncpus=1", "1:os=el8:ncpus=1"])
def test_qalter_leaves_a_plain_job_to_pbs(home, select):
    earlier = {"select": select, "place": "pack", **({"os": "el8"} if "os" in select else {})}
    new, old = job("os=el9", None), job(earlier, "workq", stored=True)
    pbs = JobPbs(home, "MODIFYJOB", job=new, job_o=old).run("submit.py")
    assert result(pbs, new) == ("", None)
    assert new.Resource_List["os"] == "el9"


def test_qalter_of_a_plain_job_does_not_set_pbss_own_resources_again(home):
    earlier = {"select": "1:ncpus=1:mem=1gb", "place": "pack", "ncpus": "1", "mem": "1gb"}
    new, old = job("os=^el9", None), job(earlier, "workq", stored=True)
    pbs = JobPbs(home, "MODIFYJOB", job=new, job_o=old).run("submit.py")
    assert result(pbs, new) == ("", None)
    assert new.Resource_List["discovery_match"] == "os~^el9"
    assert (new.Resource_List["ncpus"], new.Resource_List["mem"]) == (None, None)


@pytest.mark.parametrize(("stored", "source", "_", "queue", "expected"), MOVES)
def test_qmove(home, stored, source, _, queue, expected):
    moving = job(stored, queue + "@head", stored=True)
    pbs = JobPbs(home, "MOVEJOB", QUEUES, job=moving, src_queue=source).run("submit.py")
    assert agrees(expected, *result(pbs, moving)), result(pbs, moving)


def test_a_refusal_is_one_printable_line(home):
    refusal = JobPbs(home, "QUEUEJOB", job=job("gpu_cap=\x1b\n\u00e9")).run("submit.py").refusal
    assert refusal.startswith(r"""gpu_cap="\x1b \xe9" can never match""")


@pytest.mark.parametrize(
    ("flags", "each_host"), [("nh", "2"), ("fh", "2"), ("qh", "4"), ("h", "4")]
)
def test_only_what_is_booked_on_hosts_is_shared_among_them(home, flags, each_host):
    with open(home / "server_priv/resourcedef", "a") as file:
        file.write(f"Units type=long flag={flags}\n")
    new = job("nodes=2,Units=4,os=el9")
    pbs = JobPbs(home, "QUEUEJOB", job=new).run("submit.py")
    assert result(pbs, new) == ("", f"2:ncpus=1:Units={each_host}:os=el9")


def test_pbs_rsub(home):
    reservation = job("select=2:ncpus=1,gpu_cap=sm_90")
    pbs = JobPbs(home, "RESVSUB", resv=reservation).run("submit.py")
    assert result(pbs, reservation) == ("", "2:ncpus=1:gpu_cap=sm_90")


def test_routes_that_lead_in_a_circle_or_nowhere(home):
    queues = {"a": {"route_destinations": "b,gone@other"}, "b": {"route_destinations": "a"}}
    new = job("gpu_cap=sm_90", "a")
    assert result(JobPbs(home, "QUEUEJOB", queues, job=new).run("submit.py"), new) == ("", None)


def test_another_servers_queue_does_not_have_the_defaults_of_its_namesake(home):
    def select(destination):
        queues, new = {**QUEUES, "a": {"route_destinations": destination}}, job("os=el9", "a")
        return result(JobPbs(home, "QUEUEJOB", queues, job=new).run("submit.py"), new)[1]

    assert select("fixed@head") == "1:ncpus=1:ngpus=1:os=el9"
    assert select("fixed@elsewhere") is None


def test_it_follows_the_config_and_a_fault_costs_no_job(home):
    config = home / "server_priv/hooks/res_discovery.CF"

    def qsub():
        return JobPbs(home, "QUEUEJOB", job=job("gpu_cap=Volta")).run("submit.py")

    assert qsub().refusal
    write_config(config, disable="gpu_cap")
    assert qsub().accepted
    config.write_text("{")
    done = qsub()
    assert done.accepted
    assert "config is invalid" in done.log[0]


def test_an_invalid_config_is_read_once_and_the_last_one_stands_in(home):
    write_tree(home / "server_priv", {"hooks/res_discovery.CF": "{"})
    write_tree(home / "server_priv", {"res_discovery/last_config.json": "{}"})
    assert JobPbs(home, "QUEUEJOB", job=job("ncpus=1")).run("submit.py").log
    write_config(home / "server_priv/res_discovery/last_config.json", publish=[])  # Never read.
    new = job("nodes=1,os=el9")
    assert result(JobPbs(home, "QUEUEJOB", job=new).run("submit.py"), new)[1] == "1:ncpus=1:os=el9"


def model_beside(home, hand_set):
    new = job("gpu_model=V100")
    vnodes = {"first": {}, "excluded": {"gpu_model": hand_set}}
    JobPbs(home, "QUEUEJOB", vnodes=vnodes, job=new).run("submit.py")
    return new.Resource_List["gpu_model"]


def test_a_value_that_was_set_by_hand_can_be_asked_for(home):
    assert model_beside(home, "x,V100") == "V100"
    assert model_beside(home, "A100") == "v100"


def test_on_a_large_cluster_the_servers_hook_says_what_there_is(home, monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.count().__next__)  # Each vnode takes a second.
    assert model_beside(home, "A100") == "V100"
    for seen, written in (("A100", "v100"), ("V100", "V100")):
        summary = words.Summary(Survey({"gpu_model": {seen}}), [], [])
        words.write_summary(f"{home}/server_priv", summary)
        assert model_beside(home, seen) == written


def test_the_refusal_of_a_variable_gives_a_command_that_finds_it(home):
    new = job("ncpus=1")
    new.Variable_List = None
    command = JobPbs(home, "QUEUEJOB", job=new).run("submit.py").refusal.partition("it: ")[2]
    variables = {b"PATH": b"/usr/bin:/bin", b"GOOD": "\u00e9".encode(), b"BAD": b"\xe9"}
    assert subprocess.check_output(command, shell=True, env=variables) == b"BAD=\xe9\n"


def test_a_name_that_the_site_has_kept_is_not_judged(novelty, home):
    def refusal(**names):
        return JobPbs(home, "QUEUEJOB", job=job("novelty=a b")).run("submit.py", **names).refusal

    assert refusal()
    assert refusal(SITE={"kept": ["novelty"]}) == ""


@pytest.mark.parametrize(
    ("seen", "is_refused"),
    [
        ({"Variable_List": None}, True),
        ({"executable": "/bin/echo"}, True),
        ({"executable": "/bin/echo", "Submit_arguments": "-- /bin/echo"}, False),
        ({"Variable_List": None, "Hold_Types": None}, False),  # Another client than qsub.
    ],
)
def test_a_job_whose_text_pbs_could_not_decode_is_refused(home, seen, is_refused):
    new = job("ncpus=1")
    vars(new).update(seen)
    assert ("not UTF-8" in JobPbs(home, "QUEUEJOB", job=new).run("submit.py").refusal) == is_refused


@pytest.mark.parametrize("has_gate", [True, False])
def test_what_the_gate_publishes_moves_into_the_chunks_too(home, has_gate):
    write_config(home / "server_priv/hooks/res_discovery.CF", publish=[], disable="discovery_facts")
    new = job("select=1:ncpus=1,node_faults=None")
    JobPbs(home, "QUEUEJOB", job=new).run("submit.py", SITE={"has_gate": has_gate})
    assert ("node_faults" in new.Resource_List["select"]) == has_gate


def gated_chunks(home, kind, holder, has_gate=True, **event):
    config = home / "server_priv/hooks/res_discovery.CF"
    write_config(config, health={"gpu_faults_hold": "gpu_jobs"})
    pbs = JobPbs(home, kind, GPU_QUEUES, **event).run("submit.py", SITE={"has_gate": has_gate})
    assert pbs.log == []
    assert pbs.accepted
    asked = holder.Resource_List
    if asked["select"]:
        return ["gpu_degraded=False" in part for part in asked["select"].split("+")]
    return [asked["gpu_degraded"] is False]


@pytest.mark.parametrize(("queue", "asked", "expected"), GPU_REQUESTS)
def test_each_chunk_with_gpus_avoids_degraded_ones(home, queue, asked, expected):
    new, plain = job(asked, queue), job(asked, queue)
    assert gated_chunks(home, "QUEUEJOB", new, job=new) == expected
    assert not any(gated_chunks(home, "QUEUEJOB", plain, has_gate=False, job=plain))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [("select=1:ngpus=1+1", [True, False]), ("ngpus=1", [True]), ("walltime=9", [False])],
)
def test_so_does_one_that_qalter_gives_gpus(home, asked, expected):
    new, old = job(asked, None), job({"select": "1:ncpus=1"}, "a_select", stored=True)
    assert gated_chunks(home, "MODIFYJOB", new, job=new, job_o=old) == expected


def test_so_does_a_reservation(home):
    new = job("select=1:ngpus=1")
    assert gated_chunks(home, "RESVSUB", new, resv=new) == [True]


@pytest.mark.parametrize("has_a_default", [False, True])
@pytest.mark.parametrize(
    ("queue", "asked", "select"),
    [
        ("each_chunk", "nodes=2:ppn=4", "2:ncpus=4:mpiprocs=4:gpu_degraded=False"),
        ("a_select", "ncpus=2", "1:ncpus=1:ngpus=1:gpu_degraded=False+1:ncpus=1"),
    ],
)
def test_a_request_with_no_room_for_the_term_becomes_a_select(
    home, has_a_default, queue, asked, select
):
    config = home / "server_priv/hooks/res_discovery.CF"
    write_config(config, health={"gpu_faults_hold": "gpu_jobs"})
    default = {"default_chunk.gpu_degraded": False} if has_a_default else {}
    new = job(asked, "q")
    pbs = JobPbs(home, "QUEUEJOB", {"q": {**GPU_QUEUES[queue], **default}}, job=new)
    pbs.run("submit.py", SITE={"has_gate": True})
    assert result(pbs, new) == ("", None if has_a_default else select)


@pytest.mark.parametrize(
    ("queue", "asked", "select", "beside"),
    [
        (
            "",
            "select=1:nt4=1+1:nt4=0,cuda_min=12.0",
            "1:nt4=1:cuda_min=12.0:gpu_degraded=False+1:nt4=0",
            None,
        ),
        ("", "nt4=1", None, False),
        ("small", "select=2", "2:gpu_degraded=False", None),
    ],
)
def test_a_chunk_that_asks_for_a_pool_has_gpus(home, queue, asked, select, beside):
    gpu = {"assign": True, "pools": {"nt4": {"gpu_model": "t4"}}}
    config = home / "server_priv/hooks/res_discovery.CF"
    write_config(config, gpu=gpu, health={"gpu_faults_hold": "gpu_jobs"})
    with open(home / "server_priv/resourcedef", "a") as file:
        file.write("nt4 type=long flag=nh\n")
    new, queues = job(asked, queue), {"small": {"default_chunk.nt4": "1"}}
    pbs = JobPbs(home, "QUEUEJOB", queues, job=new).run("submit.py", SITE={"has_gate": True})
    assert result(pbs, new) == ("", select)
    assert new.Resource_List["gpu_degraded"] == beside


def test_so_too_where_the_server_spells_the_pool_in_another_case(home):
    gpu = {"assign": True, "pools": {"NT4": {"gpu_model": "t4"}}}
    config = home / "server_priv/hooks/res_discovery.CF"
    write_config(config, gpu=gpu, health={"gpu_faults_hold": "gpu_jobs"})
    with open(home / "server_priv/resourcedef", "a") as file:
        file.write("nt4 type=long flag=nh\n")
    site = {"has_gate": True}

    new = job("select=2", "small")
    queues = {"small": {"default_chunk.nt4": "1"}}
    JobPbs(home, "QUEUEJOB", queues, job=new).run("submit.py", SITE=site)
    assert new.Resource_List["select"] == "2:gpu_degraded=False"

    change = job("nt4=1", None)
    stored = job({"select": "1:ncpus=1", "place": "pack"}, "workq", stored=True)
    JobPbs(home, "MODIFYJOB", job=change, job_o=stored).run("submit.py", SITE=site)
    assert change.Resource_List["gpu_degraded"] is False


@pytest.mark.parametrize(
    ("queue", "asked", "wish", "expected"),
    [
        ("", "select=1:ncpus=1+1:ngpus=1", "u", "n"),
        ("", "nodes=1,ngpus=1", "s", "n"),
        ("gpus", "ncpus=1", "u", "n"),
        ("", "select=1:ngpus=0", "u", "u"),
        ("", "ncpus=1", "w=10", "w=10"),
        ("", "ngpus=1", "w=10", "refused"),
    ],
)
def test_a_job_with_a_fence_is_never_checkpointed(home, queue, asked, wish, expected):
    write_config(home / "server_priv/hooks/res_discovery.CF", gpu={"assign": True})
    write_tree(home, {"server_priv/hooks/res_discovery_gpu_start.HK": ""})
    new = job(asked, queue)
    new.Checkpoint = wish
    queues = {"gpus": {"default_chunk.ngpus": "1"}}
    pbs = JobPbs(home, "QUEUEJOB", queues, job=new).run("submit.py")
    assert pbs.log == []
    assert ("refused" if "drop -c" in pbs.refusal else new.Checkpoint) == expected
    assert new.Checkpoint == wish or isinstance(new.Checkpoint, JobPbs.checkpoint)


@pytest.mark.parametrize("keys", [{"disable": "gpu_cap"}, {"rename": {"gpu_cap": "cc"}}])
def test_a_resource_that_the_config_has_given_up_is_still_heeded(home, keys):
    write_config(home / "server_priv/hooks/res_discovery.CF", **keys)
    for heeded, select in ((["gpu_cap"], "1:ncpus=1:gpu_cap=sm_70"), ([], None)):
        new = job("nodes=1,gpu_cap=sm_70")
        pbs = JobPbs(home, "QUEUEJOB", QUEUES, job=new)
        assert result(pbs.run("submit.py", SITE={"host_resources": heeded}), new) == ("", select)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ("gpu_cmode=Exclusive", "did you mean exclusive?"),
        ("gpu_cmode=prohibited,gpu_mps=True", "use exclusive"),
    ],
)
def test_an_impossible_gpu_mode_is_refused_unless_the_name_is_the_sites_own(home, asked, said):
    assert JobPbs(home, "QUEUEJOB", job=job(asked)).run("submit.py").accepted
    write_tree(home, {"server_priv/hooks/res_discovery_gpu_start.HK": ""})
    assert said in JobPbs(home, "QUEUEJOB", job=job(asked)).run("submit.py").refusal
