"""C programs that use the installed library, and what builds and loads them."""
