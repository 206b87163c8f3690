"""How much JSON a reply makes, roughly, known before it is written."""

from modi.reply import Reply

BYTES_PER_LOGPROB = 80


def size_of(reply: Reply) -> int:
    tokens = reply.logprobs or []
    num_rivals = len(tokens[0]["top_logprobs"]) if tokens else 0
    return len(reply.text) + BYTES_PER_LOGPROB * len(tokens) * (1 + num_rivals)
