"""What one scale covers in the three products of a trainable layer."""

from typing import Any, NamedTuple

from fp8mm._blocks import Block
from fp8mm._errors import InvalidArgument

BLOCK = 128


class Recipe(NamedTuple):
    weights: Block
    activations: Block  # The block of gradients too.


RECIPES = {"row": Recipe("row", "row"), "block": Recipe((BLOCK, BLOCK), (1, BLOCK))}


def check_recipe(recipe: Any) -> str:
    if not isinstance(recipe, str) or recipe not in RECIPES:
        raise InvalidArgument(f"recipe is {recipe!r}; pass 'row' or 'block'")
    return recipe
