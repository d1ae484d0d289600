"""Installs plugins in a folder of their own, which no other test can see."""

import importlib
import os
import subprocess
import sys
from pathlib import Path


class Site:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.folder)}

    def add(self, name, source, version="1.0"):
        """What pip leaves of a distribution `acme-NAME` with the entry point NAME."""
        module = f"acme_{name.replace('-', '_')}"
        (self.folder / f"{module}.py").write_text(source)
        info = self.folder / f"{module}-{version}.dist-info"
        info.mkdir()
        metadata = f"Metadata-Version: 2.1\nName: acme-{name}\nVersion: {version}\n"
        (info / "METADATA").write_text(metadata)
        (info / "entry_points.txt").write_text(f"[streamrec]\n{name} = {module}\n")
        importlib.invalidate_caches()
        return info

    def install(self, *projects):
        """Build and install real projects. The backend is installed, so this needs no network."""
        flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
        done = self.run("pip", "install", *flags, "--target", self.folder, *projects)
        assert done.returncode == 0, done.stderr
        importlib.invalidate_caches()

    def run(self, module, *words):
        command = [sys.executable, "-m", module, *map(str, words)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=300
        )
