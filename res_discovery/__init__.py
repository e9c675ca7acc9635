"""A PBS hook that finds out what each node has and publishes it as vnode resources."""

import sys

__version__ = "1.2.0"
# In a bundle, the name of that very build. What a hook has cached holds only while it is the same.
BUILD: str = getattr(__spec__.loader, "build", __version__)

if not hasattr(__spec__.loader, "build"):  # Nothing else imports from a bundle.
    from .compat import paths as _older_paths

    sys.meta_path.insert(0, _older_paths)
