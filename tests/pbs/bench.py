"""`make bench`: an empty hook, this hook and a baseline, in turn under the real pbs_python."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from res_discovery.bundle import builder
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.model import packed
from res_discovery.model.site_facts import SiteFacts

from .. import generated_sites, listings
from ..pbs_double import write_definitions
from ..standins import gpus
from ..support import COMMAND, PROJECT, write_tree
from . import bench_gate, bench_jobs, bench_requests, bench_server, bench_server_hook
from .bench_server import Column
from .cluster import require_isolation, system
from .hook_runs import host_event, run_hook
from .site import INCUMBENT_TYPES, NEVER, Site

EMPTY = b"import pbs\npbs.event().accept()\n"
# As many as a Sapphire Rapids has. A virtual machine shows far fewer.
CPU_FLAGS = 172
OF_RELEASE_1 = {
    "refresh": NEVER,
    "spec": {"^node": 5},
    "cpu_flag_filter": ["."],
    "gpu": {"set_ngpus": True},
    "custom": {
        "scratch": {"type": "boolean", "exists": "/scratch"},
        "rack": {"type": "string", "file": "/etc/hostname"},
    },
}
EVERYTHING_ON = {**OF_RELEASE_1, "expect": {"^node": {"mem": "1gb", "cpus": 1, "os_kernel": None}}}
NO_HEALTH = {**OF_RELEASE_1, "disable": ["node_faults", "degraded"]}


OWN_WORDS = {
    "publish": ["gpu_cap", "node_faults", "degraded"],
    "custom": {
        "gpu_type": {
            "type": "string_array",
            "rules": [{"if": {"gpu_model": "a100"}, "then": ["A100", "a100_40gb", "cc80"]}],
        },
        "cpu_type": {"type": "string", "rules": [{"then": "milan"}]},
    },
}
# An array tries every rule. These read four probes, and about half of them apply.
FIFTY_RULES = [
    {
        "if": [
            {"gpu_model": "a100", "gpu_mem_min": f"{n + 1}gb"},
            {"mem": f"{n + 1}gb", "cpus": 1},
        ],
        "unless": [{"cpu_flag": f"flag{n}"}, {"os": f"linux{n}"}],
        "then": f"word{n}",
    }
    for n in range(50)
]
WITH_RULES = {
    **EVERYTHING_ON,
    "custom": {**OF_RELEASE_1["custom"], "words": {"type": "string_array", "rules": FIFTY_RULES}},
}
CUSTOM_TYPES = {"scratch": "boolean", "rack": "string", "cpu_type": "string"}
CUSTOM_TYPES.update(gpu_type="string_array", words="string_array")


def hosts_script():
    """What `install` sends, but with no installation, which this server would not know."""
    script = builder.script(site=SiteFacts(installation="this"))
    return script.replace(b"'installation': 'this'", b"'installation': ''", 1)


class Hook:
    def __init__(self, site, name, script, config, types=()):
        self.site, self.name, self.home = site, name, site.folder / "bench" / name
        write_definitions(self.home, ngpus="long", **CUSTOM_TYPES, **dict(types))
        write_tree(self.home, {"mom_logs": {}, "script.py": script, "config": config})
        self.vnodes, self.values = ["node1"], []

    def run(self, event=None):
        mom = self.site.moms[0]
        environment = {
            "PATH": "/bin:/usr/bin",
            "PBS_CONF_FILE": mom.environment["PBS_CONF_FILE"],
            "PBS_HOME": str(self.home),
            "PBS_HOOK_CONFIG_FILE": str(self.home / "config"),
        }
        if self.site.has_gpus:
            environment.update(LD_LIBRARY_PATH=str(self.site.standins))
            environment.update(PATH=f"{self.site.standins}:/bin:/usr/bin")
            environment.update(STANDIN_NVML=str(mom.driver.folder))
        event = event or host_event(vnodes=self.vnodes, values=self.values)
        run = run_hook(self.home, mom.pbs_exec, self.home / "script.py", environment, event)
        assert "accept=True" in run.output, run.output
        return run

    def settle(self):
        """As on a MoM, later runs are shown what this one set."""
        self.forget()
        assigned = self.run().assigned()
        self.values = [(name, text) for (vnode, name), text in assigned.items() if vnode == "node1"]
        return dict(self.values)

    def forget(self, part=""):
        shutil.rmtree(self.home / "mom_priv/res_discovery" / part, ignore_errors=True)


def median(runs):
    return statistics.median(run.seconds for run in runs) * 1000


def compare(title, hooks, rounds):
    published = {hook.name: hook.settle() for hook in hooks}
    assert published["this"]["discovery_errors"] == "None"
    runs = {hook.name: [] for hook in hooks}
    for _ in range(rounds):
        for hook in hooks:
            runs[hook.name].append(hook.run())
    assert not runs["this"][-1].assigned()
    peaks = {name: statistics.median(run.peak_kib for run in runs[name]) / 1024 for name in runs}
    last = hooks[-1].name
    print(f"\n{title} ({rounds} rounds; ratios are to {last})")
    for name in runs:
        took, ratio = median(runs[name]), median(runs[name]) / median(runs[last])
        print(f"  {name:10}{took:7.1f} ms {ratio:5.2f}x", end="")
        print(f"{peaks[name]:7.1f} MiB {peaks[name] / peaks[last]:5.2f}x")
    extra = (a.seconds - b.seconds for a, b in zip(runs["50_rules"], runs["this"]))
    print(f"  fifty rules add {statistics.median(extra) * 1000:.1f} ms (the median of the rounds)")
    size = sum(len(f"     resources_available.{k} = {v}\n") for k, v in published["this"].items())
    print(f"  this hook adds {size} bytes to the natural vnode in `pbsnodes -av`")


def after_forgetting(hook, part, rounds):
    return median([hook.forget(part) or hook.run() for _ in range(rounds)])


def growth(site, hook, rounds):
    """Each step doubles the input, so linear cost at most doubles the time."""
    core = Path("/proc/cpuinfo").read_text().split("\n\n")[0].split("\n", 1)[1]
    cpuinfo = write_tree(site.folder, {"cpuinfo": ""}) / "cpuinfo"
    system("mount", "--bind", cpuinfo, "/proc/cpuinfo")
    print("\nGrowth            CPUs  vnodes  patterns     steady   new config")
    for scale in (1, 2, 4, 8):
        cpus, vnodes, patterns = 128 * scale, 8 * scale, 625 * scale
        cpuinfo.write_text("".join(f"processor\t: {n}\n{core}\n\n" for n in range(cpus)))
        spec = {f"^rack{n}-node[0-9]+$": n for n in range(patterns)}
        (hook.home / "config").write_text(json.dumps({**EVERYTHING_ON, "spec": spec}))
        hook.vnodes = ["node1", *(f"node1[{n}]" for n in range(vnodes - 1))]
        hook.settle()
        steady = median([hook.run() for _ in range(rounds)])
        full = after_forgetting(hook, "hosts", rounds)
        print(f"{cpus:22}{vnodes:8}{patterns:10}{steady:8.1f} ms{full:10.1f} ms")


def a_host_with_a100s(site, hooks):
    """What the scheduler reads of such a host under each config, and then under the baseline."""
    mom, rated = site.moms[0], bench_requests.RATED
    large = json.loads((PROJECT / "config/large_site.json").read_text())
    configs = {"the defaults": rated, "two own names": OWN_WORDS, "large_site.json": large}
    site.has_gpus = True
    site.plug(mom, *[gpus.A100] * 4)
    site.set_ports(mom, "4: ACTIVE")
    values = {}
    for title, config in configs.items():
        config = json.dumps({**config, **rated})
        values[title] = Hook(site, title[:3], hosts_script(), config).settle()
    others = {}
    types = {name: resource.kind for name, resource in CATALOGUE.items()}
    for hook in hooks:
        if hook.name == "earlier":
            script = (hook.home / "script.py").read_bytes()
            published = Hook(site, "ear", script, json.dumps(rated)).settle()
            others["earlier defaults"] = Column.of_values(published, types)
        if hook.name == "baseline":
            # It finds CUDA only at a path of CESNET's, and its config may not rate this host.
            published = {"cuda_version": "12.4", "spec": "5", **hook.settle()}
            others["baseline"] = Column.of_values(published, {**types, **INCUMBENT_TYPES})
    site.has_gpus = False

    columns = {}
    for title, config in configs.items():
        columns[title] = Column.as_installed(site, config, values[title])
    trimmed = columns["large_site.json"]
    words = ",".join(map(word_of, bench_requests.EXPRESSIONS))
    with_words = {**trimmed.values, "discovery_match": words}
    columns["the same, 20 words"] = trimmed._replace(values=with_words)
    facts = packed.split_facts(with_words["discovery_facts"])
    facts["cpu_flag"] = with_every_flag(facts["cpu_flag"])
    longest = {**with_words, "discovery_facts": packed.join_facts(facts)}
    columns[f"and {CPU_FLAGS} CPU flags"] = trimmed._replace(values=longest)
    print(
        f"\nWith large_site.json, discovery_facts has {len(with_words['discovery_facts'])} bytes,",
        end=" ",
    )
    print(f"or {len(longest['discovery_facts'])} with {CPU_FLAGS} CPU flags")
    return {**columns, **others}


def with_every_flag(text):
    flags = text.split(",")
    return ",".join(flags + [f"flag{n}" for n in range(len(flags), CPU_FLAGS)])


def word_of(expression):
    return packed.join(sorted(term.split("=") for term in expression.split(":")))


def reading_commands(site):
    terms = "2:ncpus={}:mem={}gb:ngpus=1:gpu_mem_min={}gb:os=el9"
    fifty = "select=" + "+".join(terms.format(1 + n % 8, 1 + n, 1 + n % 40) for n in range(50))
    commands = {
        "inventory": ["inventory"],
        "offers": ["offers"],
        "offers --html": ["offers", "--html"],
        "match, 50 chunks": ["match", fifty],
        "the same, --hosts": ["match", fifty, "--hosts"],
        "the same, by rack": ["match", fifty, "place=scatter:group=rack"],
        "the same, unmet": ["match", fifty.replace("ngpus=1", "ngpus=5")],
    }
    for count in (5000, 10000, 20000):
        with open(site.folder / "listing", "w") as listing:
            for n in range(count):
                values = listings.with_gpus(mem=f"{263739000 + n}kb", gpu_driver=f"550.{n // 500}")
                listing.write(listings.vnode(f"gpu{n:05}", {**values, "rack": f"r{n // 128}"}))
        print(f"\n{count} hosts, {os.path.getsize(listing.name) / 1e6:.0f} MB of text")
        for title, words in commands.items():
            time_command(title, words, listing.name)
        hosts = generated_sites.generate(1, kinds=count // 50, sizes=(50, 50))
        listed = generated_sites.listing({k: {**listings.CPU, **v} for k, v in hosts.items()})
        Path(listing.name).write_text(listed)
        time_command("learn, 7 names", ["learn", *generated_sites.HIDDEN], listing.name)


def time_command(title, words, listing):
    timer = ["/usr/bin/time", "--quiet", "--format=%e %M", *COMMAND, *words, "--from", listing]
    seconds, kib = map(float, subprocess.run(timer, capture_output=True, text=True).stderr.split())
    print(f"  {title:20}{seconds:6.2f} s{kib * 1024 / 1e6:6.0f} MB")


def idle_job_hook(site, empty, rounds):
    hook = Hook(site, "job", builder.script("job_gpus_hook"), "{}")
    event = ["pbs.event().job.id=1.head", *host_event("execjob_begin")]
    runs = [(hook.run(event), empty.run(event)) for _ in range(rounds)]
    ours, nothing = map(median, zip(*runs))
    print(
        f"\nAn event of a job that asks for no mode or MPS: {ours:.1f} ms; empty, {nothing:.1f} ms"
    )


def add_devices(mom):
    """A server's worth of PCI devices and links, for the probes to read through."""
    bridges = {f"0000:00:{n:02x}.0": gpus.pci_device("0x8086", "0x088000") for n in range(200)}
    link = {"device": {}, "type": 1, "operstate": "up", "speed": 25000}
    write_tree(mom.sysfs, {"bus/pci/devices": bridges, "class/net": {"eth0": link, "eth1": link}})


