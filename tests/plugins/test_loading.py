import subprocess
import sys
from importlib.metadata import entry_points


def test_no_bundled_plugin_loads_a_heavy_library_until_it_is_used():
    """Every command loads every plugin."""
    found = entry_points(group="streamrec")
    modules = ", ".join(each.module for each in found if each.module.startswith("streamrec"))
    code = f"import sys, {modules}; print(*{{'numba', 'scipy'}} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).split()
