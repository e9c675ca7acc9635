import pytest

from res_discovery.pbs import sched_config


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '# resources: "x"\nresources: "ncpus, mem"\n',
            '# resources: "x"\nresources: "ncpus, mem, os, spec"\n',
        ),
        (
            'resources:"ncpus, os_kernel" # why\r\n',
            'resources:"ncpus, os_kernel, os, spec" # why\r\n',
        ),
        ('resources "ncpus\n# see "x"\n', 'resources "ncpus, os, spec\n# see "x"\n'),
        ('resources: ""\n', 'resources: "os, spec"\n'),
        ("resources: ncpus,mem\n", "resources: ncpus,mem,os,spec\n"),
        ('resources: "ncpus, \\\n mem"', 'resources: "ncpus, \\\n mem, os, spec"'),
        ('resources: "a"\nresources: "b"\n', 'resources: "a"\nresources: "b, os, spec"\n'),
    ],
)
def test_names_are_added_and_removed_in_place(before, after):
    assert sched_config.add(before, sched_config.missing(before, ["os", "spec"])) == after
    assert sched_config.missing(after, ["os", "spec"]) == []
    assert sched_config.remove(after, ["os", "spec"]) == before


def test_without_the_line_a_scheduler_heeds_everything():
    assert sched_config.missing("backfill: true\n", ["os"]) == []
