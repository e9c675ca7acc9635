from res_discovery.admin.deploy import hooks
from res_discovery.bundle import header
from res_discovery.model.resources import USAGE_RESOURCES

USAGE, END = {"usage": True}, "res_discovery_gpu_end"


def recorded():
    return header.read_site(hooks.read_all()[END].script).usage


def has_the_epilogue(server):
    return "execjob_epilogue" in server.hooks[END].attributes["event"]


def test_it_is_off_by_default_and_needs_the_job_hooks(admin, server):
    assert "gpu.usage needs the job hooks" in admin.run("install", *admin.config(gpu=USAGE))[1]
    admin.install("--job-hooks")
    assert recorded() == []
    assert server.resources.keys() & USAGE_RESOURCES.keys() == set()
    admin.install(gpu=USAGE)
    assert recorded() == list(USAGE_RESOURCES)
    assert server.resources["gpupowerusage"] == {"type": "float", "flag": "r"}
    assert "gpupercent" not in server.sched_config.read_text()


def test_it_takes_the_epilogue_whatever_a_config_of_release_1_says_of_that(admin, server):
    admin.install("--job-hooks")
    assert not has_the_epilogue(server)
    for keys in ({}, {"epilogue": False}, {"epilogue": True}):
        admin.install(gpu={**USAGE, **keys})
        assert has_the_epilogue(server)


def test_a_name_that_the_site_uses_stays_its_own(admin, server):
    admin.install("--job-hooks", gpu=USAGE)
    server.add_hook("dcgm", "exechost_periodic", "job.resources_used['gpupercent'] = 5")
    server.add_hook("reader", "execjob_end", "print(job.resources_used['gpu_ids'])")
    server.qmgr("set resource gpupowerusage type=long")
    assert admin.findings()["gpu_end hook version"]["fix"] == ["res-discovery install --job-hooks"]
    custom = {"gpu_faults": {"type": "string", "file": "/faults"}}
    printed = admin.run("install", *admin.config(gpu=USAGE, custom=custom))[1]
    assert "leaves gpupercent alone: hook dcgm sets it" in printed
    assert recorded() == ["gpu_ids", "gpumemmaxpercent", "gpu_use"]
