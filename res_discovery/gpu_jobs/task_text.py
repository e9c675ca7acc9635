"""Finds the arguments and variables that PBS would damage on their way through a launch hook.

The MoM writes them to a file as lines of text, and the hook's process reads them back. That drops
whatever is not UTF-8, cuts an argument at a line break, and strips its spaces and quotes.
"""

from ..system.hints import Any, List, Optional

_VARIABLES_START = b'pbs.event().env="""'
_VARIABLES_END = b'"""\n'


def needs_a_bypass(event: Any, mom_priv: str, is_first_task: bool) -> bool:
    """Return True if the task stays whole only if this hook gives PBS no answer.

    That would skip the site's own launch hooks. Where there are any, a task that would start with
    no variables or no arguments at all is refused.
    """
    variables = getattr(event, "env", None)
    if variables is not None and is_whole(_input_of_this_hook(), event.progname, event.argv):
        return False
    from ..pbs import hook_files

    if not hook_files.others_with("execjob_launch", mom_priv):
        return True
    if variables is None and not is_first_task:
        event.reject("res-discovery: a task's variable or argument is not UTF-8; PBS would drop it")
    return False


def is_whole(written: Optional[bytes], program: str, arguments: List[str]) -> bool:
    """Compare what the MoM has `written` with what the hook has been given."""
    if written is None:
        return True
    lines = [f"pbs.event().progname={program}\n"]
    for number, argument in enumerate(arguments):
        lines.append(f"pbs.event().argv[{number}]={argument}\n")
    _, command, rest = written.partition("".join(lines).encode())
    if not command:
        return False
    if rest.startswith(_VARIABLES_START):
        rest = rest[len(_VARIABLES_START) :].partition(_VARIABLES_END)[2]
    return rest.startswith(b"pbs.event().job.")


def _input_of_this_hook() -> Optional[bytes]:
    """Return the file that the MoM has written for this run, which `pbs_python -i` names."""
    with open("/proc/self/cmdline", "rb") as file:
        words = file.read().split(b"\0")
    if b"--hook" not in words or b"-i" not in words:
        return None
    with open(words[words.index(b"-i") + 1], "rb") as file:
        return file.read()
