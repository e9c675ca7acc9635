"""A PBS hook that finds out what each node has and publishes it as vnode resources."""

__version__ = "1.0.0"
