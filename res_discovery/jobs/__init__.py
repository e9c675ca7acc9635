"""The optional job hooks. Discovery never imports these."""


class JobError(Exception):
    """The job cannot have what it asked for. The message is for its owner."""
