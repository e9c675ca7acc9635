"""Which cards a host should have: those on the bus, and those that it had earlier in this boot."""

from ...base.hints import Dict, List, Optional
from ...host.live import Host
from ...model.key import Options
from . import pci
from .keys import EXCLUDE
from .pci import Device

# In the host's memory. Unlike the rest of that, it is no cache: nothing could find it out again.
SEEN = "gpus_seen"


def seen_earlier(host: Host) -> List[Device]:
    def recall() -> Dict[str, List[Optional[str]]]:
        boot, cards = host.memory.get(SEEN, (None, {}))
        return dict(cards) if cards and boot == host.boot_id() else {}

    cards = host.ask(SEEN, recall) or {}
    return [Device(vendor, address, name, None) for address, (vendor, name) in cards.items()]


def remember(host: Host, cards: List[Device]) -> None:
    """Of two with one address, the later has the better name, if it has any."""
    names = {card.address: card.name for card in cards if card.name}
    known = {card.address: [card.vendor, names.get(card.address)] for card in cards if card.address}
    host.memory[SEEN] = (host.boot_id(), known)


def expected(host: Host, on_bus: List[Device]) -> List[Device]:
    """A card that has been passed to a guest since is not missing."""
    cards = {card.address: card for card in seen_earlier(host)}
    cards = {k: card for k, card in cards.items() if not pci.is_a_guests(host, k)}
    for device in on_bus:
        earlier = cards.get(device.address, device)
        cards[device.address] = device._replace(name=earlier.name or device.name)
    return list(cards.values())


def not_excluded(cards: List[Device], settings: Options) -> List[Device]:
    if not cards or not settings[EXCLUDE]:
        return cards
    from .models import is_excluded

    return [card for card in cards if not is_excluded(settings[EXCLUDE], card.address, card.name)]


def has_cards(host: Host, settings: Options) -> bool:
    return bool(not_excluded(expected(host, pci.scan(host)), settings))
