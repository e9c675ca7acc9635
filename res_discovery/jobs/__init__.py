"""The optional job hooks. Discovery never imports these."""


class JobError(Exception):
    """The job cannot have what it asked for. The message is for its owner."""


class NotNow(JobError):
    """The job cannot start here at present, and should wait in its queue."""
