"""Holds each address that calls with a public key to its allowance."""

import ipaddress
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from starlette.types import Scope

from propense.domain import limits
from propense.domain.callers import Caller
from propense.domain.errors import RateLimitError, TooLargeError
from propense.store.rates.allowances import Allowances

logger = logging.getLogger(__name__)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_BYTES_PER_OPERATION = 1024
_IPV6_PREFIX = 64  # One subscriber has all the addresses that share this many bits.
_BEHIND_A_PROXY = (
    "requests with a public key come through a proxy, so all visitors share its allowance; "
    "list the proxy's address in --trusted-proxies"
)


class PublicRates:
    """One worker's part. X-Forwarded-For is believed only from the `trusted_proxies`."""

    def __init__(self, allowances: Allowances, trusted_proxies: Sequence[str]) -> None:
        self._allowances = allowances
        self._trusted = list(map(ipaddress.ip_network, trusted_proxies))
        self._seems_proxied = False

    def located(self, caller: Caller, scope: Scope) -> Caller:
        """A public key's caller with its address, which is the last that is not a proxy's."""
        listed = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
        hops = [hop for hop in listed.decode("latin-1").split(",") if hop]
        address = _address(scope["client"][0]) if scope.get("client") else None
        while address and hops and any(address in network for network in self._trusted):
            address = _address(hops.pop())
        if address and hops and address.is_private and not (self._trusted or self._seems_proxied):
            self._seems_proxied = True
            logger.warning(_BEHIND_A_PROXY)
        if isinstance(address, ipaddress.IPv6Address):
            return replace(caller, address=str(int(address) >> 128 - _IPV6_PREFIX))
        return replace(caller, address=str(address))

    async def charge_body(self, caller: Caller, body: bytes) -> None:
        """A request is one operation, and one more for each whole kilobyte."""
        if len(body) > limits.PUBLIC_BODY_BYTES:
            raise TooLargeError(
                f"body: with a public key it has at most {limits.PUBLIC_BODY_BYTES} bytes"
            )
        await self._spend(caller, 1 + len(body) // _BYTES_PER_OPERATION)

    async def charge_batch(self, caller: Caller, count: int) -> None:
        """Charges for all that a batch holds but the first, which its body has paid for."""
        if caller.is_public and count > 1:
            await self._spend(caller, count - 1)

    async def _spend(self, caller: Caller, operations: int) -> None:
        if wait_s := await self._allowances.spend(caller, operations):
            per_minute, per_day = caller.allowance
            raise RateLimitError(
                f"with this public key, one address may have {per_minute:,} operations a minute "
                f"and {per_day:,} a day" + f"; {_BEHIND_A_PROXY}" * self._seems_proxied,
                wait_s,
            )


def _address(text: str) -> Address | None:
    """Some load balancers add a port, as in 192.0.2.1:443 or [2001:db8::1]:443."""
    for host in (text := text.strip(), text.rpartition(":")[0]):
        with suppress(ValueError):
            address = ipaddress.ip_address(host.strip("[]"))
            return getattr(address, "ipv4_mapped", None) or address
    return None
