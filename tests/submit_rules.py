"""The submit hook's judgement, without PBS."""

from res_discovery.server.submit.checks import Checks

from res_discovery.requests.select_advice import Defaults
from res_discovery.server.submit.rewriting import Rewriter


class Rules:
    """The checks and the rewriting, on a server that has defined all that the config publishes."""

    def __init__(self, config, strings=(), **flags):
        resources = config.published()
        types = {name: each.kind for name, each in resources.items()}
        types.update(dict.fromkeys(strings, "string"))
        flags = {**{name: each.flag for name, each in resources.items()}, **flags}
        self.checks = Checks(config, types, flags, has_gpu_hooks=True)
        self.rewriter = Rewriter(config, types, flags)

    def check(self, asked, on_vnodes=()):
        return self.checks.check(asked, lambda *term: term in on_vnodes)

    def rewrite(self, asked, default=None):
        if not self.rewriter.has_misplaced(asked):
            return None
        return self.rewriter.submission(asked, [Defaults(default)], lambda name: name == "n1")
