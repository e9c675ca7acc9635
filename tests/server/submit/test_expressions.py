"""Requests as people type them, from each command to the hosts that PBS would then find."""

import re
import time

import pytest

from res_discovery.pbs import select_spec
from res_discovery.requests.translation import Translator
from res_discovery.server import words
from res_discovery.server.submit import event

from ...job_double import JobPbs, submitted_job
from ..small_site import A100, L40S, TRIMMED, V100, Refused, found_on

# Each request, and the numbers of the hosts that it reaches.
FORMS = {
    "gpu_model=a100|l40s": "14",
    'gpu_model="a100,v100"': "123",
    "gpu_model=^v100": "14",
    "gpu_model=^V100|A100": "4",
    "gpu_cap=^sm_70": "14",
    "gpu_cap=sm_70|sm_89": "24",
    "vnode=^n1|n2": "345",
    "host=^n[1-3,5]": "4",
    "host=n[2-3]": "23",
    "host=^n[1]": "2345",
    "host=^N1.example.org": "2345",
    "host=^n1:host=^n2": "345",
    "cluster=^halmir": "3",
    "cluster=zefron": "3",
    "tags=a:tags=b": "1",
    "tags=^b": "2",
    "cpu_flag=avx2:cpu_flag=fma": "145",
    "cpu_flag=avx2:cpu_flag=^fma": "23",
    'cpu_flag="^fma,sve"': "23",
    "os=el8|el9": "12345",
    "gpu_mem=40GB": "14",
    "gpu_mem=40G": "14",
    "gpu_mem=40": "14",
    "gpu_mem=40.5": "4",
    "gpu_mem=45000mb": "4",
    "gpu_mem=1kb": "1234",
    "gpu_count=2": "34",
    "spec=4.8": "2345",
    "spec=5": "25",
    "gpu_model=A100": "1",
    "gpu_cap=SM70": "2",
    "gpu_cap=cuda70": "1234",
    "cpu_arch=znver3": "145",
    "cpu_arch=x86-64-v3": "12345",
    "singularity=True": "5",
    "singularity=False": "1234",
}
FIXED = {"resources_default.select": "1:ncpus=2"}


def numbers(site, job):
    return "".join(sorted(name[1:] for name in site.hosts_for(job)))


def refusal(command, *arguments, **options):
    with pytest.raises(Refused) as refused:
        command(*arguments, **options)
    return str(refused.value)


@pytest.mark.parametrize(
    ("shape", "queue"),
    [
        ("{}", "workq"),
        ("select=2:ncpus=1:{}", "workq"),
        ("select=2:ncpus=1 {}", "workq"),
        ("nodes=2:ppn=1 {}", "workq"),
        ("{}", "fixed"),
    ],
)
def test_each_form_at_qsub(each_site, shape, queue):
    each_site.queues["fixed"] = FIXED
    reached = {}
    for number, form in enumerate(FORMS):
        job = each_site.qsub(shape.format(form), queue, user=f"user{number}")
        reached[form] = numbers(each_site, job)
    if " " in shape or queue == "fixed":
        reached["cluster=zefron"] = FORMS["cluster=zefron"]  # One value of the site's is PBS's.
    assert reached == FORMS


@pytest.mark.parametrize(
    ("first", "queue"),
    [("ncpus=1", "workq"), ("select=2", "workq"), ("nodes=2", "workq"), ("walltime=9", "fixed")],
)
def test_each_form_at_qalter(each_site, first, queue):
    each_site.queues["fixed"] = FIXED
    forms = {form: hosts for form, hosts in FORMS.items() if form != "cluster=zefron"}
    reached = {}
    for number, form in enumerate(forms):
        job = each_site.qsub(first, queue, user=f"user{number}")
        reached[form] = numbers(each_site, each_site.qalter(job, form))
    assert reached == forms


