"""The simulations of `recover`, divided into tasks."""
