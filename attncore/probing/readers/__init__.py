"""The built-in readers. Each module registers its own, as a user would."""
