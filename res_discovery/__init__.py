"""A PBS hook that finds out what each node has and publishes it as vnode resources."""

import sys

__version__ = "1.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class _OlderPaths:
    """The last finder to be asked, so the table is loaded only for a path that has moved."""

    @staticmethod
    def find_spec(name: str, *_: object) -> "ModuleSpec | None":
        if not name.startswith(__name__ + ".") or name.startswith(__name__ + ".compat"):
            return None
        from .compat.paths import find_spec

        return find_spec(name)


if not hasattr(__spec__.loader, "build"):  # Nothing else imports from a bundle.
    sys.meta_path.append(_OlderPaths())
