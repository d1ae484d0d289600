"""Finds plugins, and turns `name:option=value` into a component."""

import inspect
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext, redirect_stdout
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast, get_args

import pluggy
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from streamrec.errors import PluginError, QueryError, unknown
from streamrec.plugin.components import Component, Gives
from streamrec.plugin.hooks import API_VERSION, KINDS, PROJECT, Hooks
from streamrec.results import ComponentInfo, OptionInfo, PluginFailure, Plugins
from streamrec.settings import explain

C = TypeVar("C", bound=Component)

LARGEST = {int: 2**63 - 1, float: 1e100}
"""For any option: numpy holds no larger integer, and a few such floats can still be multiplied."""


class Origin(NamedTuple):
    plugin: str
    distribution: str
    version: str


class Registry:
    """The components of the installed plugins and of `plugins`, less the `blocked` ones.

    An installed plugin that fails is left out whole, with one warning. One that is passed in
    was asked for, so its failure is an error.
    """

    def __init__(self, plugins: Iterable[object] = (), blocked: Iterable[str] = ()) -> None:
        self._offers: dict[tuple[str, str], dict[type[Component], Origin]] = defaultdict(dict)
        self._failed: list[PluginFailure] = []
        self._blocked = {_normal(name) for name in blocked}
        for origin, load in _installed():
            if self._blocked.isdisjoint(map(_normal, (origin.plugin, origin.distribution))):
                try:
                    self._add(origin, load)
                except PluginError as error:
                    self._failed.append(PluginFailure(*origin[:2], str(error)))
                    _warn_once(_told(self._failed[-1]))
        for plugin in plugins:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            try:
                self._add(Origin(name, name, ""), lambda plugin=plugin: plugin)  # type: ignore[misc]
            except PluginError as error:
                raise PluginError(f"plugin {name!r}: {error}") from error

    def create(self, kind: type[C], spec: str) -> C:
        """The component that `spec` names, with its options checked."""
        name, _, listed = (part.strip() for part in spec.partition(":"))
        component = self._find(kind.kind, name)
        options: dict[str, str] = {}
        for option in filter(str.strip, listed.split(",")):
            key, equals, value = (part.strip() for part in option.partition("="))
            key = key.replace("-", "_")
            if not equals or key in options:
                raise QueryError(f"in {spec!r}, give each option once, as {name}:option=value,...")
            options[key] = value
        try:
            created = component.model_validate(options)
            hash(created)  # fits and neighbour lists are kept by component
        except ValidationError as error:
            reason = explain(error, "option", component)
            raise QueryError(f"{kind.kind} {name!r}: {reason}") from None
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"{kind.kind} {name!r} has faulty options: {one_line(error)}"
            ) from error
        for key in options.keys() & created.model_fields_set:
            if _is_too_large(getattr(created, key)):
                raise QueryError(
                    f"{kind.kind} {name!r}: option {key!r} is too large to compute with"
                )
        return cast(C, created)

    def describe(self) -> Plugins:
        order = [kind.kind for kind in KINDS.values()]
        components, failed = [], list(self._failed)
        for (kind, name), offers in self._offers.items():
            for component, origin in offers.items():
                components.append(_describe(component, origin))
                if len(offers) > 1:
                    failed.append(PluginFailure(*origin[:2], self._clash(kind, name)))
        components.sort(key=lambda info: (order.index(info.kind), info.name))
        return Plugins(components, failed)

    def _add(self, origin: Origin, load: Callable[[], object]) -> None:
        try:
            # What a plugin prints as it loads must not end up in a command's results.
            # A second thread that redirected it too might restore the first one's redirection.
            with nullcontext() if sys.stdout is sys.stderr else redirect_stdout(sys.stderr):
                plugin = load()
                is_installed = origin.version and isinstance(plugin, ModuleType)
                components = _components_once(plugin) if is_installed else _components_of(plugin)
        except PluginError:
            raise
        except (Exception, SystemExit) as error:
            raise PluginError(f"failed to load: {one_line(error)}") from error
        for component in components:
            for rival, owner in self._offers.get((component.kind, component.name), {}).items():
                # Installing a package must not change, or break, the default pipelines.
                if owner.distribution == PROJECT and rival is not component:
                    raise PluginError(f"{component.kind} {component.name!r} is built in; rename it")
        for component in components:
            self._offers[component.kind, component.name].setdefault(component, origin)

    def _find(self, kind: str, name: str) -> type[Component]:
        offers = self._offers.get((kind, name), {})
        if len(offers) == 1:
            return next(iter(offers))
        if offers:
            raise PluginError(self._clash(kind, name))
        for failure in self._failed:
            if _normal(failure.plugin) == _normal(name):
                raise QueryError(f"{kind} {name!r} is not available: {_told(failure)}")
        message = unknown(kind, name, (known for of, known in self._offers if of == kind))
        for failure in self._failed:
            message += f" (it may be in {_told(failure)})"
        if self._blocked:
            message += f" (blocked_plugins hides {', '.join(sorted(self._blocked))})"
        raise QueryError(message)

    def _clash(self, kind: str, name: str) -> str:
        owners = " and ".join(origin.distribution for origin in self._offers[kind, name].values())
        return f"{kind} {name!r} is offered by {owners}; remove one or list it in blocked_plugins"


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _is_too_large(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_too_large, value))
    return type(value) in LARGEST and abs(value) > LARGEST[type(value)]


