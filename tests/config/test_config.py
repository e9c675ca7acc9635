import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from res_discovery.admin.local.config_warnings import covers, warnings_of
from res_discovery.config.file import SIZE_LIMIT, Config
from res_discovery.config.patterns import matches_host
from res_discovery.config.schema import KEYS
from res_discovery.config.writing import default_config
from res_discovery.system.errors import ConfigError

from ..support import INCUMBENT, PROJECT, needs_incumbent, top_level_keys

CLEAN = '{\n "timeout": 7,\n "log_only": true,\n "spec": {"^n": 7.4},\n "only_hosts": ["^n"]\n}\n'


def settings(host="node1", **keys):
    return Config(json.dumps(keys).encode()).for_host(host)


def meaning(data):
    return {key.path: Config(data).for_host("node1")[key] for key in KEYS}


def test_the_first_config_has_every_key_and_it_and_the_shipped_one_give_the_defaults():
    assert set(json.loads(default_config())) == {"#", *top_level_keys()}
    for data in (default_config(), (PROJECT / "config/res_discovery.json").read_bytes()):
        assert meaning(data) == meaning(b"{}")


@needs_incumbent
def test_the_incumbents_file_is_read_unchanged():
    config = Config((INCUMBENT / "config.json").read_bytes())
    assert [config.for_host(h).spec for h in ("login1", "node103", "node7", "x")] == [
        0,
        7.4,
        5,
        None,
    ]
    assert config.for_host("smp1.example.org").hidden_cgroups == ["cpuset", "memory"]
    assert config.for_host("smp11").hidden_cgroups == []


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", "\u00a0").encode(),
        CLEAN.replace("7,", '"7",').replace("7.4", '" 7.4"').replace("true", '"True"').encode(),
        CLEAN.replace('["^n"]', '"^n"').encode(),
        CLEAN.replace("{\n", '{"_why": "caf\xe9", "#": 1, "#": 2, "gpu": null,\n').encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it(data):
    assert meaning(data) == meaning(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n "timeout": 3,\n}', "line 2, column 14: a trailing comma"),
        ('{"disable": ["os", ]}', "line 1, column 18: a trailing comma"),
        ('{"spec": {"a": 1,\n"a": 2}}', 'spec: duplicate key "a"'),
        ('{\n// why\n"timeout": 3}', "line 2, column 1: JSON has no comments"),
        ("{'timeout': 3}", "straight double quotes"),
        ('{"log_only": True}', "JSON spells these"),
        ('{"spec": {"n\\d": 1}}', "a backslash must be doubled"),
        ('{"spec": {"n(": 1}}', 'spec["n("]: bad pattern "n(": missing )'),
        ('{"only_hosts": ["a", "*"]}', "only_hosts[1]: bad pattern"),
        ('{"timout": 3}', 'timout: unknown key; did you mean "timeout"?'),
        ('{"gpu": {"exlude": []}}', 'gpu.exlude: unknown key; did you mean "exclude"?'),
        ('{"disable": "gpu_caps"}', 'disable: unknown resource "gpu_caps"; did you mean "gpu_cap"'),
        ('{"timeout": 0}', "timeout: expected seconds, above 0"),
        ('{"timeout": true}', "timeout: expected a number"),
        ('{"spec": {"a": NaN}}', "spec.a: expected a number"),
        ('{"spec": {"a": "7,4"}}', "spec.a: expected a number"),
        ('{"overrides": {"a": {"gpu_mem": "lots"}}}', "overrides.a.gpu_mem: expected a size"),
        ('{"overrides": {"a": {"gpu_count": 1.5}}}', "expected a whole number"),
        ('{"search_path": ["bin"]}', "search_path[0]: expected an absolute path"),
        (
            '{"custom": {"NCPUS": {"type": "long", "file": "/x"}}}',
            "PBS or one of its hooks already",
        ),
        ('{"custom": {"gpu_cap": {"type": "long", "file": "/x"}}}', "this hook already owns"),
        ('{"custom": {"a;b": {"type": "long", "file": "/x"}}}', "a name is a letter"),
        ('{"custom": {"a": {"type": "long", "command": "/bin/ls -l"}}}', "there is no shell"),
        ('{"custom": {"a": {"type": "long", "exists": "/x"}}}', 'expected "boolean"'),
        ('{"custom": {"a": {"type": "long"}}}', "needs exactly one of"),
        ('{"exclude_hosts": "login1,login2"}', "join patterns with |"),
        ('{"only_hosts": "^(?i)login"}', "not every Python takes"),
        ('{"only_hosts": "^login(?>[0-9]+)"}', "not every Python takes"),
        ('{"overrides": {"a": {"gpu_mem": 16}}}', "a size with its unit"),
        ('{"overrides": {"a": {"gpu_count": -1}}}', "0 or more"),
        ('{"overrides": {"a": {"cuda_version": "12,4"}}}', "with no comma"),
        ("```json\n{}\n```", "line 1, column 1: a Markdown fence"),
        ("[]", "the top level: expected an object"),
        ("null", "the top level: expected an object"),
        ("", "the file is empty"),
        pytest.param("[" * 100000, "nested deeper", id="deep"),
        pytest.param(" " * SIZE_LIMIT + "{}", "larger than the limit of 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_placed_and_explained(text, message):
    with pytest.raises(ConfigError) as error:
        Config(text.encode())
    assert message in str(error.value)


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "exclude", "type", "file", "os", "memory"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.binary()
    | st.dictionaries(st.sampled_from(top_level_keys()), json_values, max_size=2).map(json.dumps)
)
def test_any_file_gives_settings_or_a_config_error(data):
    try:
        assert Config(data if isinstance(data, bytes) else data.encode()).for_host("a").timeout > 0
    except ConfigError as error:
        assert str(error)


