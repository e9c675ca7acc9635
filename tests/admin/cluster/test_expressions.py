"""`match` reads a request as the submit hook does, and a trimmed site gets the same answers."""

import json
import shlex

import pytest

from res_discovery.admin import program
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.model import packed
from res_discovery.model.values import NUMBERS

from ...generated_sites import CARDS, hardware, trimmed
from ...listings import vnode

KINDS = {
    "a1": {"card": "a100_80"},
    "a2": {"card": "a100_80"},
    "a3": {"card": "a100_80", "count": 3},
    "b1": {"card": "a100_40"},
    "h1": {"card": "h100", "cpu": "zen4"},
    "v1": {"card": "v100", "cpu": "cascadelake"},
    "c1": {},
    "c2": {"cpu": "icelake"},
}
WORD = "discovery_match=gpu_model~v100|h100"


def hosts():
    found = {}
    for name, parts in KINDS.items():
        values = hardware(**parts)
        card = parts.get("card", "")
        values["gpu_mem"] = f"{CARDS[card][2]}mb" if card else "0b"
        values.update(ngpus=values["gpu_count"], spec=4.8 if name < "c" else 3, rack=f"r_{name[0]}")
        found[name] = {**values, "gpu_type": card.upper() or "None", "glibc_min": "2.17,2.34"}
    found["a1"]["fabric_switch"] = found["a2"]["fabric_switch"] = "leaf1"
    return found


def listing(is_trimmed):
    """Host h1 has a second vnode, and each has a word that it does not satisfy."""
    parts = []
    for name, values in hosts().items():
        words = {
            k: v for k, v in values.items() if k in CATALOGUE and CATALOGUE[k].kind not in NUMBERS
        }
        other = {**words, "ncpus": 4, "rack": values["rack"]}
        if is_trimmed:
            values = {**trimmed(values), "discovery_match": f"gpu_model~a100|h100,os~{name}"}
            other = trimmed(other)
            del other["discovery_facts"]
        parts.append(vnode(name, values))
        if name == "h1":
            parts.append(vnode("h1[0]", other))
    return "".join(parts)


@pytest.fixture
def ask(admin, tmp_path):
    def run(*arguments, is_trimmed=False, text=None):
        (tmp_path / "nodes").write_text(text or listing(is_trimmed))
        arguments = (*arguments, "--from", tmp_path / "nodes")
        run.text = admin.run(*arguments)[1]
        return None if {"--csv", "--hosts"} & set(arguments) else admin.json(*arguments)

    return run


@pytest.mark.parametrize(
    ("typed", "chunk", "reached"),
    [
        ("gpu_model=a100|h100", "1:gpu_model=a100|h100:ngpus=1", "a1 a2 a3 b1 h1"),
        ('select=gpu_model="V100,H100"', "1:gpu_model=h100|v100:ngpus=1", "h1 v1"),
        ("gpu_model=^a100,h100", "1:gpu_model=^a100|h100:ngpus=1", "v1"),
        ("host=^a[1-3]|b1|c[1,2]", '1:host="^a[1-3]|b1|c[1,2]"', "h1 v1"),
        ("rack=r_c|R_V", "1:rack=r_c|r_v", "c1 c2 v1"),
        ("cpu_flag=avx2:cpu_flag=avx512f", "1:cpu_flag=avx2:cpu_flag=avx512f", "c2 h1 v1"),
        ("select=20:gpu_mem=80GB:ngpus=0", "20:gpu_mem=80gb:ngpus=0", "a1 a2 a3 h1"),
        ("select=9:spec=4.8", "9:spec=4.8", "a1 a2 a3 b1"),
        ("gpu_cap=SM70", "1:gpu_cap=sm_70:ngpus=1", "v1"),
        ("select=1:ncpus=1,cpu_arch=znver4", "1:cpu_arch=zen4", "h1"),
        ("nodes=1,gpu_model=V100", "1:gpu_model=v100:ngpus=1", "v1"),
        (f"select=1:{WORD}", "1:gpu_model=h100|v100:ngpus=1", "h1 v1"),
    ],
)
def test_a_request_means_what_the_submit_hook_makes_of_it(ask, typed, chunk, reached):
    found = ask("match", typed)
    assert found["verdict"] == "free"
    assert found["chunks"][0]["chunk"].replace(":ncpus=1", "") == chunk
    assert found["chunks"][0]["hosts"] == reached.split()
    assert found["defaults"] == []
    assert ask("match", typed, is_trimmed=True) == found


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ('select=cpu_flag="avx2,fma"', "write cpu_flag=avx2:cpu_flag=fma for all of them"),
        ("gpu_model=!v100", "write gpu_model=^v100"),
        ("gpu_model=a1*", "there are no wildcards; write gpu_model=a100|"),
        ("gpu_cap=80", "can never match"),
        ("gpu_mem=big", "A number means at least"),
    ],
)
def test_what_the_submit_hook_would_refuse(ask, typed, reason):
    found = ask("match", typed)
    assert not found["matches"]
    assert "would be refused" in ask.text
    assert reason in found["reasons"][0]
    assert ask("match", typed, is_trimmed=True) == found


