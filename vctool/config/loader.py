"""Settings from YAML files, `--set` pairs and mappings, checked against vctool.config.schema."""

import difflib
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect as schema

from vctool.config.schema import Config
from vctool.errors import UsageError

MAX_CONFIG_BYTES = 2**16
MAX_NODE_COUNT = 20_000  # aliases can expand a few lines to billions of values
MAX_DEPTH = 8

Settings = Mapping[str, Any] | str | os.PathLike[str] | None
"""Nested values, such as {"gmm": {"mixtures": 4}}, or the path of a YAML file of them."""


def _parse_yaml(data: bytes | str, origin: str) -> Any:
    """Parse `data` within the size limits. `origin` is the file or option that error messages name."""
    from ruamel.yaml import YAML, SafeConstructor, YAMLError, events

    class StringKeyConstructor(SafeConstructor):
        def flatten_mapping(self, node: Any) -> None:
            """Keep keys as strings, or the speaker names 007 and 1_1 would become the integers 7 and 11."""
            super().flatten_mapping(node)
            for key, _ in node.value:
                key.tag = "tag:yaml.org,2002:str"

    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"{origin}: larger than the {MAX_CONFIG_BYTES // 1024} kB that a config may be")
    try:
        anchor_sizes: dict[str | None, int] = {}
        node_count = 0
        open_nodes = []
        for event in YAML(typ="safe", pure=True).parse(data):
            node_count += anchor_sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
            if isinstance(event, events.CollectionStartEvent):
                open_nodes.append((event.anchor, node_count))
                anchor_sizes[event.anchor] = MAX_NODE_COUNT  # until it closes, which rejects a recursive alias
            elif isinstance(event, events.CollectionEndEvent):
                anchor, start = open_nodes.pop()
                anchor_sizes[anchor] = node_count - start
            if node_count > MAX_NODE_COUNT or len(open_nodes) > MAX_DEPTH:
                raise UsageError(
                    f"{origin}: it expands past the limit of {MAX_NODE_COUNT} values or {MAX_DEPTH} levels"
                )
        loader = YAML(typ="safe", pure=True)
        loader.Constructor = StringKeyConstructor
        return loader.load(data)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f" line {mark.line + 1}:" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise UsageError(f"{origin}:{location} not valid YAML: {problem}") from error


def read_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as nested values. A YAML file is validated here, so that an error can name it."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    try:
        with Path(settings).open("rb") as handle:
            values = _parse_yaml(handle.read(MAX_CONFIG_BYTES + 1), str(settings))
    except OSError as error:
        raise UsageError(f"{settings}: {error.strerror}") from error
    if not isinstance(values, dict | None):
        raise UsageError(f"{settings}: a config must consist of `key: value` lines; `vctool config` prints one")
    values = merge_settings({}, values or {})
    _validate_settings(values, f"{settings}: ")
    return values


