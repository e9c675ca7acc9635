"""The package is described here, since the pip of RHEL 8 and SLES 15 cannot read pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

import res_discovery

setup(
    name="res-discovery",
    version=res_discovery.__version__,
    description=res_discovery.__doc__,
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.6",
    packages=find_packages(include=["res_discovery*"]),
    package_data={"res_discovery": ["data/*.py", "data/page.*"]},
    # Exact versions: `bundle` copies these packages into a script that runs as root on Python 3.6.
    install_requires=Path("requirements.txt").read_text().split(),
    extras_require={
        "dev": [
            "coverage>=7.10",
            "distro==1.9.0",  # The tests of upgrades run earlier releases, which need it.
            "hypothesis>=6.100",
            "mypy>=1.10",
            "pytest>=8",
            "pytest-timeout>=2.3",
            "pytest-xdist>=3.5",
            "ruff==0.17.8",
            "selenium>=4.20",
        ]
    },
    entry_points={"console_scripts": ["res-discovery = res_discovery.admin.cli:main"]},
)
