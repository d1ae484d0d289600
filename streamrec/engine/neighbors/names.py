"""Names a statistic in an error as its author wrote it, such as `SUM_XY`."""

from streamrec import plugin
from streamrec.plugin import Declared, Statistic


def name_of(declared: object) -> str:
    for name in plugin.__all__:
        if isinstance(known := getattr(plugin, name), Declared) and known == declared:
            return name
    if not isinstance(declared, Statistic):
        return _feature_name(declared)
    window = f", a window of {len(declared.window)}" if declared.window else ""
    return f"Statistic({_feature_name(declared.left)}, {_feature_name(declared.right)}{window})"


def _feature_name(feature: object) -> str:
    """A function's name, or a dataclass with its fields, but never an address."""
    has_own_repr = type(feature).__repr__ is not object.__repr__
    return getattr(feature, "__name__", repr(feature) if has_own_repr else type(feature).__name__)
