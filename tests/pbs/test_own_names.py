"""The page "Your own names", as it is written, on a site in use."""

import re

from ..standins.gpus import A100
from ..support import PROJECT
from .cluster import USER, wait_for

PAGE = (PROJECT / "docs/own-names.md").read_text()
V100 = A100._replace(name="Tesla V100-SXM2-16GB", capability="7.0", mib=16384)
H100 = A100._replace(name="NVIDIA H100 80GB HBM3", capability="9.0", mib=81559)
# node3 has a V100, and is mislabelled.
BY_HAND = {
    "node1": ("A100", "a100,cc80"),
    "node2": ("A100", "a100,cc80"),
    "node3": ("A100", "v100"),
    "node4": ("V100", "v100"),
}
NAMES = ("gpu_type", "gpu_tags")


def blocks(heading):
    section = PAGE.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def words(site):
    return {k: tuple(node.get(name) for name in NAMES) for k, node in site.nodes().items()}


def put_in_use(site):
    site.grow(4)
    for mom, card in zip(site.moms, (A100, A100, V100, V100)):
        site.plug(mom, card)
    site.qmgr(
        "create resource gpu_type type=string,flag=h",
        "create resource gpu_tags type=string_array,flag=h",
        "create queue old queue_type=execution,enabled=true,started=true",
        "set queue old default_chunk.gpu_type=V100",
    )
    site.set_sched_config(site.stock_sched_config.replace(' eoe"', ' eoe, gpu_type, gpu_tags"'))
    for host, texts in BY_HAND.items():
        site.qmgr(*(f'set node {host} resources_available.{k}="{v}"' for k, v in zip(NAMES, texts)))
    select = "select=1:gpu_type=A100:host=node1"
    site.head.run("pbs_rsub", "-R", "209901010000", "-D", "60", "-l", select, user=USER)
    wait_for(lambda: "CONFIRMED" in site.head.run("pbs_rstat", "-f").stdout, "the reservation")
    running = site.submit("-l", "select=1:gpu_type=A100:host=node2", script="sleep 600")
    wait_for(lambda: site.job(running)["job_state"] == "R", "a running job")
    requests = (
        ["-l", "select=2:gpu_type=A100", "-l", "place=scatter"],
        ["-l", "select=1:gpu_tags=cc80"],
        ["-q", "old", "-l", "select=2", "-l", "place=scatter"],
    )
    waiting = [site.submit("-h", *each, script="sort -u $PBS_NODEFILE") for each in requests]
    array = site.submit("-h", "-J", "1-2", "-l", "select=1:gpu_tags=v100", script="hostname")
    return running, waiting, array


def test_from_hand_set_values_to_discovered_ones_and_back(site):
    seen = len(site.head.log("server"))
    running, waiting, array = put_in_use(site)
    assert site.paste([blocks("1.")[0].strip() + " --freq 1"]).returncode == 0
    for mom, model in zip(site.moms, ("a100", "a100", "v100", "v100")):
        wait_for(lambda m=mom, k=model: k in site.nodes()[m.name].get("gpu_model", ""), "a report")
    assert words(site) == BY_HAND

    command, draft = blocks("2.")
    assert site.paste([command]).returncode == 1
    assert (site.folder / "draft.json").read_text() == draft
    site.command("bundle", "-o", site.folder / "bundle.PY")
    as_a_user = ["python3", site.folder / "bundle.PY", "learn", *NAMES]
    users_draft = site.head.run(*as_a_user, user=USER, check=False).stdout
    assert re.sub(r".*installed config cannot be read.*\n", "", users_draft) == draft

    command, shown = blocks("3.")
    preview = site.paste([command])
    assert (preview.returncode, shown in preview.stdout) == (0, True)
    assert ("stranded" in preview.stdout, words(site)) == (False, BY_HAND)
    for dependent in ("queue old", "reservation R", f"running job {running}", waiting[0]):
        assert dependent in " ".join(preview.stdout.split())

    assert site.paste(blocks("4.")).returncode == 0
    site.wait_for_value("node3", "gpu_type", "V100")
    site.count_periods(site.moms[0], 2)
    right = {**BY_HAND, "node3": ("V100", "v100")}
    assert (words(site), site.findings()) == (right, {})
    sent = re.findall(
        r"resources_available\.gpu_t(?:ype|ags)=(\S+)", site.head.log("server")[seen:]
    )
    assert "None" not in sent
    site.head.run("qrls", *waiting, array)
    ran_on = [set(site.output(job).split()) for job in waiting]
    assert (ran_on[0], ran_on[2]) == ({"node1", "node2"}, {"node3", "node4"})
    assert ran_on[1] in ({"node1"}, {"node2"})
    assert site.output(array.replace("[]", "[2]")).strip() in ("node3", "node4")

    line = '"publish": []'  # `doctor` gives that only after a hundred jobs.
    (site.folder / "draft.json").write_text(draft.replace("{", "{" + line + ",", 1))
    assert site.paste(["set -e", *blocks("5.")]).returncode == 0
    assert ("gpu_model" in site.nodes()["node1"], words(site)) == (False, right)

    site.grow(5)
    site.plug(site.moms[4], A100)
    site.plug(site.moms[3], A100)  # A swapped card.
    right.update(node4=BY_HAND["node1"], node5=BY_HAND["node1"])
    wait_for(lambda: words(site) == right, "the new host and the new card")
    site.restart_server()
    wait_for(lambda: words(site) == right, "the values after a restart")

    assert site.paste(blocks("The way back")).returncode == 0
    assert words(site) == {**BY_HAND, "node5": (None, None)}
    assert site.job(running)["job_state"] == "R"


def test_values_keep_their_spelling_and_jobs_reach_them(site):
    words = {
        "with_space": "RTX 6000",
        "with_plus": "H100+",
        "with_colon": "a:b",
        "with_slash": "a/b",
    }
    custom = {
        name: {"type": "string", "rules": [{"if": {"hostname": "node2"}, "then": word}]}
        for name, word in words.items()
    }
    every = [{"if": {"hostname": "node2"}, "then": list(words.values())}]
    site.install(custom={**custom, "every": {"type": "string_array", "rules": every}})
    site.wait_for_value("node2", "every", ",".join(words.values()))
    site.restart_server()
    for name, word in words.items():
        assert site.nodes()["node2"][name] == word
        if "+" in word:  # The scheduler takes such a job for invalid, with no hooks too.
            continue
        assert site.placement("-l", f"select=\"1:{name}='{word}':every='{word}'\"") == {"node2"}
        assert site.placement("-l", f'nodes=1,{name}="{word}"') == {"node2"}
    assert site.findings() == {}
