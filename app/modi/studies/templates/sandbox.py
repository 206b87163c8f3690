"""Jinja's sandbox, with bounds on the work and the text of one prompt."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from jinja2 import StrictUndefined, Template, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from modi.studies.templates.placeholders import shown

MAX_CHARACTERS = 2_000_000
MAX_STEPS = 200_000
MAX_NUMBER_BITS = 10_000


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=shown)
        self.filters["_counted"] = self._counted
        self._num_steps = 0

    def bounded(self, tree: nodes.Template) -> Template:
        """Jinja has no hook in its loops, so each is made to take its items through a filter."""
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        return self.from_string(tree.set_environment(self))  # type: ignore[arg-type]

    def render(self, template: Template, variables: Mapping[str, Any]) -> str:
        self._num_steps, pieces, size = 0, [], 0
        for piece in template.generate(variables):
            pieces.append(piece)
            _check_size(size := size + len(piece))
        return "".join(pieces)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._take_step()
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            num_bits = left.bit_length()
            if (num_bits * right if operator == "**" else num_bits + right.bit_length()) > MAX_NUMBER_BITS:
                raise ValueError("a number is too large")
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, Sized) and isinstance(times, int):
                _check_size(len(repeated) * times)
        return super().call_binop(context, operator, left, right)

    def _counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._take_step()
            yield item

    def _take_step(self) -> None:
        self._num_steps += 1
        if self._num_steps > MAX_STEPS:
            raise ValueError(f"it takes over {MAX_STEPS:,} turns of loops and calls")


def _check_size(size: int) -> None:
    if size > MAX_CHARACTERS:
        raise ValueError(f"the prompt has over {MAX_CHARACTERS:,} characters")
