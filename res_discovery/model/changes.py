"""What differs from the last run, and how to say so in one line."""

from ..base.hints import Dict, Iterable, Optional

LONG_VALUE = 300


def unsent(
    wanted: Dict[str, Dict[str, str]], assigned: Dict[str, Dict[str, str]], again: Iterable[str]
) -> Dict[str, Dict[str, str]]:
    """For each vnode, the values that it does not have yet, and those to be sent `again`."""
    return {
        vnode: {
            name: text
            for name, text in texts.items()
            if name in again or assigned.get(vnode, {}).get(name) != text
        }
        for vnode, texts in wanted.items()
    }


def describe(name: str, old: Optional[str], new: str) -> str:
    line = f"{name}: {shorten(old or '(unset)')} -> {shorten(new)}"
    if old and max(len(old), len(new)) > LONG_VALUE:
        for verb, first, second in (("added", new, old), ("removed", old, new)):
            others = set(second.split(","))
            only = [element for element in first.split(",") if element not in others]
            if only:
                line += f"; {verb} {shorten(','.join(only))}"
    return line


def shorten(text: str, limit: int = LONG_VALUE) -> str:
    if len(text) <= limit or text.count(",") < 7:
        return text
    elements = text.split(",")
    return ",".join([*elements[:3], "...", *elements[-3:]]) + f" ({len(elements)} in all)"
