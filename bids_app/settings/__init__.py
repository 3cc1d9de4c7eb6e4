"""One typed, frozen model of every option, and the ways to fill it."""
