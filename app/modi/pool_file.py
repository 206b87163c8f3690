"""Reads a pool file, and says what is wrong with a bad one without quoting what may be a secret."""

import difflib
import os
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_data_path
from pydantic import SecretStr, ValidationError

from modi.config import KeyConfig, PoolConfig
from modi.errors import ConfigError, describe, field_path

STARTER_POOL = Path(__file__).parent / "starter" / "pool.yaml"
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
# What YAML's own messages may quote. Anything else in quotes is the file's text.
_YAML_TOKEN = re.compile(r"""'([-,:?\[\]{}]|\\t|<[a-z ]+>)'""")
_COMMENT = re.compile(r"(^|\s)#.*")
_KEYS_SECTION = re.compile(r"^api_keys:.*?(?=^\w|\Z)", re.M | re.S)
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
    def __init__(self, location: Location, fault: str) -> None:
        self.location, self.fault = location, fault


def load_config(path: Path | None = None) -> PoolConfig:
    """Read and check a pool file; with no path, the starter pool."""
    path = path or STARTER_POOL
    try:
        document = yaml.load(text := path.read_bytes(), _Loader)
        if not isinstance(document, dict):
            raise ConfigError(
                f"{path}: a pool file starts with `models:` and a list; `modi init URL` writes one"
            )
        return _anchored(PoolConfig.model_validate(_expand(document)), path.parent).read_from(path)
    except OSError as error:
        message = f"{path}: {error.strerror}"
    except yaml.MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or ""
        if re.search("['\"]", _YAML_TOKEN.sub("", problem)):
            problem = (
                "check its brackets and colons, and put single quotes around a value with ! * & % @ or \\"
            )
        message = f"{path}, line {line}: not valid YAML: {problem}"
    except yaml.YAMLError as error:
        message = f"{path}: {error}"
    except _VariableError as error:
        message = _fault_at(path, text, error.location, error.fault)
    except ValidationError as error:
        faults = [(each["loc"], describe(each, PoolConfig).fault) for each in error.errors()]
        message = "\n".join(_fault_at(path, text, *each) for each in faults)
    # Outside the handlers, so that no traceback holds the library's error, which quotes the file.
    raise ConfigError(message)


def listed_keys(file: bytes) -> Mapping[bytes, KeyConfig | None]:
    """The API keys that a pool file still lists, by digest, however broken the rest of it is.

    A key's entry holds those of its settings that are valid. It is None if the entry cannot be parsed.
    """
    listed: dict[bytes, KeyConfig | None] = {}
    if (entries := _key_entries(file)) is None:
        text = file.decode(errors="replace")
        secrets = ["".join(groups) for groups in _KEY_VALUE.findall(_COMMENT.sub("", text))]
        listed = {key.digest: None for secret in secrets if (key := _valid_part({"key": secret}))}
        entries = _key_entries("".join(_KEYS_SECTION.findall(text))) or []
    return listed | {key.digest: key for entry in entries if (key := _valid_part(entry))}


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
        if not field_path((part,)):
            continue  # the branch of a union
        may_be_any_word = node is not None and node.value != "" and location[0] != "api_keys"
        is_index = isinstance(part, int) and not fault.startswith("Keys should be strings")
        if not (is_index or _is_plain_name(str(part), may_be_any_word)):
            shown[depth] = "(hidden)"
    field = field_path(tuple(shown))
    return f"{path}{f', line {line}' if line else ''}: {field}{': ' if field else ''}{fault}"


def _is_plain_name(name: str, may_be_any_word: bool) -> bool:
    if may_be_any_word and re.fullmatch(r"[A-Za-z_-]{1,30}", name):
        return True
    return bool(
        re.fullmatch(r"[\w.-]{1,30}", name)
        and difflib.get_close_matches(name.lower(), _setting_names(), 1, 0.75)
    )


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
        try:
            found = _variable(name) or default
        except (OSError, UnicodeError):
            raise _VariableError(location, f"the file {shown} in MODI_SECRETS_DIR cannot be read") from None
        if found is None:
            raise _VariableError(location, f"set the environment variable {shown}")
        return found

    if not isinstance(value, str) or "${" not in value:
        return value
    return _VARIABLE.sub(fill, value) or None


def _variable(name: str) -> str | None:
    """A variable's value: from a file in the secrets folder, which can change, or else the environment."""
    folder = os.environ.get("MODI_SECRETS_DIR")
    if folder and (file := Path(folder, name)).exists():
        return file.read_text(encoding="utf-8").strip()
    return os.environ.get(name)


def _anchored(config: PoolConfig, folder: Path) -> PoolConfig:
    """Make paths relative to the pool file, so that it works from any directory."""

    def anchor(name: str) -> str:
        path = folder / Path(name).expanduser()
        return str(path) if name.startswith((".", "~")) or path.is_dir() else name

    if config.router:
        config.router = folder / config.router.expanduser()
        if config.router_is_optional and not config.router.exists():
            config.do_without_router()
    if config.database and "://" not in (location := config.database.get_secret_value()):
        config.database = SecretStr(str(folder / Path(location).expanduser()))
    elif folder == STARTER_POOL.parent:
        config.database = SecretStr(str(user_data_path("modi", appauthor=False) / "modi.db"))
    if config.storage.spool_dir:
        config.storage.spool_dir = folder / config.storage.spool_dir.expanduser()
    if config.fuser:
        config.fuser.model = anchor(config.fuser.model)
    if config.ranker:
        config.ranker.model = anchor(config.ranker.model)
    for model in config.models:
        model.tokenizer = model.tokenizer and anchor(model.tokenizer)
        if not model.url:
            model.model = anchor(model.model_id)
    return config