def join(mom):
    """Be on that host, so that a baseline can ask the server."""
    import ctypes

    for kind in ("net", "uts", "mnt"):
        with open(f"/proc/{mom.holder.pid}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a hook's script")
    parser.add_argument("--baseline-config", type=Path, help="default: config.json beside it")
    parser.add_argument("--earlier", type=Path, help="the bundle of an earlier release")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument(
        "--only",
        choices=[
            "steady",
            "hosts",
            "jobs",
            "subjobs",
            "commands",
            "cycles",
            "work",
            "restores",
            "gate",
            "qsub",
            "expressions",
            "server",
        ],
    )
    arguments = parser.parse_args()
    require_isolation()
    site = Site()
    if arguments.only in (None, "subjobs"):
        bench_jobs.run(site)
        site.reset()
    site.has_gpus, mom = False, site.moms[0]
    this = Hook(site, "this", hosts_script(), json.dumps(EVERYTHING_ON))
    hooks = [this, Hook(site, "empty", EMPTY, "{}")]
    hooks.append(Hook(site, "no_health", hosts_script(), json.dumps(NO_HEALTH)))
    hooks.append(Hook(site, "50_rules", hosts_script(), json.dumps(WITH_RULES)))
    if arguments.earlier:
        hooks.append(
            Hook(site, "earlier", arguments.earlier.read_bytes(), json.dumps(OF_RELEASE_1))
        )
    if arguments.baseline:
        config = arguments.baseline_config or arguments.baseline.with_name("config.json")
        data = config.read_bytes() if config.exists() else "{}"
        hooks.append(Hook(site, "baseline", arguments.baseline.read_bytes(), data, INCUMBENT_TYPES))
    join(mom)
    print(f"{mom.pbs_exec}, {os.cpu_count()} CPUs")
    columns = {}
    if arguments.only in (None, "work", "cycles"):
        add_devices(mom)
        columns = a_host_with_a100s(site, hooks)
    add_devices(mom)

    if arguments.only in (None, "hosts", "steady"):
        compare("Steady periodic run, no GPU", hooks, arguments.rounds)
    if arguments.only in (None, "hosts"):
        on_hosts(site, hooks, arguments.rounds)
    if arguments.only in (None, "jobs"):
        idle_job_hook(site, hooks[1], arguments.rounds)
    if arguments.only in (None, "commands"):
        reading_commands(site)
    if arguments.only in (None, "work") and shutil.which("valgrind"):
        bench_server.scheduler_instructions(site, columns)
    if arguments.only in (None, "cycles"):
        bench_server.scheduler_cycles(site, columns)
    if arguments.only in (None, "restores"):
        bench_server.restores(site)
    if arguments.only in (None, "gate"):
        bench_gate.freeing(site)
    if arguments.only in (None, "qsub"):
        bench_requests.qsubs(site)
    if arguments.only in (None, "expressions"):
        bench_requests.starts(site)
    if arguments.only in (None, "server"):
        bench_server_hook.run(site)


def on_hosts(site, hooks, rounds):
    this, mom = hooks[0], site.moms[0]
    print(f"\nFirst run ever, with unpacking: {after_forgetting(this, '', 7):.0f} ms")
    site.has_gpus = True
    cards = {gpus.address(n): gpus.pci_device() for n in range(8)}
    write_tree(mom.sysfs / "bus/pci/devices", cards)
    mom.driver.has(*[gpus.A100] * 8, quirks=["init_ms 300"])
    compare("Steady periodic run, 8 GPUs, 300 ms for each NVML start", hooks, 10)
    print(f"\nFirst run ever, with those GPUs: {after_forgetting(this, '', 5):.0f} ms")
    mom.driver.has(*[gpus.A100] * 8, quirks=["init_ms 100000000"])
    (this.home / "config").write_text(json.dumps({**EVERYTHING_ON, "timeout": 2}))
    print(f"\nFirst run ever, NVML hung, timeout of 2 s: {after_forgetting(this, '', 3):.0f} ms")
    site.has_gpus = False
    site.plug(mom)
    growth(site, this, 7)


if __name__ == "__main__":
    sys.exit(main())
