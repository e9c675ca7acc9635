"""The importer at the top of a bundle. It serves modules from the archive in the bundle's comments.

PBS compiles this text on every run, so it is short and imports little.
"""

import os
import sys

from ..system.files import load, private_folder, save

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
else:  # Those modules take too long to import.
    ModuleSpec, CodeType, ModuleType = type(os.__spec__), type(load.__code__), type(os)


class Bundle:
    PACKAGES = ("res_discovery", "archspec", "cpuinfo", "distro", "pynvml")

    def __init__(self, build: str, script: str = "", private: str = "") -> None:
        """Bytecode is cached under `private`, which is PBS's mom_priv or server_priv."""
        self.build, self.script, self.private = build, script, private
        self.cache: "str | None" = None
        self.contents: "dict[str, bytes]" = {}
        # The code that a steady run of this hook needs is also kept in one file, for speed.
        self.usual: "dict[str, object]" = {}
        self.used: "dict[str, object]" = {}

    def __enter__(self) -> None:
        # The server's interpreter outlives an upgrade, and would keep the older modules.
        loaded = getattr(sys.modules.get("res_discovery"), "__loader__", self)
        if getattr(loaded, "build", "") != self.build:
            for name in [name for name in sys.modules if name.split(".")[0] == "res_discovery"]:
                del sys.modules[name]
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        if self.cache and not self.usual and not self.contents:
            save(self.cached("usual." + os.path.basename(self.script)), self.used)

    def cached(self, name: str) -> str:
        return f"{self.cache}/{name}.{sys.hexversion:x}"

    def files(self) -> "dict[str, bytes]":
        """The MoM rewrites a script in place and in pieces, while hooks run. So where this one is
        not whole, another of our scripts that has the same build serves."""
        if self.contents:
            return self.contents
        import binascii
        import io
        import zipfile

        with open("/proc/self/cmdline", "rb") as file:
            last_word = os.fsdecode(file.read().split(b"\0")[-2])
        own = self.script if os.path.isfile(self.script) else last_word
        folder = os.path.dirname(own)
        names = os.listdir(folder) if self.private else []
        others = [f"{folder}/{k}" for k in names if k[:13] == "res_discovery" and k[-3:] == ".PY"]
        for path in [own, *others]:
            try:
                with open(path, "rb") as file:
                    text = file.read().partition(b"\n# archive " + self.build.encode())[2]
                archive = zipfile.ZipFile(io.BytesIO(binascii.a2b_base64(text)))
                self.contents = {name: archive.read(name) for name in archive.namelist()}
                return self.contents
            except Exception:  # Each kind of damage has an error of its own.
                continue
        raise ImportError("the hook's script is not whole, or was replaced while it ran")

    def get_data(self, path: str) -> bytes:
        return self.files()[path]

    def flags(self) -> int:
        """Annotations that stay text cost no time. Python 3.6 has no such flag."""
        import __future__

        return __future__.annotations.compiler_flag if sys.version_info[:2] != (3, 6) else 0

    def open_cache(self) -> str:
        """This build's folder. Making it removes all others but the last, which may still run."""
        code = private_folder(self.private, "res_discovery", "code")
        if not os.path.isdir(f"{code}/{self.build}"):
            import shutil

            others = [f"{code}/{name}" for name in os.listdir(code) if name != self.build]
            for other in sorted(others, key=os.path.getmtime)[:-1]:
                shutil.rmtree(other, ignore_errors=True)
        return private_folder(code, self.build)

    def find_spec(self, name: str, *_: object, **__: object) -> "ModuleSpec | None":
        if name.split(".")[0] not in self.PACKAGES:
            return None
        if self.cache is None:
            try:
                self.cache = self.open_cache() if self.private else ""
            except OSError:
                self.cache = ""
            usual = (
                load(self.cached("usual." + os.path.basename(self.script))) if self.cache else None
            )
            self.usual = usual if isinstance(usual, dict) else {}
        code = (self.usual.get(name) or load(self.cached(name))) if self.cache else None
        if not isinstance(code, CodeType):
            stem = name.replace(".", "/")
            paths = {stem + ".py", stem + "/__init__.py"} & self.files().keys()
            if not paths:
                return None
            path = paths.pop()
            code = compile(self.get_data(path), path, "exec", self.flags(), dont_inherit=True)
            if self.cache:
                save(self.cached(name), code)
        self.used[name] = code
        package = code.co_filename.endswith("/__init__.py")
        return ModuleSpec(name, self, loader_state=code, is_package=package)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = module.__spec__.loader_state  # type: ignore[union-attr]
        module.__file__ = code.co_filename
        exec(code, vars(module))
