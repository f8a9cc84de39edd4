"""Writes the cffi module for fp8mm.h, so that importing fp8mm parses no C. Usage: HEADER MODULE."""

import re
import sys
from pathlib import Path

import cffi

# What cffi's parser can't read, or a library doesn't export.
_NOT_DECLARATIONS = (
    r"/\*.*?\*/",
    r"^#ifdef __cplusplus$.*?^#endif$",
    r"^#[^\n]*",
    r"^static inline .*?^}$",
    r"\bFP8MM_API\b",
)


def main(header: Path, module: Path) -> None:
    text = header.read_text(encoding="utf-8")
    for pattern in _NOT_DECLARATIONS:
        text = re.sub(pattern, "", text, flags=re.DOTALL | re.MULTILINE)
    ffi = cffi.FFI()
    ffi.cdef(text)
    ffi.set_source("fp8mm._abi", None)
    # cffi leaves an unchanged file alone, and the build would then think it stale for ever.
    module.unlink(missing_ok=True)
    ffi.emit_python_code(str(module))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
