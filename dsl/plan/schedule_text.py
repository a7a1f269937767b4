"""Schedules as TOML, with one table for each kernel, and as the plain tables that TOML and JSON share."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from dslc.plan.schedule import LaunchSchedule, Option, Schedule, ScheduleError, Shape

Table = dict[str, Any]
_Value = TypeVar("_Value")
_KINDS = {bool: "true or false", int: "an integer", str: "a string", list: "an array", dict: "a table"}


def show_schedule(kernel: str, schedule: Schedule) -> str:
    table, name = as_table(schedule), _key(kernel)
    choices, launches = table.pop("choices"), table.pop("launch")
    parts = [[f"[{name}]", *_lines(table)]]
    parts += [[f"[{name}.choices]", *_lines(choices)]] if choices else []
    for launch in launches:
        tiles = [f"tiles.{line}" for line in _lines(launch.pop("tiles"))] if launch.get("tiles") else []
        parts.append([f"[[{name}.launch]]", *_lines(launch), *tiles])
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def read_schedules(text: str) -> dict[str, Schedule]:
    """By the name of the kernel."""
    import tomllib  # only a run with a schedule pays for the import

    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ScheduleError(f"schedule: this is not TOML: {error}") from None
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ScheduleError(f"schedule: {name} must stand in a table that is named after a kernel, such as [rope]")
    return {name: from_table(table, name) for name, table in tables.items()}


def as_table(schedule: Schedule) -> Table:
    backend = {"backend": schedule.backend} if schedule.backend else {}
    return backend | {"choices": dict(schedule.choices), "launch": list(map(_launch_table, schedule.launches))}


def from_table(table: object, place: str = "") -> Schedule:
    """`place` names the table in errors."""
    known = _table(table, place, ("backend", "choices", "launch"))
    backend = _typed(known["backend"], f"{place}.backend", str) if "backend" in known else None
    choices = _pairs(known.get("choices", {}), f"{place}.choices", _option)
    tables = _typed(known.get("launch", []), f"{place}.launch", list)
    launches = tuple(_launch(each, f"{place}.launch[{number}]") for number, each in enumerate(tables, 1))
    names = [name for launch in launches for name in launch.statements]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ScheduleError(f"schedule: {place} names the statement {twice[0]} twice")
    if sum(not launch.statements for launch in launches) > 1:
        raise ScheduleError(f'schedule: all launches of {place} but one must name their statements, as in ["y"]')
    return Schedule(backend, choices, launches)


def _launch_table(launch: LaunchSchedule) -> Table:
    table: Table = {field.name: getattr(launch, field.name) for field in fields(launch)}
    table["copies"] = None if launch.copies is None else dict(launch.copies)
    table["tiles"] = None if launch.tiles is None else {label: shape._asdict() for label, shape in launch.tiles}
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in table.items() if value is not None
    }


def _launch(table: object, place: str) -> LaunchSchedule:
    known = _table(table, place, _LAUNCH_READERS)
    return LaunchSchedule(**{key: _LAUNCH_READERS[key](value, f"{place}.{key}") for key, value in known.items()})


def _typed(value: object, place: str, kind: type[_Value]) -> _Value:
    if type(value) is not kind:  # a bool is no integer here
        raise ScheduleError(f"schedule: {place} must be {_KINDS[kind]}, got {_value(value)}")
    return value


def _table(value: object, place: str, keys: Collection[str]) -> Table:
    table = _typed(value, place, dict)
    if unknown := [key for key in table if key not in keys]:
        raise ScheduleError(f"schedule: {place} has the unknown key {_key(unknown[0])}; it takes {', '.join(keys)}")
    return table


def _pairs(value: object, place: str, read: Callable[[object, str], _Value]) -> tuple[tuple[str, _Value], ...]:
    return tuple((key, read(each, f"{place}.{_key(key)}")) for key, each in _typed(value, place, dict).items())


def _option(value: object, place: str) -> Option:
    if not isinstance(value, Option):
        raise ScheduleError(f"schedule: {place} must be true, false, an integer or a string, got {_value(value)}")
    return value


def _names(value: object, place: str) -> tuple[str, ...]:
    return tuple(_typed(name, f"each of {place}", str) for name in _typed(value, place, list))


def _flag(value: object, place: str) -> bool:
    return _typed(value, place, bool)


def _integer(value: object, place: str) -> int:
    return _typed(value, place, int)


def _shape(value: object, place: str) -> Shape:
    return Shape(**dict(_pairs(_table(value, place, Shape._fields), place, _integer)))


_LAUNCH_READERS: dict[str, Callable[[object, str], Any]] = {
    "statements": _names,
    "grid": _names,
    "flatten": _flag,
    "copies": lambda value, place: _pairs(value, place, _integer),
    "tables": _flag,
    "loads_ahead": _flag,
    "cluster": _integer,
    "prefetch": _flag,
    "tiles": lambda value, place: _pairs(value, place, _shape),
}


def _lines(table: Mapping[str, object]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items()]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_lines(value))} }}" if value else "{}"
    return json.dumps(value, ensure_ascii=False, default=str)
