from res_discovery.host import Host


def test_the_first_line_of_a_key_counts(tmp_path):
    (tmp_path / "file").write_text("Model: \t Tesla T4\nBus Location: 0000:1a:00.0\nModel: other\n")
    fields = Host().read_fields(str(tmp_path / "file"), ":")
    assert fields == {"Model": "Tesla T4", "Bus Location": "0000:1a:00.0"}


def test_what_is_missing_has_no_fields_and_no_paths(tmp_path):
    assert Host().read_fields(str(tmp_path / "missing"), "=") == {}
    assert Host().paths_in(str(tmp_path / "missing")) == []
