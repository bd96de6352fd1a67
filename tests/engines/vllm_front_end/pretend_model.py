"""A random model behind a sampler that takes vLLM's steps in vLLM's order. It needs no vLLM."""

import numpy as np
from scipy.special import log_softmax, softmax


def logits_after(ids, size):
    return np.random.default_rng([len(ids), ids[-1]]).normal(0, 2, size)


def next_token(ids, parameters, size):
    """The drawn token, and every token's log-probability after the settings."""
    logits = logits_after(ids, size)
    if allowed := parameters.allowed_token_ids:
        logits[~np.isin(np.arange(size), allowed)] = -np.inf
    for token, bias in (parameters.logit_bias or {}).items():
        logits[token] += bias
    seen, penalty = np.unique(ids), parameters.repetition_penalty
    logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
    logits /= parameters.temperature
    logits[np.exp(logits - logits.max()) < parameters.min_p] = -np.inf
    rising = np.argsort(logits)
    if parameters.top_k:
        logits[rising[: -parameters.top_k]] = -np.inf
    logits[rising[softmax(logits[rising]).cumsum() <= 1 - parameters.top_p]] = -np.inf
    drawn = np.random.default_rng(parameters.seed).choice(size, p=softmax(logits))
    return int(drawn), log_softmax(logits)
