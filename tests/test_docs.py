"""The manual keeps up with the product."""

import re

from res_discovery import __version__
from res_discovery.admin.cli import COMMANDS
from res_discovery.admin.local.config_warnings import warnings_of
from res_discovery.config.file import Config
from res_discovery.discovery.catalogue import CATALOGUE
from res_discovery.model.values import ARRAY

from .submit_rules import Rules
from .support import PROJECT, top_level_keys

PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]


def page(name):
    return (PROJECT / "docs" / name).read_text()


def test_every_resource_is_listed_with_its_type():
    rows = re.findall(
        r"^\| `(\w+)`(?: ★)? \| (array|string|size|long|float|boolean) \|",
        page("resources.md"),
        re.M,
    )
    assert dict(rows) == {
        name: each.kind.replace(ARRAY, "array") for name, each in CATALOGUE.items()
    }


def test_every_key_and_command_is_listed_and_the_example_is_valid():
    assert [key for key in top_level_keys() if f"| `{key}" not in page("config.md")] == []
    assert [name for name in COMMANDS if f"`{name}" not in page("commands.md")] == []
    example = re.search(r"```json\n(.*?)```", page("config.md"), re.S).group(1)
    assert "rack" in Config(example.encode()).published()


def test_the_guides_requests_are_well_formed():
    requests = re.findall(r"\| `'?([0-9]:.*?)'?` \|", page("requests.md"))
    rules = Rules(Config({}))
    chunks = [rules.check({"select": text.replace("\\|", "|")})[0] for text in requests]
    assert set().union(*chunks) - set(CATALOGUE) == {"ncpus", "ngpus", "host"}


def test_the_config_for_gpu_cap_alone_has_nothing_else():
    config = Config((PROJECT / "config/gpu_cap_only.json").read_bytes())
    assert set(config.published()) == {"gpu_cap", "discovery_errors", "discovery_facts"}


def test_links_lead_to_headings_that_exist():
    for path in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", path.read_text()):
            text = (path.parent / (target or path.name)).read_text().lower()
            titles = re.findall("(?m)^#+ (.*)", text)
            assert anchor in [re.sub(r"[^\w -]", "", k).replace(" ", "-") for k in titles], path


def test_links_lead_somewhere():
    for path in PAGES:
        for target in re.findall(r"\]\((?!https:|#)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), (path, target)


def test_the_examples_of_rules_are_valid():
    examples = re.findall(r"```json\n(.*?)```", page("own-names.md") + page("config.md"), re.S)
    configs = [Config(text.encode()) for text in examples if '"rules"' in text]
    assert [warnings_of(config) for config in configs] == [[], []]


def test_the_mixed_sites_page_has_the_config_that_is_shipped():
    (example,) = re.findall(r"```json\n(.*?)```", page("mixed-site.md"), re.S)
    assert example == (PROJECT / "config/mixed_gpu_site.json").read_text()


def test_the_configs_of_the_recipes_are_valid():
    examples = re.findall(r"```json\n(.*?)```", page("recipes.md") + page("mixed-site.md"), re.S)
    assert [warnings_of(Config(text)) for text in examples] == [[]] * 4


def test_no_page_tells_the_reader_to_overwrite_their_config():
    for path in PAGES:
        assert not re.search(r"> *site\.json", path.read_text()), path


def test_the_changelog_starts_with_this_release():
    releases = re.findall(r"(?m)^## (.*)", (PROJECT / "CHANGELOG.md").read_text())
    assert releases[0] == __version__
