import pytest

from res_discovery.model import minimums, values
from res_discovery.model.values import GIB, MIB
from res_discovery.system import text


@pytest.mark.parametrize(
    ("given", "expected"),
    [("a b\n\tc", "a_b_c"), ("@vnode", "_vnode"), ("x,y;", "x_y_"), ("é€", "_"), ("a_ b", "a__b")],
)
def test_a_run_of_unsafe_characters_becomes_one_underscore(given, expected):
    assert text.safe(given) == expected


@pytest.mark.parametrize(
    ("given", "size"),
    [("16gb", 16 * GIB), ("16 GiB", 16 * GIB), ("1.5G", 1536 * MIB), ("10", 10), ("2kw", 16384)],
)
def test_sizes(given, size):
    assert values.parse(values.SIZE, given) == size
    assert values.parse(values.SIZE, values.to_text(values.SIZE, size)) == size


def test_an_array_is_cut_at_the_limit_between_elements():
    cleaned = values.clean(values.ARRAY, ["", "a", "a", *(f"element{n}" for n in range(5000))])
    assert cleaned[:2] == ["a", "element0"]
    assert values.ARRAY_LIMIT - 20 < len(",".join(cleaned)) < values.ARRAY_LIMIT


@pytest.mark.parametrize(
    ("mib", "top"), [(81559, 80), (15360, 15), (46068, 45), (4864, 5), (1536, 2), (511, 0)]
)
def test_gpu_memory_rounds_half_up(mib, top):
    assert minimums.gpu_memories(mib * MIB) == [f"{n}gb" for n in range(1, top + 1)]


def test_versions_and_ratings():
    cuda = minimums.cuda_versions("12.4")
    assert (cuda[0], cuda[19], cuda[-1], len(cuda)) == ("10.0", "11.9", "12.4", 25)
    assert minimums.cuda_versions("12.10")[-2:] == ["12.9", "12.10"]
    assert minimums.cuda_versions("9.2") == minimums.cuda_versions("999999.1") == []
    assert minimums.glibc_versions("2.19") == ["2.17", "2.18", "2.19"]
    assert minimums.ratings(3.9) == ["1", "2", "3"]
    assert len(minimums.ratings(1e15)) == 256
