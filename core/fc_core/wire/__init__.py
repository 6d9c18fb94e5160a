"""Providers' wire formats, without I/O: requests become bytes, and bytes become answers.

A host sends what `Codec.encode` gives it, with `auth_headers`, and feeds the response to a `Decoder`.
"""

from fc_core.wire._codec import Codec, HttpRequest, auth_headers, blocks
from fc_core.wire._decoder import Decoder
from fc_core.wire._dialect import DIALECTS
from fc_core.wire._quirks import Quirks
from fc_core.wire._reader import Delta

__all__ = ["DIALECTS", "Codec", "Decoder", "Delta", "HttpRequest", "Quirks", "auth_headers", "blocks"]
