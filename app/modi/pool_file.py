"""Reads a pool file, and says what is wrong with a bad one without quoting what may be a secret."""

import difflib
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_data_path
from pydantic import ValidationError

from modi.config import KeyConfig, PoolConfig
from modi.errors import ConfigError, Problem, describe, field_path

STARTER_POOL = Path(__file__).parent / "starter" / "pool.yaml"
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
# What YAML's own messages may quote. Anything else in quotes is the file's text.
_YAML_TOKEN = re.compile(r"""'([-,:?\[\]{}]|\\t|<[a-z ]+>)'""")
_YAML_ADVICE = "check its brackets and colons, and put single quotes around a value with ! * & % @ or \\"
_COMMENT = re.compile(r"(^|\s)#.*")
# Where the top level's `api_keys` begins, in YAML or in JSON; a list in brackets; a name that opens a line.
_KEYS_HEADING = re.compile(r"""(?:^ ?["']?|(?:\A\s*\{|[^{:\s])\s*")api_keys["']? *(?::|\r?$)""", re.M)
_BRACKETED = re.compile(r"\s*\[(?:[^\[\]]|\[[^\[\]]*\])*+\]?")
_LINE_NAME = re.compile(r"""^(?P<indent> *)["']?(?P<name>[\w.][^:"'\n]*)|^---""", re.M)
_KEY_VALUE = re.compile(r"""\bkey["']?\s*:\s*(?:"([^"\n]*)"|'([^'\n]*)'|(\$\{[^}]*\}|[^\s,}]+))""")

Location = tuple[int | str, ...]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would silently resolve to its last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    name = key.value if key.value in _setting_names() else "a name"
                    raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # their messages quote the value
            problem = "a date, a number or a tagged value cannot be read; put text in single quotes"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from None


class _VariableError(ValueError):
    """A variable that has no value. Its arguments are its location and the fault."""


def load_config(path: Path | None = None) -> PoolConfig:
    """Read and check a pool file; with no path, the starter pool."""
    path = path or STARTER_POOL
    try:
        document = yaml.load(text := path.read_bytes(), _Loader)
        if isinstance(document, dict):
            if path.parent == STARTER_POOL.parent and not document.get("database"):
                document["database"] = str(user_data_path("modi", appauthor=False) / "modi.db")
            return PoolConfig.model_validate(_expand(document)).read_from(path)
        message = f"{path}: a pool file starts with `models:` and a list; `modi init URL` writes one"
    except OSError as error:
        message = f"{path}: {error.strerror}"
    except yaml.MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or ""
        if re.search("['\"]", _YAML_TOKEN.sub("", problem)):
            problem = _YAML_ADVICE
        message = f"{path}, line {line}: not valid YAML: {problem}"
    except yaml.YAMLError as error:
        message = f"{path}: {error}"
    except _VariableError as error:
        message = _fault_at(path, text, *error.args)
    except ValidationError as error:
        faults = [(each["loc"], describe(each, PoolConfig).fault) for each in error.errors()]
        message = "\n".join(_fault_at(path, text, *each) for each in faults)
    # Outside the handlers, so that no traceback holds the library's error, which quotes the file.
    raise ConfigError(message)


def listed_keys(file: bytes) -> dict[bytes, KeyConfig | None]:
    """The keys that a pool file still lists under `api_keys`, by digest, however broken the rest of it is.

    A key's entry holds those of its settings that are valid. It is None if the entry cannot be parsed.
    """
    if (entries := _key_entries(file)) is None:
        section = "".join(_key_sections(_COMMENT.sub("", file.decode("utf-8-sig", "replace"))))
        if (entries := _key_entries(f"api_keys: {section}")) is None:
            secrets = map("".join, _KEY_VALUE.findall(section))
            return {key.digest: None for secret in secrets if (key := _valid_part({"key": secret}))}
    return {key.digest: key for entry in entries if (key := _valid_part(entry))}


