"""Finds plugins, and turns `name:option=value` into a component."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple, TypeVar, cast

import pluggy
from pydantic import ValidationError

from streamrec.errors import PluginError, QueryError, unknown
from streamrec.plugin.components import Component
from streamrec.plugin.hooks import API_VERSION, KINDS, PROJECT, Hooks
from streamrec.results import ComponentInfo, OptionInfo, PluginFailure, Plugins
from streamrec.settings import explain

C = TypeVar("C", bound=Component)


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
                    _warn_once(f"plugin {origin.plugin!r} ({origin.distribution}): {error}")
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
            return cast(C, component.model_validate(options))
        except ValidationError as error:
            reason = explain(error, "option", component)
            raise QueryError(f"{kind.kind} {name!r}: {reason}") from None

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
            components = _components_of(load())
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
        message = unknown(kind, name, (known for of, known in self._offers if of == kind))
        for failure in self._failed:
            message += f" (it may be in plugin {failure.plugin!r}: {failure.reason})"
        if self._blocked:
            message += f" (blocked_plugins hides {', '.join(sorted(self._blocked))})"
        raise QueryError(message)

    def _clash(self, kind: str, name: str) -> str:
        owners = " and ".join(origin.distribution for origin in self._offers[kind, name].values())
        return f"{kind} {name!r} is offered by {owners}; remove one or list it in blocked_plugins"


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _installed() -> list[tuple[Origin, Callable[[], object]]]:
    """The entry points, the built-in one first. pluggy's own loader stops at the first fault."""
    found: list[tuple[Origin, Callable[[], object]]] = []
    for point in entry_points(group=PROJECT):
        name, version = (point.dist.name, point.dist.version) if point.dist else (point.module, "")
        found.append((Origin(point.name, name, version), point.load))
    return sorted(found, key=lambda entry: (entry[0].distribution != PROJECT, entry[0]))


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
    if not used:
        raise PluginError("it has no function marked with @hookimpl")
    return [
        _checked(component, KINDS[name])
        for name in used
        for returned in getattr(manager.hook, name)()
        for component in returned
    ]


def _checked(component: object, kind: type[Component]) -> type[Component]:
    if not (inspect.isclass(component) and issubclass(component, kind)):
        raise PluginError(f"{component!r} is not a subclass of {kind.__name__}")
    name = getattr(component, "name", None)
    if not (isinstance(name, str) and name.replace("-", "").replace("_", "").isalnum()):
        raise PluginError(f"{component.__name__} needs a `name` of letters, digits and dashes")
    for method in component.__abstractmethods__:
        raise PluginError(f"{kind.kind} {name!r} lacks the method `{method}`")
    return component


def _describe(component: type[Component], origin: Origin) -> ComponentInfo:
    options = [
        OptionInfo(name, None if field.is_required() else field.default, field.description or "")
        for name, field in component.model_fields.items()
    ]
    summary = (component.__doc__ or "").strip().partition("\n")[0]
    return ComponentInfo(
        component.kind, component.name, origin.distribution, origin.version, summary, options
    )


def _normal(name: str) -> str:
    return name.lower().replace("_", "-")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(PROJECT).warning("skipping %s", message)
