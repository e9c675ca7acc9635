"""What a user who comes from Slurm types either works, or gets a spelling that does."""

import json

import pytest

from tests.generated_sites import hardware
from tests.support import cli


@pytest.fixture(autouse=True)
def site(admin, server):
    admin.install(gpu={"set_ngpus": True})
    for name, found in (("node1", hardware("icelake", "a100_40")), ("node2", hardware(card="t4"))):
        server.report(name, ngpus="4", **{key: str(value) for key, value in found.items()})


def match(*arguments):
    return json.loads(cli("match", "--json", *arguments).stdout)


def hosts(request):
    return match(request)["chunks"][0]["hosts"]


@pytest.mark.parametrize(
    "typed, expected",
    [
        ("cpu_flag=avx512", ["node1"]),
        ("cpu_flag=AVX-512", ["node1"]),
        ("host=^node[01-01]", ["node2"]),
        ("host=^node002", ["node1"]),
        ("host=^node10", ["node1", "node2"]),
        ("host=node01|node2", ["node2"]),
        ("gpu_model=a100_80gb", []),
        ("gpu_model=a10", []),
        ("os=arch", []),
    ],
)
def test_it_means_what_was_meant(typed, expected):
    assert hosts(typed) == expected


@pytest.mark.parametrize(
    "typed, expected",
    [
        ("gpu_model=a100-40gb", ["node1"]),
        ("gpu_model=^a100_sxm4", ["node2"]),
        ("cpu_model=EPYC", ["node2"]),
        ("os=rocky", ["node1", "node2"]),
        ("cpu_flag=avx2&avx512f", ["node1"]),
    ],
)
def test_a_refusal_has_a_spelling_that_works(typed, expected):
    (reason,) = match(typed)["reasons"]
    assert hosts(reason.partition("write ")[2].split()[0]) == expected


def test_match_tells_of_what_qsub_would_refuse_or_ignore(tmp_path):
    assert "write |" in match("-l", "select=1:gpu_model=a100,t4")["reasons"][0]
    assert match("-l", "select=1:gpu_model='a100,t4'", "-l", "place=pack,walltime=60")["matches"]
    assert "ngpus" in match("select=1:gpus=1")["chunks"][0]["hints"][0]
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --gres=gpu:1\ntrue\n")
    assert match(tmp_path / "job.sh")["notes"] == ["qsub ignores the #SBATCH lines"]


def test_the_memory_that_offers_shows_can_be_asked_for(server):
    server.report("node1", mem="24681184kb")
    assert ", 23gb," in cli("offers").stdout
