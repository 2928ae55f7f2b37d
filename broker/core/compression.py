"""Decompression with a bound on the output size, for HTTP bodies from other systems."""

import zlib


def decompress_gzip(
    data: bytes, max_bytes: int, *, accept_zlib: bool = False
) -> tuple[bytes, bool]:
    """Return at most `max_bytes` of decompressed `data`, and whether the result is complete.

    It is complete only if `data` is exactly one gzip member that fits in `max_bytes`, which must be
    positive. Corrupt `data` is returned unchanged. `accept_zlib` also allows the zlib format.
    """
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | (32 if accept_zlib else 16))
    try:
        content = decompressor.decompress(data, max_bytes)
    except zlib.error:
        return data, False
    return content, decompressor.eof and not decompressor.unused_data
