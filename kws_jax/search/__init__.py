"""Pure functions of a loss and alpha: update rules and deriving."""
