"""Runs the examples of a page of the manual."""

import re
from pathlib import Path


def run_examples(page):
    """Later examples use the names of earlier ones."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples, names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
