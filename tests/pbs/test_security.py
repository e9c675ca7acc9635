"""The commands of the security page, and `install --wait` where a host has missed the hook."""

import json
import os
import re
import signal

from ..support import PROJECT, write_tree
from .cluster import wait_for


def test_the_pages_commands_pass_for_the_reviewed_source_and_show_an_edit(site):
    site.install("--job-hooks", "--gate", "--wait")
    page = (PROJECT / "docs/security.md").read_text().replace("/etc/pbs.conf", "$PBS_CONF_FILE")
    on_the_server, anywhere = re.findall(r"```sh\n(.*?)```", page, re.S)
    checkout = site.folder / "checkout"
    site.head.run("sh", "-c", f"rm -rf {checkout}; mkdir {checkout}")
    site.head.run("cp", "-a", PROJECT / "res_discovery", PROJECT / "hook", checkout)

    def sums(machine):
        printed = machine.run("sh", "-c", anywhere).stdout
        return {line for line in printed.splitlines() if not re.search("submit|server", line)}

    def differences():
        return site.paste([f"cd {checkout}", on_the_server]).stdout

    assert [line.split()[0] for line in differences().splitlines()] == ["ok"] * 5
    assert (len(sums(site.head)), sums(site.head)) == (4, sums(site.moms[0]))
    with open(site.moms[0].home / "mom_priv/hooks/res_discovery.PY", "a") as script:
        script.write("pass\n")
    assert sums(site.head) != sums(site.moms[0])
    script = site.qmgr("export hook res_discovery application/x-python default")
    write_tree(site.folder, {"edited.py": script[script.index("#!") :] + "pass\n"})
    site.qmgr(f"import hook res_discovery application/x-python default {site.folder}/edited.py")
    assert "its script has been edited" in differences()
    with open(checkout / "res_discovery/system/text.py", "a") as module:
        module.write("pass\n")
    assert "text.py" in differences()


def test_wait_restarts_the_hook_for_a_host_that_has_lost_it_and_names_a_stuck_one(site):
    site.install("--wait")
    assert "discovery_stamp" not in site.head.run("pbsnodes", "-a", user="pbstester").stdout
    private = site.moms[1].home / "mom_priv/hooks"
    (private / "res_discovery.PY").write_text("pass\n")
    site.qmgr("unset node node2 resources_available.discovery_stamp")
    found = site.json("install", "--wait", "40")["wait"]
    assert (found["restarted"], found["confirmed"]) == (True, ["node1", "node2"])
    config = ["--config", site.config(overrides={"node2": {"os": "other"}})]
    found = site.json("install", *config, "--wait", "40")["wait"]
    assert [(each["resource"], each["new"]) for each in found["values"]] == [("os", "other")]

    os.kill(site.moms[1].pid("mom"), signal.SIGSTOP)
    done = site.command("install", "--config", site.config(), "--wait", "10", "--json", check=False)
    os.kill(site.moms[1].pid("mom"), signal.SIGCONT)
    # Until PBS gives up on the stuck host, it may send the other nothing either.
    assert "node2" in json.loads(done.stdout)["wait"]["silent"]
    assert done.returncode == 1
    assert site.command("install", "--wait", "60").returncode == 0
    site.take_down(site.moms[1])
    assert site.json("install", "--config", site.config(timeout=9), "--wait")["wait"]["down"] == [
        "node2"
    ]
    site.moms[1].run("pbs_mom")
    wait_for(lambda: "hosts behind" not in site.findings(), "the host to catch up")
