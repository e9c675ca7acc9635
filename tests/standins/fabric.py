"""An InfiniBand fabric, simulated by `ibsim`: a spine, two leaves, and hosts."""

import glob
import subprocess

from ..support import require

LEAVES = {"left": 0xAAAA, "right": 0xBBBB}
# Python does not see the simulator's own sysfs.
PORT = {
    "class/infiniband/ibsim0/ports/1": {
        **{"state": "4: ACTIVE", "link_layer": "InfiniBand", "rate": "200 Gb/sec"},
        **{"lid": "0x1", "counters/link_downed": 0},
    }
}


def xdr_cable(adapter, planes, guid):
    """A ConnectX-8 in sysfs: one port that cannot send management packets, and its four planes."""
    port = {"state": "4: ACTIVE", "link_layer": "InfiniBand", "gids/0": f"fe80:0:0:0:0:0:0:{guid}"}
    plane = {**port, "rate": "200 Gb/sec (1X XDR)", "cap_mask": "0xa750e848"}
    return {
        f"{adapter}/ports/1": {**port, "rate": "800 Gb/sec (4X XDR)", "cap_mask": "0xa751ec48"},
        f"{planes}/ports": dict.fromkeys("1234", plane),
    }


def place(leaf):
    return f"ib_{LEAVES[leaf]:016x}"


def library():
    found = glob.glob("/usr/lib/*/umad2sim/libumad2sim.so")
    return require(found[0] if found else None, "ibsim")


def _description(cables):
    """`cables` has each host's leaf, or the host at its other end."""
    numbers = {host: number for number, host in enumerate(cables, 2)}
    lines = ['Switch 4 "spine"', '[1] "left"[1]', '[2] "right"[1]', ""]
    for uplink, (leaf, guid) in enumerate(LEAVES.items(), 1):
        lines += [f"switchguid={guid:#x}", f'Switch 24 "{leaf}"', f'[1] "spine"[{uplink}]']
        lines += [f'[{numbers[host]}] "{host}"[1]' for host in cables if cables[host] == leaf]
        lines.append("")
    for host, end in cables.items():
        lines += [f'Hca 1 "{host}"', f'[1] "{end}"[{numbers[host] if end in LEAVES else 1}]', ""]
    return "\n".join(lines)


class Fabric:
    def __init__(self, folder, cables, environment=None):
        self.library, self.free_port = library(), 12
        (folder / "fabric").write_text(_description(cables))
        self.process = subprocess.Popen(
            ["stdbuf", "-oL", "ibsim", "-s", folder / "fabric"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
        )
        self._tell()

    def _tell(self, *commands):
        """It returns once the console has answered a question that follows them."""
        print(*commands, "Verbose", sep="\n", file=self.process.stdin, flush=True)
        assert any("verbose level" in line for line in self.process.stdout), "ibsim has ended"

    def cut(self, host):
        self._tell(f'Unlink "{host}"[1]')

    def move(self, host, leaf):
        self.free_port += 1
        self._tell(f'Unlink "{host}"[1]', f'Link "{host}"[1] "{leaf}"[{self.free_port}]')

    def stop(self):
        self.process.kill()
        self.process.communicate()
