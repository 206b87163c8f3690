"""Fetches, loads and feeds Hugging Face models. Importing it does not import torch or transformers."""

import fnmatch
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from modi.errors import ConfigError, ModiError

if TYPE_CHECKING:
    import torch

# In transformers' order of preference: the one file or the index of shards, and the shards.
_WEIGHT_FORMATS = {"model.safetensors*": "model-*.safetensors", "pytorch_model.bin*": "pytorch_model-*.bin"}
_LOADING = threading.RLock()


@contextmanager
def loading(model_id: str) -> Iterator[None]:
    """Wrap the import of transformers and each `from_pretrained` in this. Failures become ConfigError.

    Threads take turns, because transformers imports lazily and changes torch's global state as it loads.
    """
    # On a GPU, transformers would fetch kernels from the hub at first use, and fail where there is none.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    with _LOADING, _explained(model_id):
        from transformers.utils import logging

        # Hides "Loading weights" and leaves the hub's download bars on.
        logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
        yield


def download_weights(model_id: str) -> None:
    """Fetch the weights, with a progress bar. Call it before `loading`, so that no other model waits."""
    from huggingface_hub import hf_hub_download, list_repo_files

    if is_downloaded(model_id):
        return
    with _explained(model_id):
        names = list_repo_files(model_id)
        for entry, shards in _WEIGHT_FORMATS.items():
            # An index comes after its shards, so that it marks a finished download.
            if files := fnmatch.filter(names, shards) + fnmatch.filter(names, entry):
                break
        # File by file, because the threads of `snapshot_download` would hold up an exit until they finish.
        for name in files:
            hf_hub_download(model_id, name)


def is_downloaded(model_id: str) -> bool:
    """Whether the weights are on disk, in a folder or in the Hugging Face cache."""
    if Path(model_id).is_dir():
        return True
    from huggingface_hub import snapshot_download

    for entry, shards in _WEIGHT_FORMATS.items():
        # Raised for a model or a shard that is not there, and for what is no hub id.
        with suppress(FileNotFoundError, ValueError):
            folder = snapshot_download(model_id, allow_patterns=[entry, shards], local_files_only=True)
            if any(Path(folder).glob(entry)):
                return True
    return False


def best_device() -> "torch.device":
    import torch

    # cuDNN's attention plans anew for every length, and here the length changes at every step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: "torch.device") -> bool:
    """Without instructions for it, bfloat16 arithmetic is far slower than float32."""
    import torch

    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def escaper(marks: Iterable[str]) -> Callable[[str], str]:
    """A function that puts a space inside each control token in a user's text, as in "[ SEP]".

    `split_special_tokens` does not keep a mark as text in a unigram vocabulary.
    """
    pattern = re.compile("|".join(map(re.escape, marks)) or "(?!)")

    def escape(text: str) -> str:
        spaced = pattern.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)
        return spaced.encode(errors="replace").decode()  # tokenizers refuse lone surrogates

    return escape


def padded(rows: Sequence[list[int]], filler: int, device: "torch.device") -> "torch.Tensor":
    import torch

    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)


@contextmanager
def _explained(model_id: str) -> Iterator[None]:
    try:
        yield
    except ModiError:
        raise
    except Exception as error:  # The hub, safetensors and transformers share no base class.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise ConfigError(
            f"cannot load {model_id!r}; check that it is a folder or a hub id that you can reach ({cause})"
        ) from error
