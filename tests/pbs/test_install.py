"""`install` changes all that it should, or nothing."""

from res_discovery import __version__

from .cluster import USER


def state_of(site):
    return site.qmgr("print server", "print hook"), site.sched_config.read_text()


def test_a_dry_run_prints_the_changes_and_makes_none(site):
    before = state_of(site)
    printed = site.command("install", "--dry-run").stdout
    assert "create resource gpu_cap type=string_array,flag=h" in printed
    assert '+resources: "ncpus, mem, arch, host, vnode, aoe, eoe, cgroups,' in printed
    steps = ("enabled=false", "freq=120", "enabled=true")
    places = [printed.index(f"hook res_discovery {step}") for step in steps]
    assert places == sorted(places)
    assert state_of(site) == before
    assert not (site.head.home / "server_priv/res_discovery").exists()


def test_what_stops_it_before_any_change(site):
    before = state_of(site)
    bundle = site.folder / "bundle.PY"
    site.command("bundle", "-o", bundle)
    nowhere = site.folder / "nowhere.conf"
    nowhere.write_text((site.head.folder / "pbs.conf").read_text().replace("=head", "=node2"))
    for arguments, options, cause in (
        ([], {"user": USER}, "no privilege"),
        ([], {"environment": {"PBS_CONF_FILE": str(nowhere)}}, "cannot reach the PBS server"),
        (["--config", site.config(timout=3)], {}, 'did you mean "timeout"'),
    ):
        done = site.head.run("python3", bundle, "install", *arguments, check=False, **options)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert state_of(site) == before


def test_an_upgrade_keeps_the_live_config_and_period(site):
    config = site.folder / "utf16.json"
    config.write_text('{\r\n"spec": {"node": "7.5"}\r\n}', encoding="utf-16")
    site.command("install", "--freq", "1", "--config", config)
    site.wait_for_value("node1", "spec", "7.5")
    assert not site.json("install", "--config", config)["changed"]
    older = site.qmgr("export hook res_discovery application/x-python default")
    (site.folder / "older.py").write_text(
        older[older.index("#!") :].replace(__version__, "0.9.0", 1)
    )
    site.qmgr(f"import hook res_discovery application/x-python default {site.folder}/older.py")
    assert site.json("install")["qmgr"] == [
        "set hook res_discovery enabled=false",
        "import hook res_discovery application/x-python default res_discovery.PY",
        "set hook res_discovery enabled=true",
    ]


def test_every_scheduler_is_told_or_the_edit_is_printed(site):
    folder = site.head.home / "sched_priv_second"
    site.qmgr("create sched second")
    try:
        unreachable = site.command("install", check=False)
        assert unreachable.returncode == 1
        assert f"{folder}/sched_config" in unreachable.stdout
        assert "cgroups, cpu_flag," in unreachable.stdout
        folder.mkdir(exist_ok=True)
        (folder / "sched_config").write_text(site.stock_sched_config)
        site.command("install")
        assert (folder / "sched_config").read_text() == site.sched_config.read_text()
    finally:
        site.qmgr("delete sched second")
