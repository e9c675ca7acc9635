import json

import pytest

from res_discovery.admin.cli import main

from ...listings import CPU, vnode, with_gpus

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
    assert (found["status"], [chunk["hosts"] for chunk in found["chunks"]]) == (0, hosts)


@pytest.mark.parametrize(
    ("request_", "term", "fix"),
    [
        ("select=1:ngpus=1:gpu_cap=sm70", "gpu_cap=sm70", "gpu_cap=sm_70"),
        ("select=1:gpu_cap=sm_75", "gpu_cap=sm_75", "gpu_cap=compute_75"),
        ("select=3:ncpus=1:gpu_mem=30gb", "gpu_mem=30gb", "gpu_mem_min=30gb"),
        ("select=cuda_version=12.0", "cuda_version=12.0", "cuda_min=12.0"),
        ("select=gpu_modle=A100", "gpu_modle=A100", "gpu_model=a100"),
        ("select=os=rokcy9", "os=rokcy9", "os=rocky9"),
        ("select=os=rocky8", "os=rocky8", None),
        ("select=cpu_flag=avx2,fma", 'cpu_flag="avx2,fma"', "cpu_flag=avx2"),
        ("select=ncpus=128:os=el9", "ncpus=128", None),
    ],
)
def test_the_term_to_blame_and_its_fix(match, request_, term, fix):
    found = match(request_)
    blamed = found["chunks"][0]["obstacles"][0]
    assert (found["status"], blamed["term"], blamed["fix"]) == (1, term, fix)
    assert term in found["printed"]
    assert (fix or "") in found["printed"]


def test_the_values_on_offer(match):
    offered = match("gpu_mem_min=100gb")["chunks"][0]["obstacles"][0]["offered"]
    assert offered == ["80gb", "40gb", "16gb"]


def test_hosts_that_are_down_are_named_and_not_counted(match):
    found = match("gpu_cap=sm_90")
    assert (found["status"], found["chunks"][0]["unavailable"]) == (1, ["h1"])


def test_chunks_must_fit_together(match):
    assert match("select=1:ngpus=3:gpu_cap=sm_80+1:ngpus=3")["matches"]
    assert "not together" in match("select=1:ngpus=3:host=a1+1:ngpus=3:gpu_cap=sm_80")["printed"]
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
        "gpu_mem=big",
        "select=1,os=x",
        "nodes=2",
        "place=x",
    ],
)
def test_a_request_that_pbs_would_refuse(match, request_):
    assert match(request_)["status"] == 2
