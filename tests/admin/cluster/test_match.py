import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.admin.cli import main
from res_discovery.pbs.node_sets import compact
from res_discovery.server import record

from ...listings import CPU, vnode, with_gpus
from ...support import CASES, cli, needs_cases, require, write_config

CLUSTER = "".join(
    [
        vnode("cpu1", {**CPU, "rack": "r1", "scratch": "True"}),
        vnode("v100", with_gpus(70, 16384, ncpus=8)),
        vnode("a1", with_gpus(80)),
        vnode("a2", with_gpus(80), "down,offline"),
        vnode("h1", with_gpus(90, 81559), "offline"),
    ]
)


@pytest.fixture
def match(tmp_path, capsys):
    def run(request, cluster=CLUSTER):
        (tmp_path / "nodes").write_text(cluster)
        arguments = ["match", "--from", str(tmp_path / "nodes"), "--", request]
        main(arguments)
        printed = capsys.readouterr().out
        status = main([arguments[0], "--json", *arguments[1:]])
        return dict(json.loads(capsys.readouterr().out), status=status, printed=printed)

    return run


@pytest.mark.parametrize(
    ("request_", "hosts"),
    [
        ("select=1:ngpus=1:gpu_cap=sm_70", [["v100"]]),
        ("select=1:gpu_cap=sm_70,gpu_cmode=exclusive,licence=1", [["v100"]]),
        ("gpu_cap=compute_70,gpu_mps=true,walltime=1:00:00", [["a1", "v100"]]),
        ("-l select=2:ncpus=32:mpiprocs=32+1:GPU_MEM=20GB", [["a1", "cpu1"], ["a1"]]),
        ("select=rack=r1:scratch=true+scratch=false", [["cpu1"], ["a1", "v100"]]),
    ],
)
def test_hosts_for_each_chunk(match, request_, hosts):
    found = match(request_)
    assert found["status"] == 0
    assert [chunk["hosts"] for chunk in found["chunks"]] == hosts


@pytest.mark.parametrize(
    ("request_", "term", "fix"),
    [
        ("select=1:gpu_cap!=sm_70", "gpu_cap!=sm_70", "gpu_cap=^sm_70"),
        ("select=1:gpu_cap=sm_75", "gpu_cap=sm_75", "gpu_cap=compute_75"),
        ("select=1:gpu_mem>=30gb", "gpu_mem>=30gb", "gpu_mem=30gb"),
        ("select=cuda_version=12.0", "cuda_version=12.0", "cuda_min=12.0"),
        ("select=gpu_modle=A100", "gpu_modle=A100", "gpu_model=a100"),
        ("select=os=rokcy9", "os=rokcy9", "os=rocky9"),
        ("select=os=rocky8", "os=rocky8", None),
        ("select=ncpus=128:os=el9", "ncpus=128", None),
    ],
)
def test_the_term_to_blame_and_its_fix(match, request_, term, fix):
    found = match(request_)
    blamed = found["chunks"][0]["obstacles"][0]
    assert found["status"] == 1
    assert blamed["term"] == term
    assert blamed["fix"] == fix
    assert term in found["printed"]
    assert (fix or "") in found["printed"]


def test_the_values_on_offer(match):
    offered = match("gpu_mem_min=100gb")["chunks"][0]["obstacles"][0]["offered"]
    assert offered == ["80gb", "40gb", "16gb"]


def test_hosts_that_are_down_are_named_and_not_counted(match):
    found = match("gpu_cap=sm_90")
    assert found["status"] == 1
    assert found["chunks"][0]["unavailable"] == ["h1"]


def test_a_host_that_is_down_may_have_the_memory_that_it_has_not_reported(match):
    cluster = vnode("up", CPU) + vnode("big", {"ncpus": 8, "os": "el8"}, "state-unknown,down")
    found = match("select=1:mem=1tb", cluster)
    assert found["verdict"] == "unavailable"
    assert found["chunks"][0]["unavailable"] == ["big"]
    for request in ("select=1:mem=1tb:ncpus=9", "select=1:mem=1tb:os=el9"):
        assert match(request, cluster)["verdict"] == "never"


@needs_cases
def test_all_hosts_down(match):
    found = match("select=1:mem=1gb", (CASES / "all-hosts-down.txt").read_text())
    assert found["verdict"] == "unavailable"
    assert found["chunks"][0]["obstacles"] == []


