"""The `-l` and `-q` options of qsub, as people type them or as a script has them."""

import re
from typing import Dict, Iterator, List, NamedTuple, Sequence, Tuple

from . import select_spec

SCRIPT_LIMIT = 2**20
DIRECTIVE = "#PBS"
_FLAGS = "fhIVXz"
_TAKE_A_VALUE = "aAcCejJklmMNopPqrRSuvW"
# Outside quotes, a backslash protects the next character.
_QUOTED = r"""'([^']*)'|"([^"]*)"|\\(.)"""


class Options(NamedTuple):
    resources: Dict[str, str]
    queue: str = ""
    notes: List[str] = []
    refusal: str = ""  # Why qsub would not take the script.

    def over(self, script: "Options") -> "Options":
        """Lays the command line's options over a script's."""
        resources = {**script.resources, **self.resources}
        return script._replace(resources=resources, queue=self.queue or script.queue)


def typed(arguments: Sequence[str]) -> Options:
    """Reads arguments that each are what follows -l, or a whole pasted line. Raises ValueError."""
    resources: Dict[str, str] = {}
    queue = ""
    for argument in map(str.strip, arguments):
        if len(argument) > 2 * select_spec.LENGTH_LIMIT:
            raise ValueError(f"it is past the limit of {select_spec.LENGTH_LIMIT} characters")
        text = re.sub(rf"^({DIRECTIVE}|qsub)(\s+|$)", "", argument)
        # With no option in front, a space may be in a value that the shell took the quotes off.
        words = _words(text) if text.startswith("-") else _words(text, r"-[A-Za-z]|[\w-]+=")
        apart = (k for word in words for k in (_words(word) if word[0] == "-" else [word]))
        for letter, value in _options(apart):
            if letter == "q":
                queue = value
            elif letter == "l" or (not letter and ("=" in value or value == words[0])):
                if not re.match("[0-9]|[^=]+=|$", value):
                    raise ValueError(f"{value!r} is no resource=value, and no script is named so")
                resources.update(_resources(value, may_have_lost_quotes=text == argument))
    return Options(resources, queue)


def of_script(text: str) -> Options:
    """Reads directives as qsub does: up to the first command, and a resource's first value."""
    resources: Dict[str, str] = {}
    queue, refusal = "", ""
    notes = ["a newer qsub refuses DOS line ends; run dos2unix"] if "\r\n" in text else []
    lines = iter(text.splitlines())
    for line in map(str.strip, lines):
        if line.startswith(DIRECTIVE):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "").rstrip()
            try:
                for letter, value in _options(map(_without_quotes, _words(line[len(DIRECTIVE) :]))):
                    if not letter or (letter == "l" and re.search("^,|,,|,$|&", value)):
                        raise ValueError(f"cannot read {value!r}")
                    if letter == "l":
                        value, complaint = _without_quoted_commas(line, value)
                        refusal = refusal or complaint
                        resources = {**dict(reversed(_resources(value))), **resources}
                    elif letter == "q":
                        queue = value
            except ValueError as error:
                refusal = refusal or f"qsub {error} in `{line[:200]}`"
        elif line and not line.startswith(("#", ":")):
            break
    if any(line.lstrip().startswith(DIRECTIVE) for line in lines):
        notes.append(f"qsub ignores the {DIRECTIVE} lines after the script's first command")
    return Options(resources, queue, notes, refusal)


def _without_quoted_commas(line: str, value: str) -> Tuple[str, str]:
    """Gives a directive's -l value as it was meant, and why qsub refuses it as it is written."""
    complaint = ""
    for name, _, words in re.findall(r"""([\w-]+)=(["'])([^"'=]*,[^"'=]*)\2""", line):
        if f"{name}={words}" in value:  # The quotes are gone from it.
            meant = name + "=" + "|".join(word.strip() for word in words.split(","))
            value = value.replace(f"{name}={words}", meant)
            complaint = f"qsub drops the quotes in a {DIRECTIVE} line, so it refuses the comma; "
            complaint += f"write {meant}"
    return value, complaint


def _words(text: str, start: str = "") -> List[str]:
    """Splits at each space outside quotes, or only at those before what `start` matches."""
    words: List[str] = []
    for word in (found.group() for found in re.finditer(rf"(?:{_QUOTED}|\S)+", text)):
        if words and start and (words[-1][-1] in ",:+" or not re.match(start, word)):
            words[-1] += " " + word
        else:
            words.append(word)
    return words


def _without_quotes(word: str) -> str:
    if re.search("['\"]", re.sub(_QUOTED, "", word)):
        raise ValueError("finds an unmatched quote")
    return re.sub(_QUOTED, r"\1\2\3", word)


def _options(words: Iterator[str]) -> Iterator[Tuple[str, str]]:
    """Yields each option's letter and value. A word that is no whole option has no letter."""
    for word in words:
        option = re.fullmatch(f"-[{_FLAGS}]*([{_TAKE_A_VALUE}])(.*)", word)
        value = option and (option.group(2) or next(words, None))
        if option and value is not None:
            yield option.group(1), select_spec.unquote(value)
        elif not re.fullmatch(f"-[{_FLAGS}]+", word):
            yield "", word


def _resources(text: str, may_have_lost_quotes: bool = False) -> List[Tuple[str, str]]:
    """Splits at each comma, as qsub does, unless a shell may have turned a="b,c" into a=b,c."""
    parts: List[str] = []
    for part in map(str.strip, select_spec.split(text, ",")):
        follows_a_word = parts and re.search("(?<!place)=[A-Za-z][^=]*$", parts[-1])
        if may_have_lost_quotes and follows_a_word and "=" not in part.split(":")[0]:
            parts[-1] += "," + part
        else:
            parts.append(part)
    pairs = (part.partition("=") for part in parts if part)
    return [(name.strip(), value) for name, _, value in pairs]
