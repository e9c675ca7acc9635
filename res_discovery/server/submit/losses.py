"""What PBS loses of a job when it hands it to any submit hook. Such a job is refused."""

from typing import Any, Dict

from ...model.values import BOOLEAN
from ...system.errors import JobError

# qsub gives each of these a value. Another client need not, and need send no variables either.
_FROM_QSUB = ("Checkpoint", "Hold_Types", "Join_Path", "Keep_Files", "Mail_Points", "Rerunable")
_FINDER = "(env; pwd) | LC_ALL=C.UTF-8 grep -axv '.*'"
_BOOLEAN_ATTRIBUTES = ("block", "create_resv_from_job", "release_nodes_on_stageout")
# What a hook is given for Y, N, and any other spelling that only PBS's commands know.
_UNKNOWN_TRUTH = "-1"


def check_text(job: Any) -> None:
    """PBS gives a hook None for text that it cannot decode, and then takes that from the job."""
    if all(getattr(job, name) is not None for name in _FROM_QSUB):
        if job.Variable_List is None:
            raise JobError(
                "a variable or the folder's name is not UTF-8, so PBS would drop all variables; "
                f"unless it is given with -v, this finds it: {_FINDER}"
            )
        if job.executable and job.Submit_arguments is None:
            raise JobError("an argument is not UTF-8, so PBS would drop it; put it in a script")


def check_booleans(request: Any, types: Dict[str, str]) -> None:
    """`request` is a job or a reservation."""
    resources = request.Resource_List
    values = {name: getattr(request, name, None) for name in _BOOLEAN_ATTRIBUTES}
    for name in resources.keys():  # noqa: SIM118
        if types.get(name.lower()) == BOOLEAN:
            values[name] = resources[name]
    for name, value in values.items():
        if str(value) == _UNKNOWN_TRUTH:
            raise JobError(f"write {name}=True or {name}=False; PBS hides other forms from a hook")
