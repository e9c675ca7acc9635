"""`doctor` and `retype`, on the double of a server in use. Advice is pasted, and must work."""

import base64
import io
import json
import time
import zipfile

import pytest

from res_discovery import __version__
from res_discovery.admin.deploy.hooks import assigned

from ...support import write_config

HOOK = "res_discovery"


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("hook state", "set hook res_discovery enabled=false"),
        ("hook events", "set hook res_discovery event=exechost_periodic"),
        ("hook alarm", "set hook res_discovery alarm=5"),
        ("definitions", "delete resource gpu_model"),
        ("flags", "set resource gpu_mem flag=nh"),
        ("submit hook", "delete hook res_discovery_submit"),
        ("gpu_start hook order", "set hook res_discovery_gpu_start order=1"),
    ],
)
def test_each_fault_is_found_and_mended(admin, server, name, plant):
    server.add_hook("cgroups", "execjob_begin", "", '{"cgroup": {"devices": {"enabled": true}}}')
    admin.install("--job-hooks")
    assert admin.findings() == {}
    assert admin.run("doctor")[0] == 0
    server.qmgr(plant)
    assert admin.run("doctor")[0] == 1
    admin.paste(admin.findings()[name]["fix"])
    assert admin.findings() == {}


def test_a_hook_that_was_deleted_comes_back_with_its_config(admin, server):
    admin.install(disable="spec")
    server.qmgr("delete hook res_discovery")
    findings = admin.findings()
    assert "stale values" in findings
    admin.paste([findings["hook"]["fix"][0].replace("--dry-run", "")])
    assert admin.findings() == {}
    assert json.loads(server.hooks[HOOK].config) == {"disable": "spec"}


def test_hosts_with_errors_or_no_values_and_a_scheduler_that_ignores(admin, server):
    admin.install()
    server.report("node1", discovery_errors="gpu")
    server.add_vnodes("node3")
    server.sched_config.write_text(server.sched_config.read_text().replace(" gpu_cap,", ""))
    assert {name: check["detail"][-15:] for name, check in admin.findings().items()} == {
        "host errors": "gpu on node1",
        "host values": "none on node3",
        "scheduler default": "esources:` line",
    }


def test_a_broken_config_is_saved_before_it_is_replaced(admin, server):
    admin.install(disable="os")
    server.hooks[HOOK].config = b'{"timeout": }'
    fix = admin.findings()["config"]["fix"]
    assert fix[0].startswith("[ -s res_discovery.") and "export hook" in fix[0]
    admin.paste(fix)
    assert json.loads(server.hooks[HOOK].config) == {"disable": "os"}


def test_another_programs_hook_is_not_replaced_by_pasting(admin, server):
    server.add_hook(HOOK, "exechost_periodic", "import pbs")
    before = server.state()
    admin.paste(admin.findings()["hook"]["fix"])
    assert server.state() == before


def test_it_never_advises_a_downgrade(admin, server):
    admin.install("--job-hooks")
    for hook in server.hooks.values():
        hook.python = hook.python.replace(__version__.encode(), b"10.0.0", 1)
    server.hooks[HOOK].config = b'{"key_of_the_future": 1}'
    server.qmgr("set hook res_discovery alarm=5")
    findings = admin.findings()
    assert findings["hook version"]["status"] == "warn"
    assert "res-discovery install" not in json.dumps(findings)


def test_an_indirect_value_that_was_set_afterwards(admin, server):
    admin.install()
    server.report("node2", gpu_mem="@node1")
    del server.nodes["node1"].values["discovery_errors"]
    findings = admin.findings()
    assert "gpu_mem on node2" in findings["indirect values"]["detail"]
    assert findings["indirect values"]["status"] == "warn"
    assert admin.run("install")[0] == 1


def test_hosts_that_may_not_ask_the_server(admin, server):
    admin.install()
    server.qmgr("set server acl_host_enable=True")
    admin.paste(admin.findings()["access list"]["fix"])
    assert admin.findings() == {}


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("set server resources_available.discovery_install=other", "installation"),
        ("delete hook res_discovery_server", "server hook"),
        ("delete hook res_discovery_submit", "submit hook"),
    ],
)
def test_what_a_plain_install_puts_in_is_checked(admin, server, damage, check):
    admin.install()
    server.qmgr(damage)
    admin.paste(admin.findings()[check]["fix"])
    assert admin.findings() == {}