def parse_assignment(text: str) -> dict[str, Any]:
    """Parse the `--set` argument `section.key=value` into nested values."""
    dotted_key, separator, value = text.partition("=")
    if not separator:
        raise UsageError(f"--set {text}: write it as section.key=value")
    nested = _parse_yaml(value, f"--set {text}")
    section, *keys = dotted_key.strip().split(".")
    if section == "speakers" and len(keys) > 2:  # a speaker's name may contain dots
        keys = [".".join(keys[:-1]), keys[-1]]
    for key in reversed([section, *keys]):
        nested = {key: nested}
    return nested


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` merged into it recursively."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            base_value = result.get(str(key))
            value = merge_settings(base_value if isinstance(base_value, Mapping) else {}, value)
        elif value is None and key in _get_section_names():
            continue  # a section whose settings are all commented out
        result[str(key)] = value
    return result


def load_config(settings: Settings = None, base: Mapping[str, Any] | None = None) -> Config:
    """Return the validated defaults, overridden by `base` and then by `settings`."""
    return _validate_settings(merge_settings(base or {}, read_settings(settings)))


def find_changed_settings(values: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the `values` that differ from `defaults`, by their dotted keys after `prefix`."""
    changes: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            changes |= find_changed_settings(value, defaults.get(key) or {}, f"{prefix}{key}.")
        elif value != defaults.get(key):
            changes[f"{prefix}{key}"] = value
    return changes


def require_matching_settings(section_name: str, requested: msgspec.Struct, actual: object, artifact_name: str) -> None:
    """Raise UsageError if a non-default setting of `requested` differs from `actual`, which an earlier stage used."""
    defaults = msgspec.to_builtins(type(requested)())
    for key, value in find_changed_settings(msgspec.to_builtins(requested), defaults).items():
        if value != getattr(actual, key):
            raise UsageError(
                f"{section_name}.{key}={value} cannot apply: {artifact_name} was made with {getattr(actual, key)}; "
                "make it again"
            )


def _get_section_names() -> set[str]:
    return {name for name in Config.__struct_fields__ if not isinstance(getattr(Config(), name), str | int)}


def _validate_settings(values: dict[str, Any], origin: str = "") -> Config:
    try:
        return msgspec.convert(values, Config, strict=False)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$.")
        key = location.rstrip("`").replace("[...]", ".NAME")
        field_types = dict(_iterate_fields(schema.type_info(Config)))
        if unknown := re.search(r"unknown field `(.*)`", problem):
            key = f"{key}.{unknown[1]}".lstrip(".")
            same_name_keys = [name for name in field_types if name.endswith(f".{unknown[1]}")]
            nearest = difflib.get_close_matches(key, same_name_keys or field_types, 1, 0)[0]
            raise UsageError(f"{origin}unknown setting {key}; did you mean {nearest}?") from error
        if choices := _get_choices(field_types.get(key)):
            nearest = difflib.get_close_matches(problem.rpartition(" ")[2].strip("'").lower(), choices, 1, 0)[0]
            problem += f"; did you mean {nearest}? The choices are {', '.join(choices)}"
        raise UsageError(f"{origin}bad value for {key}: {problem}") from error


def _unwrap_type(type_info: Any) -> tuple[Any, str]:
    """Return a field's type without its `| None` and its metadata, and the field's description."""
    if isinstance(type_info, schema.UnionType):
        type_info = type_info.types[0]
    if isinstance(type_info, schema.Metadata):
        return _unwrap_type(type_info.type)[0], (type_info.extra_json_schema or {}).get("description", "")
    return type_info, ""


def _get_choices(type_info: Any) -> list[str]:
    type_info = _unwrap_type(type_info)[0]
    return [str(value) for value in type_info.values] if isinstance(type_info, schema.LiteralType) else []


def _iterate_fields(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the type of each field, recursively. NAME stands for a dictionary key."""
    for field in section.fields:
        yield prefix + field.name, field.type
        type_info = _unwrap_type(field.type)[0]
        if isinstance(type_info, schema.StructType):
            yield from _iterate_fields(type_info, f"{prefix}{field.name}.")
        elif isinstance(type_info, schema.DictType):
            yield from _iterate_fields(type_info.value_type, f"{prefix}{field.name}.NAME.")


def format_commented_yaml(config: Config) -> str:
    """Return `config` as YAML, with each setting's description in a comment above it."""
    lines = ["# vctool settings. null means chosen from the data."]
    for key, field_type in _iterate_fields(schema.type_info(Config)):
        if ".NAME." in key:
            continue
        section, _, name = key.rpartition(".")
        type_info, description = _unwrap_type(field_type)
        if isinstance(type_info, schema.StructType):
            lines += ["", f"# {inspect.getdoc(type_info.cls)}", f"{name}:"]
            continue
        value = getattr(getattr(config, section) if section else config, name)
        if choices := _get_choices(field_type):
            description += f" One of: {', '.join(choices)}."
        text = value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
        indent = "  " if section else ""
        lines += [*([] if section else [""]), f"{indent}# {description}", f"{indent}{name}: {text}"]
    return "\n".join(lines) + "\n"
