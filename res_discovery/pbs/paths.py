"""Where PBS keeps its files, and `pbs.conf`, which says so."""

import os

HOOK_NAME = "res_discovery"
CONF_FILE = "/etc/pbs.conf"
# For advice that is pasted into a shell on a host.
SHELL_SETUP = f". {CONF_FILE}"
SHELL_MOM_PRIV = '"${PBS_MOM_HOME:-$PBS_HOME}"/mom_priv'


def parse_conf(text: str) -> "dict[str, str]":
    conf = {}
    for line in text.splitlines():
        name, _, value = line.strip().partition("=")
        if name.startswith("PBS_"):
            conf[name] = value.strip().strip("\"'")
    return conf


def load_conf() -> "dict[str, str]":
    """Read `pbs.conf`. The environment wins over the file, as it does for PBS's commands."""
    try:
        with open(os.environ.get("PBS_CONF_FILE", CONF_FILE), "rb") as file:
            conf = parse_conf(file.read(2**20).decode("utf-8-sig", "replace"))
    except OSError:
        conf = {}
    for name, value in os.environ.items():
        if name.startswith("PBS_"):
            conf[name] = value
    return conf


def mom_home(conf: "dict[str, str]") -> str:
    return conf.get("PBS_MOM_HOME") or conf["PBS_HOME"]


def mom_priv(conf: "dict[str, str]") -> str:
    return mom_home(conf) + "/mom_priv"


def server_priv(conf: "dict[str, str]") -> str:
    return conf["PBS_HOME"] + "/server_priv"


def hook_file(private: str, suffix: str, hook: str = HOOK_NAME) -> str:
    """The suffix is PY for the hook's script, CF for its config, and HK for its attributes."""
    return f"{private}/hooks/{hook}.{suffix}"


def mom_definitions(private: str) -> str:
    return private + "/hooks/resourcedef"


def server_definitions(private: str) -> str:
    return private + "/resourcedef"


def own_file(private: str, name: str) -> str:
    """Return the path of something that we keep in our folder there."""
    return f"{private}/res_discovery/{name}"


def last_config(private: str) -> str:
    return own_file(private, "last_config.json")


def backup(private: str) -> str:
    return own_file(private, "backup.json")


def vntype_file(private: str) -> str:
    return private + "/vntype"


def epilogue(private: str) -> str:
    return private + "/epilogue"


def mom_lock(private: str) -> str:
    return private + "/mom.lock"


def job_file(private: str, job: str, suffix: str = "JB") -> str:
    """The MoM makes the TK file on first hearing of a job, and JB once it has the whole job."""
    return f"{private}/jobs/{job}.{suffix}"


def cgroups_record(home: str, job: str) -> str:
    return f"{home}/aux/{job}.env"


def mom_environment(conf: "dict[str, str]") -> str:
    return conf.get("PBS_ENVIRONMENT") or mom_home(conf) + "/pbs_environment"