def test_what_qstat_shows_can_be_submitted_again(each_site):
    for number, form in enumerate(FORMS):
        select = each_site.qsub(f"select=2:{form}", user=f"user{number}").select
        assert each_site.qsub(f"select={select}", user=f"user{number}").select == select


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("2:gpu_mem=40GB", "2:gpu_mem_min=40gb:ngpus=1"),
        ("2:spec=5", "2:spec_min=5"),
        ("GPU_Model=A100|a100", "1:gpu_model=a100:ngpus=1"),
        ("spec=4.8:os=el9|el8", "1:discovery_match=os~el8|el9/spec~4.8"),
        ("cpu_flag=avx2:cpu_flag=fma", "1:cpu_flag=avx2:discovery_match=cpu_flag~fma"),
        ("Discovery_Match=os~el9", "1:os=el9"),
        ("cuda_version=12.0", "cuda_version=12.0"),
        ("gpu_mem=0b:spec=0", "gpu_mem=0b:spec=0"),
    ],
)
def test_what_a_published_value_can_express_becomes_that_value(site, typed, written):
    assert site.qsub(f"select={typed}").select == written
    assert site.is_hurried() == ("discovery_match" in written)


def test_a_value_that_some_vnode_has_is_left_alone(site):
    site.add("old", gpu_model="V100", cluster="a|b")
    assert site.qsub("select=1:gpu_model=V100:ngpus=0").select == "1:gpu_model=V100:ngpus=0"
    site.period()
    assert site.hosts_for(site.qsub("cluster=a|b")) == {"old"}


@pytest.mark.parametrize(("asked", "hosts"), [("cluster=ZEFRON", "3"), ("tags=^B", "2")])
def test_case_is_corrected_before_the_periodic_hook_has_ever_run(site, asked, hosts):
    words.forget(site.server_priv)
    assert numbers(site, site.qsub(asked)) == hosts


def test_a_not_excludes_a_value_in_another_case_that_has_only_just_been_set(site):
    site.add("n6", cluster="Konos")
    assert numbers(site, site.qsub("cluster=^KONOS")) == "123"


# A card brings a GPU.


@pytest.mark.parametrize(
    ("asked", "queue", "gpus"),
    [
        ("gpu_cap=sm_70", {}, ["1"]),
        ("gpu_mem_min=16gb", {}, ["1"]),
        ("gpu_model=h100", {}, ["1"]),
        ("select=2:gpu_model=^v100+1:ncpus=1", {}, ["1", None]),
        ("select=1:gpu_cap=sm_70+1:ngpus=2", {}, [None, "2"]),
        ("gpu_cap=sm_70 ngpus=0", {}, ["0"]),
        ("gpu_model=None", {}, [None]),
        ("cuda_min=12.0", {}, [None]),
        ("select=1:gpu_cap=sm_80", {"default_chunk.ngpus": "2"}, ["2"]),
        ("gpu_cap=sm_80", {"resources_default.ngpus": "2"}, ["2"]),
        ("select=1:gpu_cap=sm_80", {"resources_default.ngpus": "2"}, ["1"]),
        ("gpu_cap=sm_80", {"resources_default.select": "1:ngpus=2"}, ["2"]),
    ],
)
def test_a_card_brings_a_gpu_if_nothing_gives_a_number(each_site, asked, queue, gpus):
    each_site.queues["q"] = queue
    chunks = select_spec.parse(each_site.qsub(asked, "q").schedselect)
    assert [chunk.terms.get("ngpus") for chunk in chunks] == gpus


def test_but_not_where_the_hosts_with_that_card_count_none(site):
    site.add("n4", found_on([L40S]))
    site.period()
    assert "ngpus" not in site.qsub("select=1:gpu_model=l40s").select
    assert "ngpus" not in site.qsub("select=1:gpu_model=l40s").select
    assert site.questions == []  # Nor does each such job cost a look at the vnodes.


def test_a_card_is_routed_to_the_queue_that_gives_gpus(site):
    site.queues["router"] = {"route_destinations": "cpu,gpu"}
    site.queues["cpu"] = {"resources_max.ngpus": "0"}
    site.queues["gpu"] = {"resources_max.ngpus": "4"}
    assert site.qsub("gpu_cap=sm_70", "router").own["ngpus"] == "1"


# qalter and qmove.


@pytest.mark.parametrize("shape", ["{} {}", "select=1:{}:{}", "nodes=1 {} {}"])
def test_qalter_replaces_what_it_names_and_keeps_the_rest(each_site, shape):
    job = each_site.qsub(shape.format("gpu_model=a100|v100", "spec=4.8"))
    steps = [
        ("walltime=60", "23"),
        ("gpu_model=a100|l40s", "4"),
        ("spec=4", "14"),
        ("gpu_mem=80gb", ""),
        ("gpu_mem=45000mb", "4"),
        ("gpu_mem=20gb", "14"),
        ("gpu_model=a100", "1"),
    ]
    assert [
        (change, numbers(each_site, each_site.qalter(job, change))) for change, _ in steps
    ] == steps


