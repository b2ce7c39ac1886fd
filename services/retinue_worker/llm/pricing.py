"""What a model's tokens cost: by its own `price`, or else by the list of the `genai-prices` package."""

from contextlib import suppress

import genai_prices

from retinue_proto.base import Usage
from retinue_proto.catalog import Price

_MILLION = 1_000_000


class Pricing:
    """Making one searches the list, which takes a while the first time. `provider` is a name, and `url` an address."""

    def __init__(
        self, model: str, own: Price | None = None, provider: str | None = None, url: str | None = None
    ) -> None:
        self._listed: genai_prices.types.PriceCalculation | None = None
        self.highest = own  # What a reservation must cover. None: the price is unknown.
        if own is None:
            with suppress(LookupError):
                nothing = genai_prices.Usage()
                self._listed = (
                    genai_prices.calc_price(nothing, model, provider_api_url=url)
                    if url
                    else genai_prices.calc_price(nothing, model, provider_id=provider)
                )
                # At a million tokens, any surcharge for long prompts applies.
                reading = self._cost(_MILLION, 0)
                caching = self._cost(_MILLION, 0, to_cache=_MILLION)
                self.highest = Price(max(reading, caching), round(self._cost(_MILLION, _MILLION) - reading, 9))

    def usage(self, read: int, written: int, from_cache: int = 0, to_cache: int = 0) -> Usage:
        """`read` includes the tokens that came from the provider's cache or went to it."""
        from_cache = min(max(from_cache, 0), read)
        cost = self._cost(read, written, from_cache, min(max(to_cache, 0), read - from_cache))
        return Usage(input_tokens=read, output_tokens=written, total_tokens=read + written, cost_usd=cost)

    def _cost(self, read: int, written: int, from_cache: int = 0, to_cache: int = 0) -> float:
        if listed := self._listed:
            tokens = genai_prices.Usage(
                input_tokens=read, output_tokens=written, cache_read_tokens=from_cache, cache_write_tokens=to_cache
            )
            return float(listed.model.calc_price(tokens, listed.provider).total_price)
        return (read * self.highest.input + written * self.highest.output) / _MILLION if self.highest else 0.0
