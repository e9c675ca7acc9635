import copy
import pickle

import pytest

from res_discovery.model.report import Outcome


def test_a_record_survives_copying():
    record = Outcome("ok", "why", values={"a": ["b"]})
    for twin in (copy.copy(record), copy.deepcopy(record), pickle.loads(pickle.dumps(record))):
        assert (type(twin), twin) == (Outcome, record)


@pytest.mark.parametrize(
    "wrong",
    [
        Outcome,
        lambda: Outcome("a", status="b"),
        lambda: Outcome(*"abcdefghijk"),
        lambda: Outcome("a")._replace(x=1),
    ],
)
def test_a_record_takes_only_its_fields(wrong):
    with pytest.raises(TypeError, match="Outcome (needs|takes)"):
        wrong()
