import subprocess

from res_discovery.system.processes import become_user

from ..support import needs_root


@needs_root
def test_a_child_that_becomes_a_user_keeps_no_id_of_roots():
    status = subprocess.check_output(
        ["cat", "/proc/self/status"],
        preexec_fn=lambda: become_user("nobody", 65534, 65533),
        extra_groups=[0],
        text=True,
    )
    fields = {words[0]: set(words[1:]) for words in map(str.split, status.splitlines())}
    assert [fields[k] for k in ("Uid:", "Gid:", "Groups:")] == [{"65534"}, {"65533"}, {"65533"}]
