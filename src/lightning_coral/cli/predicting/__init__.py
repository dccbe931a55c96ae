"""The parts of `coral-predict`."""
