"""A segment's bytes: one standard zstd frame."""

import threading

import zstandard

from archiver.format.cutting import MAX_SEGMENT_SIZE

FAST = 3
THOROUGH = 19

_contexts = threading.local()  # costly to make, and not safe to share


def compress(content: bytes, level: int = FAST) -> bytes:
    if level != FAST:  # its tables are too large to keep
        return zstandard.ZstdCompressor(level, write_checksum=True).compress(content)
    if not hasattr(_contexts, "compressor"):
        _contexts.compressor = zstandard.ZstdCompressor(FAST, write_checksum=True)
    frame: bytes = _contexts.compressor.compress(content)
    return frame


def content_size(frame: bytes) -> int | None:
    """Return the size that a frame declares; None if it is no segment's."""
    try:
        size: int = zstandard.frame_content_size(frame)
    except zstandard.ZstdError:
        return None
    return size if 0 < size <= MAX_SEGMENT_SIZE else None


def decompress(frame: bytes, size: int) -> bytes:
    """Return exactly `size` bytes, never allocating more, or raise ValueError."""
    if not hasattr(_contexts, "decompressor"):
        _contexts.decompressor = zstandard.ZstdDecompressor(max_window_size=8 * MAX_SEGMENT_SIZE)
    try:
        if zstandard.frame_content_size(frame) not in (size, -1):
            raise ValueError("its size is not the manifest's")
        content: bytes = _contexts.decompressor.decompress(frame, size, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    if len(content) != size:
        raise ValueError("its size is not the manifest's")
    return content
