"""The state, the one jitted step, the one loop, and the run folder."""
