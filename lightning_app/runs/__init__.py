"""The run plan, the stages of a run, and the run directory."""
