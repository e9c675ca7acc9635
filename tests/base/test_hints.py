import copy
import pickle

from res_discovery.model.report import Outcome


def test_a_record_survives_copying():
    record = Outcome("ok", "why", values={"a": ["b"]})
    for twin in (copy.copy(record), copy.deepcopy(record), pickle.loads(pickle.dumps(record))):
        assert (type(twin), twin) == (Outcome, record)
