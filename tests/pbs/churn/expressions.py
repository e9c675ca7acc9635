"""The churn test's hardware, and requests with OR, NOT and "at least" that tell its hosts apart."""

from typing import NamedTuple

from ...standins.gpus import A100, H100, T4, V100

# The T4s are in a pool, and each install may move the V100 into it or out of it.
CARDS_IN = {
    "node1": [*[A100] * 5, V100, T4, T4],
    "node2": [*[H100] * 5, V100, T4, T4],
    "node3": [],
}
RATINGS = {"node1": 4.5, "node2": 5, "node3": 4.8}


class Expression(NamedTuple):
    resource: str
    text: str
    hosts: tuple  # Those that satisfy it.

    def __str__(self):
        return f"{self.resource}={self.text}"


# Some host with GPUs satisfies each of these.
OF_HOSTS = [
    Expression("host", "^node1", ("node2", "node3")),
    Expression("host", "^node[2-3]", ("node1",)),
    Expression("host", "node1|node3", ("node1", "node3")),
    Expression("vnode", "^node2", ("node1", "node3")),
    Expression("vnode", "^node1|node3", ("node2",)),
    Expression("spec", "4.8", ("node2", "node3")),
    Expression("spec", "4.9", ("node2",)),
    Expression("spec", "5", ("node2",)),
]
# These hold for every card that `ngpus` can give, wherever the V100 is counted.
OF_CARDS = [
    Expression("gpu_model", "A100|V100", ("node1",)),
    Expression("gpu_model", "h100|v100", ("node2",)),
    Expression("gpu_model", "^a100", ("node2",)),
    Expression("gpu_model", "^h100|t4", ("node1",)),
    Expression("gpu_mem", "16G", ("node1", "node2")),
    Expression("gpu_mem", "16000mb", ("node1", "node2")),
]


def add_one(random, chunk):
    """Return an expression, and what `-l` takes for this chunk with it."""
    terms = chunk.split(":")[1:]
    has_cards = "ngpus=1" in terms or "ngpus=2" in terms
    expression = random.choice(OF_CARDS if has_cards and random.random() < 0.7 else OF_HOSTS)
    if expression in OF_CARDS and "ngpus=1" in terms and random.random() < 0.7:
        terms.remove("ngpus=1")  # The card must bring it.
    terms.append(str(expression))
    if random.random() < 0.3:
        return expression, ",".join(terms)
    return expression, "select=1:" + ":".join(terms)


def another(random, old):
    """Return one for the same resource, so that a qalter replaces the old one."""
    alike = [each for each in (*OF_HOSTS, *OF_CARDS) if each.resource == old.resource]
    return random.choice([each for each in alike if each != old])
