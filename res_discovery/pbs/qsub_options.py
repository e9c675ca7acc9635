"""Reads the `-l` and `-q` options of qsub, as people type them or as a script has them."""

import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from . import select_spec

SCRIPT_LIMIT = 2**20
DIRECTIVE = "#PBS"
_FLAGS = "fhIVXz"
_TAKE_A_VALUE = "aAcCejJklmMNopPqrRSuvW"
_ONLY_FLAGS = re.compile(f"-[{_FLAGS}]+")
_OPTION = re.compile(f"-[{_FLAGS}]*(?P<letter>[{_TAKE_A_VALUE}])(?P<value>.*)")
# Outside quotes, a backslash protects the next character.
_QUOTED = r"""'([^']*)'|"([^"]*)"|\\(.)"""
_WORD = re.compile(rf"(?:{_QUOTED}|\S)+")
_OPTION_OR_RESOURCE = re.compile(r"-[A-Za-z]|[\w-]+=")
_QUOTED_LIST = re.compile(r"""([\w-]+)=(["'])([^"'=]*,[^"'=]*)\2""")


class Options(NamedTuple):
    resources: Dict[str, str]
    queue: str = ""
    notes: List[str] = []
    refusal: str = ""  # Why qsub would not take the script.
    is_stored: bool = False  # They are a job's, so the submit hook has had its say.

    def over(self, script: "Options") -> "Options":
        """Lay the command line's options over a script's."""
        resources = {**script.resources, **self.resources}
        refusal = self.refusal or script.refusal
        return script._replace(
            resources=resources, queue=self.queue or script.queue, refusal=refusal
        )


# As people type them.


def typed(arguments: Sequence[str]) -> Options:
    """Read arguments that each are what follows -l, or a whole pasted line. Raises ValueError."""
    resources: Dict[str, str] = {}
    queue = ""
    for argument in map(str.strip, arguments):
        if len(argument) > 2 * select_spec.LENGTH_LIMIT:
            raise ValueError(f"it is past the limit of {select_spec.LENGTH_LIMIT} characters")
        text = re.sub(rf"^({DIRECTIVE}|qsub)(\s+|$)", "", argument)
        is_pasted_line = text != argument
        for letter, value in _typed_options(text):
            if letter == "q":
                queue = value
            elif letter == "l":
                if not re.match("[0-9]|[^=]+=|$", value):
                    raise ValueError(f"{value!r} is no resource=value, and no script is named so")
                resources.update(_resources(value, may_have_lost_quotes=not is_pasted_line))
    return Options(resources, queue)


def refusal_of_commas(value: str) -> str:
    """Say why qsub would refuse this value of -l, if it has a list without quotes."""
    as_qsub_reads_it = _resources(value, may_have_lost_quotes=False)
    if as_qsub_reads_it == _resources(value, may_have_lost_quotes=True):
        return ""
    return "qsub splits its -l at each comma that has no quotes; write | between choices"


def _typed_options(text: str) -> Iterator[Tuple[str, str]]:
    """Yield each option's letter and value. People leave out the -l, so it is put back."""
    pieces = _words(text)
    if not text.startswith("-"):
        pieces = _with_spaces_in_values(pieces)
    words = []
    for piece in pieces:
        if piece.startswith("-"):
            words += _words(piece)
        else:
            words.append(piece)
    for letter, value in _options(iter(words)):
        if letter:
            yield letter, value
        elif "=" in value or value == pieces[0]:
            yield "l", value


def _with_spaces_in_values(words: List[str]) -> List[str]:
    """Join again the words of a value such as "a b", whose quotes the shell has taken off."""
    joined = words[:1]
    for word in words[1:]:
        if joined[-1].endswith((",", ":", "+")) or not _OPTION_OR_RESOURCE.match(word):
            joined[-1] += " " + word
        else:
            joined.append(word)
    return joined


# As a script has them.