@pytest.mark.parametrize("shape", ["{} {} {}", "select=1:{}:{}:{}"])
def test_qalter_unsets_a_term_that_has_been_translated(each_site, shape):
    job = each_site.qsub(shape.format("os=^el8", "gpu_mem=44gb", "spec=4.8"))
    assert numbers(each_site, job) == "4"
    assert numbers(each_site, each_site.qalter(job, "os=")) == "4"
    assert numbers(each_site, each_site.qalter(job, "gpu_mem=")) == "234"
    assert numbers(each_site, each_site.qalter(job, "spec=")) == "1234"
    assert "discovery_match" not in job.select


@pytest.mark.parametrize("queue", [{}, {"resources_default.place": "scatter"}])
@pytest.mark.parametrize("change", ["select=2:ncpus=2", "nodes=2", "ncpus=2"])
def test_a_plain_job_keeps_its_terms_in_a_new_shape(each_site, change, queue):
    each_site.queues["q"] = queue
    job = each_site.qsub("host=^n1 cpu_flag=avx2:cpu_flag=fma spec=4.8 gpu_mem=1gb", "q")
    assert numbers(each_site, each_site.qalter(job, change)) == "4"


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ("os=^el8", "os= spec=5"),
        ("select=1:os=^el8", "os= spec=5"),
        ("os=^el8", "os= select=1:spec=5"),
    ],
)
def test_qalter_unsets_one_term_and_sets_another(site, first, change):
    assert numbers(site, site.qalter(site.qsub(first), change)) == "25"


def test_a_new_select_replaces_a_select_whole(each_site):
    job = each_site.qalter(each_site.qsub("select=1:os=^el8"), "select=2:ncpus=1")
    assert job.select == "2:ncpus=1"


@pytest.mark.parametrize("change", ["select=1:gpu_mem=16gb", "select=1 gpu_mem=16gb"])
def test_a_new_select_replaces_a_minimum_that_it_names(site, change):
    assert numbers(site, site.qalter(site.qsub("gpu_mem=80gb"), change)) == "1234"


def test_a_choice_of_hosts_and_the_hosts_of_nodes_both_hold(site):
    assert numbers(site, site.qsub("nodes=n1 host=^n2")) == "1"
    job = site.qsub("nodes=1 host=^n[1-3]")
    assert numbers(site, site.qalter(job, "nodes=2")) == "45"
    assert numbers(site, site.qalter(job, "nodes=n5")) == "5"


def test_a_term_that_the_site_has_deleted_is_not_dropped_by_a_qalter(site):
    job = site.qsub("cluster=^halmir")
    resourcedef = site.home / "server_priv/resourcedef"
    resourcedef.write_text(resourcedef.read_text().replace("cluster type=string flag=h\n", ""))
    assert numbers(site, job) == ""
    assert "cluster is not a resource" in refusal(site.qalter, job, "os=el9")


def test_qmove_keeps_a_word_or_says_why_it_cannot(each_site):
    each_site.queues.update(other={}, fixed=FIXED, halmir={"default_chunk.cluster": "halmir"})
    job = each_site.qsub("cluster=^halmir")
    assert numbers(each_site, each_site.qmove(job, "other")) == "3"
    assert "default, cluster=halmir" in refusal(each_site.qmove, job, "halmir")
    fix = re.search(r"qalter -l (\S+)", refusal(each_site.qmove, job, "fixed"))[1]
    assert numbers(each_site, each_site.qmove(each_site.qalter(job, fix), "fixed")) == "3"
    assert "default, cluster=halmir" in refusal(each_site.qmove, job, "halmir")


def test_a_job_from_another_server_counts_for_its_owner(site):
    for number in range(40):
        request = f"select=1:discovery_match=host~^n1|x{number}"
        job = site.qsub(request, user="Server", Job_Owner=f"user{number}@elsewhere")
    assert numbers(site, job) == "2345"


# Reservations and groups.