def test_hosts_are_chosen_by_full_or_short_name():
    keys = {"only_hosts": ["^gpu0[12]$", "^login"], "exclude_hosts": r"\.old$"}
    hosts = ("gpu01", "gpu02.example.org", "gpu03", "login.old")
    assert [settings(host, **keys).selected for host in hosts] == [True, True, False, False]


def test_the_first_override_of_each_resource_wins():
    chosen = settings(
        overrides={
            "1$": {"gpu_mem": "1gb", "os": None},
            "node": {"gpu_mem": "2gb", "os": "x", "spec": 3},
        }
    )
    assert chosen.overrides == {"gpu_mem": 2**30, "spec": 3}
    assert "os" not in chosen.published()
    assert "spec_min" in chosen.published()


def test_what_follows_a_null_override_is_left_alone_too():
    names = settings(overrides={"node": {"gpu_mem": None}}).published()
    assert not {"gpu_mem", "gpu_mem_min"} & set(names)


def test_forms_that_the_incumbent_or_a_person_might_use():
    assert settings(spec={"": 1}).spec == settings(spec={"^node[0-9]{1,3}$": 1}).spec == 1
    assert settings(cgroup_exclude_hosts="a, node1").has_no_cgroups


def test_the_config_for_large_sites_loses_nothing():
    config = Config((PROJECT / "config/large_site.json").read_bytes())
    assert set(config.published()) == {"gpu_cap", "discovery_errors", "discovery_facts"}
    assert {*config.shared.packed(), *config.published()} >= set(Config({}).published())


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        ("gpu*", "^gpu"),
        ("gpu??.hpc", "^gpu..[.]hpc$"),
        ("node[1-10]", "^node([1-9]|10)$"),
        ("r[1,3]n[01-12]", "^r[13]n(0[1-9]|1[0-2])$"),
        *((right, None) for right in ("gpu.*", "^n[0-9]*$", r"n\d*", "n[135]", "n0?1", "n[1-3]")),
    ],
)
def test_a_glob_or_a_node_set_gets_a_warning(pattern, meant):
    warning = f"only_hosts: {pattern} is read as a regular expression; did you mean {meant}?"
    assert warnings_of(Config(json.dumps({"only_hosts": pattern}).encode())) == [warning] * bool(
        meant
    )


