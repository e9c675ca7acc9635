import pytest

from res_discovery.admin.deploy.hooks import SERVER
from res_discovery.bundle import header
from res_discovery.pbs.consumables import ATTRIBUTE

ASSIGN = {"assign": True, "pools": {"nt4": {"gpu_model": "t4"}}}


def released(server):
    return server.attributes[ATTRIBUTE].split(",")


def test_a_suspended_job_gives_back_all_but_its_gpus(admin, server):
    server.qmgr("create resource Licences type=long,flag=q", "create resource rack type=long")
    custom = {"scratch": {"capacity": "/scratch", "consumable": True}}
    options = ["--job-hooks", *admin.config(gpu=ASSIGN, custom=custom)]
    assert "A suspended job keeps its GPUs" in admin.run("install", "--dry-run", *options)[1]
    assert ATTRIBUTE not in server.attributes
    admin.run("install", *options)
    assert {"ncpus", "mem", "Licences", "scratch"} <= set(released(server))
    assert not {"ngpus", "nt4", "rack"} & set(released(server))
    assert admin.run("install")[1].startswith("Nothing to change.")


@pytest.mark.parametrize("command", [["uninstall"], ["uninstall", "--restore"], ["install"]])
@pytest.mark.parametrize("before", [None, "ncpus,ngpus,mem", "ngpus", "ncpus"])
def test_the_sites_list_comes_back(admin, server, before, command):
    if before:
        server.attributes[ATTRIBUTE] = before
    admin.install("--job-hooks", gpu={"assign": True})
    assert "ngpus" not in released(server)
    follows_definitions = header.read_site(server.hooks[SERVER].python).consumables is not None
    assert follows_definitions == (before is None)
    admin.run(*command, *(admin.config() if command == ["install"] else ()))
    assert server.attributes.get(ATTRIBUTE) == before


def test_a_name_that_the_site_has_taken_off_stays_off(admin, server):
    server.qmgr("create resource licences type=long,flag=q")
    admin.install("--job-hooks", gpu={"assign": True})
    server.attributes[ATTRIBUTE] = "ncpus"
    server.qmgr("create resource later type=long,flag=nh")
    assert "server hook" not in admin.findings()
    admin.run("install")
    assert released(server) == ["ncpus", "later"]


@pytest.mark.parametrize("edit", ["unset server {}", 'set server {}="ncpus,nt4"'])
def test_doctor_finds_a_list_that_gives_gpus_back(admin, server, edit):
    admin.install("--job-hooks", gpu=ASSIGN)
    server.qmgr(edit.format(ATTRIBUTE))
    admin.paste(admin.findings()["suspension"]["fix"])
    assert "suspension" not in admin.findings()


@pytest.mark.parametrize(
    ("of_queue", "of_scheduler", "warns"),
    [
        ({}, {"preempt_order": "SCR"}, True),
        ({}, {"preempt_order": "R"}, False),
        ({}, {"preempt_queue_prio": "201"}, False),
        ({"resources_max.ngpus": "0"}, {}, False),
    ],
)
def test_doctor_says_where_gpu_jobs_should_be_requeued(
    admin, server, of_queue, of_scheduler, warns
):
    admin.install("--job-hooks", gpu={"assign": True})
    server.queues["express"] = {"Priority": "200", **of_queue}
    server.scheduler.update(of_scheduler)
    assert ("preemption" in admin.findings()) == warns
    if warns:
        admin.paste(admin.findings()["preemption"]["fix"])
        assert "preemption" not in admin.findings()