def of_script(text: str) -> Options:
    """Read directives as qsub does: up to the first command, and a resource's first value."""
    directives = _Directives()
    lines = iter(text.splitlines())
    for line in map(str.strip, lines):
        if line.startswith(DIRECTIVE):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "").rstrip()
            directives.read(line)
        elif line and not line.startswith(("#", ":")):
            break
    notes = []
    if re.search("(?m)^#SBATCH", text):
        notes.append("qsub ignores the #SBATCH lines")
    if "\r\n" in text:
        notes.append("a newer qsub refuses DOS line ends; run dos2unix")
    if any(line.lstrip().startswith(DIRECTIVE) for line in lines):
        notes.append(f"qsub ignores the {DIRECTIVE} lines after the script's first command")
    return Options(directives.resources, directives.queue, notes, directives.refusal)


class _Directives:
    """What a script's directives have said so far."""

    def __init__(self) -> None:
        self.resources: Dict[str, str] = {}
        self.queue = ""
        self.refusal = ""

    def read(self, line: str) -> None:
        words = _words(line[len(DIRECTIVE) :])
        try:
            for letter, value in _options(map(_without_quotes, words)):
                if letter is None:
                    raise ValueError(f"cannot read {value!r}")
                if letter == "l":
                    self.read_resources(line, value)
                elif letter == "q":
                    self.queue = value
        except ValueError as error:
            self.refuse(f"qsub {error} in `{line[:200]}`")

    def read_resources(self, line: str, value: str) -> None:
        if re.search("^,|,,|,$|&", value):
            raise ValueError(f"cannot read {value!r}")
        value = self.without_quoted_commas(line, value)
        first_values = dict(reversed(_resources(value, may_have_lost_quotes=False)))
        self.resources = {**first_values, **self.resources}

    def without_quoted_commas(self, line: str, value: str) -> str:
        """Return a -l value with `a="b,c"` as it was meant, `a=b|c`. qsub refuses the former."""
        meant = None
        for name, _, listed in _QUOTED_LIST.findall(line):
            written = f"{name}={listed}"  # The quotes are gone from `value`.
            if written in value:
                meant = name + "=" + "|".join(word.strip() for word in listed.split(","))
                value = value.replace(written, meant)
        if meant:
            self.refuse(
                f"qsub drops the quotes in a {DIRECTIVE} line, so it refuses the comma; "
                f"write {meant}"
            )
        return value

    def refuse(self, reason: str) -> None:
        if not self.refusal:  # qsub stops at the first.
            self.refusal = reason


def _without_quotes(word: str) -> str:
    unquoted_parts = re.sub(_QUOTED, "", word)
    if "'" in unquoted_parts or '"' in unquoted_parts:
        raise ValueError("finds an unmatched quote")
    return re.sub(_QUOTED, r"\1\2\3", word)


# For both.


def _words(text: str) -> List[str]:
    """Split at each space outside quotes."""
    return [word.group() for word in _WORD.finditer(text)]


def _options(words: Iterator[str]) -> Iterator[Tuple[Optional[str], str]]:
    """Yield each option's letter and value. A word that is no whole option has no letter."""
    for word in words:
        if _ONLY_FLAGS.fullmatch(word):
            continue
        option = _OPTION.fullmatch(word)
        if option is None:
            yield None, word
            continue
        value = option.group("value") or next(words, None)
        if value is None:
            yield None, word
        else:
            yield option.group("letter"), select_spec.unquote(value)


def _resources(text: str, may_have_lost_quotes: bool) -> List[Tuple[str, str]]:
    """Split at each comma, as qsub does, unless a shell may have turned a="b,c" into a=b,c."""
    parts: List[str] = []
    for part in map(str.strip, select_spec.split(text, ",")):
        if may_have_lost_quotes and parts and _continues_a_list(parts[-1], part):
            parts[-1] += "," + part
        else:
            parts.append(part)
    resources = []
    for part in parts:
        if part:
            name, _, value = part.partition("=")
            resources.append((name.strip(), value))
    return resources


def _continues_a_list(before: str, part: str) -> bool:
    ends_in_a_word = re.search(r"(?<!place)=\^?[A-Za-z][^=]*$", before)
    names_a_resource = "=" in part.split(":")[0]
    return bool(ends_in_a_word) and not names_a_resource