def test_chunks_must_fit_together(match):
    assert match("select=1:ngpus=3:gpu_cap=sm_80+1:ngpus=3")["matches"]
    assert "not together" in match("select=1:ngpus=3:host=a1+1:ngpus=3:host=a1")["printed"]
    assert match("select=1:ngpus=3:host=a1+1:ngpus=3:gpu_cap=sm_80")["verdict"] == "unavailable"
    assert match("select=1:ngpus=2+2:ngpus=1:gpu_cap=sm_70,place=pack")["matches"]
    assert not match("select=1:ngpus=3+2:ngpus=1:gpu_cap=sm_70,place=pack")["matches"]
    assert not match("select=3:ngpus=1,place=scatter:excl")["matches"]
    assert match("select=3:ngpus=1,place=vscatter")["chunks"][0]["room"] == 2
    assert "room for 2 of its 3 copies" in match("select=3:ncpus=64")["printed"]
    assert not match("select=5:ngpus=1,place=pack")["matches"]


@pytest.mark.parametrize(
    "request_",
    [
        "",
        "select=1:ngpus",
        "select=0:ncpus=1",
        "mem=big",
        "select=ncpus=1:ncpus=2",
        "nodes=2:gpus=1",
        "no/such/job.sh",
        "myjob",
        "qsub a.sh",
        "select=" + "1+" * 100_000 + "1",
        "place=x",
    ],
    ids=lambda text: text[:20],
)
def test_a_request_that_pbs_would_refuse(match, request_):
    assert match(request_)["status"] == 2


@pytest.mark.parametrize(
    "typed",
    [
        "#PBS -l select=2:ngpus=1 -l place=scatter",
        "select=2:ngpus=1 -l place=scatter",
        "select=2:ngpus=1 place=scatter",
        "select=2: ngpus=1, place=scatter",
        "qsub -I -N name -lselect=2:ngpus=1,place=scatter job.sh",
        "-l 'select=2:ngpus=1' -l place=scatter -l walltime=1:00:00",
        "2:ngpus=1,place=scatter,matlab=1,filesystems=home:work",
    ],
)
def test_each_way_to_write_one_request(match, typed):
    assert match(typed)["chunks"] == match("select=2:ngpus=1,place=scatter")["chunks"]
    assert not match(typed.replace("2:", "3:"))["matches"]


def test_job_wide_resources_are_passed_over(match):
    found = match("ncpus=4,matlab=1,filesystems=home:work")
    assert found["matches"] is True
    assert found["chunks"][0]["chunk"] == "1:ncpus=4"
    assert "matlab, filesystems" in found["printed"]


def test_a_boolean_that_no_host_has_is_false(match):
    assert [match(f"select=1:retired={each}")["matches"] for each in (False, True)] == [True, False]


def test_nodes_and_ppn(match):
    found = match("nodes=3:ppn=8,mem=30gb")
    assert found["chunks"][0]["chunk"] == "3:ncpus=8:mem=10240mb"
    assert found["matches"] is True
    assert not match("nodes=4")["matches"]


def test_a_resource_beside_select_gets_a_verdict(match):
    found = match("select=1:ngpus=1,rack=x")
    assert found["verdict"] == "never"
    assert found["instead"] == {"select": "1:ngpus=1:rack=x"}
    assert "PBS refuses rack beside select" in found["reasons"][0]


def test_the_limit_of_chunks(match):
    assert match("select=" + "+".join(["1"] * 1000))["verdict"] == "never"
    assert "limit of 1,000" in match("select=" + "+".join(["1"] * 1001))["error"]


def test_a_bare_number_is_chunks_and_points_to_the_job(match):
    found = match("7")
    assert found["chunks"][0]["copies"] == 7
    assert "--job 7" in found["printed"]


SCRIPT = """\
#!/bin/sh
#PBS -N one -j oe
  #PBS -l select=2:ngpus=1:\\
gpu_cap=compute_70
: # qsub -I \\
##PBS -l place=pack
# A remark

#PBS -l "place=scatter",select=9
./run
#PBS -l select=99
"""


