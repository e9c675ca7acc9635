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
    ModuleSpec, ModuleType = type(os.__spec__), type(os)
    CodeType = type(load.__code__)


class Bundle:
    PACKAGES = ("res_discovery", "archspec", "cpuinfo", "pynvml")

    def __init__(self, build: str, script: str = "", private: str = "") -> None:
        """Bytecode is cached under `private`, which is PBS's mom_priv or server_priv."""
        self.build = build
        self.script = script
        self.private = private
        self.is_open = False
        self.cache: "str | None" = None
        self.contents: "dict[str, bytes]" = {}
        # The code that a steady run of this hook needs is also kept in one file, for speed.
        self.usual_name = "usual." + os.path.basename(script)
        self.usual: "dict[str, object]" = {}
        self.used: "dict[str, object]" = {}

    def __enter__(self) -> None:
        # The server's interpreter outlives an upgrade, and would keep the older modules.
        loaded = getattr(sys.modules.get("res_discovery"), "__loader__", self)
        if getattr(loaded, "build", "") != self.build:
            for name in list(sys.modules):
                if name.split(".")[0] == "res_discovery":
                    del sys.modules[name]
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        if self.cache and not self.usual and not self.contents:
            save(self.cached(self.usual_name), self.used)

    def cached(self, name: str) -> str:
        return f"{self.cache}/{name}.{sys.hexversion:x}"

    def open_cache(self) -> None:
        """Find this build's folder. Making it removes all others but the last, which may run."""
        self.is_open = True
        try:
            code = private_folder(self.private, "res_discovery", "code")
            if not os.path.isdir(f"{code}/{self.build}"):
                import shutil

                others = [f"{code}/{name}" for name in os.listdir(code) if name != self.build]
                for other in sorted(others, key=os.path.getmtime)[:-1]:
                    shutil.rmtree(other, ignore_errors=True)
            self.cache = private_folder(code, self.build)
        except OSError:
            return
        usual = load(self.cached(self.usual_name))
        if isinstance(usual, dict):
            self.usual = usual

    def files(self) -> "dict[str, bytes]":
        """Return the files of the archive.

        The MoM rewrites a script in place and in pieces, while hooks run. So where this one is not
        whole, our other scripts of the same build serve.
        """
        if self.contents:
            return self.contents
        own = self.script
        if not os.path.isfile(own):
            with open("/proc/self/cmdline", "rb") as file:
                own = os.fsdecode(file.read().split(b"\0")[-2])
        self.contents = self.unpack(own)
        if not self.contents and self.private:
            for entry in os.scandir(os.path.dirname(own)):
                if entry.name.startswith("res_discovery") and entry.name.endswith(".PY"):
                    self.contents.update(self.unpack(entry.path))
        if not self.contents:
            raise ImportError("the hook's script is not whole, or was replaced while it ran")
        return self.contents

    def unpack(self, script: str) -> "dict[str, bytes]":
        import binascii
        import io
        import zipfile

        try:
            with open(script, "rb") as file:
                text = file.read().partition(b"\n# archive " + self.build.encode())[2]
            archive = zipfile.ZipFile(io.BytesIO(binascii.a2b_base64(text)))
            return {name: archive.read(name) for name in archive.namelist()}
        except Exception:  # Each kind of damage has an error of its own.
            return {}

    def get_data(self, path: str) -> bytes:
        return self.files()[path]

    def find_spec(self, name: str, *_: object, **__: object) -> "ModuleSpec | None":
        if name.split(".")[0] not in self.PACKAGES:
            return None
        if self.private and not self.is_open:
            self.open_cache()
        code = None
        if self.cache:
            code = self.usual.get(name) or load(self.cached(name))
        if not isinstance(code, CodeType):
            code = self.compiled(name)
        if code is None:
            return None
        self.used[name] = code
        package = code.co_filename.endswith("/__init__.py")
        return ModuleSpec(name, self, loader_state=code, is_package=package)  # type: ignore[arg-type]

    def compiled(self, name: str) -> "CodeType | None":
        import __future__

        # Annotations that stay text cost no time. Python 3.6 has no such flag.
        flags = __future__.annotations.compiler_flag if sys.version_info[:2] != (3, 6) else 0
        stem = name.replace(".", "/")
        for path in self.files().keys() & {stem + ".py", stem + "/__init__.py"}:
            code: CodeType = compile(self.get_data(path), path, "exec", flags, dont_inherit=True)
            if self.cache:
                save(self.cached(name), code)
            return code
        return None

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = module.__spec__.loader_state  # type: ignore[union-attr]
        module.__file__ = code.co_filename
        exec(code, vars(module))
