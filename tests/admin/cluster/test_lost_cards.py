"""How many cards a host's faults say that it has lost."""

import pytest

from res_discovery.admin.cluster.model import (
    MOST_CARDS_IN_A_HOST,
    cards_known_to_be_lost,
    lost_cards,
)


@pytest.mark.parametrize(
    ("faults", "known", "possible"),
    [
        ("None", 0, 0),
        ("gpu_ecc.0000_3b_00.0,os.not_el9", 0, 0),
        ("gpu_count.3_of_4,gpu_missing.0000_3b_00.0", 1, 1),
        ("gpu_memory.0000_3b_00.0,gpu_reset.0000_3b_00.0", 1, 1),
        ("gpu_missing.0000_3b_00.0,gpu_reset.0000_5e_00.0", 2, 2),
        ("gpu_driver.timeout", 0, MOST_CARDS_IN_A_HOST),
    ],
)
def test_each_card_counts_once(faults, known, possible):
    assert cards_known_to_be_lost(faults) == known
    assert lost_cards(faults) == possible
