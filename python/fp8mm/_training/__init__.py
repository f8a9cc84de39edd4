"""The parts of the trainable layers that torch and JAX share."""