@pytest.mark.parametrize(
    "saved",
    [SCRIPT.encode(), SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"), SCRIPT.encode("utf-16")],
    ids=["plain", "windows", "utf-16"],
)
def test_a_script(match, tmp_path, saved):
    (tmp_path / "7.sh").write_bytes(saved)
    found = match(str(tmp_path / "7.sh"))
    assert found["chunks"] == match("select=2:ngpus=1:gpu_cap=compute_70,place=scatter")["chunks"]
    assert "after the script's first command" in found["notes"][-1]
    assert ("dos2unix" in found["printed"]) == (b"\r" in saved)
    done = cli("match", "7.sh", "-l", "select=3:ngpus=1", "--from", "nodes", cwd=tmp_path)
    assert done.returncode == 1
    assert "room for 2 of its 3" in done.stdout


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("-l select=1 # one", "cannot read '#'"),
        ("-l select=1 :ngpus=9", "cannot read ':ngpus=9'"),
        ("\N{EN DASH}l select=1", "cannot read"),
        ("-l select=1,nodes=2", "beside select"),
        ("-l walltime=1h", "not a time"),
        ("-n", "cannot read '-n'"),
        ("-hn", "cannot read '-hn'"),
        ("-N", "cannot read '-N'"),
        ("-l ncpus=1,", "cannot read 'ncpus=1,'"),
        ("-N it's", "unmatched quote"),
        ('-l "select=1', "unmatched quote"),
    ],
)
def test_a_script_that_qsub_refuses(match, tmp_path, line, reason):
    (tmp_path / "job").write_text(f"#PBS {line}\n", encoding="utf-8")
    found = match(str(tmp_path / "job"))
    assert found["status"] == 1
    assert found["verdict"] == "other"
    assert reason in found["reasons"][0]


@pytest.mark.parametrize(
    "line",
    [
        "-l walltime=2:00:00,ncpus=4,mem=16GB,wd",
        "-l wd,ncpus=4,mem=16GB,storage=gdata/a+scratch/b,wd",
        r"-N a\ b -l ncpus=4,mem=16GB",
        r"""-N it\'s -A "it's" -hV -l ncpus=4,mem=16GB""",
    ],
)
def test_a_line_that_qsub_takes(match, tmp_path, line):
    (tmp_path / "job").write_text(f"#PBS {line}\n")
    for request in (str(tmp_path / "job"), f"#PBS {line}", line):
        found = match(request)
        assert found["verdict"] == "free"
        assert set(found["chunks"][0]["chunk"].split(":")) == {"1", "ncpus=4", "mem=16GB"}


def test_no_term_is_dropped_from_a_list_of_hosts(match, tmp_path):
    assert not match("bigmem=true:ngpus=1")["matches"]
    done = cli("match", "gpu_type=a100", "--hosts", "--from", tmp_path / "nodes")
    assert done.returncode == 2
    assert done.stdout == ""


def test_only_the_hosts(match, tmp_path):
    match("1")
    source = ("--hosts", "--from", tmp_path / "nodes")
    assert cli("match", "select=1:rack=r1+1:gpu_cap=sm_80", *source).stdout == "a1,cpu1\n"
    done = cli("match", "gpu_cap=sm_90", *source)
    assert done.returncode == 1
    assert done.stdout == ""
    assert "h1: offline" in done.stderr
    match("1", vnode("a", {**CPU, "host": "@all"}))
    assert cli("match", "1", *source).returncode == 2


NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["n", "r1n", "gpu-", "x01c0s"]),
    st.sampled_from(["", "0", "00", "8", "9", "10", "08", "09", "010", "98", "99", "100", "099"]),
    st.sampled_from(["", "b", ".hpc2.org"]),
)


@given(st.sets(NAMES, min_size=1, max_size=40))
def test_clustershell_reads_the_node_set(names):
    program = require(shutil.which("nodeset"), "ClusterShell")
    done = subprocess.run([program, "-e", compact(names)], capture_output=True, text=True)
    assert sorted(done.stdout.split()) == sorted(names), done.stderr


def test_the_spaces_in_a_list_do_not_count(match):
    found = match("select=1:qcat=solo", vnode("n1", {**CPU, "qcat": "work, solo , grid"}))
    assert found["verdict"] == "free"
    assert found["chunks"][0]["hosts"] == ["n1"]


