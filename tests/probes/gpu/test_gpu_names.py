import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.model.gpus import Gpu
from res_discovery.probes.gpu import naming
from res_discovery.probes.gpu.naming import model_names

MODELS = {
    "NVIDIA A100-SXM4-80GB": "a100_sxm4_80gb,a100",
    "NVIDIA A100 80GB PCIe": "a100_80gb_pcie,a100",
    "NVIDIA A10G": "a10g",
    "GRID A100D-40C": "a100d_40c,a100d,a100",
    "NVIDIA H100XM-80C": "h100xm_80c,h100xm,h100",
    "GRID A100DX-3-40C": "a100dx_3_40c,a100dx,a100",
    "NVIDIA H100XL-1-12CME": "h100xl_1_12cme,h100xl,h100",
    "NVIDIA H100XS-64C": "h100xs_64c,h100xs,h100",
    "GRID V100DX-1B4": "v100dx_1b4,v100dx,v100",
    "NVIDIA RTXA6000-24Q": "rtxa6000_24q,rtxa6000,rtx_a6000,a6000",
    "NVIDIA RTXA5000-12": "rtxa5000_12,rtxa5000,rtx_a5000,a5000",
    "NVIDIA RTX6000-Ada-48C": "rtx6000_ada_48c,rtx6000_ada,rtx_6000_ada",
    "GRID RTX8000P-48Q": "rtx8000p_48q,rtx8000p,rtx8000,rtx_8000",
    "NVIDIA A10M-20C": "a10m_20c,a10m",
    "NVIDIA L40S-48Q": "l40s_48q,l40s",
    "NVIDIA H100 80GB HBM3": "h100_80gb_hbm3,h100",
    "NVIDIA H100 NVL": "h100_nvl,h100",
    "Tesla T4": "t4",
    "NVIDIA L40S": "l40s",
    "Tesla V100-SXM2-16GB": "v100_sxm2_16gb,v100",
    "Tesla V100S-PCIE-32GB": "v100s_pcie_32gb,v100s",
    "NVIDIA GeForce RTX 4090": "rtx_4090",
    "NVIDIA GeForce RTX 2080 Ti": "rtx_2080_ti",
    "NVIDIA RTX A6000": "rtx_a6000,a6000",
    "NVIDIA RTX 6000 Ada Generation": "rtx_6000_ada",
    "NVIDIA RTX PRO 6000 Blackwell Server": "rtx_pro_6000_blackwell_server,rtx_pro_6000",
    "NVIDIA GH200 480GB": "gh200_480gb,gh200",
    "NVIDIA TITAN V": "titan_v",
    "AMD Instinct MI250X": "mi250x",
    "AMD Instinct MI250X / MI250": "mi250x_mi250,mi250x,mi250",
    "AMD Instinct MI300X OAM": "mi300x_oam,mi300x",
    "Intel(R) Data Center GPU Max 1550": "max_1550",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_name_that_people_say_selects_the_card(name):
    assert model_names(name) == MODELS[name].split(",")


@pytest.mark.parametrize(
    ("cards", "binaries", "newest_ptx"),
    [
        ([75], "sm_75 sm_70", 75),
        ([80], "sm_80", 80),
        ([89], "sm_89 sm_86 sm_80", 89),
        ([87], "sm_87", 87),
        ([88], "sm_88", 88),
        ([90], "sm_90 sm_90a", 90),
        ([103], "sm_103 sm_103a sm_103f sm_100 sm_100f", 103),
        ([131], "sm_131 sm_131a sm_131f sm_130 sm_130f", 131),
        ([86, 80], "sm_80", 80),
        ([80, 70], "", 70),
        ([100, 103], "sm_100 sm_100f", 100),
    ],
)
def test_compatibility(cards, binaries, newest_ptx):
    older = [f"compute_{t}" for t in reversed(naming.KNOWN_TARGETS) if t < newest_ptx]
    answers = [each for each in naming.answers(cards) if each != "compute_130"]
    assert answers == [*binaries.split(), f"compute_{newest_ptx}", *older]


cards = st.builds(
    Gpu,
    vendor=st.sampled_from(["nvidia", "amd"]),
    address=st.just(""),
    name=st.sampled_from([None, *MODELS]),
    capability=st.sampled_from([None, "7.0", "7.5", "8.0", "8.6", "9.0", "10.3", "gfx90a"]),
    memory_mib=st.none() | st.integers(1, 200000),
    slices_mib=st.none() | st.lists(st.integers(0, 40000), max_size=3),
    profiles=st.lists(st.sampled_from(["", "1g.5gb", "3g.20gb"]), max_size=3),
    driver=st.sampled_from([None, "550.1"]),
    cuda=st.sampled_from([None, "12.4"]),
)


@given(st.lists(cards, max_size=5), st.randoms())
def test_the_cards_order_does_not_matter(gpus, random):
    assert naming.resources(random.sample(gpus, len(gpus))) == naming.resources(gpus)


@given(
    st.lists(
        cards.map(lambda gpu: gpu._replace(slices_mib=None, profiles=[])), min_size=1, max_size=4
    )
)
def test_a_host_promises_only_what_each_of_its_cards_would(gpus):
    together = naming.resources(gpus)
    for alone in (naming.resources([gpu]) for gpu in gpus):
        assert set(together["gpu_cap"]) <= set(alone["gpu_cap"])
        assert set(together["gpu_model"]) <= set(alone["gpu_model"])
        assert together["gpu_mem"] <= alone["gpu_mem"]


@pytest.mark.parametrize("card", [101, 110])
def test_jetson_thor_answers_to_its_old_and_its_new_name(card):
    found = naming.answers([card])
    assert found[0] == f"sm_{card}"
    assert {"sm_101", "sm_101a", "sm_110", "sm_110f", "compute_101", "compute_110"} <= set(found)
    assert not {"sm_100", "sm_103", "sm_100f"} & set(found)


def test_ptx_for_jetson_thor_runs_where_ptxas_compiles_it():
    def cards_with(target):
        return [card for card in (90, 100, 103, 120, 121) if target in naming.answers([card])]

    assert cards_with("compute_101") == [103, 120, 121]
    assert cards_with("compute_110") == [120, 121]
    assert cards_with("sm_101") == []
