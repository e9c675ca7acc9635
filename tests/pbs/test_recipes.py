"""Each recipe of the manual, as it is written there."""

import json
import re
import shlex
import shutil
import time

import pytest

from ..standins.gpus import A100, H100, T4
from ..support import PROJECT, write_program, write_tree
from .cluster import wait_for


def blocks(heading):
    page = (PROJECT / "docs/recipes.md").read_text()
    section = page.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


@pytest.fixture
def mixed(site):
    site.plug(site.moms[0], A100)
    site.install(gpu={"set_ngpus": True}, overrides={"1": {"cpu_model": "another"}})
    return site


def test_cpu_jobs_stay_off_gpu_nodes(mixed):
    site = mixed
    try:
        assert site.paste(["set -e", blocks("Keep CPU")[0]]).returncode == 0
        assert site.hosts_for("1:ncpus=1") == {"node2"}
        assert site.placement("-l", "nodes=1:ppn=1") == site.placement() == {"node2"}
        assert (
            site.placement("-l", "select=1:ngpus=1") == site.placement("-l", "ngpus=1") == {"node1"}
        )
        assert site.json("match", "select=1:ngpus=1")["queue"] == "gpu"
        assert site.findings() == {}
        found = site.json("offers")
        for each in found["values"]:
            assert site.placement("-q", each["queue"] or "any", "-l", f"select={each['select']}")
        assert [site.placement(*each["qsub"].split()[1:]) for each in found["kinds"]] == [
            *({"node1"}, {"node2"})
        ]
    finally:
        site.qmgr("set server default_queue=workq")


def test_the_least_valuable_adequate_gpu_is_filled_first(site):
    site.grow(4)
    for mom, card in zip(site.moms, (H100, A100, T4)):
        site.plug(mom, card)
    keys, sorting = blocks("Fill the least")
    site.install(gpu={"set_ngpus": True}, **json.loads(keys))
    assert site.placement("-l", "ngpus=1") == {"node1"}
    assert site.paste(["set -e", sorting]).returncode == 0
    time.sleep(1)
    assert site.placement("-l", "ncpus=1") == {"node4"}
    assert site.placement("-l", "gpu_mem=40gb") == {"node2"}
    for host in ("node3", "node2", "node1"):
        job = site.submit("-l", "ngpus=1", script="sleep 600")
        wait_for(lambda j=job: site.job(j)["job_state"] == "R", "the job")
        assert site.job(job)["exec_host"].startswith(host)
    assert site.findings() == {}


def test_spec_from_the_cpu_model(site):
    site.grow(3)
    models = {"1": {"cpu_model": "amd_epyc_9654"}, "2": {"cpu_model": "amd_epyc_7763"}}
    site.install(overrides=models)
    site.install("--wait", overrides=models, **json.loads(blocks("Rate hosts")[0]))
    assert [node["spec"] for node in site.nodes().values()] == ["9.2", "7.4", "4"]
    job = site.submit("-l", "select=4:spec=7", script="sort -u $PBS_NODEFILE")
    assert site.output(job).split() == ["node1", "node2"]
    assert site.json("match", "spec=7.5")["chunks"][0]["hosts"] == ["node1"]
    assert site.findings() == {}


def test_the_table_from_slurm(site):
    site.grow(3)
    site.plug(site.moms[0], T4, T4)
    site.plug(site.moms[1], A100)
    switches = {"[13]": {"fabric_switch": "one"}, "2": {"fabric_switch": "two"}}
    flags = {"3": {"cpu_flag": "avx2,fma"}, "[12]": {"cpu_flag": "avx2"}}
    site.install(gpu={"set_ngpus": True}, overrides={**switches, **flags})
    site.qmgr("set node node2 resources_available.ncpus=8,resources_available.mem=64gb")
    site.qmgr("set node node3 resources_available.ncpus=4")
    expected = ["1", "2", "2", "23", "2", "3", "3", "3", "1", "13", "1", ""]
    page = (PROJECT / "docs/requests.md").read_text().split("from Slurm")[1]
    rows = re.findall(r"(?m)^\| `-.*` \| `(-.*)` \|$", page)
    assert len(rows) == len(expected)
    for row, numbers in zip(rows, expected):
        job = site.submit(*shlex.split(row.replace("\\|", "|")), script="sort -u $PBS_NODEFILE")
        wait_for(lambda j=job: site.job(j)["job_state"] == "F", row)
        if numbers:
            assert site.output(job).split() == [f"node{number}" for number in numbers], row
    assert len(list(site.work.glob(job.replace("[]", "[[]*[]]") + ".OU"))) == 4


