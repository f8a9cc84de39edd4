"""The benchmark behind `fp8mm bench`, and the timer that `fp8mm tune` shares with it."""