def test_a_reservation_is_refused_until_its_word_is_set(each_site):
    assert each_site.rsub("select=2:gpu_cap=SM70") == "2:gpu_cap=sm_70:ngpus=1"
    assert "again in 20 s" in refusal(each_site.rsub, "select=2:os=^el8")
    each_site.period()
    assert "again in 20 s" in refusal(each_site.rsub, "select=2:os=^el8")
    each_site.settle()
    assert each_site.rsub("nodes=2 os=^el8") == "2:ncpus=1:discovery_match=os~^el8"


@pytest.fixture
def switched(site):
    for name in ("n1", "n2"):
        site.vnodes[name]["fabric_switch"] = "s1"
    site.period()
    return site


def test_a_group_never_takes_the_hosts_with_no_value(switched):
    job = switched.qsub("select=2 place=scatter:group=fabric_switch")
    assert numbers(switched, job) == "12"
    assert numbers(switched, switched.qalter(job, "select=3:os=el8")) == "2"
    assert numbers(switched, switched.qalter(job, "place=scatter")) == "23"
    assert numbers(switched, switched.qalter(job, "place=group=fabric_switch")) == "2"
    assert switched.qsub("select=2 place=group=cluster").select == "2"


def test_nor_does_a_group_that_is_a_default(switched):
    switched.queues["mpi"] = {"resources_default.place": "scatter:group=fabric_switch"}
    switched.period()
    assert numbers(switched, switched.qsub("select=2", "mpi")) == "12"
    for request, queue in (
        ("select=2", "workq"),
        ("select=2 place=free", "mpi"),
        ("select=1", "mpi"),
    ):
        assert numbers(switched, switched.qsub(request, queue)) == "12345"


def test_a_reservation_needs_no_word_for_a_group_that_every_host_has(switched):
    request = "select=2 place=group=fabric_switch"
    assert "again in 20 s" in refusal(switched.rsub, request)
    for vnode in switched.vnodes.values():
        vnode["fabric_switch"] = "s1"
    assert switched.rsub(request) == "2"


def test_a_group_that_is_not_published_is_refused(make_site):
    site = make_site(**TRIMMED)
    assert "does not publish" in refusal(site.qsub, "select=2 place=group=fabric_switch")


# Queues.


def test_a_default_that_contradicts_an_expression_is_named(site):
    site.queues["q"] = {"default_chunk.os": "el8"}
    assert "default, os=el8" in refusal(site.qsub, "select=1:os=^el8", "q")
    assert numbers(site, site.qsub("select=1:os=el8|el9", "q")) == "23"


def test_a_default_number_gives_way_to_the_jobs_own(site):
    site.queues["q"] = {"default_chunk.spec": "9"}
    job = site.qsub("select=1:spec=4.8", "q")
    assert numbers(site, job) == "2345"
    assert numbers(site, site.qalter(job, "os=el8")) == "23"


@pytest.mark.parametrize("queue", ["limited", "router", "workq"])
def test_a_number_stays_where_a_limit_on_the_way_must_see_it(site, queue):
    site.queues["limited"] = {"resources_min.gpu_mem": "40gb"}
    site.queues["router"] = {"route_destinations": "limited,workq"}
    if queue == "workq":
        site.attributes["resources_max.gpu_mem"] = "80gb"
    assert site.qsub("gpu_mem=16gb", queue).own["gpu_mem"] == "16gb"


# Other configs.


@pytest.mark.parametrize("more", [{}, TRIMMED])
def test_a_renamed_resource_goes_by_its_new_name(make_site, more):
    site = make_site(rename={"gpu_model": "card", "gpu_mem": "vram"}, **more)
    assert numbers(site, site.qsub("card=^V100 vram=44gb")) == "4"
    assert site.qsub("select=1:gpu_model=A100|x").select == "1:gpu_model=A100|x"


@pytest.mark.parametrize("more", [{}, TRIMMED])
def test_a_kept_name_stays_the_sites(make_site, more):
    site = make_site(kept=["gpu_mix"], defined={"gpu_mix": ("string", "h")}, **more)
    site.vnodes["n5"]["gpu_mix"] = "Own"
    assert numbers(site, site.qsub("gpu_mix=^other")) == "5"
    assert numbers(site, site.qsub("gpu_model=^v100")) == "14"


def test_a_not_sees_what_a_narrowed_value_implies(make_site):
    site = make_site(single_value=["cpu_arch", "gpu_model", "gpu_mem_min"])
    assert numbers(site, site.qsub("cpu_arch=^zen2")) == "23"
    assert numbers(site, site.qsub("gpu_model=^v100")) == "14"
    assert numbers(site, site.qsub("gpu_mem=40gb")) == "14"