@pytest.mark.parametrize(
    ("kind", "attribute", "wrong", "right"),
    [
        ("string_array", "default_chunk.gpu_model", "V100", "v100"),
        ("string", "default_chunk.gpu_model", "V100", "v100_sxm2_16gb"),
        ("string_array", "resources_default.select", "2:gpu_model=V100", "2:gpu_model=v100"),
        ("string_array", "default_chunk.gpu_model", "h100", "h100"),
    ],
)
def test_a_default_that_no_host_satisfies(admin, server, kind, attribute, wrong, right):
    server.qmgr(f"create resource gpu_model type={kind},flag=h")
    admin.install()
    for vnode in server.nodes if kind == "string" else ():
        server.report(vnode, gpu_model="v100_sxm2_16gb")
    server.qmgr(f'create queue gpu {attribute}="{wrong}"')
    check = admin.findings()["defaults"]
    assert check["status"] == "fail"
    assert check["detail"][:10] == "queue gpu:"
    admin.paste(check["fix"])
    assert server.queues["gpu"] == {attribute: right}
    assert ("defaults" in admin.findings()) == (right == wrong)


def test_defaults_that_fit_no_one_host_or_are_ignored(admin, server):
    admin.install()
    server.report("node2", os="debian12", gpu_cap="None")
    server.nodes["node1"].state = "down"
    server.qmgr("set server default_chunk.gpu_cap=sm_70")
    assert admin.findings() == {}
    server.qmgr("create queue q default_chunk.os=debian12")
    assert "queue q: no one host satisfies all" in admin.findings()["defaults"]["detail"]
    server.queues["q"] = {"resources_default.os": "el9"}
    assert "PBS ignores resources_default.os=el9" in admin.findings()["defaults"]["detail"]


@pytest.fixture
def narrow(admin, server):
    server.qmgr("create resource gpu_cap type=string,flag=h")
    admin.install()
    server.report("node1", gpu_cap="sm_70")
    server.report("node2", gpu_cap="by hand")
    return server.values("gpu_cap")


def test_retyping_keeps_every_value(admin, server, narrow):
    assert "type=string_array" in admin.run("retype", "gpu_cap", "--dry-run")[1]
    admin.paste(admin.findings()["types"]["fix"])
    assert server.values("gpu_cap") == narrow
    assert admin.findings() == {}
    assert admin.run("retype", "gpu_cap") == (0, "Nothing to change.")


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (lambda server: server.submit("1:gpu_cap=sm_70"), "used by job 0.head"),
        (lambda server: server.submit("1:gpu_cap=sm_70", state="F"), "in the history"),
        (lambda server: server.qmgr("create queue q default_chunk.gpu_cap=sm_70"), "by queue q"),
        (lambda server: server.report("node2", gpu_cap="@node1"), "indirect"),
    ],
)
def test_retyping_checks_first(admin, server, narrow, plant, cause):
    plant(server)
    before = server.state()
    server.log.clear()
    status, printed = admin.run("retype", "gpu_cap")
    assert status == 1
    assert cause in printed
    assert server.state() == before
    assert server.log == []


def test_a_type_whose_values_would_change_their_meaning(admin, server):
    server.qmgr("create resource gpu_mem type=long,flag=h")
    admin.install(disable=["gpu_mem"])
    admin.run("install", *admin.config())
    assert admin.findings()["types"]["fix"][0] == "res-discovery retype gpu_mem"
    server.report("node1", gpu_mem="16")
    assert '"rename"' in admin.findings()["types"]["fix"][1]
    assert admin.run("retype", "gpu_mem")[0] == 1
    assert admin.run("retype", "x")[0] == 2


