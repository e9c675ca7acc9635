"""What a host sends along with a change, so that no job is placed by the old values."""

from ..model import packed
from ..model.resources import FACTS, MATCH, STAMP, UNSAVED, ByName, Names
from ..model.values import NEUTRAL, are_equal, is_indirect
from ..system.hints import Dict, Optional
from .delivery import Occasion, entries
from .question import Answer, Placement

_OF_THE_CARDS = ("gpu_model", "gpu_cap", "gpu_count")


def with_words_cleared(
    pending: Placement, occasion: Occasion, answer: Optional[Answer]
) -> Placement:
    """If a value changes, also take away the host's words, which came from the old one."""
    changes = [entry for entry in entries(pending) if entry[1] != STAMP.name]
    if answer:
        changes = [
            (vnode, name, text)
            for vnode, name, text in changes
            if not are_equal(occasion.types[name], answer.value(vnode, name), text)
        ]
    if not changes or MATCH.name not in occasion.types:
        return pending
    cleared = {vnode: dict(texts) for vnode, texts in pending.items()}
    for vnode in occasion.wanted:
        words = answer.value(vnode, MATCH.name) if answer else "not known"
        if words and not is_indirect(words):
            cleared.setdefault(vnode, {})[MATCH.name] = NEUTRAL[MATCH.kind]
    return cleared


def with_new_cards_saved(
    pending: Placement, occasion: Occasion, before: Dict[str, str], names: Names
) -> Placement:
    """If the cards are not those of `before`, have PBS save the change as it takes it.

    Any other change waits for the server's hook. Such changes can come from all hosts at once, and
    the mark takes one qmgr command for each vnode to unset.
    """
    sending = pending.get(occasion.natural)
    if not sending or UNSAVED.name not in occasion.types:
        return pending
    old = _unpacked(before)
    new = _unpacked(sending)
    keys = [packed.key_of(resource_id, names) for resource_id in _OF_THE_CARDS]
    if not any(key in old and key in new and old[key] != new[key] for key in keys):
        return pending
    return {vnode: {**texts, UNSAVED.name: "True"} for vnode, texts in pending.items() if texts}


def _unpacked(texts: Dict[str, str]) -> ByName[str]:
    return ByName({**texts, **packed.split_facts(texts.get(FACTS, ""))})
