"""Sentence embeddings of templates, from an encoder that the operator chooses and a request cannot."""

import os

from modi.errors import ConfigError, InputError
from modi.prompteval.arrays import Floats
from modi.prompteval.features import TrainingExample

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def embed_templates(texts: list[str], examples: tuple[TrainingExample, ...] = ()) -> Floats:
    """With `examples`, the encoder is first fine-tuned on them."""
    # These load torch.
    from modi.routing.transformer import embed_texts
    from modi.studies.fine_tuning import fine_tuned_embeddings

    encoder = os.environ.get("MODI_EVAL_ENCODER") or DEFAULT_ENCODER
    try:
        if examples:
            return fine_tuned_embeddings(tuple(texts), examples, encoder)
        return embed_texts(texts, encoder)
    except ConfigError as error:
        advice = "set MODI_EVAL_ENCODER, or give embeddings as prompt_features"
        raise InputError(f"text_features: {error.message}; {advice}") from error
