"""These errors have a message that is meant for a person."""


class ConfigError(Exception):
    """The config is wrong, and the message says where and why."""


class ProbeError(Exception):
    """A probe cannot give its values."""


class ProbeTimeout(ProbeError):
    """A probe ran out of time, so its values are unknown."""


class DriverError(ProbeError):
    """A GPU driver has failed. `code` names the fault, as in `gpu_driver.nvml_error_9`."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code, self.detail = code, detail


class CommandError(Exception):
    """A command cannot do its work."""


class JobError(Exception):
    """The job cannot have what it asked for. The message is for its owner."""


class NotNow(JobError):
    """The job cannot start here at present, and should wait in its queue."""
