"""Where a capture keeps what is not a file of the machine."""

FORMAT = 1
# What `capture` adds to the tree, beside the files that the probes read.
EXTRAS = "/res-discovery"


def answer_path(question: str) -> str:
    return f"{EXTRAS}/answers/{question}.json"


def link_question(path: str) -> str:
    return "link" + path.replace("/", "_")


def failure_question(probe: str) -> str:
    return "failure." + probe
