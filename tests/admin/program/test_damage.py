"""A damaged or hostile file gets a quick CommandError, and its text stays text."""

import os
import random
import re
import struct

import pytest

from res_discovery.admin.program import is_a_program, needs_of, reader
from res_discovery.system.errors import CommandError

from .builders import bundle, cuda, elf, fatbin, write


def whole_program():
    sections = cuda(fatbin("sm_80"), fatbin("sm_90a compute_80"), first_is_linked=True)
    sections["__nv_relfatbin"] = fatbin("compute_80")
    sections[".hip_fatbin"] = bundle("gfx90a")
    return elf(sections, needed=["libcudart.so.13"], rpath="$ORIGIN", versions=["GLIBC_2.28"])


def test_random_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_STEPS", 2000)
    chance = random.Random(1)
    whole = whole_program()
    for _ in range(600):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 6)):
            start = chance.randrange(len(data) - 8)
            size = chance.choice([1, 2, 4, 8])
            byte = chance.choice([0, 255, chance.randrange(256)])
            data[start : start + size] = [byte] * size
        try:
            needs = needs_of(write(tmp_path / "program", data))
        except CommandError as error:
            assert str(error).isprintable()
            continue
        assert all(re.fullmatch(r"[a-z0-9_.|]+", text) for _, text in needs.terms)
        assert all(line.isprintable() for line in needs.evidence + needs.unknown)


def test_a_truncated_file(tmp_path):
    whole = whole_program()
    for size in range(0, len(whole), 7):
        with pytest.raises(CommandError):
            needs_of(write(tmp_path / "program", whole[:size]))


@pytest.mark.parametrize("section", [".nv_fatbin", ".hip_fatbin"])
def test_a_huge_section_of_nothing(tmp_path, section):
    data = bytearray(elf({section: b""}))
    struct.pack_into("<QQ", data, len(data) - 128 + 24, 4096, 1 << 33)
    path = write(tmp_path / "program", data)
    os.truncate(path, 1 << 34)
    with pytest.raises(CommandError, match="too many parts"):
        needs_of(path)


def test_a_fifo_and_a_loop_of_links(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    for name, message in (("fifo", "not a regular file"), ("loop", "cannot read")):
        assert not is_a_program(str(tmp_path / name))
        program = write(tmp_path / "program", elf(needed=[name], rpath="$ORIGIN"))
        for path in (str(tmp_path / name), program):
            with pytest.raises(CommandError, match=message):
                needs_of(path)


def test_a_name_cannot_steer_the_terminal(tmp_path):
    needs = needs_of(write(tmp_path / "a\033[2J", elf(needed=["lib\033[2J\n.so"])))
    assert all(line.isprintable() for line in needs.evidence + needs.unknown)