@pytest.mark.parametrize(
    ("script", "config", "expected"),
    [
        ("v.resources_available['os'] = x", "", ["os"]),
        ("name = 'os'\nv.resources_available[name] = x", "", ["os"]),
        ("ra = v.resources_available\nra['os'] = x\nprint(ra['spec'])", "", ["os"]),
        ("for k in config: v.resources_available[k] = config[k]", '{"gpu_cap": 1}', ["gpu_cap"]),
        ("setattr(v.resources_available, 'spec', 1)", "", ["spec"]),
        ("def put(r, k, x): r[k] = x\nput(v.resources_available, 'os', 1)", "", ["os"]),
        ("v.resources_available[k] = v.resources_available['spec']", "", []),
        ("if v.resources_available['os'] == 'x': seen['os'] = 1", "", []),
        ("# v.resources_available['os'] = x", "", []),
    ],
)
def test_what_another_hook_sets(script, config, expected):
    assert assigned(script.encode(), config.encode(), ["os", "spec", "gpu_cap"]) == expected


@pytest.mark.parametrize(
    ("event", "more", "disabled"),
    [
        ("exechost_startup", "", True),
        ("exechost_startup", "\nv.state = pbs.ND_OFFLINE", False),
        ("exechost_startup,execjob_begin", "", False),
    ],
)
def test_a_rival_with_other_duties_is_not_disabled_by_pasting(admin, server, event, more, disabled):
    admin.install()
    server.add_hook("mine", event, "key = 'os'\nv.resources_available[key] = 1" + more)
    assert "hook mine also sets os" in admin.run("install")[1]
    admin.paste(admin.findings()["other hooks"]["fix"])
    assert (server.hooks["mine"].attributes["enabled"] == "false") == disabled


def with_cgroups(admin, server, config, script="import pbs", **keys):
    server.add_hook(
        "cgroups", "execjob_begin", script, json.dumps({"cgroup_prefix": "x", **config})
    )
    admin.install(**keys)
    server.report("node1", cgroups="memory,v2", vntype="big")


@pytest.mark.parametrize(
    ("config", "fails"),
    [
        ({}, True),
        ({"exclude_hosts": ["node*"]}, False),
        ({"exclude_hosts": ["node*"], "include_hosts": ["node[01]"]}, True),
        ({"run_only_on_hosts": ["node?2"]}, False),
        ({"run_only_on_hosts": ["node1"], "exclude_hosts": ["node1"]}, False),
        ({"exclude_vntypes": ["b*"]}, False),
        ({"enabled": "host not in: x, node1"}, False),
        ({"enabled": "vntype in: big"}, True),
        ({"enabled": "vntype in: __UNKNOWN__"}, False),
    ],
)
def test_where_a_cgroups_hook_of_any_name_runs(admin, server, config, fails):
    with_cgroups(admin, server, config)
    findings = admin.findings()
    assert list(findings) == ["cgroup v2"] * fails
    assert not fails or "import hook cgroups " in findings["cgroup v2"]["fix"][-1]


def test_a_cgroups_script_that_knows_v2(admin, server):
    with_cgroups(admin, server, {}, script="open('cgroup.subtree_control')")
    assert admin.findings() == {}


@pytest.mark.parametrize(("enabled", "fails"), [(True, True), ("host in: smp*", False)])
def test_swap_accounting(admin, server, enabled, fails):
    with_cgroups(admin, server, {"cgroup": {"memsw": {"enabled": enabled}}}, script="cgroup2")
    assert list(admin.findings()) == ["swap accounting"] * fails


@pytest.mark.parametrize(
    ("devices", "vendor", "fails"),
    [(True, "nvidia", True), (True, "amd", False), (False, "nvidia", False)],
)
def test_who_counts_the_gpus(admin, server, devices, vendor, fails):
    config = {"cgroup": {"devices": {"enabled": devices}}}
    with_cgroups(admin, server, config, "cgroup2", gpu={"set_ngpus": True, "exclude": "x"})
    server.report("node1", gpu_vendor=vendor)
    server.report("node2", gpu_vendor="None", gpu_cap="None")
    assert list(admin.findings()) == ["gpu.set_ngpus", "gpu.exclude"] * fails


def test_the_job_hooks_follow_a_cgroups_hook_of_any_name(admin, server):
    config = write_config(server.home / "c", cgroup={"devices": {"enabled": "host in: node1"}})
    server.add_hook("pbs_cgroups", "execjob_begin", "", enabled="false", order="100")
    server.add_hook("cgroups", "execjob_begin", "", order="2")
    server.qmgr(f"import hook cgroups application/x-config default {config}")
    admin.install("--job-hooks")
    assert server.hooks["res_discovery_gpu_start"].attributes["order"] == "12"
    check = admin.findings()["jobs' GPUs"]
    assert check["detail"].endswith("on node2")
    assert all(line.startswith("#") for line in check["fix"])