@pytest.mark.parametrize("more", [{}, TRIMMED])
def test_a_disabled_resource_is_neither_packed_nor_translated(make_site, more):
    site = make_site(disable=["os", "gpu_mem_min"], **more)
    assert site.qsub("select=1:os=EL9|x").select == "1:os=EL9|x"
    assert numbers(site, site.qsub("gpu_mem=40gb")) == "14"


def test_a_not_heeds_mixed_cards_whose_models_are_disabled(make_site):
    site = make_site(disable=["gpu_model", "gpu_mix"])
    assert numbers(site, site.qsub("gpu_cap=^sm_70")) == "14"


def test_a_trial_changes_no_request_that_pbs_understands(make_site):
    site = make_site(log_only=True)
    select = "2:gpu_mem=40gb:gpu_cap=Volta"
    assert site.qsub(f"select={select} place=group=fabric_switch").select == select


@pytest.mark.parametrize("keys", [{"only_hosts": "^n"}, {"exclude_hosts": "old"}])
def test_a_host_that_the_hook_leaves_alone_is_reached_by_its_own_number(make_site, keys):
    site = make_site(**keys)
    site.add("old", gpu_mem="48gb", ngpus=1)
    assert site.hosts_for(site.qsub("gpu_mem=44gb")) == {"n4", "old"}


# Other hosts.


def test_a_not_never_matches_a_host_that_has_such_a_card_or_slice(each_site):
    def sliced(*profiles):
        return A100._replace(slices_mib=[5000] * len(profiles), profiles=list(profiles))

    each_site.vnodes.clear()
    large = A100._replace(name="NVIDIA A100-SXM4-80GB", memory_mib=81920)
    kinds = [[A100], [A100, large], [sliced("1g.5gb")], [sliced("1g.5gb", "2g.10gb")]]
    kinds += [[A100, sliced("1g.5gb")], [sliced("2g.10gb")], [V100, L40S]]
    for number, cards in enumerate(kinds, 1):
        each_site.add(f"n{number}", found_on(cards), ngpus=1)
    expected = {"^1g.5gb": "1267", "^a100_sxm4_80gb": "134567", "^a100": "7", "^l40s": "123456"}
    reached = {form: numbers(each_site, each_site.qsub(f"gpu_model={form}")) for form in expected}
    assert reached == expected


def test_each_vnode_of_a_host_gets_the_word(each_site):
    each_site.add("n4", found_on([L40S], spec=7.5), vnodes=["n4[0]", "n4[1]"])
    job = each_site.qsub("select=2:gpu_mem=45000mb:spec=7.5:ngpus=0")
    assert each_site.hosts_for(job) == {"n4", "n4[0]", "n4[1]"}
    assert each_site.hosts_for(each_site.qsub("vnode=^n[1-4]")) == {"n5"}
    assert each_site.hosts_for(each_site.qsub("vnode=n4[1]|n1")) == {"n1", "n4[1]"}


def test_an_indirect_value_is_that_of_its_vnode(site):
    site.vnodes["n4"]["cluster"] = "@n1"
    site.vnodes["n5"]["cluster"] = "@n3"
    assert numbers(site, site.qsub("cluster=^halmir")) == "35"


# What cannot be understood.


