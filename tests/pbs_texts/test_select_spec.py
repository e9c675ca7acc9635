import pytest

from res_discovery.pbs import select_spec

# tests/pbs holds these against the select that PBS itself makes.
CASES = [
    ("2", None, "2:ncpus=1", "scatter"),
    ("2:ppn=4", None, "2:ncpus=4:mpiprocs=4", "scatter"),
    ("2:ppn=2:cpp=3", 12, "2:ncpus=6:mpiprocs=2", "scatter"),
    ("2:ncpus=2", None, "2:ncpus=2", "scatter"),
    ("2:ppn=2", 8, "2:ncpus=4:mpiprocs=2", "scatter"),
    ("node1+2:big", None, "1:ncpus=1:host=node1+2:ncpus=1:big=True", "scatter"),
    ("1+1#big#excl", None, "1:ncpus=1:big=True+1:ncpus=1:big=True", "scatter:excl"),
]


@pytest.mark.parametrize(("text", "ncpus", "select", "place"), CASES)
def test_the_select_is_the_one_that_pbs_makes(text, ncpus, select, place):
    made = select_spec.parse_nodes(text, lambda name: name == "node1", ncpus)
    assert select_spec.join(made.chunks) == select
    assert made.place == place


@pytest.mark.parametrize(
    ("text", "ncpus"),
    [("", None), ("0", None), ("1:gpus=1", None), ("1:ppn=x", None), ("2", 3), ("1:cpp=2", 4)],
)
def test_what_pbs_would_refuse(text, ncpus):
    with pytest.raises(ValueError, match="nodes="):
        select_spec.parse_nodes(text, bool, ncpus)
