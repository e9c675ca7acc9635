"""An administrator at the double of the server."""

import json
import shlex

from res_discovery.admin.cli import main

from .support import write_config

# What a host with one V100 publishes, in part.
V100_HOST = {
    **{"gpu_cap": "sm_70,compute_70", "gpu_model": "v100_sxm2_16gb,v100", "gpu_mem": "16384mb"},
    **{"gpu_vendor": "nvidia", "os": "rocky9,el9", "cgroups": "memory,v1"},
    **{"discovery_errors": "None", "node_faults": "None", "degraded": "False"},
}


class Administrator:
    def __init__(self, server, capsys):
        self.server, self.capsys = server, capsys

    def run(self, *arguments):
        """The exit status, and the output with its lines joined."""
        status = main(list(map(str, arguments)))
        self.printed = "".join(self.capsys.readouterr())
        return status, " ".join(self.printed.split())

    def json(self, *arguments):
        main([*map(str, arguments), "--json"])
        return json.loads(self.capsys.readouterr().out)

    def config(self, **keys):
        return ["--config", write_config(self.server.home / "site.json", **keys)]

    def install(self, *options, **keys):
        """The hosts then report as `V100_HOST`."""
        status, printed = self.run("install", *self.config(**keys), *options)
        assert status == 0, printed
        for vnode in self.server.nodes:
            skipped = keys.get("disable", ())
            numbers = ["gpu_mem"] if "[" in vnode else []
            found = {k: text for k, text in V100_HOST.items() if k not in [*skipped, *numbers]}
            self.server.report(vnode, **found)

    def findings(self):
        """Each check of `doctor` that is not ok."""
        checks = self.json("doctor")["checks"]
        return {check["name"]: check for check in checks if check["status"] != "ok"}

    def paste(self, lines):
        """Runs the lines that a shell would, but for exports to a file."""
        for words in (shlex.split(line, comments=True) for line in lines):
            if words[:2] == ["qmgr", "-c"]:
                self.server.qmgr(words[2])
            elif words[:1] == ["res-discovery"]:
                self.run(*words[1:])
            else:
                assert words[:1] in ([], ["["], ["sleep"]), words