def test_mpi_on_one_cpu_type(mixed):
    site = mixed
    site.grow(3)
    site.wait_for_value("node3", "discovery_errors", "None")
    by_model, by_switch = (
        blocks("Keep an MPI job")[0].replace("8:ncpus=64", "2:ncpus=1").splitlines()
    )
    site.qmgr(*(f"set node node{n} resources_available.fabric_switch=s{n % 2}" for n in (1, 2, 3)))
    options = [line.replace("=64", "=1").split()[1:-1] for line in (by_model, by_switch)]
    assert [site.placement(*each) for each in options] == [{"node2", "node3"}, {"node1", "node3"}]


def test_beside_a_sites_own_names(site):
    site.plug(site.moms[0], A100)
    site.qmgr(
        *(f"create resource {name} type=string,flag=h" for name in ("gpu_model", "os")),
        "set node node1 resources_available.gpu_model=A100,resources_available.os=mine",
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, gpu_model, os"'))
    site.command("install", "--config", site.config(**json.loads(blocks("Live beside")[0])))
    site.restart(site.moms[0])
    site.wait_for_value("node1", "gpu_name", "a100_sxm4_40gb")
    assert site.hosts_for("gpu_model=A100:os=mine:gpu_name=a100") == {"node1"}


@pytest.mark.skipif(not shutil.which("ansible-playbook"), reason="Ansible is not installed")
def test_ansible(site):
    folder = write_tree(site.folder / "play", {"play.yml": blocks("Ansible")[0], "site.json": "{}"})
    play = (
        f"ANSIBLE_HOME={folder} ANSIBLE_REMOTE_TEMP={folder} LC_ALL=C.UTF-8 "
        f"{shutil.which('ansible-playbook')} -c local -i pbs_server, {folder}/play.yml </dev/null"
    )
    (folder / "play.yml").write_text(blocks("Ansible")[0].replace("/etc/", f"{folder}/"))
    runs = [site.paste([play]).stdout for _ in range(2)]
    assert [re.search(r"changed=(\d).*failed=(\d)", each).groups() for each in runs] == [
        *(("2", "0"), ("0", "0"))
    ], runs
    assert "res_discovery" in site.qmgr("list hook")


def test_the_request_that_each_workflow_engine_makes(mixed):
    filled = {
        **dict.fromkeys(("${task.cpus}", "{threads}"), "1"),
        **dict.fromkeys(("${task.memory.toMega()}", "{resources.mem_mb}"), "100"),
        **{"ncpus=8": "ncpus=1", "32gb": "1gb", 'select_options="': "select=1:ncpus=1:"},
    }
    engines = blocks("Workflow engines")
    for text in engines:
        for placeholder, value in filled.items():
            text = text.replace(placeholder, value)
        select = re.search(r"select=[\w:=.]+", text).group()
        script = write_program(mixed.work / "job.sh", f"#PBS -l {select}\nhostname")
        job = mixed.submit(script)
        wait_for(lambda j=job: mixed.job(j)["job_state"] == "F", select)
        assert mixed.output(job).split()[-1] == "node1"
    assert len(engines) == 4


def test_the_page_for_gpu_cap_alone(site):
    site.plug(site.moms[0], A100)
    page = (PROJECT / "docs/start.md").read_text()
    install, check, undo = (
        ["set -e", f"cd {PROJECT}", text] for text in re.findall(r"```sh\n(.*?)```", page, re.S)
    )
    before = site.values()
    assert site.paste(install).returncode == 0
    for mom in site.moms:  # It spares the test a period.
        site.restart(mom)
    site.wait_for_value("node1", "gpu_cap", "sm_80")
    assert site.hosts_for("1:gpu_cap=compute_70") == {"node1"}
    assert (site.paste(check).returncode, site.hosts_for("1:gpu_cap=sm_70")) == (0, set())
    site.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
    assert (site.paste(undo).returncode, site.values()) == (0, before)
