"""A host's expected cards are those on its bus, and those that it had earlier in this boot."""

from ...host.live import Host
from ...system.hints import TYPE_CHECKING, Any, Dict, List
from .. import Settings
from . import pci
from .pci import Device

if TYPE_CHECKING:
    from ...model.gpus import Gpu

# A key of `Host.memory`. It outlasts an upgrade, because a lost card cannot be found again.
SEEN = "gpus_seen"
# Nor can the width that a link had, so this outlasts one too.
WIDEST = "gpus_widest_link"


def _of_this_boot(host: Host, key: str) -> Dict[str, Any]:
    def recall() -> Dict[str, Any]:
        boot, cards = host.memory.get(key, (None, {}))
        return dict(cards) if cards and boot == host.boot_id() else {}

    return host.ask(key, recall) or {}


def seen_earlier(host: Host) -> List[Device]:
    cards = _of_this_boot(host, SEEN)
    return [Device(vendor, address, name, None) for address, (vendor, name) in cards.items()]


def remember(host: Host, cards: List[Device]) -> None:
    """Keeps the cards until the next boot. Of two names for one address, the later is kept."""
    names = {card.address: card.name for card in cards if card.name}
    known = {card.address: [card.vendor, names.get(card.address)] for card in cards if card.address}
    host.memory[SEEN] = (host.boot_id(), known)


def with_widest_link(host: Host, gpus: List["Gpu"]) -> List["Gpu"]:
    """Adds to each card's health the most PCIe lanes that it has had in this boot."""
    widest, found = _of_this_boot(host, WIDEST), []
    for gpu in gpus:
        if gpu.address and "link_width" in gpu.health:
            widest[gpu.address] = max(gpu.health["link_width"], widest.get(gpu.address, 0))
            gpu = gpu._replace(health={**gpu.health, "widest_link": widest[gpu.address]})
        found.append(gpu)
    host.memory[WIDEST] = (host.boot_id(), widest)
    return found


def expected(host: Host, on_bus: List[Device]) -> List[Device]:
    """Lists the expected cards, without any that has since been passed to a virtual machine."""
    cards = {card.address: card for card in seen_earlier(host)}
    cards = {k: card for k, card in cards.items() if not pci.is_passed_to_guest(host, k)}
    for device in on_bus:
        earlier = cards.get(device.address, device)
        cards[device.address] = device._replace(name=earlier.name or device.name)
    return list(cards.values())


def not_excluded(cards: List[Device], settings: Settings) -> List[Device]:
    if not cards or not settings.gpu.exclude:
        return cards
    from .models import is_excluded

    return [
        card for card in cards if not is_excluded(settings.gpu.exclude, card.address, card.name)
    ]


def has_cards(host: Host, settings: Settings) -> bool:
    return bool(not_excluded(expected(host, pci.scan(host)), settings))
