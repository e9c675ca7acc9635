"""The server's commands and the hooks go by the same rules, and so give the same answers."""

import json
import shutil

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from res_discovery.admin.deploy import ownership
from res_discovery.admin.deploy.forecast import Forecast
from res_discovery.admin.deploy.site import FOUND, Site
from res_discovery.config.file import Config
from res_discovery.gpu_jobs import for_discovery
from res_discovery.model import values
from res_discovery.system.errors import JobError

from .submit_rules import Rules
from .support import write_tree

with_fixtures = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], phases=[Phase.generate]
)
OVERRIDES = {
    "gpu_cap": [None, "sm_70", ["sm_80", "compute_80"]],
    "gpu_mem": [None, "8gb", "40gb"],
    "os": [None, ["rocky9", "el9"]],
    "spec": [2, 2.5],
    "singularity": [True, False],
    "fabric_switch": [None, "leaf1"],
}
names = st.sampled_from(sorted(OVERRIDES))
configs = st.fixed_dictionaries(
    {
        "overrides": st.fixed_dictionaries(
            {}, optional={name: st.sampled_from(each) for name, each in OVERRIDES.items()}
        ).map(lambda chosen: {"^node": chosen}),
        "disable": st.lists(names, unique=True, max_size=2),
        "single_value": st.lists(st.sampled_from(["gpu_cap", "os"]), unique=True),
    },
    optional={
        "rename": st.just({"cpu_vendor": "maker"}),
        "exclude_hosts": st.sampled_from([["node1"], ["node2"], ["node3"]]),
    },
)


@with_fixtures
@given(configs, st.dictionaries(names, st.sampled_from(sorted(values.NEUTRAL)), max_size=3))
def test_the_forecast_is_what_the_hook_then_writes(mom, server, keys, retyped):
    config = Config(json.dumps(keys).encode())
    types = {**{k: each.kind for k, each in config.published().items()}, **retyped}
    server.resources = {name: {"type": kind, "flag": "h"} for name, kind in types.items()}
    server.nodes.clear()
    server.add_vnodes("node1", "node1[0]")
    shutil.rmtree(mom.folder, ignore_errors=True)
    mom.memory = {"node1": {}, "node1[0]": {}}
    mom.define(**types)
    mom.configure(**keys)

    site, written = Site(), mom.run().written
    expected = Forecast(site, config).changes()
    for vnode in mom.memory:
        # This host has no fabric, and an unknown place is not written.
        foreseen = {
            name: text
            for name, text in expected.get(vnode, {}).items()
            if not (text == FOUND and config.published()[name].is_place)
        }
        assert written[vnode].keys() == foreseen.keys()
        for name, text in foreseen.items():
            assert text == FOUND or is_same(types[name], str(written[vnode][name]), text)
        server.report(vnode, **dict.fromkeys(types, "by_hand"))
    claimed = Site().footprint(config).present_values()
    assert {v: claimed[v].keys() for v in claimed} == {
        v: expected.get(v, {}).keys() for v in claimed
    }


def is_same(kind, one, other):
    return values.parse(kind, one) == values.parse(kind, other)


WORDS = {"gpu_cap": ["sm_70", "compute_70", "sm_80"], "os": ["el9", "rocky9", "el8"]}
AMOUNTS = {
    "gpu_mem": ["8gb", "16384mb", "16gb", "40gb"],
    "spec": [1, 2, 2.5],
    "singularity": [True, False],
}
offers_and_requests = st.one_of(
    *(
        st.tuples(st.just(k), st.lists(st.sampled_from(v), unique=True), st.sampled_from(v))
        for k, v in WORDS.items()
    ),
    *(st.tuples(st.just(k), st.sampled_from(v), st.sampled_from(v)) for k, v in AMOUNTS.items()),
)


