"""`coral-label`, `coral-eval`, and what the planner adds to `coral-train`."""
