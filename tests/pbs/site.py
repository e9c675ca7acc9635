"""The throw-away cluster with stand-in hardware, and an administrator's actions on it."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

from res_discovery.gpu_jobs.steps import mps
from res_discovery.system import control_groups

from ..standins import gpus
from ..support import COMMAND, INCUMBENT, PROJECT, write_config, write_tree
from .cluster import Cluster, wait_for

HOOK = "res_discovery"
NEVER = 30_000_000  # A `refresh` that no test will meet.
INCUMBENT_TYPES = {
    **dict.fromkeys(["cgroups", "cpu_flag", "cpu_vendor", "os", "osfamily"], "string"),
    **dict.fromkeys(["cuda_version", "gpu_cap", "pbs_server"], "string"),
    **{"gpu_mem": "size", "spec": "float", "singularity": "boolean"},
}

# pbs_cgroups counts a GPU only if it has a device file. These are /dev/full and /dev/random.
PRIVATE_DEV = """
    mkdir "$0"; cp -ax /dev/. "$0"; mount --bind /dev/pts "$0/pts"
    mknod -m 666 "$0/nvidia0" c 1 7; mknod -m 666 "$0/nvidia1" c 1 8
    mount --rbind "$0" /dev
"""


def installed_pbs():
    qmgr = shutil.which("qmgr")
    folder = os.environ.get("PBS_EXEC") or (Path(qmgr).resolve().parents[1] if qmgr else "/opt/pbs")
    if not Path(folder, "sbin/pbs_server").exists():
        raise SystemExit(f"there is no OpenPBS server in {folder}; set PBS_EXEC")
    return Path(folder)


class Site(Cluster):
    def __init__(self):
        super().__init__(installed_pbs())
        self.standins = gpus.build(self.folder / "standins")
        self.sched_config = self.head.home / "sched_priv/sched_config"
        self.stock_sched_config = self.sched_config.read_text()
        self.cgroups_script = (self.head.home / "server_priv/hooks/pbs_cgroups.PY").read_bytes()
        self.machines = [self.new_mom(name) for name in ("node1", "node2")]
        self.moms = list(self.machines)
        for mom in self.moms:
            mom.run("pbs_mom")

    def new_mom(self, name):
        mom = super().new_mom(name)
        mom.driver = gpus.Driver(mom.folder / "nvml")
        mom.sysfs = write_tree(mom.folder / "sys", {"bus/pci/devices": {}, "class": {}})
        for part in ("bus", "class"):
            mom.run("mount", "--bind", mom.sysfs / part, f"/sys/{part}")
        (mom.home / "pbs_environment").write_text(
            f"PATH={mom.folder}/bin:{self.standins}:/bin:/usr/bin\n"
            f"LD_LIBRARY_PATH={mom.folder}/lib:{self.standins}\nSTANDIN_NVML={mom.driver.folder}\n"
        )
        mom.run("sh", "-ec", "mkdir -p $0; mount -t tmpfs -o mode=755 links $0", mps.LINKS)
        mom.run("sh", "-ec", PRIVATE_DEV, mom.folder / "dev")
        return mom

    def grow(self, count):
        """To that many hosts, until the next reset."""
        self.machines += [self.new_mom(f"node{n + 1}") for n in range(len(self.machines), count)]
        for mom in self.machines[len(self.moms) : count]:
            self.qmgr(f"create node {mom.name}")
            mom.run("pbs_mom")
            self.moms.append(mom)
        self.wait_until_up()

    def reset(self):
        """Back to a bare PBS with two idle hosts that have no GPU."""
        self.head.run("sh", "-c", "qselect | xargs -r qdel -W force", check=False)
        for reservation in re.findall(r"Resv ID: (\S+)", self.head.run("pbs_rstat", "-f").stdout):
            self.head.run("pbs_rdel", reservation)
        # PBS can take minutes to delete a hook from a host, so that is done by hand.
        for mom in self.moms:
            daemons = ["--ns", mom.holder.pid, "--nslist", "net", "pbs_"]
            mom.run("pkill", "-KILL", *daemons, check=False)
            wait_for(lambda m=mom, d=daemons: m.run("pgrep", *d, check=False).returncode, "its end")
            private = mom.home / "mom_priv"
            for path in [*private.glob("hooks/*res_disc*"), *private.glob("hooks/pbs_cgroups.*")]:
                path.unlink()
            mom.run("sh", "-c", f"rm -rf {private}/jobs/*")
        for fence in Path(control_groups.of_process(os.getpid())).glob("res_discovery.*"):
            control_groups.remove(str(fence))  # A test that has failed may have left it.
        self.qmgr("set hook pbs_cgroups enabled=false", "set server scheduling=true")
        for name in set(self.listing("qmgr", "-c", "list hook")) - {"pbs_cgroups"}:
            self.qmgr(f"set hook {name} fail_action=none", f"set hook {name} enabled=false")
            self.qmgr(f"set hook {name} event=periodic")
            self.qmgr(f"delete hook {name}")
        self.head.run("sh", "-c", "qselect -x | xargs -r qdel -x -W force")
        self.head.run("qmgr", "-c", "unset node @default comment,queue", check=False)
        if len(self.nodes()) > 20:
            self.head.run("qmgr", "-c", "delete node @default", check=False)
        for vnode in reversed(self.nodes()):
            self.head.run("qmgr", "-c", f"delete node {vnode}", check=False)
        self.qmgr("unset queue workq node_group_key,max_run")
        for queue in set(self.listing("qmgr", "-c", "list queue @default")) - {"workq"}:
            self.qmgr(f"delete queue {queue}")
        self.qmgr("unset server node_group_key,node_group_enable,resources_default.select,comment")
        self.qmgr("unset server restrict_res_to_release_on_suspend")
        self.qmgr(
            "unset sched default comment",
            "unset sched default only_explicit_psets,do_not_span_psets",
        )
        for name in self.listing("qmgr", "-c", "list resource"):
            self.qmgr(f"delete resource {name}")
        # With no hook left, the server would keep this copy, and send its old types to a new MoM.
        (self.head.home / "server_priv/hooks/resourcedef").unlink(missing_ok=True)
        shutil.rmtree(self.head.home / "server_priv/res_discovery", ignore_errors=True)
        self.set_sched_config(self.stock_sched_config)
        for mom in self.moms:
            for leftover in ("res_discovery", "config.d"):
                shutil.rmtree(mom.home / "mom_priv" / leftover, ignore_errors=True)
            for leftover in [*(mom.sysfs / "class").iterdir(), mom.driver.folder]:
                shutil.rmtree(leftover)
            for leftover in ("bin", "lib"):
                shutil.rmtree(mom.folder / leftover, ignore_errors=True)
            mom.driver.folder.mkdir()
            mom.run("umount", "/proc/meminfo", check=False)
            (mom.home / "mom_priv/hooks/resourcedef").unlink(missing_ok=True)
            self.plug(mom)
        self.moms = []
        self.grow(2)

    def wait_until_up(self):
        up = {"free", "job-busy"}
        wait_for(lambda: {n["state"] for n in self.nodes().values()} <= up, "the nodes to be up")

    def restart(self, mom):
        self.take_down(mom)
        mom.run("pbs_mom")
        self.wait_until_up()

    def values(self):
        """What each vnode has, less what PBS keeps for itself."""
        own = ("last_", "pcpus", "resources_assigned", "jobs", "state", "comment")
        own += ("discovery_unsaved",)  # A MoM sends it again to a restarted server.
        return {
            name: {key: text for key, text in node.items() if not key.startswith(own)}
            for name, node in self.nodes().items()
        }

    def restart_server(self, how=signal.SIGTERM, wait=True):
        self.head.stop("server", how)
        self.head.run("pbs_server")
        wait_for(lambda: len(self.nodes()) >= 2, "the server")
        if wait:
            self.wait_until_up()

    def enable_pbs_cgroups(self, script=None, **config):
        """The real hook, or `script` in its place where only its config matters."""
        write_tree(self.folder, {"cgroups.py": script or self.cgroups_script})
        path = write_config(self.folder / "cgroups.json", **config)
        commands = (
            f"import hook pbs_cgroups application/x-python default {self.folder}/cgroups.py",
            f"import hook pbs_cgroups application/x-config default {path}",
            "set hook pbs_cgroups enabled=true",
        )

        def has_arrived(mom, suffix):
            name = "hooks/pbs_cgroups." + suffix
            copy, original = mom.home / "mom_priv" / name, self.head.home / "server_priv" / name
            return copy.exists() and copy.read_bytes() == original.read_bytes()

        def is_everywhere():
            """A host that has just started can miss a change, so it is made until they have it."""
            self.qmgr(*commands)
            time.sleep(2)
            return all(has_arrived(mom, each) for mom in self.moms for each in ("HK", "CF", "PY"))

        wait_for(is_everywhere, "pbs_cgroups to reach the hosts")

    def set_sched_config(self, text):
        self.sched_config.write_text(text)
        os.kill(self.head.pid("sched"), signal.SIGHUP)

    def plug(self, mom, *cards, **driver):
        """These cards replace those that the host had."""
        bus = mom.sysfs / "bus/pci/devices"
        for device in bus.iterdir():
            shutil.rmtree(device)
        mom.driver.has(*cards, **driver)
        write_tree(bus, {gpus.address(index): gpus.pci_device() for index in range(len(cards))})

    def set_memory(self, mom, gib):
        rest = Path("/proc/meminfo").read_text().partition("\n")[2]
        path = (
            write_tree(mom.folder, {"meminfo": f"MemTotal: {gib * 2**20} kB\n{rest}"}) / "meminfo"
        )
        mom.run(
            "sh",
            "-c",
            'grep -q " /proc/meminfo " /proc/self/mounts || mount --bind "$0" /proc/meminfo',
            path,
        )

    def set_ports(self, mom, *states):
        ports = (
            {"state": state, "link_layer": "InfiniBand", "rate": "200 Gb/sec"} for state in states
        )
        write_tree(
            mom.sysfs, {f"class/infiniband/mlx5_{n}/ports/1": p for n, p in enumerate(ports)}
        )

    def split_into_vnodes(self, mom, cpus=1):
        """Two vnodes with those CPUs each, beside a natural one with none."""
        self._define_vnodes(mom, {mom.name: 0, f"{mom.name}[0]": cpus, f"{mom.name}[1]": cpus})

    def add_vnodes(self, mom, count):
        self._define_vnodes(mom, {f"v{number}": 1 for number in range(count)})

    def _define_vnodes(self, mom, cpus):
        lines = [f"{vnode}: resources_available.ncpus = {n}\n" for vnode, n in cpus.items()]
        (mom.folder / "vnodes").write_text("".join(["$configversion 2\n", *lines]))
        self.take_down(mom)
        # The server creates vnodes only from a file that is a second newer than the last report.
        time.sleep(1.1)
        mom.run("pbs_mom", "-s", "insert", "vnodes", mom.folder / "vnodes")
        mom.run("pbs_mom")
        wait_for(lambda: self.nodes().keys() >= cpus.keys(), "the vnodes")
        self.wait_until_up()

    def command(self, *arguments, **options):
        return self.head.run(*COMMAND, *arguments, **options)

    def json(self, *arguments):
        return json.loads(self.command(*arguments, "--json", check=False).stdout)

    def config(self, **keys):
        return write_config(self.folder / "config.json", **{"refresh": NEVER, **keys})

    def install(self, *options, **keys):
        """With a period of one second. It returns when every host has published."""
        self.command("install", "--freq", "1", "--config", self.config(**keys), *options)
        for mom in self.moms:
            wait_for(lambda m=mom: "discovery_errors" in self.nodes()[m.name], "the first values")

    def findings(self):
        """Each check of `doctor` that is not ok."""
        return {c["name"]: c for c in self.json("doctor")["checks"] if c["status"] != "ok"}

    def paste(self, lines):
        """Into root's shell on the server's host."""
        path = os.path.dirname(COMMAND[0]) + ":" + self.head.environment["PATH"]
        script = "\n".join([f"cd {self.folder}", *lines])
        script = script.replace(". /etc/pbs.conf\n", '. "$PBS_CONF_FILE"\n')
        return self.head.run("sh", "-c", script, environment={"PATH": path}, check=False)

    def take_down(self, mom):
        mom.stop("mom")
        wait_for(lambda: "down" in self.nodes()[mom.name]["state"], "the node to go down")

    def install_script(self, *options):
        script, python = PROJECT / "tools/install_hook.sh", {"PYTHON": COMMAND[0]}
        return json.loads(self.head.run(script, "--json", *options, environment=python).stdout)

    def install_incumbent(self):
        config = json.loads((INCUMBENT / "config.json").read_text())
        self.qmgr(
            *(f"create resource {k} type={kind},flag=h" for k, kind in INCUMBENT_TYPES.items()),
        )
        self.wait_for_definitions("singularity")
        self.qmgr(
            f"create hook {HOOK} enabled=false",
            f'set hook {HOOK} event="exechost_startup,exechost_periodic",freq=2',
            f"import hook {HOOK} application/x-config default {INCUMBENT}/config.json",
            f"import hook {HOOK} application/x-python default {INCUMBENT}/hook_res_discovery.py",
            f"set hook {HOOK} enabled=true",
        )
        names = ", ".join(INCUMBENT_TYPES)
        self.set_sched_config(self.stock_sched_config.replace(' eoe"', f' eoe, {names}"'))
        for mom in self.moms:
            self.wait_for_value(mom.name, "pbs_server", "head")
        return config

    def wait_for_definitions(self, text):
        files = [mom.home / "mom_priv/hooks/resourcedef" for mom in self.moms]
        wait_for(lambda: all(f.exists() and text in f.read_text() for f in files), text)

    def count_periods(self, mom, periods):
        """Waits for that many runs of the hook on a host with a GPU: each starts NVML once."""
        target = mom.driver.inits() + periods + 1
        wait_for(lambda: mom.driver.inits() >= target, f"{periods} periods", 30 + 3 * periods)
        time.sleep(0.2)
