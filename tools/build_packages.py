"""`make packages`: a .deb and an .rpm that need only python3. The command in them is the bundle."""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Dict

from res_discovery import __version__
from res_discovery.bundle import builder, contents

from . import manual

NAME = "res-discovery"
PROJECT = Path(__file__).parent.parent
MAINTAINER = "res-discovery maintainers <res-discovery@localhost>"
SUMMARY = "PBS hook that publishes each node's hardware and software"
DESCRIPTION = """\
The command that installs and checks the res-discovery hook on a PBS server.
Installing this package changes nothing in PBS: run res-discovery install."""

CONTROL = f"""\
Package: {NAME}
Version: {__version__}
Architecture: all
Maintainer: {MAINTAINER}
Depends: python3 (>= 3.6)
Section: admin
Priority: optional
Description: {SUMMARY}
 {DESCRIPTION.replace(chr(10), chr(10) + " ")}
"""

# gzip, because older rpm cannot read the zstd that newer rpmbuild would choose.
SPEC = f"""\
%global _binary_payload w9.gzdio
%global __os_install_post %{{nil}}
Name: {NAME}
Version: {__version__}
Release: 1
Summary: {SUMMARY}
License: Apache-2.0 and BSD-3-Clause and MIT
BuildArch: noarch
AutoReqProv: no
Requires: python3 >= 3.6

%description
{DESCRIPTION}

%install
cp -a %{{tree}}/. %{{buildroot}}

%files
%defattr(-,root,root)
/usr/bin/{NAME}
/usr/share/bash-completion/completions/{NAME}
/usr/share/man/man1/{NAME}.1.gz
/usr/share/doc/{NAME}
"""


def files() -> Dict[str, bytes]:
    documents = f"usr/share/doc/{NAME}"
    # -I keeps a user's own modules and PYTHON variables away from a command that root runs.
    command = builder.script().replace(b"/usr/bin/env python3", b"/usr/bin/python3 -I", 1)
    licences = {
        path: data
        for path, data in contents.everything().items()
        if "LICENSE" in path or "NOTICE" in path
    }
    return {
        f"usr/bin/{NAME}": command,
        f"usr/share/man/man1/{NAME}.1.gz": gzip.compress(manual.page().encode(), mtime=0),
        f"usr/share/bash-completion/completions/{NAME}": manual.completion().encode(),
        f"{documents}/README.md": (PROJECT / "README.md").read_bytes(),
        **{f"{documents}/{path.name}": path.read_bytes() for path in PROJECT.glob("config/*.json")},
        **{
            f"{documents}/docs/{page.name}": page.read_bytes() for page in PROJECT.glob("docs/*.md")
        },
        **{f"{documents}/licenses/{p.replace('licenses/', '')}": d for p, d in licences.items()},
    }


def lay_out(tree: Path, contents: Dict[str, bytes]) -> None:
    for name, data in contents.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(data)
    for path in (tree, *tree.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.parent.name == "bin" else 0o644)


def build(work: Path, output: Path) -> None:
    tree = work / "tree"
    lay_out(tree, files())
    (work / "spec").write_text(SPEC)
    places = {"_topdir": work, "tree": tree, "_rpmdir": output, "_dbpath": work / "db"}
    defines = [f"--define={name} {path}" for name, path in places.items()]
    defines.append("--define=_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm")
    subprocess.run(["rpmbuild", "--quiet", "-bb", *defines, str(work / "spec")], check=True)
    lay_out(tree, {"DEBIAN/control": CONTROL.encode()})
    pack = ["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", str(tree), str(output)]
    subprocess.run(pack, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output.resolve()
    for tool, package in (("dpkg-deb", "dpkg"), ("rpmbuild", "rpm or rpm-build")):
        if not shutil.which(tool):
            sys.exit(f"{tool} is missing; install the package {package}")
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        build(Path(work), output)


if __name__ == "__main__":
    main()