@settings(with_fixtures, max_examples=30)
@given(offers_and_requests)
def test_the_preview_match_the_submit_hook_and_expect_judge_alike(admin, server, mom, case):
    name, offered, wanted = case
    overrides = {"overrides": {".": {name: offered}}}
    server.jobs.clear()
    admin.install("--adopt")
    for vnode in server.nodes:
        server.report(vnode, **{name: str(wanted)})
    server.submit(f"1:{name}={wanted}")
    preview = admin.json("install", "--dry-run", *admin.config(**overrides))
    is_stranded = any(each["stranded"] for each in preview["dependents"])

    shutil.rmtree(mom.folder, ignore_errors=True)
    mom.configure(**overrides, expect={".": {name: wanted}})
    published = mom.run().values
    assert published["degraded"] == is_stranded

    for vnode in server.nodes:
        server.report(vnode, **{name: str(published[name])})
    assert (admin.json("match", f"1:{name}={wanted}")["verdict"] == "never") == is_stranded
    # The submit hook sees no host, so it may refuse only what no host could ever have.
    Rules(Config(json.dumps(overrides).encode())).check({"select": f"1:{name}={wanted}"})


@pytest.mark.parametrize(
    ("name", "site_name", "value"),
    [("cpu_arch", "cpu_type", "milan"), ("gpu_model", "gpu_type", "cc80")],
)
def test_a_spelling_that_the_hook_never_publishes_is_stranded_and_refused(
    admin, server, name, site_name, value
):
    server.qmgr(f"create resource {site_name} type=string,flag=h")
    server.report("node1", **{site_name: value})
    server.submit(f"1:{site_name}={value}")
    keys = {"rename": {name: site_name}}
    preview = admin.json("install", "--adopt", "--dry-run", *admin.config(**keys))
    assert [each["stranded"] for each in preview["dependents"]] == [True]
    with pytest.raises(JobError, match="can never match"):
        Rules(Config(json.dumps(keys).encode())).check({"select": f"1:{site_name}={value}"})


@pytest.mark.parametrize(
    "commands", [[["uninstall", "--restore"]], [["uninstall"], ["clear"], ["clear", "--unset"]]]
)
def test_a_value_that_the_hook_skips_is_the_sites_and_stays(admin, server, commands):
    server.qmgr("create resource gpu_mem type=string,flag=h")
    admin.install()
    server.report("node1", gpu_mem="big")
    for command in commands:
        assert admin.run(*command)[0] == 0
    assert server.values("gpu_mem")["node1"] == "big"
    assert server.values("os").get("node1") is None


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("gpu_mem", "type=size,flag=nh"),
        ("gpu_mem", "type=string,flag=h"),
        ("gpu_cap", "type=string,flag=h"),
        ("spec", "type=long,flag=h"),
        ("os", "type=string_array"),
    ],
)
def test_install_warns_of_each_definition_that_doctor_fails(admin, server, name, definition):
    server.qmgr(f"create resource {name} {definition}")
    (warning,) = admin.json("install")["warnings"]
    found = admin.findings()
    detail = (found.get("types") or found["flags"])["detail"]
    assert name in detail
    assert warning.startswith(detail)


@pytest.mark.parametrize("with_gpus", ["a_cgroups", "b_cgroups", None])
def test_server_and_host_agree_on_who_gives_the_gpus(server, tmp_path, with_gpus):
    for order, name in ((50, "a_cgroups"), (200, "b_cgroups")):
        config = json.dumps({"cgroup": {"devices": {"enabled": name == with_gpus}}})
        server.add_hook(name, "execjob_begin", "pass", config, order=str(order))
        files = {f"{name}.HK": "event=execjob_begin\n", f"{name}.CF": config}
        write_tree(tmp_path / "hooks", files)
    site = Site()
    assert ownership.gpu_givers(site, None).cgroups_hooks == (with_gpus or "")
    assigning = Config(b'{"gpu": {"assign": true}}')
    on_server = site.footprint(assigning).on(site.hosts[0]).settings
    for _ in ("worked out", "remembered"):
        on_host = for_discovery.effective_settings(
            assigning.shared, str(tmp_path), "node1", str(tmp_path)
        )
        assert on_host.gpu.assign == on_server.gpu.assign == (with_gpus is None)


def test_the_job_hooks_run_outside_every_cgroups_hook(admin, server):
    for order, name in ((50, "a_cgroups"), (200, "b_cgroups")):
        server.add_hook(name, "execjob_begin", "pass", '{"cgroup_prefix": "x"}', order=str(order))
    admin.install("--job-hooks")
    ours = (server.hooks[f"res_discovery_gpu_{name}"] for name in ("end", "start"))
    assert [hook.attributes["order"] for hook in ours] == ["40", "210"]
