"""An answer's log-probabilities, kept as JSON.

As objects they are hundreds of thousands of lists and dicts, and the garbage collector stalls every
request to walk them.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, overload

import orjson

Token = dict[str, Any]


class PackedLogprobs(Sequence[Token]):
    def __init__(self, tokens: Iterable[Token] = ()) -> None:
        self._json = bytearray()  # a comma follows each token
        self._starts = array("Q", [0])
        self.extend(tokens)

    def extend(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            self._json += orjson.dumps(token) + b","
            self._starts.append(len(self._json))

    def as_json(self) -> orjson.Fragment:
        return orjson.Fragment(b"".join([b"[", self._json[:-1], b"]"]))

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> Token: ...

    @overload
    def __getitem__(self, index: slice) -> "PackedLogprobs": ...

    def __getitem__(self, index: int | slice) -> "Token | PackedLogprobs":
        at = range(len(self))[index]
        if isinstance(at, range):
            return PackedLogprobs(self[each] for each in at)
        token: Token = orjson.loads(self._json[self._starts[at] : self._starts[at + 1] - 1])
        return token