def unused(admin):
    (check,) = (each for each in admin.json("doctor")["checks"] if each["name"] == "unused")
    assert check["status"] == "ok"
    return check


@pytest.mark.parametrize(("has_history", "select"), [(False, "1:os=el9"), (True, "1:ncpus=1")])
def test_it_gives_no_advice_on_publish_without_a_history_to_go_by(
    admin, server, has_history, select
):
    admin.install()
    server.attributes["job_history_enable"] = str(has_history)
    server.submit("1:os=el9", state="F")
    for _ in range(100):
        server.submit(select, state="F")
    check = unused(admin)
    assert check["detail"].startswith("not checked")
    assert check["fix"] == []


def test_it_names_what_nobody_uses_with_a_line_that_keeps_the_rest(admin, server):
    keys = {"rename": {"gpu_model": "card"}, "expect": {"^gpu": {"home": True}}}
    keys["custom"] = {"ssd": {"exists": "/ssd"}, "home": {"mounted": "/home"}}
    admin.install(**keys)
    server.attributes["job_history_enable"] = "True"
    for _ in range(100):
        server.submit("1:card=v100", state="F")
    server.submit("1:ncpus=1", place="group=fabric_switch")
    server.reserve("1:os=el9")
    server.qmgr("set queue workq default_chunk.gpu_cap=sm_70")
    with open(server.home / "sched_priv/sched_config", "a") as file:
        file.write('node_sort_key: "spec HIGH" all\n# node_sort_key: "gpu_mem LOW"\n')
    check = unused(admin)
    used = ["os", "spec", "fabric_switch", "node_faults", "degraded", "gpu_cap", "gpu_model"]
    line = json.loads("{" + check["fix"][0].partition("install it: ")[2] + "}")
    assert line == {"publish": used}
    assert "gpu_mem," in check["detail"]
    assert "take ssd out" in check["fix"][1]
    admin.install(rename=keys["rename"], **line)
    assert unused(admin)["fix"] == []


def test_it_does_not_hold_up_the_server_with_a_very_long_history(admin, server):
    admin.install()
    server.attributes["total_jobs"] = "50001"
    assert unused(admin)["detail"].startswith("not checked")


def with_another_module(script):
    head, _, text = script.rpartition(b"\n# archive ")
    build, _, text = text.partition(b"\n")
    buffer = io.BytesIO(base64.b64decode(text))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("res_discovery/more.py", "")
    lines = base64.encodebytes(buffer.getvalue()).splitlines(keepends=True)
    return b"%s\n# archive %s\n%s" % (head, build, b"".join(b"#" + line for line in lines))


@pytest.mark.parametrize(
    "edit",
    [
        lambda script: script.replace(b"import pbs\n", b"import pbs\nimport this\n", 1),
        lambda script: script.replace(b"}\n", b"}; import this; {}\n", 1),
        lambda script: script + b"import this\n",
        lambda script: script[:-2000],
        with_another_module,
    ],
)
def test_a_script_that_was_edited_is_named_as_such_and_install_mends_it(admin, server, edit):
    admin.install()
    hook = server.hooks["res_discovery"]
    hook.python = edit(hook.python)
    check = admin.findings()["hook version"]
    assert check["status"] == "fail"
    assert check["detail"].count("build") == 1
    assert "its script has been edited" in check["detail"]
    admin.paste(check["fix"])
    assert admin.findings() == {}


def test_every_hook_that_is_intact_has_a_line(admin):
    admin.install("--gate", "--job-hooks")
    lines = {c["name"]: c["status"] for c in admin.json("doctor")["checks"]}
    hooks = ["hook version", "submit hook", "gpu_start hook", "gpu_end hook", "server hook"]
    assert [lines[name] for name in hooks] == ["ok"] * 5


def test_before_an_install_it_advises_no_change_to_the_hook(admin):
    assert "set hook" not in admin.run("doctor")[1]


