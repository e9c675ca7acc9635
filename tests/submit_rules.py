"""The submit hook's judgement, without PBS."""

from res_discovery.config.outline import outline_of
from res_discovery.requests import select_advice
from res_discovery.requests.matching import Survey, Vocabulary
from res_discovery.requests.select_advice import Defaults
from res_discovery.requests.translation import Translator, Vnodes
from res_discovery.server.submit.rewriting import Rewriter


class Rules:
    """Reads and rewrites requests as on a server that has defined all that the config has."""

    def __init__(self, config, strings=(), **flags):
        packed = {each.name: each for each in config.shared.packed().values()}
        resources = {**packed, **config.published()}
        types = {name: each.kind for name, each in resources.items()}
        types.update(dict.fromkeys(strings, "string"))
        flags = {**{name: each.flag for name, each in resources.items()}, **flags}
        self.vocabulary = Vocabulary(outline_of(config), types, flags)
        self.rewriter = Rewriter(config, types, flags)

    def check(self, asked, on_vnodes=()):
        """Return what each chunk means, or the one chunk of a job with no select."""
        words = {}
        for name, word in on_vnodes:
            words.setdefault(name, set()).add(word)
        translator = Translator(self.vocabulary, Vnodes(Survey(words)))
        chunks = [chunk.terms for chunk in select_advice.parse(asked.get("select"))]
        return translator.meaning(chunks or [asked], "", bool(chunks), list)

    def rewrite(self, asked, default=None):
        if not self.rewriter.has_misplaced(asked):
            return None
        return self.rewriter.submission(asked, [Defaults(default)], lambda name: name == "n1")
