"""The makers of GPUs.

Each has a record here, and a module of its name with `survey(host, settings, devices) -> Survey`.
One whose cards are given to jobs also has NAME_jobs.py, whose `survey` lists each card's units.
"""

from ...system.hints import Dict, NamedTuple, Optional, Sequence, Tuple

# PCI classes.
DISPLAY = "0x03"
ACCELERATOR = "0x12"


class Vendor(NamedTuple):
    name: str
    pci_id: str
    # A device is a GPU if it has one of these PCI classes, or is a display or an accelerator with
    # one of these ids. Some makers' integrated and BMC adapters are displays too.
    classes: Sequence[str] = ()
    models: Dict[int, str] = {}
    # Where one id stands for several cards, the revision can tell them apart.
    revisions: Dict[Tuple[int, int], str] = {}
    integrated_at: Optional[str] = None  # the address of what is of such a class, and no GPU
    # Its module is loaded only for a GPU on the bus, for one of these paths, or if this key is set.
    signs: Sequence[str] = ()
    config_key: Optional[str] = None
    # Words that nobody says when they name a card.
    brands: Sequence[str] = ()
    # What its compiler targets start with, if a card runs only its own.
    target_prefix: str = ""
    kept_lines: Dict[str, str] = {}  # as in `Probe`
    # What it takes to give one of its cards to a job. None if they are never given.
    given_through: Optional[str] = None


VENDORS = (
    Vendor(
        "nvidia",
        "0x10de",
        classes=[DISPLAY],
        signs=["/proc/driver/nvidia/gpus", "/dev/nvidiactl"],
        config_key="gpu.nvml_library",
        brands=["tesla", "geforce", "quadro", "grid"],
        kept_lines={r"/proc/driver/nvidia/.*": r"Model:"},
        given_through="its UUID and minor number from NVML",
    ),
    Vendor(
        "amd",
        "0x1002",
        classes=[ACCELERATOR],
        models={
            **dict.fromkeys((0x6860, 0x6864, 0x686C), "MI25"),
            **dict.fromkeys((0x66A0, 0x66A1), "MI50/MI60"),
            **dict.fromkeys((0x7388, 0x738C, 0x738E, 0x7390), "MI100"),
            **dict.fromkeys((0x73A1, 0x73AE), "Pro V620"),
            0x7360: "Pro V520",
            0x7362: "Pro V520/V540",
            **dict.fromkeys((0x7460, 0x7461), "Pro V710"),
            0x7408: "MI250X",
            0x740C: "MI250X/MI250",
            **dict.fromkeys((0x740F, 0x7410), "MI210"),
            **dict.fromkeys((0x74A0, 0x74B4), "MI300A"),
            **dict.fromkeys((0x74A1, 0x74A9, 0x74B5, 0x74BD), "MI300X"),
            **dict.fromkeys((0x74A2, 0x74A8, 0x74B6, 0x74BC), "MI308X"),
            **dict.fromkeys((0x74A5, 0x74B9), "MI325X"),
            0x75A8: "MI350P",
            **dict.fromkeys((0x75A0, 0x75B0), "MI350X"),
            **dict.fromkeys((0x75A3, 0x75B3), "MI355X"),
        },
        revisions={
            **dict.fromkeys(((0x6860, 0x03), (0x6864, 0x03), (0x6864, 0x05)), "Pro V340"),
            (0x6860, 0x07): "Pro V320",
            (0x686C, 0x03): "Pro V340",
            (0x686C, 0x05): "Pro V340L",
            (0x66A1, 0x06): "Pro VII",
            (0x7362, 0xC1): "Pro V540",
            (0x7362, 0xC3): "Pro V520",
        },
        signs=[
            "/sys/class/kfd",
            "/sys/module/amdgpu",
            "/sys/class/drm/card0/device/mem_info_vram_total",
        ],
        brands=["radeon", "instinct"],
        target_prefix="gfx",
        kept_lines={r"/sys/class/kfd/.*/properties": r"(?!unique_id|hive_id)"},
        given_through="a render node in the kernel's KFD topology",
    ),
    Vendor(
        "intel",
        "0x8086",
        classes=["0x0380", "0x0302"],
        integrated_at="00:02.0",
        models={
            **dict.fromkeys((0x0BD5, 0x0BD6), "Max 1550"),
            **dict.fromkeys((0x0BD7, 0x0BD8), "Max 1350"),
            **dict.fromkeys((0x0BD9, 0x0BDA, 0x0BDB), "Max 1100"),
            0x0B69: "Max 1450",
            0x0B6E: "Max 1100C",
            0x0BD4: "Max 1550VG",
            **dict.fromkeys((0x0BD0, 0x0BE0, 0x0BE1, 0x0BE5), "Max"),
            0x4907: "SG1",
            0x56C2: "Flex 170V",
            0x56C0: "Flex 170",
            0x56C1: "Flex 140",
        },
    ),
)
TARGET_PREFIXES = tuple(vendor.target_prefix for vendor in VENDORS if vendor.target_prefix)