def test_a_group_has_only_hosts_with_a_value(ask):
    request = ("match", "select=2", "place=scatter:group=fabric_switch")
    assert ask(*request)["chunks"][0]["hosts"] == ["a1", "a2"]
    assert "does not publish" in ask(*request, is_trimmed=True)["reasons"][0]


@pytest.mark.parametrize(
    "command",
    [
        "inventory",
        "inventory --csv",
        "offers",
        "expect",
        "learn gpu_type",
        "match gpu_model=a100:gpu_mem=90gb",
        "match gpu_model=v100:cpu_arch=zen3",
        "match os=rokcy9",
    ],
)
def test_a_trimmed_site_gets_the_same_answers(ask, command):
    whole = ask(*command.split()), ask.text
    assert (ask(*command.split(), is_trimmed=True), ask.text) == whole
    assert "discovery_facts" not in ask.text
    assert "discovery_match" not in ask.text


def test_trimming_and_words_are_no_change(ask, tmp_path):
    (tmp_path / "before").write_text(listing(is_trimmed=False))
    assert ask("inventory", "--diff", tmp_path / "before", is_trimmed=True)["changed"] == []


def test_the_hooks_value_of_a_name_that_is_the_sites_own(ask):
    parts = []
    for name, values in hosts().items():
        values = trimmed(values)
        facts = values["discovery_facts"].replace("gpu_model~", packed.NAMELESS + "gpu_model~")
        parts.append(
            vnode(name, {**values, "discovery_facts": facts, "gpu_model": values["gpu_type"]})
        )
    text = "".join(parts)
    resources = ask("inventory", text=text)["kinds"][0]["resources"]
    assert resources["gpu_model"] == "A100_80"
    assert resources["hook.gpu_model"] == "a100_sxm4_80gb,a100"
    assert ask("match", "gpu_model=V100|H100", text=text)["chunks"][0]["hosts"] == ["h1", "v1"]
    assert "hook." not in json.dumps(ask("offers", text=text))
    assert ask("learn", "gpu_type", text=text)["warnings"] == []


def test_a_packed_name_that_the_site_has_renamed(ask):
    text = listing(is_trimmed=True).replace("/spec~", "/rating~").replace("/os~", "/distro~")
    found = ask("match", "select=9:rating=4:distro=el9|el8", text=text)
    assert found["chunks"][0]["hosts"] == ["a1", "a2", "a3", "b1"]
    assert found["verdict"] == "free"


@pytest.fixture
def live(admin, server):
    """Gives a function that installs a config. Host node1 has V100s, and node2 has A100s."""

    def install(*options, **keys):
        admin.install(*options, **keys)
        for name, card in (("node1", "v100"), ("node2", "a100_80")):
            values = {k: str(v) for k, v in hardware(card=card).items() if k in CATALOGUE}
            if "publish" in keys:
                server.nodes[name].values = trimmed({**server.nodes[name].values, **values})
            else:
                server.report(name, **values)

    return install


@pytest.fixture(params=[{}, {"publish": ["gpu_cap"]}], ids=["whole", "trimmed"])
def keys(request):
    return request.param


def test_a_job_is_shown_as_typed_and_judged_by_the_values(live, admin, server, keys):
    live(**keys)
    server.report("node2", discovery_match="gpu_model~v100|h100")
    (chunk,) = admin.json("match", "--job", server.submit(f"1:{WORD}"))["chunks"]
    assert chunk["chunk"] == "1:ncpus=1:gpu_model=v100|h100"
    assert chunk["hosts"] == ["node1"]


def test_pbs_alone_takes_no_expression_and_sees_no_packed_value(live, admin, server):
    live("--no-job-hooks", publish=["gpu_cap"])
    for typed, hint in (("gpu_cap=sm_70|sm_80", "would not take"), ("os=el9", "has no value")):
        status, printed = admin.run("match", typed)
        assert status == 1
        assert f"PBS alone {hint}" in printed
        assert "no submit hook" in printed


def test_a_default_narrows_an_expression_or_has_it_refused(live, admin, server):
    live()
    server.qmgr("set queue workq default_chunk.gpu_model=v100")
    assert admin.json("match", "select=gpu_model=v100|a100")["chunks"][0]["hosts"] == ["node1"]
    assert "queue's default" in admin.json("match", "select=gpu_model=^v100")["reasons"][0]


def stranded(admin, *command, **keys):
    preview = admin.json(*(command or ("install", *admin.config(**keys))), "--dry-run")
    return {each["request"]: each["stranded"] for each in preview["dependents"]}


def test_the_preview_sees_through_a_word(live, admin, server, keys):
    live(**keys)
    server.submit(f"1:{WORD}")
    request = "gpu_model=v100|h100"
    for change, is_stranded in [
        ({"overrides": {"node1": {"gpu_model": "t4"}}}, True),
        ({"overrides": {"node1": {"gpu_model": "h100"}}}, False),
        ({"disable": "gpu_model"}, True),
    ]:
        assert stranded(admin, **keys, **change) == {request: is_stranded}
    assert stranded(admin, **keys) == {}
    assert stranded(admin, "uninstall")[request]