def test_a_node_set_that_is_no_pattern_gets_the_same_advice():
    with pytest.raises(ConfigError, match=r"did you mean \^n\(0\[89\]\|1\[0-2\]\)\$"):
        settings(spec={"n[08-12]": 1})


def hidden(**keys):
    return [each.partition(",")[0] for each in warnings_of(Config(json.dumps(keys).encode()))]


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        *((every, "^node") for every in (".", ".*", "^", "^.+$")),
        ("^node", "^node10[0-5]$"),
        ("^node.*$", "^node1|^node2"),
        ("gpu", "^biggpu(1|2)"),
        ("^(cpu|gpu)[0-9]+$", "^gpu07$"),
        ("^r[0-9]+n", "^r[0-9]+n01$"),
    ],
)
def test_a_pattern_that_hides_a_later_one_gets_a_warning(wide, narrow):
    assert hidden(spec={wide: 1, narrow: 2}) == [f'spec: "{wide}" hides "{narrow}"']
    assert hidden(spec={narrow: 2, wide: 1}) == []


@pytest.mark.parametrize("key", ["overrides", "expect"])
def test_only_another_value_for_the_same_resource_is_hidden(key):
    def beside(later):
        return hidden(**{key: {".": {"gpu_count": 4}, "^node": later}})

    warning = f'{key}: "." hides "^node"'
    assert beside({"gpu_count": 8, "os": "el9"}) == beside({"gpu_count": None}) == [warning]
    assert beside({"gpu_count": "4"}) == beside({"os": "el9"}) == []


def test_an_order_that_changes_nothing_gets_no_warning():
    assert hidden(spec={".": 1, "^node": 1}) == []
    assert hidden(spec={"^node": 5, ".": 3, "^node1": 5}) == []
    assert hidden(health={"ignore": {".": "gpu_ecc", "^node": "gpu_link"}}) == []
    assert hidden(cgroup_exclude_hosts="a", cgroup={"memory": {"exclude_hosts": "a"}}) == []


def test_a_runaway_pattern_does_not_stop_the_warnings():
    assert hidden(spec={"^b": 1, "^b1": 2, "(a+)+$": 3, f"^{'a' * 60}-$": 4}) == [
        'spec: "^b" hides "^b1"'
    ]


def test_no_pattern_is_said_to_cover_one_that_has_a_host_of_its_own():
    bodies = ["a", "ab", "a?", "ab?", "ab*", "ab+", "ab{0}", "a.", "a.*", r"a\.b", "a|b", "a(b|1)"]
    bodies += ["a[b1]", r"a\b", "a(?!b)", ".", "..", "[^a]"]
    texts = [f"{start}{k}{end}" for start in ("", "^", "(?i)") for k in bodies for end in ("", "$")]
    names = ["".join(k) for size in range(1, 5) for k in itertools.product("abA1.", repeat=size)]
    hosts = {
        pattern: {name for name in names if name[0] != "." and matches_host(pattern, name)}
        for pattern in map(re.compile, texts)
    }
    covered = [pair for pair in itertools.permutations(hosts, 2) if covers(*pair)]
    assert len(covered) > 1000
    assert [(wide, narrow) for wide, narrow in covered if hosts[narrow] - hosts[wide]] == []


@pytest.mark.parametrize("data", [{"timeout": 7}, '{"timeout": 7}', bytearray(b'{"timeout": 7}')])
def test_a_program_may_give_keys_or_text(data):
    assert Config(data).for_host("n1").timeout == 7


@pytest.mark.parametrize("data", [None, [], {"timeout": object()}, {"tmeout": 7}])
def test_anything_else_is_a_config_error(data):
    with pytest.raises(ConfigError):
        Config(data)


@pytest.mark.parametrize("name", ["discovery_stamp", "Discovery_Install", "gpu_cmode"])
def test_a_name_of_our_other_resources_is_refused(name):
    with pytest.raises(ConfigError, match="already owns the name"):
        Config({"custom": {name: {"exists": "/a"}}})
