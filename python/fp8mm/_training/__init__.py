"""The trainable layers, as far as torch and JAX share them."""
