"""Choose the tools and agents that a reasoning node is offered, by BM25 over their names and descriptions."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import TypeVar

from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.missions import MissionNode, ReasoningExecutor

K = TypeVar("K")

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b.
_CAMEL_HUMP = re.compile("(?<=[a-z0-9])(?=[A-Z])")
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, and Hangul joins particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
# These would make almost any two English texts match, so that a fallback would never apply.
_STOP_WORDS = re.compile("an?|and|are|as|at|be|by|for|from|i[fnst]|its|o[fnr]|that|the|this|to|was|what|with")


@dataclass(frozen=True)
class Offer:
    tools: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()  # To which the node may delegate.


def offer(node: MissionNode, topic: str, catalog: Catalog) -> Offer:
    """`topic` is the node's, filled. Raises RetinueError with `no_match` if the policy's fallback is `error`."""
    assert isinstance(node.executor, ReasoningExecutor)
    tools = tuple(catalog.tools) if node.executor.tools is None else node.executor.tools
    policy = node.policies.discovery
    built_in = tuple(name for name in tools if name not in catalog.tools)  # Asked for by name, so never left out.
    if policy is None or (node.executor.tools == built_in and policy.kind == "tool"):
        return Offer(tools)
    texts: dict[tuple[str, str], str] = {}
    if policy.kind != "agent":
        texts |= {("tool", name): f"{name} {catalog.tools[name].description}" for name in tools if name not in built_in}
    if policy.kind != "tool":
        texts |= {("agent", name): f"{name} {agent.description}" for name, agent in catalog.agents.items()}
    found = best_matches(topic, texts)
    if not found and policy.fallback == "error":
        raise RetinueError(
            "no_match",
            f"Discovery found nothing of the kind {policy.kind!r} for the step {node.id!r}. "
            "Use the step's words in a description, or set the policy's `fallback` to `all`.",
        )
    found = found or list(texts)
    tools, agents = (tuple(name for kind, name in found if kind == wanted) for wanted in ("tool", "agent"))
    return Offer(tools + built_in, agents)


def best_matches(query: str, texts: Mapping[K, str], most: int = limits.DISCOVERED) -> list[K]:
    """The keys of the few best texts that share a term with `query`. Equals keep their order."""
    documents = {key: _term_counts(text) for key, text in texts.items()}
    wanted = set(terms(query))
    holders = Counter(term for counts in documents.values() for term in counts if term in wanted)
    if not holders:
        return []
    rarity = {term: math.log1p((len(documents) - n + 0.5) / (n + 0.5)) for term, n in holders.items()}
    average = sum(counts.total() for counts in documents.values()) / len(documents)

    def score(key: K) -> float:
        counts = documents[key]
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * counts.total() / average)
        return sum(rarity[term] * n / (n + damping) for term, n in counts.items() if term in rarity)

    return sorted(filter(score, documents), key=score, reverse=True)[:most]


@lru_cache(maxsize=4096)
def _term_counts(text: str) -> Counter[str]:
    return Counter(terms(text))


def terms(text: str) -> Iterator[str]:
    """What a text is searched by, in any script. A term has only letters, marks and digits."""
    text = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", text[: limits.SEARCH_CHARACTERS])).casefold()
    for script, characters in groupby(text, _script):
        run = "".join(characters)
        if script == "unspaced":
            yield from map("".join, pairwise(run)) if len(run) > 1 else run
        elif script == "spaced" and not _STOP_WORDS.fullmatch(run):
            yield run.removesuffix("s") if len(run) > 3 else run


def _script(character: str) -> str | None:
    # Marks count as letters: `\w` would cut a Devanagari or Tamil word at each of its vowels.
    if unicodedata.category(character)[0] not in "LMN":
        return None
    return "unspaced" if _UNSPACED.match(character) else "spaced"
