"""The `-l` and `-q` options of qsub, as people type them or as a script has them."""

import re
from typing import Dict, Iterator, List, NamedTuple, Sequence, Tuple

from . import select_spec

SCRIPT_LIMIT = 2**20
DIRECTIVE = "#PBS"
_TAKE_A_VALUE = "aAcCejJklmMNopPqrRSuvW"


class Options(NamedTuple):
    resources: Dict[str, str]
    queue: str = ""
    notes: List[str] = []

    def over(self, script: "Options") -> "Options":
        resources = {**script.resources, **self.resources}
        return Options(resources, self.queue or script.queue, script.notes + self.notes)


def typed(arguments: Sequence[str]) -> Options:
    """Each is what follows -l, or a whole line that was pasted. Raises ValueError."""
    resources: Dict[str, str] = {}
    queue = ""
    for argument in arguments:
        if len(argument) > 2 * select_spec.LENGTH_LIMIT:
            raise ValueError(f"it is past the limit of {select_spec.LENGTH_LIMIT} characters")
        # Other spaces are in a value that the shell took the quotes off.
        text = re.sub(rf"^\s*({DIRECTIVE}|qsub)(\s+|$)", "", argument.strip())
        words = _words(text) if text.startswith("-") else _words(text, r"-[A-Za-z]|[\w-]+=")
        for letter, value in _options(word for each in words for word in _apart(each)):
            if letter == "q":
                queue = value
            elif letter in ("l", "") and (letter or "=" in value or value == words[0]):
                resources.update(_resources(value))
    return Options(resources, queue)


def of_script(text: str) -> Options:
    """qsub reads up to the first command. Of two values for a resource, it takes the first."""
    resources: Dict[str, str] = {}
    queue, notes = "", []
    if "\r\n" in text:
        notes.append("qsub refuses a script with DOS line ends; run dos2unix on it")
    lines = iter(map(str.strip, re.sub(r"\\\r?\n", "", text).splitlines()))
    for line in lines:
        if line.startswith(DIRECTIVE):
            words = _words(line[len(DIRECTIVE) :])
            if any(word.startswith("#") for word in words):
                notes.append(f"qsub refuses a comment at the end of a {DIRECTIVE} line")
            for letter, value in _options(map(_without_quotes, words)):
                if letter == "l":
                    resources = {**dict(reversed(_resources(value))), **resources}
                queue = value if letter == "q" else queue
        elif line and not line.startswith("#"):
            break
    if any(line.startswith(DIRECTIVE) for line in lines):
        notes.append(f"qsub ignores the {DIRECTIVE} lines after the script's first command")
    return Options(resources, queue, notes)


def _words(text: str, start: str = "") -> List[str]:
    """Split at each space outside quotes, or only before what `start` matches."""
    words: List[str] = []
    for word in re.findall(r"""(?:'[^']*'|"[^"]*"|\S)+""", text):
        if words and start and not re.match(start, word):
            words[-1] += " " + word
        else:
            words.append(word)
    return words


def _without_quotes(word: str) -> str:
    """As a shell takes them off."""
    return re.sub(r"""'[^']*'|"[^"]*\"""", lambda quoted: quoted.group()[1:-1], word)


def _apart(word: str) -> List[str]:
    return _words(word) if word.startswith("-") else [word]


def _options(words: Iterator[str]) -> Iterator[Tuple[str, str]]:
    """Each letter with its value. A word that belongs to no option has no letter."""
    for word in words:
        if word.startswith("#"):
            return
        option = re.fullmatch(f"-[fGhIVXz]*([{_TAKE_A_VALUE}])(.*)", word)
        if option:
            yield option.group(1), select_spec.unquote(option.group(2) or next(words, ""))
        elif not word.startswith("-"):
            yield "", word


def _resources(text: str) -> List[Tuple[str, str]]:
    parts: List[str] = []
    for part in select_spec.split(text, ","):
        if parts and "=" not in part.split(":")[0]:
            parts[-1] += "," + part  # The shell took the quotes off cpu_flag="avx2,fma".
        else:
            parts.append(part.strip())
    pairs = (part.partition("=") for part in parts if part)
    return [(name.strip(), value) for name, _, value in pairs]