def test_trimming_strands_only_what_names_the_resource_plainly(live, admin, server):
    live()
    server.submit(f"1:{WORD}")
    job = server.submit("1:gpu_model=a100")
    server.qmgr("set queue workq default_chunk.os=el9")
    assert stranded(admin, publish=["gpu_cap"]) == {
        "gpu_model=v100|h100": False,
        "gpu_model=a100": True,
        "default_chunk.os=el9": True,
    }
    printed = admin.run("install", "--force", *admin.config(publish=["gpu_cap"]))[1]
    assert "New jobs can still ask for these" in printed
    assert f"qalter -l select=1:gpu_model=a100 {job}" in printed


def test_no_qalter_is_advised_where_a_default_would_undo_it(live, admin, server):
    live()
    server.qmgr("set queue workq default_chunk.os=el9")
    server.submit("1")
    trimming = admin.config(publish=["gpu_cap"])
    assert "--force" not in admin.run("install", *trimming)[1]
    printed = admin.run("install", "--force", *trimming)[1]
    assert "qalter -l" not in printed
    assert '# a default needs os under "publish"' in printed
    live(publish=["gpu_cap"])
    assert admin.findings()["waiting jobs"]["fix"][0].startswith('# first add os to "publish"')
    translated = server.submit("1:discovery_match=os~el9")
    assert admin.json("match", "--job", translated)["verdict"] == "never"


def test_no_queue_is_suggested_that_would_drop_a_default_which_no_host_has(live, admin, server):
    live(publish=["gpu_cap"])
    server.qmgr("set queue workq default_chunk.os=el9", "create queue other started=True")
    found = admin.json("match", "--job", server.submit("1"))
    assert found["other_queues"] == []
    assert found["notes"] == ["no host has the site's default os=el9; tell your administrator"]


def test_an_older_job_for_a_packed_value_needs_a_qalter_and_no_other_value(live, admin, server):
    live(publish=["gpu_cap"])
    (chunk,) = admin.json("match", "--job", server.submit("1:gpu_model=v100"))["chunks"]
    assert [obstacle["fix"] for obstacle in chunk["obstacles"]] == [None]
    assert "give its select again with qalter" in chunk["hints"][0]


def test_disabling_a_packed_resource_stops_at_a_job_that_asks_for_it(live, admin, server):
    live(publish=["gpu_cap"])
    server.submit(f"1:{WORD}")
    config = admin.config(publish=["gpu_cap"], disable=["gpu_model"])
    assert "would strand job 0.head" in admin.run("install", *config)[1]
    assert "Nothing was changed" in admin.printed
    admin.run("install", "--force", *config)
    for node in server.nodes.values():
        node.values["discovery_facts"] = "os~el9"
    assert admin.findings()["waiting jobs"]["fix"][0].startswith('# "disable" has gpu_model')


def test_doctor_sees_through_a_word(live, admin, server, keys):
    live(**keys)
    server.submit(f"1:{WORD}")
    assert admin.findings() == {}
    server.submit("1:discovery_match=gpu_model~t4|h100")
    detail = admin.findings()["waiting jobs"]["detail"]
    assert detail == "no host satisfies gpu_model=t4|h100, for job 1.head"


@pytest.mark.parametrize(
    ("default", "said"),
    [("gpu_cap=sm_70|sm_80", "no hook sees defaults"), ("os=el9", "only in discovery_facts")],
)
def test_doctor_warns_of_a_default_that_needs_the_submit_hook(live, admin, server, default, said):
    live(publish=["gpu_cap"])
    name, _, value = default.partition("=")
    server.queues["workq"][f"default_chunk.{name}"] = value
    finding = admin.findings()["defaults"]
    assert finding["status"] == "warn"
    assert said in finding["detail"]


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_match_on_a_program(ask, monkeypatch, tmp_path, is_trimmed):
    terms = [("gpu_cap", "sm_70|compute_90"), ("glibc_min", "2.34")]
    needs = program.Needs(terms, ["it has such kernels", "it calls it"], ["Plugins are not seen."])
    monkeypatch.setattr(program, "needs_of", lambda path: needs)
    path = tmp_path / "solver"
    path.write_bytes(b"\x7fELF")
    found = ask("match", path, is_trimmed=is_trimmed)
    select = "1:ngpus=1:gpu_cap=sm_70|compute_90:glibc_min=2.34"
    assert found["program"]["select"] == select
    assert found["chunks"][0]["hosts"] == ["h1", "v1"]
    for text in (shlex.quote(f"select={select}"), "it has such kernels", "Plugins are not seen."):
        assert text in ask.text
    ask("match", path, "--hosts", "-l", "cpu_vendor=amd", is_trimmed=is_trimmed)
    assert "h1" in ask.text
    assert "v1" not in ask.text
    assert ask("match", path, "select=2:ngpus=4")["program"]["select"].startswith(
        "2:ngpus=4:gpu_cap"
    )

    needs.add("cuda_min", "12.0", "its runtime is CUDA 12")
    assert ask("match", path)["program"]["select"] == select
    assert "does not publish cuda_min" in ask.text
