from ..support import write_program


def test_apptainer_alone_counts_as_singularity(show, tmp_path):
    write_program(tmp_path / "root/usr/local/bin/apptainer", "")
    write_program(tmp_path / "root/bin/ch-run", "")
    found = show({"usr/bin/docker": "not executable", "usr/bin/podman": {}})["resources"]
    assert (found["singularity"], found["container_runtime"]) == (
        True,
        ["apptainer", "charliecloud"],
    )


def test_the_search_path_decides(show, tmp_path):
    write_program(tmp_path / "root/opt/bin/singularity", "")
    assert show()["resources"]["singularity"] is False
    assert show(search_path="/opt/bin")["resources"]["singularity"] is True
