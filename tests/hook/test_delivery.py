from hypothesis import given
from hypothesis import strategies as st

from res_discovery.hook.publisher import Delivery, plan_delivery

SENT = {"n": {"os": "a", "gpu_count": "1"}, "n[0]": {"os": "a"}}
LAST = Delivery((1,), SENT, mom_has_shown_values=True)
NOTHING = {"n": {}, "n[0]": {}}


def test_only_a_change_is_sent_until_the_epoch_ends():
    wanted = {**SENT, "n": {"os": "a", "gpu_count": "2"}}
    assert plan_delivery(LAST, wanted, (1,), "n", {})[0] == {"n": {"gpu_count": "2"}, "n[0]": {}}
    assert plan_delivery(LAST, wanted, (2,), "n", {})[0] == wanted


def test_each_dispute_is_answered_once():
    last, sent = LAST, []
    for shown in ("b", "b", "c"):
        pending, last = plan_delivery(last, SENT, (1,), "n", {"os": shown})
        sent.append(pending["n"])
    assert sent == [{"os": "a"}, {}, {"os": "a"}]


def test_a_mom_that_has_never_shown_a_value_disputes_nothing():
    last = LAST._replace(mom_has_shown_values=False)
    assert plan_delivery(last, SENT, (1,), "n", {"os": "", "gpu_count": ""}) == (NOTHING, last)


texts = st.dictionaries(st.sampled_from("abc"), st.sampled_from("12"))


@given(st.lists(st.tuples(st.dictionaries(st.sampled_from("nm"), texts), st.integers(0, 1))))
def test_the_server_ends_each_run_with_what_is_wanted(runs):
    last, server = Delivery(), {"n": {}, "m": {}}
    for wanted, slot in runs:
        pending, last = plan_delivery(last, wanted, (slot,), "n", {})
        for vnode, values in pending.items():
            server[vnode].update(values)
        assert all(wanted[vnode].items() <= server[vnode].items() for vnode in wanted)