def test_a_waiting_job_that_asks_for_what_is_no_longer_published(admin, server):
    admin.install("--job-hooks")
    admin.install(disable="gpu_cap")
    job = server.submit("1:gpu_cap=sm_80")
    assert f"gpu_cap=sm_80, for job {job}" in admin.findings()["waiting jobs"]["detail"]


def test_waiting_jobs_and_reservations_that_no_host_can_satisfy(admin, server):
    admin.install()
    server.qmgr("create resource theirs type=string,flag=h")
    for select in ("1:gpu_cap=sm_70:gpu_mem=16gb", "1:theirs=x", "1:degraded=True"):
        server.submit(select)
    server.submit("1:container_runtime=docker", state="R")
    assert admin.findings() == {}
    job, _ = (k("1:container_runtime=docker") for k in (server.submit, server.reserve))
    misspelt = server.submit("1:gpu_model=V100", state="H")
    checks = [each for each in admin.json("doctor")["checks"] if each["status"] != "ok"]
    assert [each["detail"] for each in checks] == [
        f"no host satisfies container_runtime=docker, for reservation R0.head, job {job}",
        f"no host satisfies gpu_model=V100, for job {misspelt}",
    ]
    assert checks[1]["fix"] == [f"qalter -l select=1:gpu_model=v100 {misspelt}"]


def test_a_job_that_pbs_has_lost_at_its_start_is_named(admin, server):
    admin.install("--job-hooks", gpu={"assign": True})
    for seconds_ago, substate in ((3600, "41"), (-60, "41"), (3600, "42")):
        job = server.jobs[server.submit("1", state="R")]
        job.update(substate=substate, stime=time.ctime(time.time() - seconds_ago))
    assert admin.findings()["stuck jobs"]["fix"][1] == "qrerun -W force 0.head"


def test_gpus_that_pbs_has_booked_for_no_job_are_named(admin, server):
    admin.install("--job-hooks", gpu={"assign": True})
    for node in server.nodes.values():
        node.more["resources_assigned.ngpus"] = "2"
    for state, vnodes in (("R", "(node1:ngpus=1)+(node2:ngpus=1)"), ("S", "(node1:ngpus=1)")):
        server.jobs[server.submit("1", state=state)]["exec_vnode"] = vnodes
    assert admin.findings()["booked GPUs"]["detail"].endswith("no job has, on node2")
    server.nodes["node2"].more["resources_assigned.ngpus"] = "1"
    assert "booked GPUs" not in admin.findings()


def test_advice_for_a_resource_with_capitals_in_its_name(admin, server):
    admin.install(rename={"gpu_model": "Card"})
    for vnode in server.nodes:
        server.report(vnode, Card="v100")
    job = server.submit("1:Card=V100")
    assert admin.findings()["waiting jobs"]["fix"] == [f"qalter -l select=1:Card=v100 {job}"]


def test_advice_leaves_the_gates_term_to_the_gate(admin, server):
    admin.install("--gate")
    for vnode in server.nodes:
        server.report(vnode, gpu_model="v100", degraded="False")
    job = server.submit("1:mem=1gb:gpu_model=V100+2")
    assert "degraded=False" in server.jobs[job]["schedselect"]
    assert admin.findings()["waiting jobs"]["fix"] == [
        f"qalter -l select=1:mem=1gb:gpu_model=v100+2 {job}"
    ]


def test_advice_for_a_term_that_a_default_gave_names_that_term(admin, server):
    admin.install()
    for vnode in server.nodes:
        server.report(vnode, gpu_model="v100")
    job = server.submit("1:mem=1gb")
    server.jobs[job]["schedselect"] = "1:mem=1gb:ncpus=1:gpu_model=V100"
    assert admin.findings()["waiting jobs"]["fix"] == [
        f"qalter -l select=1:mem=1gb:gpu_model=v100 {job}"
    ]


def test_a_term_within_a_word_is_a_use_and_discovery_facts_needs_none(admin, server):
    admin.install(publish=["gpu_cap", "os", "spec"])
    server.attributes["job_history_enable"] = "True"
    for _ in range(100):
        server.submit("1:discovery_match=gpu_cap~sm_70|sm_80/os~^el8", state="F")
    check = unused(admin)
    assert check["detail"].endswith("uses spec")
    assert "discovery_facts" not in check["fix"][0]
