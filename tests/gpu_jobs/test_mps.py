import os

from res_discovery.gpu_jobs.steps.mps import remove_tree

from ..support import write_tree


def test_any_depth_and_no_link_is_followed(tmp_path):
    write_tree(tmp_path, {"outside/precious": "x", "top/log/file": "x"})
    (tmp_path / "top/log/link").symlink_to(tmp_path / "outside")
    folder = os.open(tmp_path / "top/log", os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("a", dir_fd=folder)
        folder, outer = os.open("a", os.O_RDONLY, dir_fd=folder), folder
        os.close(outer)
    os.close(folder)
    remove_tree(str(tmp_path / "top"))
    assert [path.name for path in tmp_path.rglob("*")] == ["outside", "precious"]
