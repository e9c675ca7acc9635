"""A PBS hook that finds out what each node has and publishes it as vnode resources."""

__version__ = "2.0.0"
# In a bundle, the name of that very build. What a hook has cached holds only while it is the same.
BUILD: str = getattr(__spec__.loader, "build", __version__)