@pytest.mark.parametrize(
    ("name", "text", "hosts"),
    [
        ("cpu_flag", "avx2,fma", ["145", "12345"]),
        ("gpu_model", "!v100", ["14"]),
        ("gpu_model", "^v100|^a100", ["4"]),
        ("gpu_model", "L4*", ["4"]),
        ("os", "^el?", [""]),
        ("gpu_mem", "45000", ["4"]),
        ("gpu_model", "a100:ngpus=1", ["1"]),
    ],
)
def test_a_refusal_has_a_spelling_that_works(each_site, name, text, hosts):
    advice = refusal(each_site.qsub, {name: text}).partition("write ")[2]
    spellings = re.findall(r"\w+=\S+", advice)
    assert [numbers(each_site, each_site.qsub(spelling)) for spelling in spellings] == hosts


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gpu_model", "a100 or l40s"),
        ("gpu_model", "a100/l40s"),
        ("gpu_model", "a100\u00e9"),
        ("gpu_model", "a100\nl40s"),
        ("gpu_model", "a100|"),
        ("gpu_model", "^"),
        ("cpu_flag", "avx2 fma"),
        ("cluster", "^\u00e9"),
        ("cluster", "^a\nb"),
        ("cluster", "^$(id)"),
        ("host", "^n1 n2"),
        ("host", "^n[1-3"),
        ("host", "^n[3-1]"),
        ("host", "^n[1-2-3]"),
        ("spec", ">4"),
        ("spec", "nan"),
        ("discovery_match", "anything"),
        ("discovery_match", "ncpus~64"),
        ("gpu_model", "*a" * 400),
        ("gpu_model", "," * 60000),
        ("gpu_model", "x" * 60000),
        ("host", "|".join(["n[1-20000]"] * 90)),
        ("host", ":host=".join(f"^{letter}[1-20000]" for letter in "abcdefgh")),
        ("select", "+".join(f"host=^n{number}x[1-20000]" for number in range(2500))),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_odd_text_is_refused_quickly_in_one_line(each_site, name, text):
    started = time.process_time()
    assert re.fullmatch("[ -~]{1,600}", refusal(each_site.qsub, {name: text}))
    assert time.process_time() - started < 0.5
    assert not each_site.is_hurried()


def test_a_name_with_spaces_is_respelt_if_a_host_has_it(site):
    assert numbers(site, site.qsub({"gpu_model": "NVIDIA A100 SXM4 40GB"})) == "1"


def test_a_select_can_list_thousands_of_hosts(site):
    select = "+".join(f"host=n{number}:os=EL9" for number in range(3000))
    assert site.qsub(f"select={select}").select.count(":os=el9") == 3000


def test_text_never_becomes_another_term(make_site):
    site = make_site(defined={"secret": ("string", "hr")})
    assert "not a resource that can be" in refusal(site.qsub, "discovery_match=secret~x")
    assert site.qsub("secret=a|b").own == {"secret": "a|b"}  # PBS refuses it.
    assert "both kinds of quotes" in refusal(site.qsub, "nodes=1 os=el9 cluster=\"':secret=x:a='b")
    word = "cluster~%22%27%3Asecret%3Dx%3Aa%3D%27b"
    assert "both kinds of quotes" in refusal(site.qsub, f"select=1:discovery_match={word}")


# Its cost, and its own faults.


@pytest.mark.parametrize(
    "asked",
    [
        "ncpus=2 walltime=60",
        "select=4:ncpus=8:mem=1gb",
        "select=2:gpu_cap=sm_70:ngpus=1:os=el9:cluster=halmir place=scatter",
        "select=1:host=n1:cpu_flag=sve",
    ],
)
def test_a_plain_qsub_asks_the_server_nothing_and_is_parsed_once(site, monkeypatch, asked):
    parsed, parse = [], select_spec.parse
    monkeypatch.setattr(site, "_store", lambda job: job)
    monkeypatch.setattr(select_spec, "parse", lambda text: parsed.append(text) or parse(text))
    site.qsub(asked)
    assert site.questions == []
    assert site.commands == []
    assert len(parsed) == asked.count("select=")


def test_an_expression_asks_for_the_server_once(site):
    site.qsub("nodes=2 gpu_model=a100|v100 spec=4.8")
    assert site.questions == ["server"]


def fail(*_):
    raise RuntimeError("a fault")


def test_a_change_that_pbs_does_not_take_whole_is_refused(site, monkeypatch):
    monkeypatch.setattr(JobPbs, "select", fail)
    assert "PBS does not take" in refusal(site.qsub, "nodes=2 os=el9")


@pytest.mark.parametrize(("owner", "step"), [(Translator, "for_pbs"), (event.Event, "user")])
def test_a_fault_of_ours_leaves_every_term_and_no_unnoted_word(site, monkeypatch, owner, step):
    monkeypatch.setattr(owner, step, fail)
    job = submitted_job({"nodes": "2", "os": "^el8"})
    pbs = JobPbs(site.home, "QUEUEJOB", job=job).run("submit.py")
    assert "a fault" in pbs.log[0]
    assert job.Resource_List["select"] == "2:ncpus=1:os=^el8"


def test_a_word_that_cannot_be_noted_is_refused(site):
    (site.home / "server_priv/res_discovery/words").write_text("")
    assert "cannot note this request" in refusal(site.qsub, "os=^el8")