def _installed() -> list[tuple[Origin, Callable[[], object]]]:
    """The entry points, the built-in one first. pluggy's own loader stops at the first fault."""
    found: list[tuple[Origin, Callable[[], object]]] = []
    for point in entry_points(group=PROJECT):
        # An interrupted install can leave entry points without the rest of the metadata.
        about: Any = point.dist.metadata if point.dist else {}
        origin = Origin(point.name, about.get("Name", point.name), about.get("Version", ""))
        found.append((origin, point.load))
    return sorted(found, key=lambda entry: (entry[0].distribution != PROJECT, entry[0]))


@cache
def _components_once(module: ModuleType) -> list[type[Component]]:
    """Checking the installed plugins anew would be half the cost of a new engine."""
    return _components_of(module)


def _components_of(plugin: object) -> list[type[Component]]:
    if (version := getattr(plugin, "STREAMREC_API", API_VERSION)) != API_VERSION:
        raise PluginError(
            f"written for plugin API {version!r}, but this streamrec has {API_VERSION}; "
            "install versions that match"
        )
    # A manager of its own keeps one plugin's faults from touching the others.
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    used = [hook.name for hook in manager.get_hookcallers(plugin) or []]
    for name in set(used) - KINDS.keys():
        raise PluginError(unknown("hook", name, KINDS))
    for name in KINDS:
        if hasattr(plugin, name) and name not in used:
            raise PluginError(f"`{name}` is not marked with @hookimpl")
    if not used:
        raise PluginError("it has no function marked with @hookimpl")
    components = []
    for name in used:
        returned = getattr(manager.hook, name)()
        if not returned or not all(isinstance(each, Iterable) for each in returned):
            raise PluginError(f"`{name}` must return a list of classes")
        components += [_checked(component, KINDS[name]) for each in returned for component in each]
    return components


def _checked(component: object, kind: type[Component]) -> type[Component]:
    if not (inspect.isclass(component) and issubclass(component, kind)):
        raise PluginError(f"{component!r} is not a subclass of {kind.__name__}")
    name = getattr(component, "name", None)
    if not (isinstance(name, str) and name.replace("-", "").replace("_", "").isalnum()):
        raise PluginError(f"{component.__name__} needs a `name` of letters, digits and dashes")
    for method in component.__abstractmethods__:
        raise PluginError(f"{kind.kind} {name!r} lacks the method `{method}`")
    if getattr(component, "gives", "rating") not in get_args(Gives):
        raise PluginError(f"{kind.kind} {name!r} must set `gives` to one of {get_args(Gives)}")
    return component


def _describe(component: type[Component], origin: Origin) -> ComponentInfo:
    options = [
        OptionInfo(name, _default(field), field.description or "")
        for name, field in component.model_fields.items()
    ]
    summary = (component.__doc__ or "").strip().partition("\n")[0]
    return ComponentInfo(
        component.kind, component.name, origin.distribution, origin.version, summary, options
    )


def _default(field: FieldInfo) -> object:
    """As JSON can carry it; None if there is no fixed one."""
    if field.is_required() or field.default_factory:
        return None
    return to_jsonable_python(field.default, fallback=str, inf_nan_mode="strings")


def _told(failure: PluginFailure) -> str:
    return f"plugin {failure.plugin!r} ({failure.distribution}): {failure.reason}"


def _normal(name: str) -> str:
    """A name as packaging compares them."""
    return re.sub(r"[-_.]+", "-", name).lower()


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(PROJECT).warning("skipping %s", message)
