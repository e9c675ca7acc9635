"""The entry point and the publisher, under the double of PBS."""

import json
from collections import Counter

import pytest

from res_discovery import BUILD, hook
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.hook import delivery, one_run, state
from res_discovery.model.site_facts import SiteFacts
from res_discovery.system import supervisor

from ..pbs_double import Pbs, Size
from ..standins.gpus import A100, T4

HANG = ["init_ms 100000000"]
ON_REQUEST = {"spec", "spec_min", "gpu_degraded", "discovery_facts"}
EVERYTHING = {name for name, each in CATALOGUE.items() if not each.is_place} - ON_REQUEST


@pytest.fixture
def gpu_mom(mom, driver):
    driver.has(T4)
    mom.configure(gpu=driver.config, timeout=1.5)
    return mom


def test_any_other_event_is_accepted_untouched(mom):
    done = mom.run("PERIODIC")
    assert (done.values, done.log, mom.folder.exists()) == ({}, [], False)


def test_a_fault_of_its_own_is_logged_and_accepted(mom, monkeypatch):
    monkeypatch.setattr(hook, "run", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in mom.run().log[0]


def test_types_and_neutral_values(mom):
    mom.configure(spec={"node": 7.4}, search_path=[], gpu={"exclude": "."})
    values = mom.run().values
    names = ("gpu_cap", "gpu_vendor", "gpu_count", "gpu_mem", "singularity", "spec", "pbs_server")
    assert [values[name] for name in names] == ["None", "None", 0, "0b", False, 7.4, "head"]
    assert (type(values["gpu_mem"]), type(values["singularity"])) == (Size, bool)


def test_numbers_go_on_the_natural_vnode_and_a_new_vnode_gets_the_rest(gpu_mom):
    gpu_mom.run("EXECHOST_STARTUP")
    gpu_mom.memory["node1[0]"] = {}
    done = gpu_mom.run()
    assert done.values == {}
    numbers = {"gpu_mem", "gpu_count", "ethernet_speed", "infiniband_speed", "infiniband_ports"}
    assert set(done.written["node1[0]"]) == EVERYTHING - numbers


def test_older_definitions(mom, driver):
    driver.has(T4)
    mom.define(gpu_cap="string", cpu_flag="string", os=None, gpu_model="long", spec="long")
    mom.configure(gpu=driver.config, single_value="cuda_min", spec={".": 7.4})
    done = mom.run()
    assert (done.values["gpu_cap"], done.values["cuda_min"]) == ("sm_75", "10.0")
    assert "," in done.values["cpu_flag"]
    assert not {"os", "gpu_model", "spec"} & set(done.values)
    assert len([line for line in done.log if "skipped" in line]) == 3
    assert mom.run().log == []
    mom.define()
    assert {"os", "gpu_model", "spec", "gpu_cap"} == set(mom.run().values)


def test_a_vnode_that_is_not_listed_is_not_invented(mom):
    mom.memory = {"other": {}}
    done = mom.run()
    assert done.written == {"other": {}}
    assert done.log == ["res_discovery: vnode node1 is not in vnode_list, which has: other"]
    assert mom.run().log == []


def test_a_vnode_with_its_domain_is_the_natural_one(mom):
    mom.memory = {"Node1.example.org": {}}
    assert set(mom.run().written["Node1.example.org"]) == EVERYTHING


@pytest.mark.parametrize("keys", [{"only_hosts": "gpu"}, {"exclude_hosts": "node"}])
def test_a_host_that_is_left_out(mom, keys):
    mom.configure(**keys)
    done = mom.run("EXECHOST_STARTUP")
    assert (done.values, done.log) == ({}, [])


def test_log_only_says_once_what_would_change(mom):
    mom.memory["node1"]["pbs_server"] = "old"
    mom.configure(log_only=True)
    done = mom.run()
    assert done.values == {}
    assert "res_discovery: log_only: would change pbs_server: old -> head" in done.log
    assert mom.run().log == []
    mom.configure()
    assert set(mom.run().values) == EVERYTHING


def test_a_disabled_probe_does_not_run(gpu_mom, driver):
    gpu_resources = [name for name, each in CATALOGUE.items() if each.probe == "gpu"]
    gpu_mom.configure(gpu=driver.config, disable=gpu_resources)
    assert (set(gpu_mom.run().values), driver.inits()) == (EVERYTHING - set(gpu_resources), 0)


def test_an_invalid_config_publishes_only_that(mom):
    mom.run()
    mom.configure("{,}")
    done = mom.run()
    assert done.values == {"discovery_errors": "config"}
    assert "config: failed: line 1, column 2" in done.log[0]
    assert (mom.run().values, mom.run().log) == ({}, [])
    mom.configure()
    assert set(mom.run().values) == EVERYTHING


def test_only_a_change_is_assigned_and_logged(gpu_mom, driver):
    gpu_mom.run()
    gpu_mom.run()
    written = (gpu_mom.folder / "state").stat().st_mtime_ns
    quiet = gpu_mom.run()
    assert (quiet.values, quiet.log) == ({}, [])
    assert (gpu_mom.folder / "state").stat().st_mtime_ns == written
    driver.has(T4, T4)
    done = gpu_mom.run()
    assert (done.values, done.log) == ({"gpu_count": 2}, ["res_discovery: gpu_count: 1 -> 2"])


def test_startup_a_new_config_or_release_and_refresh_publish_everything(mom, monkeypatch):
    mom.run()
    assert set(mom.run("EXECHOST_STARTUP").values) == EVERYTHING
    for change in (
        lambda: mom.configure(timeout=14),
        lambda: monkeypatch.setattr(one_run, "BUILD", "another"),
        (mom.home / "mom_priv/hooks/res_discovery.HK").touch,
        lambda: monkeypatch.setattr(delivery, "refresh_slot", lambda *_: 12345),
    ):
        change()
        done = mom.run()
        assert (set(done.values), done.log) == (EVERYTHING, [])
        assert mom.run().values == {}


def test_a_run_that_is_under_way_when_the_hook_is_disabled_writes_nothing(mom):
    mom.run()
    attributes = mom.home / "mom_priv/hooks/res_discovery.HK"
    attributes.write_text("hook_name=res_discovery\nenabled=false\n")
    assert mom.run().values == {}
    attributes.write_text("hook_name=res_discovery\n")
    assert set(mom.run().values) == EVERYTHING


@pytest.mark.parametrize("keys", [{}, {"log_only": True}])
def test_the_stamp_names_the_script_and_the_config_that_have_run(mom, keys):
    mom.define(discovery_stamp="string")
    mom.configure(**keys)
    assert "discovery_stamp" not in mom.run().values
    mom.site = {"stamps": True}
    stamps = set()
    for timeout in (14, 15):
        mom.configure(timeout=timeout, **keys)
        stamps.add(SiteFacts(stamps=True).stamp(BUILD, (mom.home / "config").read_bytes()))
        assert (mom.run().values["discovery_stamp"] in stamps, mom.run().values) == (True, {})
    assert len(stamps) == 2


def test_hosts_that_boot_together_do_not_refresh_together(monkeypatch):
    def slots(now):
        monkeypatch.setattr(state.time, "time", lambda: now)
        return [delivery.refresh_slot(f"node{n:05}", 3600) for n in range(3000)]

    periods = [slots(1_800_000_000 + 120 * n) for n in range(31)]
    refreshes = Counter()
    for period, (before, after) in enumerate(zip(periods, periods[1:])):
        refreshes[period] = sum(old != new for old, new in zip(before, after))
    assert sum(refreshes.values()) == 3000
    assert max(refreshes.values()) < 150


def test_a_driver_that_comes_late_and_then_breaks(gpu_mom, driver):
    for quirks, errors, memory in (
        (["init_error 9"], "gpu", "0b"),
        ([], "None", "15360mb"),
        (["init_error 18"], "gpu", "0b"),
    ):
        driver.has(T4, quirks=quirks)
        values = gpu_mom.run().values
        assert (values["discovery_errors"], values["gpu_mem"]) == (errors, memory)
    report = json.loads((gpu_mom.folder / "report.json").read_text())
    assert "NVML error 18" in report["probes"]["gpu"]["detail"]


def test_the_third_time_out_in_a_row_withdraws(gpu_mom, driver):
    gpu_mom.run()
    driver.has(T4, quirks=HANG)
    assert gpu_mom.run().values == {"discovery_errors": "gpu"}
    assert gpu_mom.run().values == {}
    assert gpu_mom.run().values["gpu_cap"] == "None"
    driver.has(T4)
    assert gpu_mom.run().values["gpu_mem"] == "15360mb"
    driver.has(T4, quirks=HANG)
    assert gpu_mom.run().values == {"discovery_errors": "gpu"}


def test_a_change_that_pbs_never_took_is_sent_once_more(gpu_mom, driver):
    gpu_mom.run()
    before = dict(gpu_mom.memory["node1"])
    driver.has(A100)
    gpu_mom.run()
    for expected in ("40960mb", None):
        gpu_mom.memory["node1"] = dict(before)
        assert gpu_mom.run().values.get("gpu_mem") == expected


def test_hosts_that_share_a_home_keep_separate_state(mom):
    mom.run()
    mom.node, mom.memory = "node2", {"node2": {}}
    assert set(mom.run().values) == EVERYTHING
    mom.node, mom.memory = "node1", {"node1": {}}
    assert mom.run().values == {}


def test_a_resource_that_was_deleted_and_defined_again_is_sent_again(mom):
    mom.run()
    del mom.memory["node1"]["os"]
    assert list(mom.run().values) == ["os"]


def test_a_startup_that_pbs_never_took_is_sent_once_more(mom):
    mom.run()
    mom.run()
    mom.run("EXECHOST_STARTUP")
    for expected in (EVERYTHING, set()):
        mom.memory["node1"] = {}
        assert set(mom.run().values) == expected


@pytest.mark.parametrize(
    "keys", [{"exclude_hosts": "node"}, {"log_only": True}, {"disable": "discovery_errors"}]
)
def test_a_mended_config_clears_the_error_wherever_it_was_set(mom, keys):
    mom.configure("{,}")
    mom.run()
    mom.configure(**keys)
    assert mom.run().values["discovery_errors"] == "None"
    assert mom.run().values == {}


def test_with_no_place_for_state_time_outs_still_count_and_the_log_is_quiet(gpu_mom, driver):
    gpu_mom.home.chmod(0o777)
    assert any("no state is kept" in line for line in gpu_mom.run().log)
    again = gpu_mom.run()
    assert (set(again.values), again.log) == (EVERYTHING, [])
    driver.has(T4, quirks=HANG)
    assert [gpu_mom.run().values.get("gpu_count") for _ in range(3)] == [None, None, 0]


def test_the_config_is_applied_anew_to_a_renamed_vnode(mom):
    mom.configure(exclude_hosts=r"\.login\.")
    mom.run()
    mom.memory = {"node1.login.org": {}}
    assert mom.run("EXECHOST_STARTUP").written == {"node1.login.org": {}}


def test_another_host_in_another_domain_is_not_the_natural_vnode(mom):
    mom.node, mom.memory = "n1.a", {"n1.b": {}}
    assert mom.run().written == {"n1.b": {}}


def test_a_pattern_that_takes_for_ever_is_a_config_error(mom):
    mom.node = "a" * 60
    mom.memory = {mom.node: {}}
    mom.configure(only_hosts="^(a+)+b", timeout=0.3)
    assert mom.run().values == {"discovery_errors": "config"}


def test_log_only_shows_what_the_server_has_and_never_guesses_unset(mom):
    mom.site = {"server_has": {"pbs_server": {"other": "node10", "by hand": "node0 node1"}}}
    mom.configure(log_only=True, overrides={".": {"os": "x"}})
    log = mom.run().log
    assert "res_discovery: log_only: would change pbs_server: by hand -> head" in log
    assert "res_discovery: log_only: would set os: x" in log


def test_an_indirect_value_that_the_mom_shows_is_never_overwritten(mom):
    mom.memory["node1"]["gpu_mem"] = "@node1[0]"
    done = mom.run("EXECHOST_STARTUP")
    assert set(done.values) == EVERYTHING - {"gpu_mem"}
    assert "res_discovery: skipped gpu_mem on node1: it is @node1[0]" in done.log
    assert [mom.run().values for _ in range(3)] == [{}] * 3


def test_one_deadline_covers_the_probes_and_the_question(mom, monkeypatch):
    deadlines, run_tasks = [], supervisor.run_tasks

    def watched(tasks, deadline):
        deadlines.append(deadline)
        return run_tasks(tasks, deadline)

    monkeypatch.setattr(supervisor, "run_tasks", watched)
    mom.run()
    of_probes, of_question = deadlines
    assert of_probes >= of_question


def test_a_run_that_cannot_save_its_state_sends_everything(gpu_mom, driver, monkeypatch):
    gpu_mom.run()
    monkeypatch.setattr(state, "save", lambda *_: False)
    for cards in ([T4, T4], [T4]):  # The second is what the stale record has.
        driver.has(*cards)
        values = gpu_mom.run().values
        assert (set(values), values["gpu_count"]) == (EVERYTHING, len(cards))


def test_the_moms_own_home_is_used(mom, tmp_path):
    pbs = Pbs(tmp_path / "elsewhere", "EXECHOST_STARTUP", mom.memory)
    pbs.pbs_conf["PBS_MOM_HOME"] = str(mom.home)
    hook.run(pbs)
    assert (set(pbs.written["node1"]), (mom.folder / "state").exists()) == (EVERYTHING, True)
