"""The failures whose message is meant for the administrator."""


class ConfigError(Exception):
    """Says where the config is wrong, and why."""


class ProbeError(Exception):
    """A probe cannot give its values."""


class ProbeTimeout(ProbeError):
    """A probe ran out of time, so its values are unknown."""


class CommandError(Exception):
    """A command cannot do its work."""
