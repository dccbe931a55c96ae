"""Output layers whose logits are in order."""
