"""A DeBERTa-v3-shaped encoder with random weights, built with no download."""

import string

TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
LARGE = {
    **{"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
    "vocab_size": 128100,
}


def build_deberta(folder, shape=TINY, words=()):
    """Write the encoder to `folder` and return it. Each of `words` is one token; other text is letters."""
    import torch
    from transformers import DebertaV2Config, DebertaV2Model, DebertaV2Tokenizer

    special = [(token, 0.0) for token in ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")]
    letters = [(letter, -10.0) for letter in "▁" + string.ascii_letters + string.digits + string.punctuation]
    vocab = special + letters + [(f"▁{word}", -1.0) for word in dict.fromkeys(words)]
    config = DebertaV2Config(
        **{"vocab_size": len(vocab), **shape},
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        position_biased_input=False,
        type_vocab_size=0,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        DebertaV2Model(config).half().save_pretrained(folder)  # fp16, as the real checkpoint is
    DebertaV2Tokenizer(vocab=vocab, unk_id=3).save_pretrained(folder)
    return folder
