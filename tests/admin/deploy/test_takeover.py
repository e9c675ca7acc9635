"""The preview of rules that take over values which a site has set by hand."""

import pytest

from ...listings import with_gpus

MODELS = {"node1": "a100", "node2": "a100", "node3": "v100", "node4": "v100"}
# node3 is mislabelled, and node4 was forgotten.
BY_HAND = {"node1": "A100", "node2": "A100", "node3": "A100"}
RULES = [
    {"if": {"gpu_model": "a100"}, "then": "A100"},
    {"if": {"gpu_model": "v100"}, "then": "V100"},
]


@pytest.fixture
def site(admin, server):
    server.add_vnodes("node3", "node4")
    server.qmgr("create resource gpu_type type=string,flag=h")
    admin.install()
    for host, model in MODELS.items():
        server.report(host, **{k: str(v) for k, v in with_gpus(gpu_model=model).items()})
    for host, word in BY_HAND.items():
        server.report(host, gpu_type=word)
    return server


@pytest.fixture
def preview(admin, site):
    def run(rules=RULES, **keys):
        config = admin.config(custom={"gpu_type": {"type": "string", "rules": rules}}, **keys)
        run.text = admin.run("install", "--adopt", "--dry-run", *config)[1]
        return admin.json("install", "--adopt", "--dry-run", *config)

    return run


def changes(found):
    ours = (each for each in found["values"] if each["resource"] == "gpu_type")
    return {(each["old"], each["new"]): each["vnodes"] for each in ours}


def stranded(found):
    return sorted({each["name"] for each in found["dependents"] if each["stranded"]})


def test_each_hosts_old_and_new_value(preview):
    found = preview(publish=["gpu_cap"])
    assert changes(found) == {("A100", "V100"): ["node3"], (None, "V100"): ["node4"]}
    assert found["unchanged"] == [
        {"resource": "gpu_type", "value": "A100", "vnodes": ["node1", "node2"]}
    ]
    assert "A100 -> V100 on node3" in preview.text
    assert "Values that the rules keep gpu_type A100 on node[1-2]" in preview.text


def test_whom_it_strands(preview, site):
    site.submit("2:gpu_type=A100", place="scatter")
    too_many = site.submit("3:gpu_type=A100", place="scatter")
    on_that_host = site.submit("1:gpu_type=A100:host=node3")
    site.submit("1:gpu_type=A100:host=node3", state="R")
    site.submit("9:gpu_type=A100", place="scatter")  # It could never run.
    assert stranded(preview()) == [too_many, on_that_host]


def test_a_queue_and_a_reservation_are_judged_on_their_own_hosts(preview, site):
    site.queues.update(old={}, R0={})
    site.nodes["node3"].more["queue"] = "old"
    tied = site.submit("1:gpu_type=A100", queue="old")
    site.submit("1:gpu_type=A100")
    site.reserve("1:gpu_type=A100")
    site.reservations["R0.head"].update(queue="R0", resv_nodes="(node3:ncpus=1)")
    assert stranded(preview()) == [tied, "R0.head"]


def test_a_word_that_no_rule_gives_is_stranded_with_its_spelling(preview, site):
    job = site.submit("1:gpu_type=A100")
    found = preview([{"if": {"gpu_model": "a100"}, "then": "a100"}])
    assert stranded(found) == [job]
    assert f"qalter -l select=1:gpu_type=a100 {job}" in preview.text


def test_the_words_go_on_every_vnode_of_a_host(preview, site):
    site.add_vnodes("node3[0]")
    site.report("node3[0]", gpu_type="A100")
    assert changes(preview())["A100", "V100"] == ["node3", "node3[0]"]


@pytest.mark.parametrize(
    ("condition", "keys"),
    [
        ({"gpu_mem_min": "40gb", "mem": "256gb"}, {}),
        ({"card": "v100"}, {"rename": {"gpu_model": "card"}}),
        ({"gpu_model": "t4"}, {"overrides": {"node3": {"gpu_model": "t4"}}}),
        ({"hostname": "3$"}, {}),
    ],
)
def test_inputs_that_the_server_can_work_out(preview, site, condition, keys):
    del site.nodes["node3"].values["gpu_mem_min"]
    found = changes(preview([{"if": condition, "then": "X"}], **keys))
    assert "node3" in found["A100", "X"]


@pytest.mark.parametrize(
    ("reported", "keys"),
    [({"discovery_errors": "gpu"}, {}), ({}, {"gpu": {"exclude": ["V100"]}})],
)
def test_an_input_that_may_differ_from_the_servers_is_not_known(preview, site, reported, keys):
    site.report("node3", **reported)
    site.submit("1:gpu_type=A100:host=node3")
    found = preview(**keys)
    assert "node3" in changes(found)["A100", None]
    assert stranded(found) == []


def test_a_value_that_was_set_by_hand_is_no_input(admin, server):
    server.qmgr("create resource gpu_model type=string_array,flag=h")
    server.qmgr("create resource gpu_type type=string,flag=h")
    server.report("node1", gpu_model="v100", gpu_type="A100")
    config = admin.config(custom={"gpu_type": {"type": "string", "rules": RULES}})
    found = admin.json("install", "--adopt", "--dry-run", *config)
    assert changes(found) == {("A100", None): ["node1"]}


def test_rules_that_stay_as_they_are_change_nothing(admin, site, preview):
    admin.install("--adopt", custom={"gpu_type": {"type": "string", "rules": RULES}})
    assert changes(preview()) == {}
    assert preview()["unchanged"] == []
    assert site.values("gpu_type") == BY_HAND  # They stand until each host sends its own.


def test_it_never_advises_another_card_with_a_like_name(preview, site):
    job = site.submit("1:gpu_type=A100")
    found = preview([{"if": {"gpu_model": "a100"}, "then": "H100"}], gpu={"exclude": ["T400"]})
    assert stranded(found) == [job]
    assert "qalter" not in preview.text


def test_it_stops_before_a_removed_rule_strands_a_job(admin, site):
    def config(rules):
        return admin.config(custom={"gpu_type": {"type": "string", "rules": rules}})

    admin.run("install", "--adopt", *config(RULES))
    site.report("node3", gpu_type="V100")
    job = site.submit("1:gpu_type=V100")
    before = site.state()
    status, printed = admin.run("install", *config(RULES[:1]))
    assert f"would strand job {job}" in printed
    assert "give --force" in printed
    assert status == 1
    assert site.state() == before
    assert admin.json("install", "--force", *config(RULES[:1]))["changed"]
