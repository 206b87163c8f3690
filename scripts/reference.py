"""Writes docs/commands.md and docs/settings.md from the code: `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel, TypeAdapter

from modi import config, request
from modi.cli.main import app
from modi_workers.cli import app as fuser_app

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "`make docs` writes this page from the code."
SECTIONS: dict[str, type[BaseModel]] = {
    "Top level": config.PoolConfig,
    "`models[]`": config.ModelConfig,
    "`usd_per_million`": config.ModelPrices,
    "`long_prompt`": config.LongPromptPrices,
    "`embedding_models[]`": config.EmbeddingConfig,
    "`fuser`": config.FuserConfig,
    "`ranker`": config.RankerConfig,
    "`api_keys[]`": config.KeyConfig,
    "A quota": config.Quota,
    "`storage`": config.StorageConfig,
    "`autopilot`": config.AutopilotConfig,
    "`capture`": config.CaptureConfig,
    "`cache`": config.CacheConfig,
    "`server`": config.ServerConfig,
    "A budget": request.Budget,
    "A target": request.Target,
    "`presets.NAME`, and the fields of a request": request.Options,
}


def help_pages(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    context = command.context_class(
        command, info_name=name, parent=parent, terminal_width=100, **command.context_settings
    )
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from help_pages(child, child_name, context)


def commands_page() -> str:
    programs = {"modi": app, "modi-fuser": fuser_app}
    pages = [
        page for name, each in programs.items() for page in help_pages(typer.main.get_command(each), name)
    ]
    return "\n".join([f"# Commands\n\n{NOTICE}\n", *pages])


def type_of(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(type_of(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    kind = "object" if "$ref" in schema else schema["type"]
    return {"array": "list", "object": "mapping", "string": "text"}.get(kind, kind)


def settings_table(model: type[BaseModel]) -> Iterator[str]:
    yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
    for key, schema in model.model_json_schema()["properties"].items():
        field, default = model.model_fields[key], ""
        if field.is_required():
            default = "required"
        elif value := TypeAdapter(Any).dump_python(field.default, mode="json", exclude_defaults=True):
            default = f"`{json.dumps(value)}`"
        elif field.default in (0, False):
            default = f"`{json.dumps(field.default)}`"
        yield f"| `{key}` | {type_of(schema)} | {default} | {' '.join((field.description or '').split())} |"


def settings_page() -> str:
    lines = ["# Settings", "", f"Every key of [the pool file](pool-file.md). {NOTICE}"]
    for title, model in SECTIONS.items():
        lines += ["", f"## {title}", "", *settings_table(model)]
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    return {DOCS / "commands.md": commands_page(), DOCS / "settings.md": settings_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