def _key_sections(text: str) -> Iterator[str]:
    """What stands under `api_keys` in a file that does not parse, up to the name of the next section."""
    for heading in _KEYS_HEADING.finditer(text):
        rest = text[heading.end() :]
        section = bracketed[0] if (bracketed := _BRACKETED.match(rest)) else rest
        entry_indent = len(dash[1]) if (dash := re.search(r"\n( *)-", section)) else 0
        for line in _LINE_NAME.finditer(section, 1):
            is_own_setting = line["name"] in KeyConfig.model_fields and line[0] != "models"  # badly indented
            if len(line["indent"] or "") <= entry_indent and not is_own_setting:
                section = section[: line.start()]
                break
        yield section


def _key_entries(text: str | bytes) -> list[Any] | None:
    try:
        document = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError):
        return None
    entries = (document.get("api_keys") or []) if isinstance(document, dict) else None
    return entries if isinstance(entries, list) else None


def _valid_part(entry: Any) -> KeyConfig | None:
    """An entry of `api_keys` without its invalid settings; None if it has no usable secret."""
    if not isinstance(entry, dict):
        return None
    fields: dict[Any, Any] = {}
    for name in KeyConfig.model_fields.keys() & entry.keys():
        with suppress(_VariableError):
            fields[name] = _expand(entry[name])
    for _ in range(2):
        try:
            return KeyConfig.model_validate(fields | {"name": "-"})
        except ValidationError as error:
            for problem in error.errors():
                fields.pop(problem["loc"][0], None)
    return None


def _fault_at(path: Path, text: bytes, location: Location, fault: str) -> str:
    """A fault with its line and its setting. Odd names are hidden, since a secret may be parsed as one."""
    node, line, shown = yaml.compose(text, _Loader), 0, list(location)
    for depth, part in enumerate(location):
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line + 1
        elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == part]):
            name, node = pairs[0]
            line = name.start_mark.line + 1
        else:
            node = None
        is_index = isinstance(part, int) and not fault.startswith("Keys should be strings")
        is_union_branch = not field_path((part,))
        may_be_any_word = node is not None and node.value != "" and location[0] != "api_keys"
        is_word = may_be_any_word and re.fullmatch(r"[A-Za-z_-]{1,30}", str(part))
        if not (is_index or is_union_branch or is_word or _is_like_a_setting(str(part))):
            shown[depth] = "(hidden)"
    return f"{path}{f', line {line}' if line else ''}: {Problem(field_path(tuple(shown)), fault)}"


def _is_like_a_setting(name: str) -> bool:
    is_short = re.fullmatch(r"[\w.-]{1,30}", name)
    return bool(is_short and difflib.get_close_matches(name.lower(), _setting_names(), 1, 0.75))


@cache
def _setting_names() -> set[str]:
    schema = PoolConfig.model_json_schema()
    return {name for part in (schema, *schema["$defs"].values()) for name in part.get("properties", ())}


def _expand(value: Any, location: Location = ()) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}` after parsing, so that a secret's characters stay text."""
    if isinstance(value, dict):
        return {key: _expand(item, (*location, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*location, index)) for index, item in enumerate(value)]

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        # In any other form it may be the secret itself, pasted in place of its variable.
        shown = name if re.fullmatch(r"[A-Z]+\d?|[A-Z\d]+(_[A-Z\d]+)+", name) else "named there"
        # A file in the secrets folder comes first, since it can change while the service runs.
        folder, found = os.environ.get("MODI_SECRETS_DIR"), os.environ.get(name)
        try:
            if folder and Path(folder, name).exists():
                found = Path(folder, name).read_text(encoding="utf-8").strip()
        except (OSError, UnicodeError):
            raise _VariableError(location, f"the file {shown} in MODI_SECRETS_DIR cannot be read") from None
        if not found and default is None:
            raise _VariableError(location, f"set the environment variable {shown}")
        return found or default

    return (_VARIABLE.sub(fill, value) or None) if isinstance(value, str) and "${" in value else value