@needs_cases
def test_pasted_listings_from_the_field():
    listed = cli(
        "match", "qcat=solo_cat", "--hosts", "--from", CASES / "list-with-spaces/nodes.txt"
    )
    assert listed.stdout == "n1\n"
    inventory = cli("inventory", "--json", "--from", CASES / "listing-nbsp/nodes.txt")
    assert json.loads(inventory.stdout)["hosts"] == 1


NO_CARDS = {"gpu_model": "None", "gpu_mem_min": "None", "node_faults": "gpu_driver.nvml_error_9"}


@pytest.mark.parametrize("site_word", ["None", "V100"])
@pytest.mark.parametrize(
    ("select", "verdict"),
    [
        ("1:ngpus=1:gpu_cap=sm_70", "unavailable"),
        ("1:ngpus=2:gpu_type=V100", "unavailable"),
        ("1:ngpus=1:gpu_cap=sm70|sm_75", "unavailable"),
        ("1:ngpus=1:gpu_type=a100", "free"),
        ("1:ngpus=1:gpu_cap=sm_70:ncpus=999", "never"),
        ("1:ngpus=99:gpu_cap=sm_70", "never"),
        ("99:ngpus=1:gpu_cap=sm_70", "never"),
    ],
)
def test_the_only_host_with_that_card_has_lost_its_driver(match, select, verdict, site_word):
    broken = vnode("v1", {**CPU, **NO_CARDS, "degraded": True, "gpu_type": site_word})
    found = match(f"select={select}", broken + vnode("a1", with_gpus(gpu_type="A100")))
    assert found["verdict"] == verdict
    if verdict == "unavailable":
        assert found["causes"] == {"the NVIDIA driver is not loaded": ["v1"]}


@pytest.mark.parametrize(
    ("mib", "term", "fix"),
    [
        (46068, "gpu_mem_min=48gb", "gpu_mem_min=45gb"),
        (46068, "gpu_mem=48gb", "gpu_mem=45gb"),
        (23034, "gpu_mem_min=24gb", "gpu_mem_min=22gb"),
        (143771, "gpu_mem_min=141gb", "gpu_mem_min=140gb"),
        (40960, "gpu_mem_min=48gb", None),
        (40960, "gpu_mem_min=42gb", None),
    ],
)
def test_the_size_on_a_cards_box_leads_to_its_real_one(match, mib, term, fix):
    cluster = vnode("g1", with_gpus(89, mib))
    (obstacle,) = match(f"select=1:{term}", cluster)["chunks"][0]["obstacles"]
    assert obstacle["fix"] == fix
    if fix:
        assert match(f"select=1:{fix}", cluster)["verdict"] == "free"


def test_a_busy_request_is_told_of_a_minimum_that_would_start_now(match):
    old = with_gpus(cuda_version="12.2", cuda_min="12.1,12.2")
    cluster = vnode("old", old, "job-busy") + vnode("new", with_gpus())
    found = match("select=1:cuda_version=12.2", cluster)
    assert found["verdict"] == "busy"
    assert found["notes"] == [
        "with cuda_min=12.2 in place of cuda_version=12.2, it would start now"
    ]
    assert match("select=1:cuda_min=12.2", cluster)["verdict"] == "free"


@needs_cases
def test_a_quoted_comma_in_a_directive_is_refused_with_the_spelling_that_works():
    folder = CASES / "script-quoted-or"
    done = cli("match", folder / "job.sh", "--from", folder / "nodes.txt")
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "would be refused" in text
    assert "write gpu_cap=sm_80|sm_90" in text
    assert "ruled out" not in text


