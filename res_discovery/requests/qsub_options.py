"""The `-l` and `-q` options of qsub, as people type them or as a script has them."""

import re
from typing import Dict, Iterator, List, NamedTuple, Sequence, Tuple

from ..rules import select_spec

SCRIPT_LIMIT = 2**20
DIRECTIVE = "#PBS"
_TAKE_A_VALUE = "aAcCejJklmMNopPqrRSuvW"


class Options(NamedTuple):
    resources: Dict[str, str]
    queue: str = ""
    notes: List[str] = []
    refusal: str = ""  # why qsub would not take the script

    def over(self, script: "Options") -> "Options":
        resources = {**script.resources, **self.resources}
        return script._replace(resources=resources, queue=self.queue or script.queue)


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
            elif letter == "l" or (not letter and ("=" in value or value == words[0])):
                if not re.match("[0-9]|[^=]+=|$", value):
                    raise ValueError(f"{value!r} is no resource=value, and no script is named so")
                resources.update(_resources(value))
    return Options(resources, queue)


def of_script(text: str) -> Options:
    """qsub reads up to the first command. Of two values for a resource, it takes the first."""
    resources: Dict[str, str] = {}
    queue, refusal = "", ""
    notes = ["a newer qsub refuses DOS line ends; run dos2unix"] if "\r\n" in text else []
    lines = iter(text.splitlines())
    for line in map(str.strip, lines):
        if line.startswith(DIRECTIVE):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "").rstrip()
            for letter, value in _options(map(_without_quotes, _words(line[len(DIRECTIVE) :]))):
                if letter == "l":
                    resources = {**dict(reversed(_resources(value))), **resources}
                elif letter == "q":
                    queue = value
                elif not letter:
                    refusal = refusal or f"qsub cannot read {value!r} in `{line[:200]}`"
                    break
        elif line and not line.startswith(("#", ":")):
            break
    if any(line.lstrip().startswith(DIRECTIVE) for line in lines):
        notes.append(f"qsub ignores the {DIRECTIVE} lines after the script's first command")
    return Options(resources, queue, notes, refusal)


def _words(text: str, start: str = "") -> List[str]:
    """Split at each space outside quotes, or only before what `start` matches."""
    words: List[str] = []
    for word in re.findall(r"""(?:'[^']*'|"[^"]*"|\S)+""", text):
        if words and start and (words[-1][-1] in ",:+" or not re.match(start, word)):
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
