"""For the pip of RHEL 8 and SLES 15, which is too old to build from pyproject.toml."""

import re

from setuptools import find_packages, setup

from res_discovery import __version__

with open("pyproject.toml") as file:
    pins = re.findall(r'^    "(.+==.+)",$', file.read(), re.MULTILINE)

setup(
    name="res-discovery",
    version=__version__,
    packages=find_packages(include=["res_discovery*"]),
    package_data={"res_discovery": ["data/*.py", "data/*.json"]},
    install_requires=pins,
    entry_points={"console_scripts": ["res-discovery = res_discovery.admin.cli:main"]},
)