@pytest.mark.parametrize("start", [b"\x7fELF\2\1\1\0", b"\x1f\x8b\x08\0", b"PK\3\4"])
def test_a_binary_file_is_never_read_as_a_script(tmp_path, start):
    (tmp_path / "it").write_bytes(start + b"\r\n#PBS -l ncpus=1\n")
    (tmp_path / "nodes").write_text(CLUSTER)
    done = cli("match", tmp_path / "it", "--from", tmp_path / "nodes")
    assert done.returncode == 2
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("name", "values", "state"),
    [
        ("v100", with_gpus(70, 16384, degraded=True, node_faults="os.not_el9"), "free"),
        ("v100", with_gpus(70, 16384, degraded=False), "down,offline"),
        ("a2", with_gpus(count=3, degraded=True, node_faults="gpu_missing.index_3"), "free"),
        ("a2", with_gpus(mem="192gb", degraded=True, node_faults="mem.192gb_of_251gb"), "free"),
        ("a2", {**with_gpus(), **CPU, **NO_CARDS, "degraded": True}, "free"),
    ],
)
def test_the_page_of_offers_stays_as_it_is_while_a_host_is_broken(tmp_path, name, values, state):
    def page(hosts):
        (tmp_path / "nodes").write_text("".join(hosts.values()))
        return cli("offers", "--markdown", "--from", tmp_path / "nodes").stdout

    sound = {"v100": with_gpus(70, 16384), "a1": with_gpus(), "a2": with_gpus(), "c1": CPU}
    sound["a3"] = with_gpus()
    hosts = {host: vnode(host, {**found, "degraded": False}) for host, found in sound.items()}
    assert "16gb" in page(hosts)
    assert page({**hosts, name: vnode(name, values, state)}) == page(hosts)


def test_even_if_the_only_one_of_its_kind_has_withdrawn_its_gpus(admin, server):
    admin.install()
    page = admin.run("offers", "--markdown")
    remembered = {name: dict(node.values) for name, node in server.nodes.items()}
    for host in server.nodes:
        server.report(host, gpu_cap="None", gpu_mem="0b", degraded="True", **NO_CARDS)
    private = server.home / "server_priv"
    (private / "hooks/res_discovery.CF").write_text("{}")
    record.write(str(private), record.Record(before_fault=remembered))
    assert admin.run("offers", "--markdown") == page


@pytest.mark.parametrize("fault", ["gpu_count.3_of_4", "gpu_missing.index_3"])
def test_a_host_that_has_lost_one_card_counts_for_one_more(tmp_path, fault):
    (tmp_path / "nodes").write_text(vnode("a", with_gpus(count=3, node_faults=fault)))
    for select, verdict in (("ngpus=4", "unavailable"), ("ngpus=5", "never")):
        found = cli("match", select, "--json", "--from", tmp_path / "nodes").stdout
        assert json.loads(found)["verdict"] == verdict


def test_and_still_as_one_host(tmp_path):
    (tmp_path / "nodes").write_text(vnode("a", with_gpus(count=3, node_faults="gpu_count.3_of_4")))
    request = ["select=2:gpu_mem_min=40gb", "place=scatter"]
    found = cli("match", *request, "--json", "--from", tmp_path / "nodes").stdout
    assert json.loads(found)["verdict"] == "never"


def test_the_page_of_offers_mends_a_host_under_the_sites_names_too(tmp_path):
    def page(*hosts):
        renamed = [{**host, "cards": host["gpu_count"]} for host in hosts]
        for host in renamed:
            del host["gpu_count"]
        listing = "".join(vnode(f"a{number}", host) for number, host in enumerate(renamed))
        (tmp_path / "nodes").write_text(listing)
        config = write_config(tmp_path / "config", rename={"gpu_count": "cards"})
        return cli("offers", "--markdown", "--from", tmp_path / "nodes", "--config", config).stdout

    sound, broken = with_gpus(), with_gpus(count=3, node_faults="gpu_missing.index_3")
    assert page(sound, broken, sound) == page(sound, sound, sound)


def test_the_page_of_offers_mends_a_host_whose_gpus_are_on_its_other_vnodes(tmp_path):
    def host(name, lost=0):
        fault = "gpu_missing.index_3" if lost else "None"
        natural = with_gpus(count=4 - lost, ngpus=0, ncpus=0, node_faults=fault)
        words = {key: natural[key] for key in ("gpu_model", "gpu_mem_min", "node_faults")}
        first = vnode(f"{name}[0]", {**words, "ncpus": 32, "ngpus": 2})
        second = vnode(f"{name}[1]", {**words, "ncpus": 32, "ngpus": 2 - lost})
        return vnode(name, natural) + first + second

    def page(lost):
        (tmp_path / "nodes").write_text(host("a1") + host("a2", lost) + host("a3"))
        return cli("offers", "--markdown", "--from", tmp_path / "nodes").stdout

    assert page(lost=1) == page(lost=0)
