"""The readings behind `gpu.usage`, on cards that may be busy with other work."""

import collections
import time

import pytest

from . import driver, smi

ROUNDS, PAUSE = 20, 0.25
# In each reading's own unit.
SLACK = {"busy_percent": 10, "memory_percent": 1, "watts": 10}
# More than any card draws, and less than an idle one would seem to if millijoules were joules.
MOST_WATTS = 4000


@pytest.fixture(scope="module")
def named(units):
    return {unit.name(): unit for card in units.values() for unit in card}


@pytest.fixture
def take(named):
    """One process takes all, for without persistence mode the counters end with the last client."""
    with driver.helper() as call:
        yield lambda: call(driver.take, list(named))


def percent_used(part):
    return 100 * part.used_mib / part.mib if part.mib and part.used_mib is not None else None


def smi_readings():
    for card in smi.cards():
        for part in card.slices or ():
            yield ",".join(part.uuids.values()), "memory_percent", percent_used(part)
        if card.slices is None:
            yield card.uuid, "busy_percent", card.busy
            yield card.uuid, "memory_percent", percent_used(card)
            yield from ((card.uuid, "watts", each) for each in card.watts)


def meet(ours, theirs, slack):
    return ours and min(ours) <= max(theirs) + slack and min(theirs) <= max(ours) + slack


def test_readings_are_possible_and_have_no_fault(named, take):
    for name, reading in take().items():
        assert reading.faults == [], name
        assert 0 <= (reading.busy_percent or 0) <= 100, name
        assert 0 <= (reading.memory_percent or 0) <= 100, name
        assert 0 <= (reading.watts or 0) <= MOST_WATTS, name
        if named[name].is_slice:
            assert (reading.busy_percent, reading.joules, reading.watts) == (None,) * 3, name


def test_readings_agree_with_nvidia_smi(cards, take):
    """The two cannot read at one instant, so they take turns until their ranges meet."""
    ours, theirs = collections.defaultdict(list), collections.defaultdict(list)
    for _ in range(ROUNDS):
        own = [(name, k, getattr(each, k)) for name, each in take().items() for k in SLACK]
        for seen, readings in ((ours, own), (theirs, smi_readings())):
            for name, field, value in readings:
                if value is not None:
                    seen[name, field].append(value)
        apart = [key for key in theirs if not meet(ours[key], theirs[key], SLACK[key[1]])]
        if not apart:
            break
        time.sleep(PAUSE)
    if not theirs:
        pytest.skip("nvidia-smi gives no readings of these cards")
    assert not apart, "\n".join(f"{k}: ours {ours[k]}, nvidia-smi's {theirs[k]}" for k in apart)


def test_energy_does_not_go_backwards(take):
    started, first = time.monotonic(), take()
    counted = [name for name, reading in first.items() if reading.joules is not None]
    if not counted:
        pytest.skip("no whole card here has an energy counter")
    time.sleep(1)
    second, seconds = take(), time.monotonic() - started
    for name in counted:
        assert 0 <= second[name].joules - first[name].joules <= MOST_WATTS * seconds, name
