"""What every device and every kernel in its table must do."""
